//! The suites that need more than one crate, in one binary.

mod adapters;
mod core;
mod guides;
mod oauth;
mod stores;
mod support;
mod tower;
