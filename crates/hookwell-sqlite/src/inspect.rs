//! What operators ask of an inbox.

use hookwell::Timestamp;
use hookwell::store::{Count, EventKey, Page, Payload, Query, Record, State};
use rusqlite::{Connection, OptionalExtension, Result, params};

use crate::rows::{self, integer};

pub(crate) fn list(db: &Connection, query: &Query) -> Result<Page> {
    let Query { source, state, body_contains, after, max } = query;
    let filter = (integer(*after), source, state.map(State::as_str), body_contains, integer(*max));
    let records = db
        .prepare_cached(
            "SELECT * FROM events
             WHERE position > ?1 AND (?2 IS NULL OR source = ?2) AND (?3 IS NULL OR state = ?3)
               AND (?4 IS NULL
                    OR (SELECT instr(body, ?4) FROM payloads WHERE position = events.position))
             ORDER BY position LIMIT ?5",
        )?
        .query_map(filter, rows::record)?
        .collect::<Result<Vec<_>>>()?;
    let next = records.last().filter(|_| records.len() == *max).map(|last| last.position);
    Ok(Page { records, next })
}

pub(crate) fn count(db: &Connection, states: &[State]) -> Result<Vec<Count>> {
    let mut counts = Vec::new();
    // Each group is read through its own index, or not at all.
    for (group, rows) in [
        (&[State::Pending, State::Running][..], "INDEXED BY events_due WHERE due_at IS NOT NULL"),
        (&[State::Dead], "INDEXED BY events_dead WHERE state = 'dead'"),
        (&[State::Done, State::Ignored], "NOT INDEXED WHERE finished_at IS NOT NULL"),
    ] {
        if !group.iter().any(|state| states.contains(state)) {
            continue;
        }
        let mut statement = db.prepare_cached(&format!(
            "SELECT source, state, count(*), iif(state = 'pending', min(received_at), NULL)
             FROM events {rows} GROUP BY source, state"
        ))?;
        let found = statement.query_map([], |row| {
            Ok(Count {
                source: row.get(0)?,
                state: rows::state(row)?,
                events: row.get::<_, i64>(2)?.unsigned_abs(),
                oldest: row.get::<_, Option<i64>>(3)?.and_then(Timestamp::from_unix_micros),
            })
        })?;
        counts.extend(found.collect::<Result<Vec<_>>>()?);
    }
    counts.retain(|count| states.contains(&count.state));
    Ok(counts)
}

pub(crate) fn get(db: &Connection, key: EventKey) -> Result<Option<(Record, Option<Payload>)>> {
    db.prepare_cached("SELECT * FROM events LEFT JOIN payloads USING (position) WHERE key = ?")?
        .query_row([key.as_bytes()], |row| Ok((rows::record(row)?, rows::payload(row)?)))
        .optional()
}

pub(crate) fn retry(db: &Connection, now: i64, key: EventKey) -> Result<usize> {
    let mut retry = db.prepare_cached(
        "UPDATE events SET state = 'pending', attempts = 0, due_at = ?, finished_at = NULL,
                           duplicate_of = NULL
         WHERE key = ? AND has_payload AND state != 'running' AND origin != 'test'",
    )?;
    retry.execute(params![now, key.as_bytes()])
}

pub(crate) fn erase(db: &Connection, now: i64, key: EventKey) -> Result<usize> {
    let position = db
        .prepare_cached(
            "UPDATE events SET state = iif(state = 'done', state, 'ignored'), due_at = NULL,
                               finished_at = coalesce(finished_at, ?)
             WHERE key = ? RETURNING position",
        )?
        .query_row(params![now, key.as_bytes()], |row| row.get(0))
        .optional()?;
    position.map_or(Ok(0), |position| drop_payload(db, position).map(|()| 1))
}

pub(crate) fn drop_payload(db: &Connection, position: i64) -> Result<()> {
    db.prepare_cached("DELETE FROM payloads WHERE position = ?")?.execute([position])?;
    db.prepare_cached("UPDATE events SET has_payload = 0, last_error = NULL WHERE position = ?")?
        .execute([position])?;
    Ok(())
}
