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

/// The most memory that a process has had resident, in bytes. Linux only.
pub fn peak_memory(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kibibytes = status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next());
    kibibytes.unwrap().parse::<u64>().unwrap() << 10
}
