//! Since when a receiver has had each of its keys. Rechecking uses this to avoid admitting a
//! refusal with a key that a newer replica has dropped.

use std::collections::BTreeMap;

use crate::Timestamp;

/// The keys that a receiver accepts, and for how long this process has had them.
#[derive(Clone, PartialEq)]
pub(crate) struct KeySet {
    /// Each key's fingerprint, and since when the key has been accepted without a break.
    pub(crate) keys: BTreeMap<String, Timestamp>,
    /// When the process started on this source, or a key was last added or removed.
    pub(crate) changed_at: Timestamp,
}

impl KeySet {
    /// The set that has `fingerprints` at `now`. A key that is also in `earlier` keeps its time.
    pub(crate) fn after(earlier: Option<&Self>, fingerprints: Vec<String>, now: Timestamp) -> Self {
        let since =
            |name: &String| earlier.and_then(|set| set.keys.get(name).copied()).unwrap_or(now);
        let keys: BTreeMap<_, _> =
            fingerprints.iter().map(|name| (name.clone(), since(name))).collect();
        let unchanged = earlier.filter(|earlier| earlier.keys == keys);
        Self { keys, changed_at: unchanged.map_or(now, |earlier| earlier.changed_at) }
    }
}
