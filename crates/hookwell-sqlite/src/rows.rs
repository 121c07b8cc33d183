//! Conversions between columns and hookwell's types.

use std::time::Duration;

use hookwell::Timestamp;
use hookwell::store::{
    Attempt, Cause, Ending, Envelope, EventKey, Job, Origin, Pause, Payload, State,
};
use rusqlite::Row;
use rusqlite::types::FromSqlError;

pub(crate) fn job(row: &Row<'_>, now: i64) -> rusqlite::Result<Job> {
    let key = EventKey::from_bytes(row.get("key")?);
    let mut job = Job::new(key, unsigned(row, "position")?, row.get("consumer")?, state(row)?);
    let due_at: Option<i64> = row.get("due_at")?;
    job.attempts = row.get("attempts")?;
    job.token = row.get("token")?;
    if matches!(job.state, State::Pending | State::Running) {
        job.due_at = time(row, if due_at > Some(0) { "due_at" } else { "scheduled_at" })?;
    }
    job.is_parked = row.get("is_parked")?;
    job.finished_at = time(row, "finished_at")?;
    job.last_error = row.get("last_error")?;
    job.duplicate_of = row.get("duplicate_of")?;
    if job.state == State::Running && due_at <= Some(now) {
        job.expire_lease(row.get("is_guarded")?);
    }
    if let Some(started_at) = time(row, "started_at")? {
        job.set_latest(cause(row)?, started_at, report(row)?);
    }
    Ok(job)
}

pub(crate) fn attempt(row: &Row<'_>) -> rusqlite::Result<Attempt> {
    let error = row.get_ref("last_error")?.as_str_or_null()?;
    Ok(Attempt::over(cause(row)?, valid(time(row, "started_at")?)?, report(row)?, error))
}

fn cause(row: &Row<'_>) -> rusqlite::Result<Cause> {
    valid(Cause::from_name(row.get_ref("cause")?.as_str()?))
}

fn report(row: &Row<'_>) -> rusqlite::Result<Option<(Timestamp, Ending)>> {
    let ending = row.get_ref("ending")?.as_str_or_null()?.and_then(Ending::from_name);
    Ok(time(row, "ended_at")?.zip(ending))
}

pub(crate) fn pause(row: &Row<'_>) -> rusqlite::Result<Pause> {
    let mut pause = Pause::source(row.get::<_, String>("source")?);
    pause.consumer = row.get("consumer")?;
    pause.tenant = row.get("tenant")?;
    pause.account = row.get("account")?;
    Ok(pause)
}

/// The lowest and the highest key that a job of the same event as `key` can have.
pub(crate) fn key_range(key: EventKey) -> ([u8; 16], [u8; 16]) {
    let mut low = *key.as_bytes();
    let mut high = low;
    low[15] = 0;
    high[15] = 0xff;
    (low, high)
}

pub(crate) fn envelope(row: &Row<'_>) -> rusqlite::Result<Envelope> {
    let text = |column| row.get::<_, String>(column);
    let received_at = valid(time(row, "received_at")?)?;
    let mut envelope = Envelope::new(text("source")?, text("id")?, text("type")?, received_at);
    let occurred_at: Option<String> = row.get("occurred_at")?;
    envelope.tenant = row.get("tenant")?;
    envelope.account = row.get("account")?;
    envelope.occurred_at = occurred_at.and_then(|text| text.parse().ok());
    envelope.verified_by = row.get("verified_by")?;
    envelope.origin = valid(Origin::from_name(row.get_ref("origin")?.as_str()?))?;
    Ok(envelope)
}

pub(crate) fn time(row: &Row<'_>, column: &str) -> rusqlite::Result<Option<Timestamp>> {
    Ok(row.get::<_, Option<i64>>(column)?.and_then(Timestamp::from_unix_micros))
}

pub(crate) fn unsigned(row: &Row<'_>, column: &str) -> rusqlite::Result<u64> {
    row.get(column).map(i64::unsigned_abs)
}

pub(crate) fn state(row: &Row<'_>) -> rusqlite::Result<State> {
    valid(State::from_name(row.get_ref("state")?.as_str()?))
}

pub(crate) fn payload(row: &Row<'_>) -> rusqlite::Result<Option<Payload>> {
    let headers = row.get_ref("headers")?.as_blob_or_null()?;
    let body: Option<Vec<u8>> = row.get("body")?;
    let query = row.get("query")?;
    let subject = row.get("subject")?;
    Ok(headers.zip(body).map(|(headers, body)| {
        Payload::from_stored(headers, body).with_query(query).with_subject(subject)
    }))
}

/// A count or a position as SQLite takes it.
pub(crate) fn integer(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub(crate) fn after(now: i64, duration: Duration) -> i64 {
    now.saturating_add(integer(duration.as_micros()))
}

pub(crate) fn valid<T>(value: Option<T>) -> rusqlite::Result<T> {
    value.ok_or_else(|| FromSqlError::InvalidType.into())
}
