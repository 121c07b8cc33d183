//! The core crate through its public API. Tokio's clock is paused wherever time must pass.

mod credentials;
mod guard;
mod inbox;
mod memory;
mod receiver;
mod scheme;
mod senders;
mod tenants;
mod worker;
