use super::key::EventKey;
use crate::named::named;

/// The right to handle a job for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lease {
    /// The job.
    pub key: EventKey,
    /// Its [position](crate::store::Job::position), which tells it from a later job with its key.
    pub position: u64,
    /// Tells this lease from every other on the same job, even once attempts are reset.
    pub token: u32,
    /// Which attempt this is, from 1.
    pub attempt: u32,
    /// What set it off.
    pub cause: Cause,
    /// How often an operator has retried the job after it had finished.
    pub reruns: u32,
}

impl Lease {
    /// The lease of a job's first attempt. For a later one, set the other fields afterwards.
    pub fn first(key: EventKey, position: u64) -> Self {
        Self { key, position, token: 1, attempt: 1, cause: Cause::Arrival, reruns: 0 }
    }
}

named! {
    /// What set an attempt off.
    Cause {
        /// The event arrived.
        Arrival => "arrival",
        /// The attempt before it failed, was snoozed or never reported back.
        Retry => "retry",
        /// The sender sent the event again.
        Resend => "resend",
        /// An operator asked for it.
        Operator => "operator",
    }
}
