use std::sync::{Arc, Mutex};

use super::{Keys, Receiver};
use crate::engine::KeySet;
use crate::lock;
use crate::verify::Verifier;

/// The verifier of a receiver without tenants.
#[derive(Clone)]
pub(super) struct OwnKeys {
    pub(super) verifier: Arc<dyn Verifier>,
    pub(super) last_seen: Arc<Mutex<Option<KeySet>>>,
}

impl OwnKeys {
    pub(super) fn new(verifier: impl Verifier) -> Self {
        Self { verifier: Arc::new(verifier), last_seen: Arc::default() }
    }
}

impl Receiver {
    /// `None` if the keys are tenants'.
    pub(super) fn key_set(&self) -> Option<KeySet> {
        let Keys::One(keys) = &self.0.keys else { return None };
        let (mut last_seen, now) = (lock(&keys.last_seen), self.0.engine.now());
        *last_seen =
            Some(KeySet::after(last_seen.as_ref(), keys.verifier.key_fingerprints(now), now));
        last_seen.clone()
    }
}
