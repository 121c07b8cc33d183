//! A few connections that nothing else uses, and that mend themselves.

use std::sync::Arc;
use std::time::Duration;

use hookwell::store::{StoreError, StoreErrorKind};
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgArguments, PgPoolOptions, PgRow};
use sqlx::query::Query;
use sqlx::{PgPool, Postgres};

pub(crate) struct Lane {
    pool: PgPool,
    /// Whose connect options to follow. An app may renew a short-lived password there.
    model: PgPool,
}

impl Lane {
    pub(crate) fn new(model: &PgPool, connections: u32) -> Self {
        let pool = PgPoolOptions::new()
            .max_connections(connections)
            // The default of 30 s is longer than any sender waits.
            .acquire_timeout(Duration::from_secs(3))
            // That would be a round trip for each call. `fetch` tries again instead.
            .test_before_acquire(false)
            .connect_lazy_with((*model.connect_options()).clone());
        Self { pool, model: model.clone() }
    }

    /// Runs one statement. It must be safe to run again after an unknown outcome.
    pub(crate) async fn fetch<'q>(
        &self,
        query: impl Fn() -> Query<'q, Postgres, PgArguments>,
    ) -> Result<Vec<PgRow>, StoreError> {
        let attempts = async {
            // After a restart of the server, every idle connection is dead.
            let mut tries_left = self.pool.options().get_max_connections() + 2;
            loop {
                match self.fetch_once(query()).await {
                    Err(error) if tries_left > 0 && may_pass_at_once(&error) => tries_left -= 1,
                    result => return result.map_err(failure),
                }
            }
        };
        // Only a count of a very large inbox needs this long. An `Inbox` gives up sooner.
        within(Duration::from_mins(1), attempts).await
    }

    async fn fetch_once(
        &self,
        query: Query<'_, Postgres, PgArguments>,
    ) -> sqlx::Result<Vec<PgRow>> {
        let mut suspect = match self.pool.try_acquire() {
            Some(connection) => Suspect(Some(connection)),
            None => {
                self.pool.set_connect_options(Arc::unwrap_or_clone(self.model.connect_options()));
                Suspect(Some(self.pool.acquire().await?))
            }
        };
        let rows =
            query.fetch_all(suspect.0.as_deref_mut().ok_or(sqlx::Error::PoolClosed)?).await?;
        drop(suspect.0.take());
        Ok(rows)
    }
}

/// Closes a connection whose call failed or was cancelled. It may lead to a host that is gone or
/// to a primary that was demoted, and the pool would wait for it or hand it out again.
struct Suspect(Option<PoolConnection<Postgres>>);

impl Drop for Suspect {
    fn drop(&mut self) {
        drop(self.0.take().map(PoolConnection::detach));
    }
}

/// A dead connection, a read-only server, a deadlock or a serialisation failure.
fn may_pass_at_once(error: &sqlx::Error) -> bool {
    matches!(error, sqlx::Error::Io(_))
        || matches!(code(error).as_str(), "57P01" | "57P02" | "57P05" | "25006" | "40001" | "40P01")
}

fn code(error: &sqlx::Error) -> String {
    error.as_database_error().and_then(|error| error.code()).unwrap_or_default().into_owned()
}

pub(crate) fn failure(error: sqlx::Error) -> StoreError {
    let kind = match (&error, code(&error).get(..2)) {
        (_, Some("22" | "23" | "54" | "P0")) => StoreErrorKind::Refused,
        (sqlx::Error::Tls(_) | sqlx::Error::Configuration(_), _)
        | (_, Some("28" | "3D" | "42")) => StoreErrorKind::Configuration,
        (sqlx::Error::ColumnDecode { .. } | sqlx::Error::Decode(_), _) => StoreErrorKind::Format,
        _ => StoreErrorKind::Unavailable,
    };
    let why = match &error {
        sqlx::Error::PoolTimedOut => "no connection could be had within 3 s".to_owned(),
        // Without the detail, which quotes rows.
        sqlx::Error::Database(error) => error.message().to_owned(),
        _ => error.to_string(),
    };
    StoreError::new(kind, format!("Postgres: {why}"))
}

pub(crate) async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
        let why = format!("Postgres did not answer within {limit:?}");
        Err(StoreError::new(StoreErrorKind::Unavailable, why))
    })
}
