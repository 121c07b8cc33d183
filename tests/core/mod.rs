//! The core crate through its public API. Tokio's clock is paused wherever time must pass.

mod guard;
mod inbox;
mod memory;
mod receiver;
mod scheme;
mod senders;
mod worker;
