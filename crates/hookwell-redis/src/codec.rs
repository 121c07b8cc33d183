//! Between stored bytes and hookwell's types. The scripts never look inside an envelope.

use std::time::Duration;

use hookwell::Timestamp;
use hookwell::store::{Envelope, Origin, Payload, Record, State, StoreError, StoreErrorKind};

/// What the scripts' `record` returns.
pub(crate) type StoredRecord =
    (Vec<u8>, u64, String, u32, i64, Option<String>, Option<String>, bool);

type StoredEnvelope =
    (String, Option<String>, String, String, Option<String>, i64, Option<String>, String);

pub(crate) fn write_envelope(envelope: &Envelope) -> String {
    let stored = (
        &envelope.source,
        &envelope.tenant,
        &envelope.id,
        &envelope.event_type,
        envelope.occurred_at.map(|time| time.to_string()),
        envelope.received_at.unix_micros(),
        &envelope.verified_by,
        envelope.origin.as_str(),
    );
    serde_json::to_string(&stored).expect("text and numbers can always be written as JSON")
}

pub(crate) fn read_envelope(stored: &[u8]) -> Result<Envelope, StoreError> {
    let (source, tenant, id, event_type, occurred_at, received_at, verified_by, origin): StoredEnvelope =
        serde_json::from_slice(stored).map_err(|_| damaged())?;
    Ok(Envelope {
        source,
        tenant,
        id,
        event_type,
        occurred_at: occurred_at.and_then(|text| text.parse().ok()),
        received_at: Timestamp::from_unix_micros(received_at).ok_or_else(damaged)?,
        verified_by,
        origin: Origin::from_name(&origin).ok_or_else(damaged)?,
    })
}

pub(crate) fn write_payload(payload: &Payload) -> Vec<u8> {
    let headers = payload.header_lines();
    [&(headers.len() as u32).to_be_bytes(), &headers[..], &payload.body].concat()
}

pub(crate) fn read_payload(stored: &[u8]) -> Result<Payload, StoreError> {
    let (length, rest) = stored.split_first_chunk().ok_or_else(damaged)?;
    let (headers, body) =
        rest.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or_else(damaged)?;
    Ok(Payload::from_stored(headers, body.to_vec()))
}

pub(crate) fn read_record(stored: StoredRecord) -> Result<Record, StoreError> {
    let (envelope, position, state, attempts, time, last_error, duplicate_of, has_payload) = stored;
    let state = State::from_name(&state).ok_or_else(damaged)?;
    let is_queued = matches!(state, State::Pending | State::Running);
    let due_at = Timestamp::from_unix_micros(time).filter(|_| is_queued);
    Ok(Record {
        envelope: read_envelope(&envelope)?,
        position,
        state,
        attempts,
        due_at,
        has_payload,
        last_error,
        duplicate_of,
    })
}

/// At most 150 years, so that a time stays exact in Lua's floating-point numbers.
pub(crate) fn micros(duration: Duration) -> u64 {
    duration.min(Duration::from_hours(150 * 365 * 24)).as_micros() as u64
}

pub(crate) fn damaged() -> StoreError {
    let why = "Redis holds something that hookwell did not write, or has evicted part of an event";
    StoreError::new(StoreErrorKind::Format, why)
}
