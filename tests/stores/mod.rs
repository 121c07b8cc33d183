//! The stores that need a server. `scripts/test` starts the shared ones, and a test that harms its
//! server starts its own.

mod duplicates;
mod formats;
mod order;
mod postgres;
mod redis;
mod shared;
mod transactional;

fn server_url(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run scripts/test"))
}

fn unique_name() -> String {
    format!("test_{:x}", fastrand::u64(..))
}
