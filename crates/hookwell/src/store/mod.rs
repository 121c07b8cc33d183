//! Where events are kept: the [`Store`] trait and what passes through it.
//!
//! ```text
//! insert -> pending -> lease -> running -> settle -> done | ignored -> prune
//!            ^  ^                  |
//!            |  +-- retry later ---+
//!            |                     |
//!            +-- a repeat ----- dead
//! ```
//!
//! `hookwell-testkit` has a conformance suite that holds a store to all that is said here.

mod error;
mod memory;
mod query;
mod record;
mod work;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

pub use self::error::{StoreError, StoreErrorKind};
pub use self::memory::MemoryStore;
pub use self::query::{Count, Page, Query};
pub use self::record::{Envelope, EventKey, Origin, Payload, Record, State};
pub use self::work::{Claim, ContentKey, Lease, Leased, NewEvent, Outcome, Report, Retention};

/// A durable set of events with a queue over it.
///
/// Durations count from the store's own clock, so that replicas need not agree on the time. A
/// zero duration has passed by the next call. Any call may be cancelled at any `await`.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Claims each event's key and stores the event, atomically, and returns a claim for each in
    /// order. No key appears twice in one call.
    ///
    /// | What the key has | Without a lease | With a lease |
    /// |---|---|---|
    /// | Nothing | `New`: pending | `Leased`: running |
    /// | A pending event, or an expired lease | `Repeat` | `Leased` |
    /// | A live lease | `Repeat` | `Busy` |
    /// | A dead event | `New`: pending, attempts reset | `Leased` |
    /// | A done or ignored event | `Repeat` | `Repeat` |
    ///
    /// A [test](Origin::Test) is `New` and ignored, or else a `Repeat` that changes nothing. A
    /// later copy never replaces what the first one stored.
    ///
    /// The sender is told 2xx on `New` and on `Repeat`. Either one given before the event is
    /// durable can lose it.
    async fn insert(&self, events: &[NewEvent]) -> Result<Vec<Claim>, StoreError>;

    /// Leases up to `max` events of these sources for `ttl`, longest due first and in that order, and counts an
    /// attempt on each. Due are pending events whose delay has passed and running ones whose
    /// lease has expired.
    ///
    /// Two live leases on one event run its handler twice.
    async fn lease(
        &self,
        sources: &[String],
        max: usize,
        ttl: Duration,
    ) -> Result<Vec<Leased>, StoreError>;

    /// Records how attempts ended, and returns for each whether it changed the event. No key
    /// appears twice in one call.
    ///
    /// [`Outcome::Done`] counts under any lease, unless the event is done or ignored already: the
    /// work has happened, and forgetting that would repeat it. Every other outcome counts only
    /// while the event is running under that very lease.
    async fn settle(&self, reports: &[Report]) -> Result<Vec<bool>, StoreError>;

    /// Claims `content` for a stored event, atomically, unless another event has it: then returns
    /// that event's id. An event has one content key at a time, for as long as its id is kept.
    ///
    /// A wrong `None` handles one thing twice, and a wrong id drops an event.
    async fn claim_content(
        &self,
        event: EventKey,
        content: ContentKey,
    ) -> Result<Option<String>, StoreError>;

    /// Drops up to `max` payloads and up to `max` whole events that finished as done or ignored
    /// long enough ago, and returns how many drops it made. It touches no other event.
    ///
    /// A key dropped too early lets a repeat be handled again.
    async fn prune(&self, retention: Retention, max: usize) -> Result<usize, StoreError>;

    /// One page of events, in the order in which they were stored.
    async fn list(&self, query: &Query) -> Result<Page, StoreError>;

    /// One event, with its payload unless that was pruned or erased.
    async fn get(&self, key: EventKey) -> Result<Option<(Record, Option<Payload>)>, StoreError>;

    /// How many events each source has in each of these states. Zero counts are left out.
    ///
    /// It is called regularly for pending, running and dead events, so those must not take a scan
    /// of all the finished ones.
    async fn count(&self, states: &[State]) -> Result<Vec<Count>, StoreError>;

    /// Makes events due now with their attempts reset, whether pending, dead, done or ignored.
    /// Returns how many, which leaves out the unknown, the running, tests, and those without a
    /// payload.
    async fn retry(&self, keys: &[EventKey]) -> Result<usize, StoreError>;

    /// Removes events' payloads and error text, and makes them ignored unless they are done. Their
    /// keys stay claimed, so that a resend cannot bring the data back. Returns how many it knew.
    async fn erase(&self, keys: &[EventKey]) -> Result<usize, StoreError>;
}

#[async_trait]
impl<S: Store + ?Sized> Store for Arc<S> {
    async fn insert(&self, events: &[NewEvent]) -> Result<Vec<Claim>, StoreError> {
        (**self).insert(events).await
    }

    async fn lease(
        &self,
        sources: &[String],
        max: usize,
        ttl: Duration,
    ) -> Result<Vec<Leased>, StoreError> {
        (**self).lease(sources, max, ttl).await
    }

    async fn settle(&self, reports: &[Report]) -> Result<Vec<bool>, StoreError> {
        (**self).settle(reports).await
    }

    async fn prune(&self, retention: Retention, max: usize) -> Result<usize, StoreError> {
        (**self).prune(retention, max).await
    }

    async fn list(&self, query: &Query) -> Result<Page, StoreError> {
        (**self).list(query).await
    }

    async fn get(&self, key: EventKey) -> Result<Option<(Record, Option<Payload>)>, StoreError> {
        (**self).get(key).await
    }

    async fn claim_content(
        &self,
        event: EventKey,
        content: ContentKey,
    ) -> Result<Option<String>, StoreError> {
        (**self).claim_content(event, content).await
    }

    async fn count(&self, states: &[State]) -> Result<Vec<Count>, StoreError> {
        (**self).count(states).await
    }

    async fn retry(&self, keys: &[EventKey]) -> Result<usize, StoreError> {
        (**self).retry(keys).await
    }

    async fn erase(&self, keys: &[EventKey]) -> Result<usize, StoreError> {
        (**self).erase(keys).await
    }
}
