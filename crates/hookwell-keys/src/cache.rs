//! Fetched keys, and the bounds on fetching.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hookwell::scheme::{Download, FetchedKeys, Sender};
use tokio::time::Instant;

use crate::client::Client;

/// How long a key that the vendor has withdrawn may still be accepted.
const FRESH_FOR: Duration = Duration::from_secs(3600);
/// The same, while the vendor is down.
const USABLE_FOR: Duration = Duration::from_secs(24 * 3600);
/// The least time between two fetches of one key.
const PAUSE: Duration = Duration::from_secs(5);
/// Requests that anyone can cause: this many at once, and then one in each interval.
const BURST: u32 = 20;
const INTERVAL: Duration = Duration::from_secs(1);

/// A sender's name, and the URL and body of the request.
type Name = (String, String, Option<String>);

pub(crate) struct Cache {
    client: Client,
    entries: Mutex<HashMap<Name, Arc<Entry>>>,
    /// When each budget will be whole again. Each sender has one for keys and one for visits.
    spent_until: Mutex<HashMap<(String, Errand), Instant>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Errand {
    Key,
    Visit,
}

#[derive(Default)]
struct Entry {
    /// Held during a fetch.
    fetching: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    found: Option<(FetchedKeys, Instant)>,
    /// When the last fetch ended, and why it failed if it did.
    tried: Option<(Instant, Option<String>)>,
}

impl State {
    fn keys_within(&self, age: Duration) -> Option<&FetchedKeys> {
        self.found.as_ref().filter(|(_, at)| at.elapsed() < age).map(|(keys, _)| keys)
    }

    fn was_just_tried(&self) -> bool {
        self.tried.as_ref().is_some_and(|(at, _)| at.elapsed() < PAUSE)
    }
}

impl Cache {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, entries: Mutex::default(), spent_until: Mutex::default() }
    }

    /// The keys that the request names. There are none if the vendor does not list them.
    pub(crate) async fn get(
        self: &Arc<Self>,
        sender: &Sender,
        download: Download,
    ) -> Result<FetchedKeys, String> {
        let entry = self.entry(sender, &download)?;
        let named = |age| lock(&entry.state).keys_within(age).map(|keys| keys.named_by(&download));
        let known = |age| named(age).filter(|keys| !keys.is_empty());
        if let Some(keys) = known(FRESH_FOR) {
            return Ok(keys);
        }
        // In a task, so that a caller who hangs up does not cancel it.
        let refresh = self.clone().refresh(entry.clone(), sender.clone(), download.clone());
        if let Some(keys) = known(USABLE_FOR) {
            // A delivery with a known key never waits for the vendor.
            if entry.fetching.try_lock().is_ok() && !lock(&entry.state).was_just_tried() {
                tokio::spawn(refresh);
            }
            return Ok(keys);
        }
        tokio::spawn(refresh).await.map_err(|error| error.to_string())?;
        let failure = lock(&entry.state).tried.as_ref().and_then(|(_, why)| why.clone());
        named(USABLE_FOR).filter(|_| failure.is_none()).ok_or(failure.unwrap_or_default())
    }

    /// Whoever captures a handshake can send it again, so this is bounded too.
    pub(crate) async fn visit(&self, sender: &Sender, url: &str) -> Result<(), String> {
        self.spend(sender, Errand::Visit)?;
        self.client.fetch(url, None).await.map(drop)
    }

    /// An entry that has no usable key is dropped after its pause, so each try of it spends anew.
    fn entry(&self, sender: &Sender, download: &Download) -> Result<Arc<Entry>, String> {
        let is_of_use = |entry: &Arc<Entry>| {
            let state = lock(&entry.state);
            Arc::strong_count(entry) > 1
                || state.was_just_tried()
                || state.keys_within(USABLE_FOR).is_some_and(|keys| !keys.is_empty())
        };
        let (url, json) = (download.url().to_owned(), download.json().map(str::to_owned));
        let (name, mut entries) =
            ((sender.scheme().name().to_owned(), url, json), lock(&self.entries));
        if let Some(entry) = entries.get(&name).filter(|entry| is_of_use(entry)) {
            return Ok(entry.clone());
        }
        self.spend(sender, Errand::Key)?;
        entries.retain(|_, entry| is_of_use(entry));
        Ok(entries.entry(name).or_default().clone())
    }

    async fn refresh(self: Arc<Self>, entry: Arc<Entry>, sender: Sender, download: Download) {
        let _fetching = entry.fetching.lock().await;
        if lock(&entry.state).was_just_tried() {
            return;
        }
        let answer = self.client.fetch(download.url(), download.json()).await;
        let result = answer.and_then(|answer| {
            sender.read_keys(&answer).map_err(|_| "the answer holds no usable key".to_owned())
        });
        let (mut state, now) = (lock(&entry.state), Instant::now());
        match &result {
            Ok(keys) => state.found = Some((keys.clone(), now)),
            Err(error) => {
                tracing::warn!(url = download.url(), error, "could not fetch a sender's key")
            }
        }
        state.tried = Some((now, result.err()));
    }

    fn spend(&self, sender: &Sender, errand: Errand) -> Result<(), String> {
        let (mut budgets, now) = (lock(&self.spent_until), Instant::now());
        let spent_until = budgets.entry((sender.scheme().name().to_owned(), errand)).or_insert(now);
        let after = (*spent_until).max(now) + INTERVAL;
        if after > now + INTERVAL * BURST {
            return Err("too many requests to the vendor have been asked for".to_owned());
        }
        *spent_until = after;
        Ok(())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
