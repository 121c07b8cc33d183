//! The writes of intake, workers and pruning. Each runs inside the caller's transaction.

use std::time::Duration;

use hookwell::Event;
use hookwell::store::{
    Claim, ContentKey, EventKey, Lease, Leased, NewEvent, Report, Retention, State,
};
use rusqlite::{Connection, OptionalExtension, Result, params};

use crate::inspect;
use crate::rows::{self, after, before, integer};

pub(crate) fn insert(db: &Connection, now: i64, new: &NewEvent) -> Result<Claim> {
    let key = new.event.key();
    // The transaction holds the write lock, so nothing can come between this read and the write.
    let known = db
        .prepare_cached("SELECT state, due_at FROM events WHERE key = ?")?
        .query_row([key.as_bytes()], |row| Ok((rows::state(row)?, row.get::<_, Option<i64>>(1)?)))
        .optional()?;
    let Some((state, due_at)) = known else {
        return add(db, now, new);
    };
    Ok(match (state, new.lease_for) {
        (State::Done | State::Ignored, _) => Claim::Repeat,
        (State::Running, Some(_)) if due_at > Some(now) => Claim::Busy,
        (_, Some(ttl)) => Claim::Leased(lease_until(db, key, after(now, ttl))?),
        (State::Dead, None) if new.initial_state() == State::Pending => {
            inspect::retry(db, now, key)?;
            Claim::New
        }
        (_, None) => Claim::Repeat,
    })
}

fn add(db: &Connection, now: i64, new: &NewEvent) -> Result<Claim> {
    let (key, envelope, payload) = (new.event.key(), new.event.envelope(), new.event.payload());
    let state = new.initial_state();
    let is_finished = state == State::Ignored;
    db.prepare_cached(
        "INSERT INTO events (key, source, tenant, id, type, occurred_at, received_at, verified_by,
                             origin, state, attempts, token, due_at, finished_at, has_payload)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?11, ?12, ?13, 1)",
    )?
    .execute(params![
        key.as_bytes(),
        envelope.source,
        envelope.tenant,
        envelope.id,
        envelope.event_type,
        envelope.occurred_at.map(|time| time.to_string()),
        envelope.received_at.unix_micros(),
        envelope.verified_by,
        envelope.origin.as_str(),
        state.as_str(),
        u32::from(state == State::Running),
        (!is_finished).then(|| after(now, new.lease_for.unwrap_or_default())),
        is_finished.then_some(now),
    ])?;
    db.prepare_cached("INSERT INTO payloads (position, headers, body) VALUES (?, ?, ?)")?
        .execute(params![db.last_insert_rowid(), payload.header_lines(), &payload.body[..]])?;
    Ok(new.first_claim())
}

pub(crate) fn lease(
    db: &Connection,
    now: i64,
    sources: &[String],
    max: usize,
    ttl: Duration,
) -> Result<Vec<Leased>> {
    // One index scan for each source, so that another source's backlog costs nothing.
    let mut due = std::collections::BTreeSet::<(i64, i64)>::new();
    let mut scan = db.prepare_cached(
        "SELECT due_at, position FROM events WHERE source = ? AND due_at <= ?
         ORDER BY due_at, position LIMIT ?",
    )?;
    for source in sources {
        for row in scan.query_map(params![source, now, integer(max)], |row| row.try_into())? {
            due.insert(row?);
        }
    }

    let mut load = db.prepare_cached(
        "SELECT * FROM events LEFT JOIN payloads USING (position) WHERE position = ?",
    )?;
    let lease = |(_, position)| {
        let (record, payload) =
            load.query_row([position], |row| Ok((rows::record(row)?, rows::payload(row)?)))?;
        let event = Event::from_parts(record.envelope, payload.unwrap_or_default());
        let lease = lease_until(db, event.key(), after(now, ttl))?;
        Ok(Leased { event, lease, interrupted: record.state == State::Running })
    };
    due.into_iter().take(max).map(lease).collect()
}

fn lease_until(db: &Connection, key: EventKey, end: i64) -> Result<Lease> {
    db.prepare_cached(
        "UPDATE events SET state = 'running', due_at = ?, attempts = attempts + 1, token = token + 1
         WHERE key = ? RETURNING token, attempts",
    )?
    .query_row(params![end, key.as_bytes()], |row| {
        Ok(Lease { key, token: row.get(0)?, attempt: row.get(1)? })
    })
}

pub(crate) fn settle(
    db: &Connection,
    now: i64,
    Report { lease, outcome }: &Report,
) -> Result<bool> {
    let changed = db
        .prepare_cached(
            "UPDATE events
             SET state = ?1, due_at = ?2, finished_at = ?3, last_error = coalesce(?4, last_error),
                 duplicate_of = ?7
             WHERE key = ?5
               AND iif(?1 = 'done', finished_at IS NULL, state = 'running' AND token = ?6)",
        )?
        .execute(params![
            outcome.state().as_str(),
            outcome.delay().map(|delay| after(now, delay)),
            matches!(outcome.state(), State::Done | State::Ignored).then_some(now),
            outcome.error(),
            lease.key.as_bytes(),
            lease.token,
            outcome.duplicate_of(),
        ])?;
    Ok(changed == 1)
}

pub(crate) fn claim_content(
    db: &Connection,
    event: EventKey,
    content: ContentKey,
) -> Result<Option<String>> {
    let both = [content.as_bytes(), event.as_bytes()];
    let mut other = db.prepare_cached("SELECT id FROM events WHERE content = ? AND key != ?")?;
    let first = other.query_row(both, |row| row.get(0)).optional()?;
    if first.is_none() {
        db.prepare_cached("UPDATE events SET content = ? WHERE key = ?")?.execute(both)?;
    }
    Ok(first)
}

pub(crate) fn prune(db: &Connection, now: i64, retention: Retention, max: usize) -> Result<usize> {
    let finished = |has_payload: bool, age| {
        db.prepare_cached(
            "SELECT position FROM events WHERE has_payload = ? AND finished_at <= ?
             ORDER BY finished_at LIMIT ?",
        )?
        .query_map(params![has_payload, before(now, age), integer(max)], |row| row.get(0))?
        .collect::<Result<Vec<i64>>>()
    };
    let payloads = finished(true, retention.bodies)?;
    for &position in &payloads {
        inspect::drop_payload(db, position)?;
    }
    let ids = finished(false, retention.ids)?;
    for &position in &ids {
        db.prepare_cached("DELETE FROM events WHERE position = ?")?.execute([position])?;
    }
    Ok(payloads.len() + ids.len())
}
