//! One event's life.

use crate::Timestamp;
use crate::store::{
    Claim, ContentKey, EventKey, Lease, NewEvent, Origin, Outcome, Payload, Record, Report, State,
};

pub(super) struct Row {
    pub(super) key: EventKey,
    pub(super) content: Option<ContentKey>,
    pub(super) record: Record,
    pub(super) payload: Option<Payload>,
    token: u32,
    pub(super) finished_at: Option<Timestamp>,
}

impl Row {
    pub(super) fn new(new: &NewEvent, now: Timestamp) -> (Self, Claim) {
        let mut row = Self {
            key: new.event.key(),
            content: None,
            record: Record {
                envelope: new.event.envelope().clone(),
                position: 0,
                state: State::Pending,
                attempts: 0,
                due_at: Some(now),
                has_payload: true,
                last_error: None,
                duplicate_of: None,
            },
            // Copied, because header values may keep a connection's whole buffer alive.
            payload: Some(Payload::from_stored(
                &new.event.payload().header_lines(),
                new.event.body().to_vec(),
            )),
            token: 0,
            finished_at: None,
        };
        if new.initial_state() == State::Ignored {
            row.enter(State::Ignored, now);
        }
        let claim =
            new.lease_for.map_or(Claim::New, |ttl| Claim::Leased(row.lease_until(now + ttl)));
        (row, claim)
    }

    pub(super) fn meet_copy(&mut self, copy: &NewEvent, now: Timestamp) -> Claim {
        match (self.record.state, copy.lease_for) {
            (State::Done | State::Ignored, _) => Claim::Repeat,
            (State::Running, Some(_)) if self.record.due_at > Some(now) => Claim::Busy,
            (_, Some(ttl)) => Claim::Leased(self.lease_until(now + ttl)),
            (State::Dead, None) if copy.initial_state() == State::Pending => {
                self.retry(now);
                Claim::New
            }
            (_, None) => Claim::Repeat,
        }
    }

    pub(super) fn lease_until(&mut self, end: Timestamp) -> Lease {
        self.enter(State::Running, end);
        self.token = self.token.wrapping_add(1);
        self.record.attempts = self.record.attempts.saturating_add(1);
        Lease { key: self.key, token: self.token, attempt: self.record.attempts }
    }

    pub(super) fn settle(&mut self, Report { lease, outcome }: &Report, now: Timestamp) -> bool {
        let counts = match outcome {
            Outcome::Done => self.finished_at.is_none(),
            _ => self.record.state == State::Running && self.token == lease.token,
        };
        if counts {
            self.enter(outcome.state(), now + outcome.delay().unwrap_or_default());
            self.record.duplicate_of = outcome.duplicate_of().map(str::to_owned);
            if let Some(error) = outcome.error() {
                self.record.last_error = Some(error.to_owned());
            }
        }
        counts
    }

    pub(super) fn retry(&mut self, now: Timestamp) -> bool {
        let possible = self.payload.is_some()
            && self.record.state != State::Running
            && self.record.envelope.origin != Origin::Test;
        if possible {
            self.enter(State::Pending, now);
            self.record.attempts = 0;
            self.record.duplicate_of = None;
        }
        possible
    }

    pub(super) fn erase(&mut self, now: Timestamp) {
        self.drop_payload();
        if self.finished_at.is_none() {
            self.enter(State::Ignored, now);
        }
    }

    pub(super) fn drop_payload(&mut self) {
        self.payload = None;
        self.record.has_payload = false;
        self.record.last_error = None;
    }

    /// `time` is when the event is due, or when it finished.
    fn enter(&mut self, state: State, time: Timestamp) {
        self.record.state = state;
        self.record.due_at = matches!(state, State::Pending | State::Running).then_some(time);
        self.finished_at = matches!(state, State::Done | State::Ignored).then_some(time);
    }

    pub(super) fn bytes(&self) -> usize {
        let Record { envelope, last_error, .. } = &self.record;
        let payload = self.payload.as_ref().map_or(0, |payload| {
            payload.body.len() + payload.headers.values().map(|v| 128 + v.len()).sum::<usize>()
        });
        let error = last_error.as_ref().map_or(0, String::len);
        512 + envelope.id.len() + envelope.event_type.len() + payload + error
    }
}
