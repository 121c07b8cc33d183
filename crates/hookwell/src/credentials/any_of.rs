use std::fmt;
use std::sync::Arc;

use arc_swap::ArcSwap;
use async_trait::async_trait;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::Credentials;
use crate::Timestamp;
use crate::verify::{Rejection, RejectionKind};

/// Several credentials, any one of which is enough. They are tried in order.
///
/// Clones share the list, so a clone kept aside rotates the credentials of a running receiver.
///
/// ```
/// use hookwell::credentials::{AnyOf, Basic, Bearer};
///
/// let accepted = AnyOf::new(Basic::new("lobyco", "old password")?).or(Bearer::new("new token")?);
/// // Give `accepted.clone()` to a receiver. Once the sender has switched:
/// accepted.replace(Bearer::new("new token")?);
/// # Ok::<(), hookwell::SetupError>(())
/// ```
#[derive(Clone)]
pub struct AnyOf(Arc<ArcSwap<Vec<Arc<dyn Credentials>>>>);

impl AnyOf {
    /// A list that accepts only `first`, until more are added.
    pub fn new(first: impl Credentials) -> Self {
        Self(Arc::new(ArcSwap::from_pointee(vec![Arc::new(first)])))
    }

    /// [`add`](Self::add), for chaining at set-up.
    #[must_use]
    pub fn or(self, other: impl Credentials) -> Self {
        self.add(other);
        self
    }

    /// Also accepts `other` from now on, in every clone.
    pub fn add(&self, other: impl Credentials) {
        let other: Arc<dyn Credentials> = Arc::new(other);
        self.0.rcu(|list| list.iter().chain([&other]).cloned().collect::<Vec<_>>());
    }

    /// Accepts nothing but `only` from now on, in every clone.
    pub fn replace(&self, only: impl Credentials) {
        self.0.store(Arc::new(vec![Arc::new(only)]));
    }
}

#[async_trait]
impl Credentials for AnyOf {
    async fn check(&self, headers: &HeaderMap, now: Timestamp) -> Result<(), Rejection> {
        let mut kind = RejectionKind::Credentials;
        let mut details = Vec::new();
        for credentials in self.0.load_full().iter() {
            let Err(rejection) = credentials.check(headers, now).await else { return Ok(()) };
            // Credentials that could not be checked might have been right. Report their kind of
            // rejection, because a 401 would make the sender give up on a genuine delivery.
            if rejection.kind() != RejectionKind::Credentials {
                kind = rejection.kind();
            }
            details.push(rejection.to_string());
        }
        details.dedup();
        Err(Rejection::new(kind, details.join("; ")))
    }

    fn is_secret(&self, header: &HeaderName) -> bool {
        self.0.load().iter().any(|credentials| credentials.is_secret(header))
    }

    fn challenges(&self) -> Vec<HeaderValue> {
        let mut all: Vec<_> = self.0.load().iter().flat_map(|it| it.challenges()).collect();
        all.sort();
        all.dedup();
        all
    }
}

impl fmt::Debug for AnyOf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyOf").field("len", &self.0.load().len()).finish_non_exhaustive()
    }
}
