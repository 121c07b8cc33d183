//! What stands between requests, workers and the store: group commit, pruning and wake-ups.

mod attempt;
mod batch;
mod budget;
mod figures;
mod gauges;
mod held;
mod import;
mod key_set;
mod large_bodies;
mod prune;
mod refusals;
mod retention;
mod routing;
mod wake;

use std::collections::BTreeMap;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::task::{AbortHandle, JoinSet};

use self::attempt::Attempts;
pub(crate) use self::attempt::{Attempt, Cut, Term, Unrecorded};
use self::batch::Writes;
pub(crate) use self::budget::{Budget, Charge, Limits};
use self::figures::Figures;
use self::held::Held;
pub(crate) use self::held::delivery_id;
pub use self::import::Import;
pub(crate) use self::key_set::KeySet;
pub(crate) use self::large_bodies::{LargeBodies, Room};
use self::refusals::Refusals;
pub(crate) use self::routing::Routing;
pub(crate) use self::wake::Subscription;
use self::wake::Wakers;
use crate::store::{Claim, NewEvent, Report, Retention, Store, StoreError, StoreErrorKind};
use crate::time::{SystemClock, bounded};
use crate::{Clock, SetupError, Timestamp, lock};

/// A store, shared by the [receivers](Inbox::receiver) that fill it and the
/// [workers](Inbox::worker) that empty it.
///
/// Make one per process and clone it. Requests that arrive together are committed in one write,
/// and old events are pruned, by tasks that run until the last clone is dropped.
#[derive(Clone)]
pub struct Inbox {
    shared: Arc<Shared>,
    _tasks: Arc<JoinSet<()>>,
}

/// [`Inbox::drain`] waits while one of these exists.
pub(crate) type Busy = watch::Receiver<()>;

struct Shared {
    store: Box<dyn Store>,
    clock: Box<dyn Clock>,
    inserts: Writes<NewEvent>,
    reports: Writes<Report>,
    attempts: Attempts,
    busy: watch::Sender<()>,
    wakers: Wakers,
    held: Held,
    large_bodies: LargeBodies,
    refusals: Refusals,
    figures: Figures,
    /// The settings of the builder.
    retention: Retention,
    /// The sources that this process serves, with a receiver or a worker.
    sources: Mutex<BTreeMap<String, Source>>,
    new_source: Notify,
    runtime: Handle,
}

#[derive(Default)]
struct Source {
    budget: Budget,
    /// The longest window that a receiver of the source has.
    window: Option<Duration>,
    /// That of the receiver that was set up last, for imports to follow.
    routing: Routing,
    /// The task in which the receiver that was started last verifies refusals again.
    recheck: Option<AbortHandle>,
    /// That receiver's keys, for its successor to go on from.
    keys: Arc<Mutex<Option<KeySet>>>,
}

impl Inbox {
    /// An inbox with the default settings.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn new(store: impl Store) -> Self {
        Self::builder(store).start()
    }

    /// An inbox with other settings.
    pub fn builder(store: impl Store) -> InboxBuilder {
        InboxBuilder {
            store: Box::new(store),
            clock: Box::new(SystemClock),
            retention: Retention::default(),
            max_large_bodies: large_bodies::DEFAULT_BYTES,
        }
    }

    /// The store, for an [`Operator`](crate::ops::Operator).
    pub fn store(&self) -> &dyn Store {
        &*self.shared.store
    }

    /// Waits until no handler is running here, the store knows how each one ended, and it has every
    /// event that was held in memory while it was away. Refusals are written too, if the store is up.
    ///
    /// A guarded handler runs on after its sender hangs up, so a server that has closed its
    /// connections may still have some. Call this before the process exits, under a time-out: while
    /// the store is down, it keeps waiting.
    pub async fn drain(&self) {
        self.shared.busy.closed().await;
        let _ = tokio::time::timeout(Duration::from_secs(1), figures::write(&self.shared)).await;
    }

    pub(crate) fn busy(&self) -> Busy {
        self.shared.busy.subscribe()
    }

    /// Notes that this process serves `source`, so that its retention applies there.
    pub(crate) fn serve(&self, source: &str, window: Option<Duration>) -> Budget {
        let mut sources = lock(&self.shared.sources);
        if sources.get(source).is_none_or(|known| known.window < window) {
            self.shared.new_source.notify_one();
        }
        let known = sources.entry(source.to_owned()).or_default();
        known.window = known.window.max(window);
        known.budget.clone()
    }

    /// Fails if a captured request could be replayed after its id has been pruned.
    pub(crate) fn check_window(&self, window: Option<Duration>) -> Result<(), SetupError> {
        let keep_ids = self.keep_ids();
        match window {
            Some(window) if keep_ids < window => {
                Err(SetupError::IdsKeptTooBriefly { keep_ids, window })
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn keep_ids(&self) -> Duration {
        self.shared.retention.ids.unwrap_or(retention::DEFAULT_IDS)
    }

    /// Makes `keys` go on from those of the source's receiver that was started before. A reload must
    /// not make a leaked key look like one that was just added.
    pub(crate) fn inherit_keys(&self, source: &str, keys: &Arc<Mutex<Option<KeySet>>>) {
        let mut sources = lock(&self.shared.sources);
        let earlier = std::mem::replace(
            &mut sources.entry(source.to_owned()).or_default().keys,
            keys.clone(),
        );
        let earlier = lock(&earlier).clone();
        *lock(keys) = earlier;
    }

    /// Runs `task` in place of the one that the source had. A receiver that has been replaced may
    /// have a key that was removed since, and must not admit what its successor refuses.
    pub(crate) fn replace_recheck(
        &self,
        source: &str,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> AbortHandle {
        let task = self.shared.runtime.spawn(task).abort_handle();
        let mut sources = lock(&self.shared.sources);
        let earlier = sources.entry(source.to_owned()).or_default().recheck.replace(task.clone());
        drop(sources);
        earlier.iter().for_each(AbortHandle::abort);
        task
    }

    pub(crate) fn large_bodies(&self) -> &LargeBodies {
        &self.shared.large_bodies
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.shared.clock.now()
    }

    /// Queues the event at once, and resolves when it is durable. Dropping the future withdraws
    /// the event if its write has not begun.
    pub(crate) fn insert(
        &self,
        event: NewEvent,
    ) -> impl Future<Output = Result<Claim, StoreError>> + use<> {
        self.shared.inserts.submit(event)
    }

    pub(crate) fn set_routing(&self, source: &str, routing: Routing) {
        lock(&self.shared.sources).entry(source.to_owned()).or_default().routing = routing;
    }
}

impl fmt::Debug for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox").finish_non_exhaustive()
    }
}

/// The settings of an [`Inbox`].
#[must_use]
pub struct InboxBuilder {
    store: Box<dyn Store>,
    clock: Box<dyn Clock>,
    retention: Retention,
    max_large_bodies: usize,
}

impl InboxBuilder {
    /// The default of [`keep_ids`](Self::keep_ids).
    pub const DEFAULT_KEEP_IDS: Duration = retention::DEFAULT_IDS;

    /// How long after an event finishes a repeat of it is recognised.
    ///
    /// Default: 35 days, which covers Lobyco's 45 hours of retries and a resend 30 days later.
    ///
    /// Retention belongs to a source. This is recorded in the store for each source that this inbox
    /// has a receiver or a worker for. While this inbox runs, no other process prunes those sources
    /// sooner. It replaces a longer recorded setting after about four minutes, unless a running
    /// process has that one. The default is not recorded: a process that is left on it neither
    /// shortens this setting nor lengthens it.
    ///
    /// It must not be less than a sender's window: that is an error in the log, and ids are kept for
    /// twice the window all the same.
    pub fn keep_ids(mut self, duration: Duration) -> Self {
        self.retention.ids = Some(bounded(duration));
        self
    }

    /// How long the body of a done or ignored event is kept. Default: 7 days.
    ///
    /// Unfinished and dead events are never pruned. It is recorded like [`keep_ids`](Self::keep_ids).
    pub fn keep_bodies(mut self, duration: Duration) -> Self {
        self.retention.bodies = Some(bounded(duration));
        self
    }

    /// How many bytes of bodies over 256 KiB all of this inbox's workers hold at one time.
    /// Default: 64 MiB.
    ///
    /// A job whose body does not fit stays pending until handlers have ended, and so do the jobs
    /// behind it in its queue. A body that is larger than the whole limit is handled alone.
    pub fn max_large_bodies(mut self, bytes: usize) -> Self {
        self.max_large_bodies = bytes;
        self
    }

    /// The clock that signatures and tokens are checked against. A store has its own.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.clock = Box::new(clock);
        self
    }

    /// Starts the inbox's tasks on the current runtime.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn start(self) -> Inbox {
        let Self { store, clock, retention, max_large_bodies } = self;
        let shared = Arc::new(Shared {
            store,
            clock,
            inserts: Writes::default(),
            reports: Writes::default(),
            attempts: Attempts::default(),
            busy: watch::Sender::new(()),
            wakers: Wakers::default(),
            held: Held::default(),
            large_bodies: LargeBodies::new(max_large_bodies),
            refusals: Refusals::default(),
            figures: Figures::default(),
            retention,
            sources: Mutex::default(),
            new_source: Notify::new(),
            runtime: Handle::current(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(batch::commit_forever::<NewEvent>(shared.clone()));
        tasks.spawn(batch::commit_forever::<Report>(shared.clone()));
        tasks.spawn(figures::write_forever(shared.clone()));
        tasks.spawn(gauges::forever(shared.clone()));
        tasks.spawn(held::store_forever(shared.clone()));
        tasks.spawn(prune::forever(shared.clone()));
        tasks.spawn(refusals::count_forever(shared.clone()));
        tasks.spawn(refusals::write_forever(shared.clone()));
        tasks.spawn(wake::poll_forever(shared.clone()));
        Inbox { shared, _tasks: Arc::new(tasks) }
    }
}

impl fmt::Debug for InboxBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InboxBuilder").field("retention", &self.retention).finish_non_exhaustive()
    }
}

/// Makes one call, so that a store that hangs or panics cannot end the task that made it.
pub(crate) async fn call_store<T>(
    call: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    const PATIENCE: Duration = Duration::from_secs(10);
    match tokio::time::timeout(PATIENCE, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(result)) => result,
        Ok(Err(_)) => Err(StoreError::new(StoreErrorKind::Refused, "the store panicked")),
        Err(_) => Err(StoreError::new(
            StoreErrorKind::Unavailable,
            format!("the store did not answer within {PATIENCE:?}"),
        )),
    }
}
