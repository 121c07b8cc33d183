//! Real servers for the suites and the benchmark. Everything here panics on failure.

#[cfg(doctest)]
mod manual;
mod server;

use std::sync::Arc;

use hookwell::store::{Store, StoreError};

pub use crate::server::{Kind, Server, free_port};

/// Opens any store by the URL that a [`Server`] gives.
pub async fn open(url: &str) -> Result<Arc<dyn Store>, StoreError> {
    Ok(match url.split_once(':') {
        Some(("sqlite", path)) => Arc::new(hookwell_sqlite::SqliteStore::open(path).await?),
        Some(("postgres", _)) => Arc::new(hookwell_postgres::PostgresStore::connect(url).await?),
        _ => Arc::new(hookwell_redis::RedisStore::connect(url).await?),
    })
}
