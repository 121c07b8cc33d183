use super::key::EventKey;
use crate::named::named;

/// The right to handle a job for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lease {
    /// The job.
    pub key: EventKey,
    /// The job's [position](crate::store::Job::position), which distinguishes it from a later job
    /// with the same key.
    pub position: u64,
    /// Distinguishes this lease from every other lease on the job, even after attempts are reset.
    pub token: u32,
    /// Which attempt this is, from 1.
    pub attempt: u32,
    /// What caused this attempt.
    pub cause: Cause,
    /// How often an operator has retried the job after it had finished.
    pub reruns: u32,
}

impl Lease {
    /// The lease of a job's first attempt. For a later attempt, set the other fields afterwards.
    pub fn first(key: EventKey, position: u64) -> Self {
        Self { key, position, token: 1, attempt: 1, cause: Cause::Arrival, reruns: 0 }
    }
}

named! {
    /// What caused an attempt.
    Cause {
        /// The event arrived.
        Arrival => "arrival",
        /// The previous attempt failed, was snoozed or never reported back.
        Retry => "retry",
        /// The sender sent the event again.
        Resend => "resend",
        /// An operator asked for the attempt.
        Operator => "operator",
    }
}
