//! The hashes that a store indexes in place of a sender's text.

use super::{Envelope, EventKey};
use crate::Event;
use crate::verify::hash_parts;

/// A hash of what an event says, which is the same if it is published under two ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ContentKey(EventKey);

impl ContentKey {
    /// The key of `content` within this event's source, tenant, type and consumer.
    pub fn new(event: &Event, content: &str) -> Self {
        let event_type = event.event_type();
        let mut scoped = format!("{}:{event_type}{content}", event_type.len());
        if let Some(consumer) = event.consumer() {
            scoped = format!("for {}:{consumer}{scoped}", consumer.len());
        }
        Self(EventKey::new(event.source(), event.tenant(), &scoped))
    }

    /// The bytes to store.
    pub fn as_bytes(&self) -> &[u8; 16] {
        self.0.as_bytes()
    }
}

/// Identifies the jobs that must run one at a time: those of one consumer for one subject, within
/// one source, tenant and account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Turn([u8; 16]);

impl Turn {
    /// The turn of this consumer's job on an event.
    pub fn new(envelope: &Envelope, subject: &str, consumer: &str) -> Self {
        let tenant = envelope.tenant.as_deref().unwrap_or_default();
        let account = envelope.account.as_deref().unwrap_or_default();
        let scope = hash_parts(&[&envelope.source, tenant, account, consumer].map(str::as_bytes));
        let mut bytes = [0; 16];
        bytes[..8].copy_from_slice(&Self::prefix(subject));
        bytes[8..].copy_from_slice(&scope[..8]);
        Self(bytes)
    }

    /// The bytes that every turn of this subject starts with, so that an index of turns can also
    /// find the subject's events.
    pub fn prefix(subject: &str) -> [u8; 8] {
        let hash = hash_parts(&[subject.as_bytes()]);
        std::array::from_fn(|index| hash[index])
    }

    /// The bytes to store.
    pub fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }
}
