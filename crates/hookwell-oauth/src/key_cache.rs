//! A cache of the provider's keys. Only one fetch runs at a time, and the rate is limited.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use reqwest::{Client, Url};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::jwk::Jwk;
use crate::provider::{fetch, secure_url};

/// The least time between two fetches. Anyone can cause a refresh by making up a key id, so
/// refreshes must be limited.
const MIN_INTERVAL: Duration = Duration::from_secs(5);
/// How long a key that the provider has withdrawn may still be accepted.
const FRESH_FOR: Duration = Duration::from_secs(5 * 60);
/// How long cached keys are still accepted while the provider is down.
const USABLE_FOR: Duration = Duration::from_secs(3600);

pub(crate) struct KeyCache {
    pub(crate) issuer: String,
    /// The JWKS URL. If `None`, it is read from the issuer's metadata.
    keys_url: Option<Url>,
    client: Client,
    current: RwLock<Option<Arc<Keys>>>,
    /// Held during a fetch.
    last_fetch: Arc<Mutex<Option<Fetch>>>,
}

struct Fetch {
    ended: Instant,
    result: Result<(), String>,
}

pub(crate) struct Keys {
    pub(crate) list: Vec<Jwk>,
    fetched_at: Instant,
}

impl Keys {
    pub(crate) fn is_fresh(&self) -> bool {
        self.fetched_at.elapsed() < FRESH_FOR
    }
}

impl KeyCache {
    pub(crate) fn new(issuer: &str, keys_url: Option<Url>, client: Client) -> Arc<Self> {
        let current = RwLock::default();
        let last_fetch = Arc::default();
        Arc::new(Self { issuer: issuer.to_owned(), keys_url, client, current, last_fetch })
    }

    pub(crate) fn cached(&self) -> Option<Arc<Keys>> {
        let current = self.current.read().unwrap_or_else(PoisonError::into_inner).clone();
        current.filter(|keys| keys.fetched_at.elapsed() < USABLE_FOR)
    }

    /// Fetches the keys, or waits for a fetch that is under way. Returns `false`, without fetching,
    /// if a fetch succeeded less than `MIN_INTERVAL` before this call.
    pub(crate) async fn refresh(self: &Arc<Self>) -> Result<bool, String> {
        let asked_at = Instant::now();
        let mut last = self.last_fetch.clone().lock_owned().await;
        if let Some(Fetch { ended, result }) = &*last
            && (*ended > asked_at || ended.elapsed() < MIN_INTERVAL)
        {
            return result.clone().map(|()| *ended > asked_at);
        }

        // Fetch in a task. Otherwise a caller that disconnects would cancel the fetch before it is
        // recorded, and could so get around `MIN_INTERVAL`.
        let cache = self.clone();
        let fetch = async move {
            let result = cache.fetch().await.map(|list| {
                let keys = Arc::new(Keys { list, fetched_at: Instant::now() });
                *cache.current.write().unwrap_or_else(PoisonError::into_inner) = Some(keys);
            });
            if let Err(error) = &result {
                tracing::warn!(issuer = cache.issuer, error, "could not fetch the provider's keys");
            }
            *last = Some(Fetch { ended: Instant::now(), result: result.clone() });
            result.map(|()| true)
        };
        tokio::spawn(fetch).await.map_err(|error| error.to_string())?
    }

    async fn fetch(&self) -> Result<Vec<Jwk>, String> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<Value>,
        }
        let url = match &self.keys_url {
            Some(url) => url.clone(),
            None => self.discover().await?,
        };
        let set: KeySet = fetch(self.client.get(url)).await?;
        // Skip keys that cannot be parsed, so that one unsupported key does not make the whole set
        // unusable.
        let known = set.keys.into_iter().filter_map(|key| serde_json::from_value(key).ok());
        let keys: Vec<_> = known.filter(Jwk::is_for_signing).collect();
        if keys.is_empty() {
            Err("it lists no asymmetric signing key".to_owned())
        } else {
            Ok(keys)
        }
    }

    async fn discover(&self) -> Result<Url, String> {
        #[derive(Deserialize)]
        struct Metadata {
            issuer: String,
            jwks_uri: String,
        }
        let url = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
        let Metadata { issuer, jwks_uri } = fetch(self.client.get(url)).await?;
        if issuer != self.issuer {
            return Err(format!("it calls itself {issuer:?}: give exactly that as the issuer"));
        }
        secure_url(&jwks_uri).map_err(|_| "its jwks_uri is not https".to_owned())
    }
}
