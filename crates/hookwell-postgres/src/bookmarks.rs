//! Where recent leases left off, for when the queue's indexes are full of dead entries.
//!
//! While any transaction in the database stays open, Postgres must keep the index entries of all
//! the jobs that have been leased since it began. A lease starts at the oldest entry, so it reads
//! past all of them, and gets slower with each job that is handled.
//!
//! When a lease reports that it read many entries, the next leases start where it stopped. Those
//! leases miss jobs that became ready behind a bookmark or in another lane, so bookmarks last only
//! a few times as long as the slow lease took.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use hookwell::store::{Lane, Queue};
use tokio::time::Instant;

use crate::connections::lock;

/// Bookmarks last this many times as long as the slow lease took, so that slow leases take at most
/// a fifth of a worker's time.
const LIFETIMES_OF_A_SLOW_LEASE: u32 = 4;

#[derive(Default)]
pub(crate) struct Bookmarks(Mutex<HashMap<Queue, QueueBookmarks>>);

struct QueueBookmarks {
    lanes: BTreeMap<Lane, Mark>,
    expires_at: Instant,
}

/// The position of the event last leased from a lane, for first attempts and for retries.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    pub(crate) first_attempts: Option<i64>,
    pub(crate) retries: Option<i64>,
}

/// Where a leased job was in the index of ready jobs.
pub(crate) struct Entry {
    pub(crate) lane: Lane,
    pub(crate) is_retry: bool,
    pub(crate) arrival: i64,
}

impl Bookmarks {
    /// The queue's bookmarks. Usually it has none.
    pub(crate) fn of(&self, queue: &Queue) -> Vec<(Lane, Mark)> {
        let mut queues = lock(&self.0);
        queues.retain(|_, marks| marks.expires_at > Instant::now());
        let lanes = queues.get(queue).into_iter().flat_map(|marks| &marks.lanes);
        lanes.map(|(lane, mark)| (lane.clone(), *mark)).collect()
    }

    /// Starts to keep bookmarks for a queue, after a lease that took `slow_lease`.
    pub(crate) fn begin(&self, queue: &Queue, slow_lease: Duration) {
        let expires_at = Instant::now() + slow_lease * LIFETIMES_OF_A_SLOW_LEASE;
        lock(&self.0).insert(queue.clone(), QueueBookmarks { lanes: BTreeMap::new(), expires_at });
    }

    /// Moves the bookmarks of a queue that has some to the jobs that were just leased.
    pub(crate) fn advance(&self, queue: &Queue, leased: impl Iterator<Item = Entry>) {
        let mut queues = lock(&self.0);
        let Some(marks) = queues.get_mut(queue) else { return };
        for Entry { lane, is_retry, arrival } in leased {
            let mark = marks.lanes.entry(lane).or_default();
            let position = if is_retry { &mut mark.retries } else { &mut mark.first_attempts };
            *position = Some(arrival);
        }
    }

    pub(crate) fn end(&self, queue: &Queue) {
        lock(&self.0).remove(queue);
    }
}
