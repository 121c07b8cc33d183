//! Retention, pruning, and clearing what was dropped out of the files.

use std::time::Duration;

use hookwell::Timestamp;
use hookwell::store::{ClockWatch, Cutoff, EventKey, Pruning, Queue, Retention, Survey};
use rusqlite::{Connection, Result, params};

use crate::open::{BUSY_TIMEOUT, checkpoint, pragma};
use crate::queues;
use crate::rows::{self, integer, key_range};
use crate::sql::{is_dead_or_guarded, is_last_finished, is_timed, is_waiting};

pub(crate) fn survey(db: &Connection) -> Result<Survey> {
    let clock = db.prepare_cached("SELECT * FROM clock")?.query_row([], |row| {
        let doubted = rows::time(row, "doubted_first")?.zip(rows::time(row, "doubted_last")?);
        Ok(ClockWatch::new(rows::valid(rows::time(row, "trusted")?)?, doubted))
    })?;
    let mut survey = Survey::new(Timestamp::now(), clock);

    survey.pauses.extend(queues::pauses(db)?);
    let mut statement = db.prepare_cached("SELECT * FROM queues")?;
    let mut known = statement.query([])?;
    while let Some(row) = known.next()? {
        let queue = Queue::new(row.get::<_, String>("source")?, row.get::<_, String>("consumer")?);
        if let Some(time) = rows::time(row, "last_heartbeat")? {
            survey.workers.insert(queue, time);
        }
    }

    // Each of these conditions selects a range of an index that is ordered by source, and together
    // they cover every source. So each next source takes one look-up, and no scan.
    for rows in [
        is_timed!(),
        is_dead_or_guarded!(),
        concat!("is_parked = 0 AND ", is_waiting!()),
        concat!("has_payload = 0 AND ", is_last_finished!()),
        concat!("has_payload = 1 AND ", is_last_finished!()),
    ] {
        let mut names = db.prepare_cached(&format!(
            "WITH RECURSIVE found (name) AS (
                 SELECT min(source) FROM events WHERE {rows}
                 UNION ALL
                 SELECT (SELECT min(source) FROM events WHERE {rows} AND source > name)
                 FROM found WHERE name IS NOT NULL
             )
             SELECT name FROM found WHERE name IS NOT NULL"
        ))?;
        for name in names.query_map([], |row| row.get(0))? {
            survey.sources.entry(name?).or_default();
        }
    }

    let mut statement = db.prepare_cached("SELECT * FROM sources")?;
    let mut sources = statement.query([])?;
    while let Some(row) = sources.next()? {
        let length = |column| {
            let micros: Result<Option<i64>> = row.get(column);
            micros.map(|micros| micros.map(|it| Duration::from_micros(it.unsigned_abs())))
        };
        let retention = survey.sources.entry(row.get("name")?).or_default();
        retention.ids = length("keep_ids")?;
        retention.bodies = length("keep_bodies")?;
        retention.window = length("time_window")?;
    }
    Ok(survey)
}

pub(crate) fn set_retention(db: &Connection, source: &str, retention: Retention) -> Result<()> {
    let [ids, bodies, window] = [retention.ids, retention.bodies, retention.window]
        .map(|length| length.map(|it| integer(it.as_micros())));
    db.prepare_cached(
        "INSERT INTO sources VALUES (?1, ?2, ?3, ?4)
         ON CONFLICT DO UPDATE SET keep_ids = coalesce(?2, keep_ids),
             keep_bodies = coalesce(?3, keep_bodies), time_window = coalesce(?4, time_window)",
    )?
    .execute(params![source, ids, bodies, window])
    .map(drop)
}

pub(crate) fn prune(db: &Connection, now: i64, pruning: &Pruning) -> Result<usize> {
    let ClockWatch { trusted, doubted, .. } = pruning.clock;
    let (first, last) = doubted.map(|(a, b)| (a.unix_micros(), b.unix_micros())).unzip();
    db.prepare_cached("UPDATE clock SET trusted = ?, doubted_first = ?, doubted_last = ?")?
        .execute(params![trusted.unix_micros(), first, last])?;

    reschedule(db, now.max(trusted.unix_micros()), pruning)?;
    db.prepare_cached("DELETE FROM fences WHERE busy_until <= ?")?.execute([now])?;

    let payloads = finished(db, pruning, true, |cutoff| cutoff.bodies)?;
    for &(key, cutoff) in &payloads {
        let (low, high) = key_range(key);
        let mut later = db.prepare_cached(
            "SELECT 1 FROM events WHERE key BETWEEN ? AND ? AND (finished_at <= ?) IS NOT 1",
        )?;
        if later.exists(params![low, high, cutoff])? {
            db.prepare_cached("UPDATE events SET is_outlived = 1 WHERE key = ?")?
                .execute([key.as_bytes()])?;
        } else {
            drop_payload(db, key)?;
        }
    }
    let ids = finished(db, pruning, false, |cutoff| cutoff.ids)?;
    for &(key, _) in &ids {
        drop_event(db, key)?;
    }
    Ok(payloads.len() + ids.len() + shrink(db, pruning.max)?)
}

/// Gives free pages back to the file system, apart from some that the next events will use. Returns
/// `more` if it stopped early so as not to hold up intake, and otherwise 0.
fn shrink(db: &Connection, more: usize) -> Result<usize> {
    const PAGES_KEPT: i64 = 1024;
    const PAGES_AT_ONCE: i64 = 1024;

    let (free, can_shrink): (i64, bool) = db
        .prepare_cached(
            "SELECT freelist_count, auto_vacuum FROM pragma_freelist_count, pragma_auto_vacuum",
        )?
        .query_row([], |row| row.try_into())?;
    let spare = free - PAGES_KEPT;
    if !can_shrink || spare <= 0 {
        return Ok(0);
    }
    pragma(db, &format!("incremental_vacuum({})", spare.min(PAGES_AT_ONCE)))?;
    Ok(if spare > PAGES_AT_ONCE { more } else { 0 })
}

/// Restarts the delays and leases that began while the clock was far ahead of `now`.
fn reschedule(db: &Connection, now: i64, pruning: &Pruning) -> Result<()> {
    for rows in [is_timed!(), is_dead_or_guarded!()] {
        let mut update = db.prepare_cached(&format!(
            "UPDATE events SET due_at = ?1 + due_at - scheduled_at, scheduled_at = ?1
             WHERE source = ?2 AND due_at > ?1 + 3600000000 AND scheduled_at > ?1 + 3600000000 AND {rows}"
        ))?;
        for cutoff in &pruning.cutoffs {
            update.execute(params![now, cutoff.source])?;
        }
    }
    Ok(())
}

/// The jobs, with or without a payload, that finished by their source's cutoff, with that cutoff.
fn finished(
    db: &Connection,
    pruning: &Pruning,
    has_payload: bool,
    time: impl Fn(&Cutoff) -> Timestamp,
) -> Result<Vec<(EventKey, i64)>> {
    let mut scan = db.prepare_cached(concat!(
        "SELECT key FROM events WHERE has_payload = ? AND source = ? AND finished_at <= ? AND ",
        is_last_finished!(),
        " ORDER BY finished_at LIMIT ?"
    ))?;
    let mut jobs = Vec::new();
    for cutoff in &pruning.cutoffs {
        let time = time(cutoff).unix_micros();
        let room = integer(pruning.max - jobs.len());
        for key in
            scan.query_map(params![has_payload, cutoff.source, time, room], |row| row.get(0))?
        {
            jobs.push((EventKey::from_bytes(key?), time));
        }
    }
    Ok(jobs)
}

/// Drops the payload and the history of the event that has this job. All its jobs have finished.
pub(crate) fn drop_payload(db: &Connection, job: EventKey) -> Result<()> {
    for sql in [
        "DELETE FROM payloads WHERE position IN (SELECT position FROM events WHERE key BETWEEN ?1 AND ?2)",
        "DELETE FROM attempts WHERE position IN (SELECT position FROM events WHERE key BETWEEN ?1 AND ?2)",
        "UPDATE events
         SET has_payload = 0, query = NULL, subject = NULL, turn = NULL, last_error = NULL, first_key = NULL,
             lane = x'', started_at = NULL, ended_at = NULL,
             is_outlived = finished_at < (SELECT max(finished_at) FROM events WHERE key BETWEEN ?1 AND ?2)
         WHERE key BETWEEN ?1 AND ?2",
    ] {
        db.prepare_cached(sql)?.execute(key_range(job))?;
    }
    Ok(())
}

pub(crate) fn drop_event(db: &Connection, job: EventKey) -> Result<()> {
    db.prepare_cached("DELETE FROM events WHERE key BETWEEN ? AND ?")?
        .execute(key_range(job))
        .map(drop)
}

/// Empties the write-ahead log, which still has pages as they were before an erasure. Returns
/// whether it could.
///
/// Truncating the log blocks every writer while it waits for readers. So it is tried only after a
/// passive checkpoint has copied the whole log, and waits only briefly.
pub(crate) fn empty_log(db: &Connection) -> Result<bool> {
    if !checkpoint(db, "PASSIVE")? {
        return Ok(false);
    }
    db.busy_timeout(Duration::from_millis(50))?;
    let is_empty = checkpoint(db, "TRUNCATE");
    db.busy_timeout(BUSY_TIMEOUT)?;
    is_empty
}
