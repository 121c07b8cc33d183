//! A cache of tenant lookups, keyed by the name that a request claimed.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use crate::lock;

/// Bounds the cache. If a lookup ignores case, a stranger can add one tenant under very many names.
const MAX_NAMES: usize = 10_000;

pub(super) struct Cache<T> {
    lifetime: Duration,
    /// Each value with the time at which it was found.
    entries: Mutex<HashMap<String, (T, Instant)>>,
}

impl<T: Clone> Cache<T> {
    pub(super) fn new(lifetime: Duration) -> Self {
        Self { lifetime, entries: Mutex::default() }
    }

    pub(super) fn get(&self, name: &str) -> Option<T> {
        let entries = lock(&self.entries);
        let (value, found_at) = entries.get(name)?;
        (found_at.elapsed() < self.lifetime).then(|| value.clone())
    }

    /// Remembers what a lookup found, or forgets the name if it found nothing.
    pub(super) fn set(&self, name: &str, found: Option<T>) {
        let mut entries = lock(&self.entries);
        entries.remove(name);
        let Some(value) = found else { return };
        if entries.len() >= MAX_NAMES {
            // Evict the older half, so that this scan of all entries is rare.
            let mut times: Vec<_> = entries.values().map(|(_, found_at)| *found_at).collect();
            let median = *times.select_nth_unstable(MAX_NAMES / 2).1;
            entries.retain(|_, (_, found_at)| *found_at > median);
        }
        entries.insert(name.to_owned(), (value, Instant::now()));
    }
}
