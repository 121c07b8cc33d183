//! Opening a store: its settings, and the checks that the server will not lose a committed event.

use std::sync::Arc;
use std::time::Duration;

use hookwell::store::{StoreError, StoreErrorKind};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Connection, PgConnection, PgPool};

use crate::bookmarks::Bookmarks;
use crate::connections::{Connections, failure, options_of, verifying_like_libpq, within};
use crate::handlers::Handlers;
use crate::schema::{Allowed, Schema};
use crate::{PostgresStore, Shared};

/// The settings of a [`PostgresStore`]. Clones share nothing.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    schema: String,
    allowed: Allowed,
    accepts_loss: bool,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            schema: "hookwell".to_owned(),
            allowed: Allowed::CreatingAndMigrating,
            accepts_loss: false,
        }
    }
}

impl Builder {
    /// The schema that holds the tables. Default: `hookwell`. Two schemas are two inboxes.
    pub fn schema(mut self, name: impl Into<String>) -> Self {
        self.schema = name.into();
        self
    }

    /// Never creates or changes the schema. Opening fails unless it has had all its
    /// [`migrations`](Self::migrations).
    pub fn without_migrating(mut self) -> Self {
        self.allowed = Allowed::Nothing;
        self
    }

    /// Fails unless the schema has an inbox already. An inbox of an older format is still migrated.
    pub fn existing_only(mut self) -> Self {
        if self.allowed == Allowed::CreatingAndMigrating {
            self.allowed = Allowed::Migrating;
        }
        self
    }

    /// Opens even if `fsync` or `synchronous_commit` is off. A crash of the server can then lose
    /// events that were answered 2xx, and their senders will not send them again.
    pub fn dangerously_accept_event_loss(mut self) -> Self {
        self.accepts_loss = true;
        self
    }

    /// The SQL of each migration in order, for your own migration tool. A later release only
    /// appends to the list.
    pub fn migrations(&self) -> Result<Vec<String>, StoreError> {
        Ok(Schema::new(&self.schema)?.migrations())
    }

    /// Opens the store in the database at `url`.
    pub async fn connect(self, url: &str) -> Result<PostgresStore, StoreError> {
        // sqlx logs the value of each parameter that it does not know, so a secret under such a
        // name would leak into the log.
        let mut names =
            url.split(['?', '&']).skip(1).filter_map(|pair| Some(pair.split_once('=')?.0));
        let is_secret = |name: &str| {
            ["pass", "pwd", "secret"].iter().any(|it| name.to_lowercase().contains(it))
        };
        if names.any(|name| name != "password" && is_secret(name)) {
            let why = "the URL has a secret parameter other than `password`, which sqlx cannot use";
            return Err(StoreError::new(StoreErrorKind::Configuration, why));
        }
        let options: PgConnectOptions = url.trim().parse().map_err(|error| {
            let why = format!(
                "expected a URL such as postgres://user:password@host/database, with special \
                 characters percent-encoded: {error}"
            );
            StoreError::new(StoreErrorKind::Configuration, why)
        })?;
        let options = verifying_like_libpq(options);
        // Handlers may use three quarters of 21 connections, which is the 16 that a default worker
        // needs.
        self.with_pool(PgPoolOptions::new().max_connections(21).connect_lazy_with(options)).await
    }

    /// Opens the store in the database of the app's pool.
    ///
    /// Transactional handlers use up to three quarters of that pool. The store's own connections
    /// are made with its connect options, but without its `after_connect` hook.
    pub async fn with_pool(self, pool: PgPool) -> Result<PostgresStore, StoreError> {
        let schema = Schema::new(&self.schema)?;
        let options = options_of(&pool);
        // Connects directly, because a pool would report a time-out instead of why connecting
        // fails.
        let connect = async { PgConnection::connect_with(&options).await.map_err(failure) };
        let mut db = within(Duration::from_secs(10), connect).await?;
        let mut checks = db.begin().await.map_err(failure)?;
        if !self.accepts_loss {
            check_durability(&mut checks).await?;
        }
        // Under a stricter isolation, the store's calls would abort each other.
        let is_strict = "SELECT current_setting('transaction_isolation') <> 'read committed'";
        let is_strict: bool =
            sqlx::query_scalar(is_strict).fetch_one(&mut *checks).await.map_err(failure)?;
        checks.commit().await.map_err(failure)?;
        // With no cache, sqlx prepares and runs a statement in two round trips. A pooler sends both
        // to the same server connection only within a transaction.
        let needs_begin = is_strict || db.cached_statements_size() == 0;
        schema.prepare(&mut db, self.allowed).await?;
        db.close().await.map_err(failure)?;

        Ok(PostgresStore(Arc::new(Shared {
            schema,
            intake: Connections::new(&pool, 2, needs_begin),
            work: Connections::new(&pool, 4, needs_begin),
            handlers: Handlers::new(pool),
            bookmarks: Bookmarks::default(),
        })))
    }
}

async fn check_durability(db: &mut PgConnection) -> Result<(), StoreError> {
    // Neon runs with `fsync` off, and answers a commit once a quorum of its own servers has the
    // log.
    let unsafe_settings = "SELECT string_agg(name, ' and ') FROM pg_settings
                           WHERE setting = 'off' AND (name = 'synchronous_commit'
                               OR name = 'fsync' AND coalesce(current_setting('neon.timeline_id', true), '') = '')";
    let off: Option<String> =
        sqlx::query_scalar(unsafe_settings).fetch_one(db).await.map_err(failure)?;
    off.map_or(Ok(()), |names| {
        let why = format!(
            "Postgres has {names} off, so a crash can lose acknowledged events: turn that on, or \
             choose `dangerously_accept_event_loss`"
        );
        Err(StoreError::new(StoreErrorKind::Configuration, why))
    })
}
