//! The embedded store for [`hookwell`]. SQLite is built in, so nothing needs installing.
//!
//! ```no_run
//! # async fn open() -> Result<(), hookwell::store::StoreError> {
//! let inbox = hookwell::Inbox::new(hookwell_sqlite::SqliteStore::open("inbox.db").await?);
//! # Ok(()) }
//! ```
//!
//! Every event and outcome is synced to disk before its call returns. Several processes on one
//! machine may share the file. It must be on a local disk, because SQLite's write-ahead log needs
//! shared memory.

mod change;
mod figures;
#[cfg(unix)]
mod files;
mod inspect;
mod intake;
mod jobs;
mod list;
mod open;
mod queues;
mod refusals;
mod rows;
mod sql;
mod thread;
mod turns;
mod upkeep;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hookwell::store::{
    Attempt, Change, Claim, ContentKey, Count, EventKey, Figure, FigureKind, Job, LeaseRequest,
    Leases, NewEvent, Page, Pause, Payload, Pruning, Query, Queue, Record, RefusalStore, Report,
    Retention, State, Store, StoreError, Survey, Target,
};
use hookwell::{Timestamp, async_trait};
use rusqlite::{Connection, TransactionBehavior};
use tokio::time::{Instant, sleep};

use crate::open::Mode;
use crate::thread::{Thread, failure};

const SYNCED: &str = "PRAGMA synchronous = FULL";
const UNSYNCED: &str = "PRAGMA synchronous = NORMAL";

/// A [`Store`] in one SQLite file. Clones share their connections.
#[derive(Clone)]
pub struct SqliteStore {
    path: PathBuf,
    writer: Thread,
    /// Separate from the writer, so that a long listing does not hold up intake.
    reader: Thread,
    /// Separate from the reader, because a count of a million jobs takes a second.
    counter: Thread,
    /// Unix only, because Windows lets nobody delete or replace a file that SQLite has open.
    #[cfg(unix)]
    files: std::sync::Arc<files::Files>,
}

impl SqliteStore {
    /// Opens the inbox at `path`, or creates one that only its owner can read.
    ///
    /// A file from an older release is migrated. One from a newer release, or from another program,
    /// is refused untouched.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        Self::open_as(path.as_ref(), Mode::Create).await
    }

    /// Like [`open`](Self::open), but a mistyped path is an error and not a new, empty inbox.
    pub async fn open_existing(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        Self::open_as(path.as_ref(), Mode::Existing).await
    }

    async fn open_as(path: &Path, mode: Mode) -> Result<Self, StoreError> {
        let thread = |mode| {
            let path = path.to_owned();
            Thread::start(move || open::connect(&path, mode))
        };
        let writer = thread(mode).await?;
        Ok(Self {
            path: path.to_owned(),
            writer,
            reader: thread(Mode::Existing).await?,
            counter: thread(Mode::Existing).await?,
            #[cfg(unix)]
            files: files::Files::watch(path)?.into(),
        })
    }

    /// Runs `job` on a thread, unless the files are no longer those that were opened. The files are
    /// checked afterwards too, because a write may have gone into a file that was just deleted.
    async fn run<T: Send + 'static>(
        &self,
        thread: &Thread,
        job: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        #[cfg(unix)]
        let files = self.files.clone();
        let checked = move |db: &mut Connection| {
            #[cfg(unix)]
            files.check(db)?;
            let result = job(db);
            #[cfg(unix)]
            files.check(db)?;
            result.map_err(failure)
        };
        thread.run(checked).await
    }

    /// Runs `read` on the reader's thread, and gives it the time in microseconds.
    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection, i64) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.run(&self.reader, |db| read(db, Timestamp::now().unix_micros())).await
    }

    /// Runs `write` in a transaction that is synced to disk before this returns, and gives it the
    /// time in microseconds.
    async fn write<T: Send + 'static>(
        &self,
        write: impl FnOnce(&Connection, i64) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.write_with(SYNCED, write).await
    }

    async fn write_with<T: Send + 'static>(
        &self,
        syncing: &'static str,
        write: impl FnOnce(&Connection, i64) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let job = move |db: &mut Connection| {
            db.execute_batch(syncing)?;
            // Immediate, because a deferred transaction fails without waiting if another process is
            // writing.
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let result = write(&transaction, Timestamp::now().unix_micros())?;
            transaction.commit().map(|()| result)
        };
        self.run(&self.writer, job).await
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn insert(&self, events: &[NewEvent]) -> Result<Vec<Claim>, StoreError> {
        let events = events.to_vec();
        self.write(move |db, now| events.iter().map(|new| intake::insert(db, now, new)).collect())
            .await
    }

    async fn poll(&self, queues: &[Queue], is_heartbeat: bool) -> Result<Vec<bool>, StoreError> {
        let queues = queues.to_vec();
        if is_heartbeat {
            let queues = queues.clone();
            self.write_with(UNSYNCED, move |db, now| queues::record_heartbeat(db, now, &queues))
                .await?;
        }
        // On the writer's thread, because a long listing would hold up every retry.
        let poll = move |db: &mut Connection| {
            queues::have_work(db, Timestamp::now().unix_micros(), &queues)
        };
        self.run(&self.writer, poll).await
    }

    async fn lease(&self, request: &LeaseRequest) -> Result<Leases, StoreError> {
        // Reports must be synced, but a lease need not be. Only a crash of the machine can lose an
        // unsynced write, and that crash also ends the worker that holds the lease.
        let syncing = if request.reports.is_empty() { UNSYNCED } else { SYNCED };
        let request = request.clone();
        self.write_with(syncing, move |db, now| {
            for report in &request.reports {
                jobs::settle(db, now, report)?;
            }
            queues::lease(db, now, &request)
        })
        .await
    }

    async fn settle(&self, reports: &[Report]) -> Result<Vec<bool>, StoreError> {
        let reports = reports.to_vec();
        self.write(move |db, now| reports.iter().map(|r| jobs::settle(db, now, r)).collect()).await
    }

    async fn claim_content(
        &self,
        job: EventKey,
        content: ContentKey,
    ) -> Result<Option<(String, EventKey)>, StoreError> {
        self.write(move |db, _| jobs::claim_content(db, job, content)).await
    }

    async fn set_paused(&self, pause: &Pause, is_paused: bool) -> Result<bool, StoreError> {
        let pause = pause.clone();
        self.write(move |db, _| queues::set_paused(db, &pause, is_paused)).await
    }

    async fn survey(&self) -> Result<Survey, StoreError> {
        self.read(|db, _| upkeep::survey(db)).await
    }

    async fn tenants(&self) -> Result<Vec<(String, String)>, StoreError> {
        self.read(|db, _| inspect::tenants(db)).await
    }

    async fn set_retention(&self, source: &str, retention: Retention) -> Result<(), StoreError> {
        let source = source.to_owned();
        self.write(move |db, _| upkeep::set_retention(db, &source, retention)).await
    }

    async fn prune(&self, pruning: &Pruning) -> Result<usize, StoreError> {
        let pruning = pruning.clone();
        self.write(move |db, now| upkeep::prune(db, now, &pruning)).await
    }

    async fn list(&self, query: &Query) -> Result<Page, StoreError> {
        let query = query.clone();
        self.read(move |db, now| list::list(db, now, &query)).await
    }

    async fn get(&self, key: EventKey) -> Result<Option<(Record, Option<Payload>)>, StoreError> {
        self.read(move |db, now| inspect::get(db, now, key)).await
    }

    async fn earlier_attempts(&self, job: &Job) -> Result<Vec<Attempt>, StoreError> {
        let job = job.clone();
        self.read(move |db, _| inspect::earlier_attempts(db, &job)).await
    }

    async fn count(&self, states: &[State]) -> Result<Vec<Count>, StoreError> {
        let states = states.to_vec();
        let count =
            move |db: &mut Connection| inspect::count(db, Timestamp::now().unix_micros(), &states);
        self.run(&self.counter, count).await
    }

    async fn change(&self, change: Change, targets: &[Target]) -> Result<usize, StoreError> {
        let targets = targets.to_vec();
        self.write(move |db, now| {
            targets.iter().map(|it| change::change(db, now, change, it).map(usize::from)).sum()
        })
        .await
    }

    async fn scrub(&self, patience: Duration) -> Result<Option<&'static str>, StoreError> {
        let began = Instant::now();
        while !self.read(|db, _| upkeep::empty_log(db)).await? {
            if began.elapsed() >= patience {
                return Ok(Some(
                    "in the database and its -wal file, because another connection, such as a \
                     backup, is reading. A running inbox clears them within a minute of its \
                     leaving, and so does erasing again",
                ));
            }
            sleep(Duration::from_millis(50)).await;
        }
        Ok(None)
    }

    async fn add_figures(&self, figures: &[Figure]) -> Result<(), StoreError> {
        let figures = figures.to_vec();
        self.write_with(UNSYNCED, move |db, now| figures::add(db, now, &figures)).await
    }

    async fn figures(&self, kind: FigureKind) -> Result<Vec<(String, u64)>, StoreError> {
        self.read(move |db, _| figures::read(db, kind)).await
    }

    fn refusals(&self) -> &dyn RefusalStore {
        self
    }
}

impl fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqliteStore").field("path", &self.path).finish_non_exhaustive()
    }
}
