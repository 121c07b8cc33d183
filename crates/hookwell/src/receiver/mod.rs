//! One request, from its first header to its answer. Adapters only translate to and from this.

mod answer;
mod body;
mod budget;
mod guard;
mod intake;
mod tenants;

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use futures_util::future::try_join_all;
use http::{Request, Response};
use http_body::Body;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use self::answer::Answer;
use self::budget::Budget;
pub use self::guard::{Admitted, Guard};
pub use self::tenants::{Tenant, Tenants};
use crate::credentials::Credentials;
use crate::store::{Claim, NewEvent};
use crate::text::loggable;
use crate::verify::{Profile, Rejection, Verifier};
use crate::{Event, Inbox, Timestamp};

/// Takes one source's requests: checks them, stores their events and answers.
///
/// Mount it with an adapter crate. Clones share their limits.
///
/// | Situation | Answer |
/// |---|---|
/// | Stored, or a repeat | 200, or the sender's own acknowledgement |
/// | Bad credentials or signature; signed time outside the window | 401 |
/// | Not a `POST`, and not the sender's handshake | 405 |
/// | The body stalls or breaks off | 408 |
/// | The body is over the limit | 413 |
/// | Too many requests or bytes in flight | 429 with `Retry-After` |
/// | The store, a key lookup or an identity provider is down or too slow | 503 with `Retry-After` |
///
/// The answer leaves before the sender's deadline. It never says which check failed; the log does.
#[derive(Clone)]
#[must_use]
pub struct Receiver(Arc<Settings>);

#[derive(Clone)]
struct Settings {
    inbox: Inbox,
    source: String,
    keys: Keys,
    profile: Profile,
    credentials: Option<Arc<dyn Credentials>>,
    budget: Arc<Budget>,
    refusals_deferred_until: Arc<ArcSwapOption<Timestamp>>,
}

#[derive(Clone)]
enum Keys {
    One(Arc<dyn Verifier>),
    ByTenant(Tenants),
}

impl Inbox {
    /// A receiver that stores what `verifier` accepts under the name `source`.
    ///
    /// The name is part of every event's identity: under a new name, repeats are new events.
    pub fn receiver(&self, source: impl Into<String>, verifier: impl Verifier) -> Receiver {
        self.receiver_with(source.into(), verifier.profile(), Keys::One(Arc::new(verifier)))
    }

    /// A receiver for many subscriptions of one sender, each with its own keys. See [`Tenants`].
    ///
    /// The sender's `profile` is given here, because it is needed before a tenant is known.
    pub fn tenant_receiver(
        &self,
        source: impl Into<String>,
        profile: Profile,
        tenants: Tenants,
    ) -> Receiver {
        self.receiver_with(source.into(), profile, Keys::ByTenant(tenants))
    }

    fn receiver_with(&self, source: String, profile: Profile, keys: Keys) -> Receiver {
        self.add_source(&source);
        Receiver(Arc::new(Settings {
            inbox: self.clone(),
            source,
            keys,
            refusals_deferred_until: Arc::default(),
            budget: Budget::new(1024, 64 << 20, &profile),
            profile,
            credentials: None,
        }))
    }
}

impl Receiver {
    /// Requires these credentials as well as the signature, in place of any given before.
    pub fn credentials(mut self, credentials: impl Credentials) -> Self {
        Arc::make_mut(&mut self.0).credentials = Some(Arc::new(credentials));
        self
    }

    /// Answers 429 beyond this many requests, or this many bytes of bodies, at once.
    ///
    /// Default: 1024 requests and 64 MiB. One request with the largest body always fits.
    pub fn max_in_flight(mut self, requests: usize, bytes: usize) -> Self {
        let settings = Arc::make_mut(&mut self.0);
        settings.budget = Budget::new(requests, bytes, &settings.profile);
        self
    }

    /// Answers 503 in place of 401 until `time`, on this receiver and all its clones.
    ///
    /// While a leaked key is being replaced, genuine deliveries fail the check, and Lobyco sets each
    /// one aside for good. This makes it retry them. Nothing more is accepted or stored. A time in
    /// the past ends it early.
    pub fn defer_refusals_until(&self, time: Timestamp) {
        self.0.refusals_deferred_until.store(Some(Arc::new(time)));
    }

    /// Answers one request. This is all that an adapter calls.
    ///
    /// The future may be dropped at any point: the event is then either stored whole or not at all.
    pub async fn receive<B: Body>(&self, request: Request<B>) -> Response<Bytes> {
        let answer = async {
            let began = Instant::now();
            let (Ok(answer) | Err(answer)) = self.store(request, began).await;
            self.respond(answer, began)
        };
        answer.instrument(self.span()).await
    }

    async fn store<B: Body>(&self, request: Request<B>, began: Instant) -> Result<Answer, Answer> {
        let mut intake = self.take_in(request, began).await?;
        if intake.events.len() > 1 {
            // Each copy within a batch would take a commit of its own.
            let mut seen = HashSet::new();
            intake.events.retain(|event| seen.insert(event.key()));
        }
        let stored = intake
            .events
            .iter()
            .map(|event| self.0.inbox.insert(NewEvent { event: event.clone(), lease_for: None }));
        let claims = intake.deadline.bound("the store", try_join_all(stored)).await?;
        let claims = claims.map_err(Rejection::from)?;
        for (event, &claim) in intake.events.iter().zip(&claims) {
            log_claim(event, claim);
        }
        Ok(if claims.contains(&Claim::New) { Answer::Stored } else { Answer::Repeat })
    }

    fn span(&self) -> Span {
        // At the level of a refusal, which is of no use without its source.
        tracing::error_span!("delivery", source = self.0.source)
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").field("source", &self.0.source).finish_non_exhaustive()
    }
}

fn log_claim(event: &Event, claim: Claim) {
    tracing::info!(
        id = &*loggable(event.id()),
        r#type = &*loggable(event.event_type()),
        tenant = event.tenant().map(loggable).as_deref(),
        "{}",
        if claim == Claim::Repeat { "acknowledged a repeat" } else { "stored an event" },
    );
}
