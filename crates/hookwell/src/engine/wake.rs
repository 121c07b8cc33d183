//! Telling workers which of their queues may have work.
//!
//! An event that this process stores wakes its workers at once. One task polls the store for the
//! rest, so that an idle process makes the same few calls however many queues it serves.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use super::{Engine, Shared, call_store};
use crate::lock;
use crate::store::{Queue, QueueStatus};
use crate::text::loggable;

/// How soon a retry, or an event that another process stored, is noticed.
const POLL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Wakers {
    by_queue: Mutex<BTreeMap<Queue, Vec<Listener>>>,
    joined: Notify,
    polls: watch::Sender<Polls>,
}

/// A worker's mailbox, and the index by which that worker knows the queue.
type Listener = (Arc<Mailbox>, usize);

#[derive(Clone, Copy, Default)]
struct Polls {
    failures: u64,
    has_last_failed: bool,
}

#[derive(Default)]
struct Mailbox {
    woken: Mutex<BTreeSet<usize>>,
    filled: Notify,
}

/// One running worker's interest in its queues.
pub(crate) struct Subscription {
    engine: Engine,
    mailbox: Arc<Mailbox>,
    polls: watch::Receiver<Polls>,
    known_failures: u64,
}

impl Subscription {
    /// Subscribes to `queues`. [`take_woken`](Self::take_woken) returns indexes into `queues`.
    pub(crate) fn new(engine: &Engine, queues: impl IntoIterator<Item = Queue>) -> Self {
        let wakers = &engine.shared.wakers;
        let mailbox = Arc::<Mailbox>::default();
        for (index, queue) in queues.into_iter().enumerate() {
            lock(&wakers.by_queue).entry(queue).or_default().push((mailbox.clone(), index));
        }
        wakers.joined.notify_one();
        let polls = wakers.polls.subscribe();
        let known_failures = polls.borrow().failures;
        Self { engine: engine.clone(), mailbox, polls, known_failures }
    }

    pub(crate) fn take_woken(&self) -> BTreeSet<usize> {
        std::mem::take(&mut lock(&self.mailbox.woken))
    }

    /// Waits until [`take_woken`](Self::take_woken) has something.
    pub(crate) async fn woken(&self) {
        while lock(&self.mailbox.woken).is_empty() {
            self.mailbox.filled.notified().await;
        }
    }

    /// Whether a poll has failed since the store was last [seen to be back](Self::store_is_back).
    pub(crate) fn has_seen_outage(&self) -> bool {
        self.polls.borrow().failures != self.known_failures
    }

    /// Waits for the next poll that succeeds.
    pub(crate) async fn store_is_back(&mut self) {
        self.polls.mark_unchanged();
        while self.polls.changed().await.is_ok() && self.polls.borrow().has_last_failed {}
        self.known_failures = self.polls.borrow().failures;
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        lock(&self.engine.shared.wakers.by_queue).retain(|_, workers| {
            workers.retain(|(mailbox, _)| !Arc::ptr_eq(mailbox, &self.mailbox));
            !workers.is_empty()
        });
    }
}

impl Wakers {
    pub(super) fn wake(&self, queue: &Queue) {
        for (mailbox, index) in lock(&self.by_queue).get(queue).into_iter().flatten() {
            lock(&mailbox.woken).insert(*index);
            mailbox.filled.notify_one();
        }
    }
}

pub(super) async fn poll_forever(shared: Arc<Shared>) {
    let wakers = &shared.wakers;
    let mut next_heartbeat = Instant::now();
    loop {
        let has_joined = timeout(POLL, wakers.joined.notified()).await.is_ok();
        let queues: Vec<_> = lock(&wakers.by_queue).keys().cloned().collect();
        if queues.is_empty() {
            continue;
        }
        let is_heartbeat = has_joined || next_heartbeat <= Instant::now();
        let polled = call_store(shared.store.poll(&queues, is_heartbeat)).await;
        wakers.polls.send_modify(|polls| {
            polls.has_last_failed = polled.is_err();
            polls.failures += u64::from(polled.is_err());
        });
        match polled {
            Ok(has_work) => {
                if is_heartbeat {
                    next_heartbeat = Instant::now() + QueueStatus::HEARTBEAT;
                }
                for (queue, has_work) in queues.iter().zip(has_work) {
                    if has_work {
                        wakers.wake(queue);
                    }
                }
            }
            Err(error) => {
                tracing::warn!(
                    error = &*loggable(&error.to_string()),
                    "could not look for due events"
                );
            }
        }
    }
}
