//! Between columns and hookwell's types.

use std::time::Duration;

use hookwell::Timestamp;
use hookwell::store::{Envelope, Origin, Payload, Record, State};
use rusqlite::Row;
use rusqlite::types::FromSqlError;

pub(crate) fn record(row: &Row<'_>) -> rusqlite::Result<Record> {
    let occurred_at: Option<String> = row.get("occurred_at")?;
    let envelope = Envelope {
        source: row.get("source")?,
        tenant: row.get("tenant")?,
        id: row.get("id")?,
        event_type: row.get("type")?,
        occurred_at: occurred_at.and_then(|text| text.parse().ok()),
        received_at: valid(Timestamp::from_unix_micros(row.get("received_at")?))?,
        verified_by: row.get("verified_by")?,
        origin: valid(Origin::from_name(row.get_ref("origin")?.as_str()?))?,
    };
    Ok(Record {
        envelope,
        position: row.get::<_, i64>("position")?.unsigned_abs(),
        state: state(row)?,
        attempts: row.get("attempts")?,
        due_at: row.get::<_, Option<i64>>("due_at")?.and_then(Timestamp::from_unix_micros),
        has_payload: row.get("has_payload")?,
        last_error: row.get("last_error")?,
        duplicate_of: row.get("duplicate_of")?,
    })
}

pub(crate) fn state(row: &Row<'_>) -> rusqlite::Result<State> {
    valid(State::from_name(row.get_ref("state")?.as_str()?))
}

pub(crate) fn payload(row: &Row<'_>) -> rusqlite::Result<Option<Payload>> {
    let headers = row.get_ref("headers")?.as_blob_or_null()?;
    let body: Option<Vec<u8>> = row.get("body")?;
    Ok(headers.zip(body).map(|(headers, body)| Payload::from_stored(headers, body)))
}

/// A count or a position as SQLite takes it.
pub(crate) fn integer(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub(crate) fn after(now: i64, duration: Duration) -> i64 {
    now.saturating_add(integer(duration.as_micros()))
}

pub(crate) fn before(now: i64, duration: Duration) -> i64 {
    now.saturating_sub(integer(duration.as_micros()))
}

fn valid<T>(value: Option<T>) -> rusqlite::Result<T> {
    value.ok_or_else(|| FromSqlError::InvalidType.into())
}
