use std::collections::BTreeMap;

use crate::Timestamp;

/// The keys that a receiver accepts, and for how long this process has had them.
#[derive(Clone, PartialEq)]
pub(crate) struct KeySet {
    /// Each one's fingerprint, and since when it has been accepted without a break.
    pub(crate) keys: BTreeMap<String, Timestamp>,
    /// When the process started on this source, or a key last came or went.
    pub(crate) changed_at: Timestamp,
}

impl KeySet {
    /// The set of these keys, which follows `earlier`.
    pub(crate) fn after(earlier: Option<&Self>, fingerprints: Vec<String>, now: Timestamp) -> Self {
        let since =
            |name: &String| earlier.and_then(|it| it.keys.get(name).copied()).unwrap_or(now);
        let keys: BTreeMap<_, _> =
            fingerprints.iter().map(|name| (name.clone(), since(name))).collect();
        let unchanged = earlier.filter(|earlier| earlier.keys == keys);
        Self { keys, changed_at: unchanged.map_or(now, |earlier| earlier.changed_at) }
    }
}
