//! The embedded store for [`hookwell`]. SQLite is built in, so nothing needs installing.
//!
//! ```no_run
//! # async fn open() -> Result<(), hookwell::store::StoreError> {
//! let inbox = hookwell::Inbox::new(hookwell_sqlite::SqliteStore::open("inbox.db").await?);
//! # Ok(()) }
//! ```
//!
//! Every event and outcome is synced to disk before its call returns. Several processes on one machine may share the
//! file. It must be on a local disk, because SQLite's write-ahead log needs shared memory.

mod inspect;
mod open;
mod queue;
mod rows;
mod thread;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hookwell::async_trait;
use hookwell::store::{
    Claim, ContentKey, Count, EventKey, Leased, NewEvent, Page, Payload, Query, Record, Report,
    Retention, State, Store, StoreError,
};
use rusqlite::{Connection, TransactionBehavior};

use crate::open::Mode;
use crate::thread::Thread;

/// A [`Store`] in one SQLite file. Clones share their connections.
#[derive(Clone)]
pub struct SqliteStore {
    path: PathBuf,
    writer: Thread,
    /// Apart from the writer, so that a long listing does not hold up intake.
    reader: Thread,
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
        Ok(Self { path: path.to_owned(), writer, reader: thread(Mode::Existing).await? })
    }

    /// Runs `write` in a transaction, and gives it the time in microseconds.
    async fn write<T: Send + 'static>(
        &self,
        write: impl FnOnce(&Connection, i64) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.write_with("PRAGMA synchronous = FULL", write).await
    }

    async fn write_with<T: Send + 'static>(
        &self,
        syncing: &'static str,
        write: impl FnOnce(&Connection, i64) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let job = move |db: &mut Connection| {
            db.execute_batch(syncing)?;
            // A deferred transaction that meets another process's write fails without waiting.
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let result = write(&transaction, hookwell::Timestamp::now().unix_micros())?;
            transaction.commit().map(|()| result)
        };
        self.writer.run(job).await
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn insert(&self, events: &[NewEvent]) -> Result<Vec<Claim>, StoreError> {
        let events = events.to_vec();
        self.write(move |db, now| events.iter().map(|new| queue::insert(db, now, new)).collect())
            .await
    }

    async fn lease(
        &self,
        sources: &[String],
        max: usize,
        ttl: Duration,
    ) -> Result<Vec<Leased>, StoreError> {
        let sources = sources.to_vec();
        // Only a crash of the machine can lose an unsynced commit, and that ends the lease's holder too.
        let lease = move |db: &Connection, now| queue::lease(db, now, &sources, max, ttl);
        self.write_with("PRAGMA synchronous = NORMAL", lease).await
    }

    async fn settle(&self, reports: &[Report]) -> Result<Vec<bool>, StoreError> {
        let reports = reports.to_vec();
        self.write(move |db, now| reports.iter().map(|r| queue::settle(db, now, r)).collect()).await
    }

    async fn prune(&self, retention: Retention, max: usize) -> Result<usize, StoreError> {
        self.write(move |db, now| queue::prune(db, now, retention, max)).await
    }

    async fn list(&self, query: &Query) -> Result<Page, StoreError> {
        let query = query.clone();
        self.reader.run(move |db| inspect::list(db, &query)).await
    }

    async fn get(&self, key: EventKey) -> Result<Option<(Record, Option<Payload>)>, StoreError> {
        self.reader.run(move |db| inspect::get(db, key)).await
    }

    async fn claim_content(
        &self,
        event: EventKey,
        content: ContentKey,
    ) -> Result<Option<String>, StoreError> {
        self.write(move |db, _| queue::claim_content(db, event, content)).await
    }

    async fn count(&self, states: &[State]) -> Result<Vec<Count>, StoreError> {
        let states = states.to_vec();
        self.reader.run(move |db| inspect::count(db, &states)).await
    }

    async fn retry(&self, keys: &[EventKey]) -> Result<usize, StoreError> {
        let keys = keys.to_vec();
        self.write(move |db, now| keys.iter().map(|&key| inspect::retry(db, now, key)).sum()).await
    }

    async fn erase(&self, keys: &[EventKey]) -> Result<usize, StoreError> {
        let keys = keys.to_vec();
        let erase =
            move |db: &Connection, now| keys.iter().map(|&key| inspect::erase(db, now, key)).sum();
        let known = self.write(erase).await?;
        // The log still holds the pages as they were.
        self.writer.run(|db| open::checkpoint(db, "TRUNCATE")).await?;
        Ok(known)
    }
}

impl fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqliteStore").field("path", &self.path).finish_non_exhaustive()
    }
}
