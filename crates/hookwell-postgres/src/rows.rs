//! Between columns and hookwell's types.

use std::time::Duration;

use hookwell::store::{
    Claim, Count, Envelope, EventKey, Lease, Leased, Origin, Payload, Record, State,
};
use hookwell::{Event, Timestamp};
use sqlx::postgres::PgRow;
use sqlx::{Result, Row};

pub(crate) fn record(row: &PgRow) -> Result<Record> {
    Ok(Record {
        envelope: envelope(row)?,
        position: row.try_get::<i64, _>("position")?.unsigned_abs(),
        state: valid(State::from_name(row.try_get("state")?))?,
        attempts: unsigned(row, "attempts")?,
        due_at: time(row, "due_at")?,
        has_payload: row.try_get("has_payload")?,
        last_error: text(row, "last_error")?,
        duplicate_of: text(row, "duplicate_of")?,
    })
}

pub(crate) fn payload(row: &PgRow) -> Result<Option<Payload>> {
    let (headers, body): (Option<&[u8]>, Option<Vec<u8>>) =
        (row.try_get("headers")?, row.try_get("body")?);
    Ok(headers.zip(body).map(|(headers, body)| Payload::from_stored(headers, body)))
}

pub(crate) fn leased(row: &PgRow) -> Result<Leased> {
    let event = Event::from_parts(envelope(row)?, valid(payload(row)?)?);
    let (token, attempt) = (unsigned(row, "token")?, unsigned(row, "attempts")?);
    let lease = Lease { key: event.key(), token, attempt };
    Ok(Leased { event, lease, interrupted: row.try_get("interrupted")? })
}

pub(crate) fn claim(row: &PgRow, key: EventKey) -> Result<Claim> {
    match row.try_get("claim")? {
        "new" => Ok(Claim::New),
        "repeat" => Ok(Claim::Repeat),
        "busy" => Ok(Claim::Busy),
        _ => {
            let (token, attempt) = (unsigned(row, "lease_token")?, unsigned(row, "attempt")?);
            Ok(Claim::Leased(Lease { key, token, attempt }))
        }
    }
}

pub(crate) fn count(row: &PgRow) -> Result<Count> {
    Ok(Count {
        source: row.try_get("source")?,
        state: valid(State::from_name(row.try_get("state")?))?,
        events: row.try_get::<i64, _>("events")?.unsigned_abs(),
        oldest: time(row, "oldest")?,
    })
}

fn envelope(row: &PgRow) -> Result<Envelope> {
    let occurred_at: Option<&str> = row.try_get("occurred_at")?;
    Ok(Envelope {
        source: row.try_get("source")?,
        tenant: text(row, "tenant")?,
        id: valid(text(row, "id")?)?,
        event_type: valid(text(row, "type")?)?,
        occurred_at: occurred_at.and_then(|text| text.parse().ok()),
        received_at: valid(time(row, "received_at")?)?,
        verified_by: row.try_get("verified_by")?,
        origin: valid(Origin::from_name(row.try_get("origin")?))?,
    })
}

pub(crate) fn text(row: &PgRow, column: &str) -> Result<Option<String>> {
    let bytes: Option<&[u8]> = row.try_get(column)?;
    Ok(bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
}

fn time(row: &PgRow, column: &str) -> Result<Option<Timestamp>> {
    Ok(row.try_get::<Option<i64>, _>(column)?.and_then(Timestamp::from_unix_micros))
}

fn unsigned(row: &PgRow, column: &str) -> Result<u32> {
    row.try_get(column).map(i32::cast_unsigned)
}

pub(crate) fn valid<T>(value: Option<T>) -> Result<T> {
    value
        .ok_or_else(|| sqlx::Error::Decode("a stored value is not one that hookwell writes".into()))
}

/// A count or a position as Postgres takes it.
pub(crate) fn integer(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// At most a thousand years, so that no timestamp overflows.
pub(crate) fn micros(duration: Duration) -> i64 {
    integer(duration.min(Duration::from_hours(1000 * 365 * 24)).as_micros())
}
