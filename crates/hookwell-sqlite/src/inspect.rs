//! What operators ask of an inbox.

use hookwell::store::{EventKey, Page, Payload, Query, Record, State};
use rusqlite::{Connection, OptionalExtension, Result, params};

use crate::rows::{self, integer};

pub(crate) fn list(db: &Connection, query: &Query) -> Result<Page> {
    let mut last = 0_i64;
    let filter =
        (integer(query.after), &query.source, query.state.map(State::as_str), integer(query.max));
    let records = db
        .prepare_cached(
            "SELECT * FROM events
             WHERE position > ?1 AND (?2 IS NULL OR source = ?2) AND (?3 IS NULL OR state = ?3)
             ORDER BY position LIMIT ?4",
        )?
        .query_map(filter, |row| {
            last = row.get("position")?;
            rows::record(row)
        })?
        .collect::<Result<Vec<_>>>()?;
    let is_full = !records.is_empty() && records.len() == query.max;
    Ok(Page { records, next: is_full.then_some(last.unsigned_abs()) })
}

pub(crate) fn get(db: &Connection, key: EventKey) -> Result<Option<(Record, Option<Payload>)>> {
    db.prepare_cached("SELECT * FROM events LEFT JOIN payloads USING (position) WHERE key = ?")?
        .query_row([key.as_bytes()], |row| Ok((rows::record(row)?, rows::payload(row)?)))
        .optional()
}

pub(crate) fn retry(db: &Connection, now: i64, key: EventKey) -> Result<bool> {
    let mut retry = db.prepare_cached(
        "UPDATE events SET state = 'pending', attempts = 0, due_at = ?, finished_at = NULL
         WHERE key = ? AND has_payload AND state != 'running' AND origin != 'test'",
    )?;
    Ok(retry.execute(params![now, key.as_bytes()])? == 1)
}

pub(crate) fn erase(db: &Connection, now: i64, key: EventKey) -> Result<bool> {
    let position = db
        .prepare_cached(
            "UPDATE events SET state = iif(state = 'done', state, 'ignored'), due_at = NULL,
                               finished_at = coalesce(finished_at, ?)
             WHERE key = ? RETURNING position",
        )?
        .query_row(params![now, key.as_bytes()], |row| row.get(0))
        .optional()?;
    Ok(position.map(|position| drop_payload(db, position)).transpose()?.is_some())
}

pub(crate) fn drop_payload(db: &Connection, position: i64) -> Result<()> {
    db.prepare_cached("DELETE FROM payloads WHERE position = ?")?.execute([position])?;
    db.prepare_cached("UPDATE events SET has_payload = 0, last_error = NULL WHERE position = ?")?
        .execute([position])?;
    Ok(())
}
