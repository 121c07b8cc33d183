//! The checks that both mounts share, in their order.

use std::pin::{Pin, pin};
use std::sync::Arc;

use bytes::Bytes;
use http::header::{AUTHORIZATION, COOKIE, PROXY_AUTHORIZATION};
use http::request::Parts;
use http::{HeaderMap, Method, Request};
use http_body::Body;
use tokio::time::{Instant, timeout_at};

use super::answer::Answer;
use super::budget::Charge;
use super::{Keys, Receiver, body};
use crate::credentials::Credentials;
use crate::store::{Envelope, Origin, Payload};
use crate::time::bounded;
use crate::verify::{Delivery, Rejection, RejectionKind, Verdict, VerifiedEvent, Verifier};
use crate::{Event, Timestamp};

/// Proof that a request passed every check. Nothing is stored or handled without one.
pub(super) struct Intake {
    pub(super) head: Parts,
    pub(super) body: Bytes,
    pub(super) events: Vec<Event>,
    pub(super) deadline: Deadline,
    pub(super) charge: Charge,
}

/// When the answer must leave.
#[derive(Clone, Copy)]
pub(super) struct Deadline(pub(super) Instant);

impl Deadline {
    pub(super) async fn bound<T>(
        self,
        what: &str,
        future: impl Future<Output = T>,
    ) -> Result<T, Rejection> {
        timeout_at(self.0, future).await.map_err(|_| {
            let detail = format!("{what} did not answer before the sender's deadline");
            Rejection::new(RejectionKind::Unavailable, detail)
        })
    }
}

/// Who a request claims to be from.
struct Claimant {
    tenant: Option<String>,
    verifier: Arc<dyn Verifier>,
}

impl Receiver {
    /// Fails with the answer to a request that ends here.
    pub(super) async fn take_in<B: Body>(
        &self,
        request: Request<B>,
        began: Instant,
    ) -> Result<Intake, Answer> {
        let deadline = Deadline(began + bounded(self.0.profile.deadline) * 4 / 5);
        let now = self.0.inbox.now();
        let (mut head, body) = request.into_parts();
        let mut body = pin!(body);

        let read = self.read(&mut head, body.as_mut(), now, deadline).await;
        if let Err(rejection) = &read
            && matches!(rejection.kind(), RejectionKind::BodyTooLarge | RejectionKind::Overloaded)
        {
            body::discard(body, &head.headers, deadline.0).await;
        }
        let (Claimant { tenant, verifier }, body, charge) = read?;

        let events = match verifier.verify(&Delivery::new(&head, &body, now))? {
            Verdict::Events(_) if head.method != Method::POST => {
                return Err(not_a_post(&head.method).into());
            }
            Verdict::Events(events) => events,
            Verdict::Reply(reply) => return Err(Answer::Handshake(Box::new(reply))),
        };
        let event = |verified| self.event(verified, tenant.clone(), &head.headers, now);
        Ok(Intake { events: events.into_iter().map(event).collect(), head, body, deadline, charge })
    }

    /// All that comes before the signature. The body is read as late as can be.
    async fn read<B: Body>(
        &self,
        head: &mut Parts,
        body: Pin<&mut B>,
        now: Timestamp,
        deadline: Deadline,
    ) -> Result<(Claimant, Bytes, Charge), Rejection> {
        if head.method != Method::POST
            && !(head.method == Method::GET && self.0.profile.shakes_hands_by_get)
        {
            return Err(not_a_post(&head.method));
        }
        let mut charge = self.0.budget.admit()?;
        sign_in(self.0.credentials.as_deref(), &mut head.headers, now, deadline).await?;

        let needs_body = matches!(&self.0.keys, Keys::ByTenant(tenants) if tenants.needs_body());
        let early = match needs_body {
            false => Some(self.claimant(head, &[], now, deadline).await?),
            true => None,
        };
        let limit = self.0.profile.body_limit;
        let body = body::read(body, &head.headers, limit, &mut charge, deadline.0).await?;
        let claimant = match early {
            Some(claimant) => claimant,
            None => self.claimant(head, &body, now, deadline).await?,
        };
        Ok((claimant, body, charge))
    }

    async fn claimant(
        &self,
        head: &mut Parts,
        body: &[u8],
        now: Timestamp,
        deadline: Deadline,
    ) -> Result<Claimant, Rejection> {
        let tenant = match &self.0.keys {
            Keys::One(verifier) => {
                return Ok(Claimant { tenant: None, verifier: verifier.clone() });
            }
            Keys::ByTenant(tenants) => {
                deadline.bound("the tenant lookup", tenants.find(head, body)).await??
            }
        };
        sign_in(tenant.credentials.as_deref(), &mut head.headers, now, deadline).await?;
        Ok(Claimant { tenant: Some(tenant.name), verifier: tenant.verifier })
    }

    fn event(
        &self,
        verified: VerifiedEvent,
        tenant: Option<String>,
        headers: &HeaderMap,
        now: Timestamp,
    ) -> Event {
        let envelope = Envelope {
            source: self.0.source.clone(),
            tenant,
            id: verified.id,
            event_type: verified.event_type,
            occurred_at: verified.occurred_at,
            received_at: now,
            verified_by: verified.verified_by,
            origin: if verified.is_test { Origin::Test } else { Origin::Delivered },
        };
        // The first value only, since that is the one that a verifier reads.
        let kept = self.0.profile.kept_headers.iter().filter_map(|name| {
            let value = headers.get(name).filter(|value| !value.is_sensitive())?;
            Some((name.clone(), value.clone()))
        });
        Event::from_parts(envelope, Payload { headers: kept.collect(), body: verified.body })
    }
}

fn not_a_post(method: &Method) -> Rejection {
    Rejection::new(RejectionKind::Method, format!("the method is {method}, not POST"))
}

/// Checks credentials, and marks secret headers as sensitive: those are never stored, and whoever
/// prints the request later on does not print them.
async fn sign_in(
    credentials: Option<&dyn Credentials>,
    headers: &mut HeaderMap,
    now: Timestamp,
    deadline: Deadline,
) -> Result<(), Rejection> {
    for (name, value) in &mut *headers {
        if [AUTHORIZATION, PROXY_AUTHORIZATION, COOKIE].contains(name)
            || credentials.is_some_and(|credentials| credentials.is_secret(name))
        {
            value.set_sensitive(true);
        }
    }
    match credentials {
        Some(credentials) => {
            deadline.bound("the check of credentials", credentials.check(headers, now)).await?
        }
        None => Ok(()),
    }
}
