//! The keys of a receiver without tenants.

use std::sync::{Arc, Mutex};

use super::{Keys, Receiver};
use crate::engine::KeySet;
use crate::lock;
use crate::verify::Verifier;

/// The verifier of a receiver without tenants.
#[derive(Clone)]
pub(super) struct OwnKeys {
    pub(super) verifier: Arc<dyn Verifier>,
    /// The verifier's keys when [`Receiver::key_set`] last read them. Clones share this.
    pub(super) last_seen: Arc<Mutex<Option<KeySet>>>,
}

impl OwnKeys {
    pub(super) fn new(verifier: impl Verifier) -> Self {
        Self { verifier: Arc::new(verifier), last_seen: Arc::default() }
    }
}

impl Receiver {
    /// Reads the verifier's current keys, and notes any change. `None` for a receiver with tenants.
    pub(super) fn key_set(&self) -> Option<KeySet> {
        let Keys::One(keys) = &self.0.keys else { return None };
        let mut last_seen = lock(&keys.last_seen);
        let now = self.0.engine.now();
        *last_seen =
            Some(KeySet::after(last_seen.as_ref(), keys.verifier.key_fingerprints(now), now));
        last_seen.clone()
    }
}
