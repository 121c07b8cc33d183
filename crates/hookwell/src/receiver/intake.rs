//! The checks that both mounts share, in their order.

use std::pin::{Pin, pin};

use bytes::Bytes;
use http::header::{AUTHORIZATION, COOKIE, PROXY_AUTHORIZATION};
use http::request::Parts;
use http::{HeaderMap, HeaderName, Method, Request};
use http_body::Body;
use tokio::time::{Instant, timeout_at};

use super::answer::Answer;
use super::budget::Charge;
use super::{Receiver, body};
use crate::store::{Envelope, Origin, Payload};
use crate::time::bounded;
use crate::verify::{Delivery, Rejection, RejectionKind, Verdict, VerifiedEvent};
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

impl Receiver {
    /// Fails with the answer to a request that ends here.
    pub(super) async fn take_in<B: Body>(&self, request: Request<B>) -> Result<Intake, Answer> {
        let deadline = Deadline(Instant::now() + bounded(self.0.profile.deadline) * 4 / 5);
        let now = self.0.inbox.now();
        let (mut head, body) = request.into_parts();
        let mut body = pin!(body);

        if head.method != Method::POST {
            let detail = format!("the method is {}, not POST", head.method);
            return Err(Rejection::new(RejectionKind::Method, detail).into());
        }
        // Whoever prints this request later on prints no secret.
        for (name, value) in &mut head.headers {
            if self.is_secret(name) {
                value.set_sensitive(true);
            }
        }
        let (body, charge) = match self.read(&head.headers, body.as_mut(), now, deadline).await {
            Ok(read) => read,
            Err(rejection) => {
                if matches!(
                    rejection.kind(),
                    RejectionKind::BodyTooLarge | RejectionKind::Overloaded
                ) {
                    body::discard(body, &head.headers, deadline.0).await;
                }
                return Err(rejection.into());
            }
        };

        let events = match self.0.verifier.verify(&Delivery::new(&head, &body, now))? {
            Verdict::Events(events) => events,
            Verdict::Reply(reply) => return Err(Answer::Handshake(Box::new(reply))),
        };
        let events =
            events.into_iter().map(|event| self.event(event, &head.headers, now)).collect();
        Ok(Intake { head, body, events, deadline, charge })
    }

    async fn read<B: Body>(
        &self,
        headers: &HeaderMap,
        body: Pin<&mut B>,
        now: Timestamp,
        deadline: Deadline,
    ) -> Result<(Bytes, Charge), Rejection> {
        let mut charge = self.0.budget.admit()?;
        if let Some(credentials) = &self.0.credentials {
            deadline.bound("the check of credentials", credentials.check(headers, now)).await??;
        }
        let limit = self.0.profile.body_limit;
        Ok((body::read(body, headers, limit, &mut charge, deadline.0).await?, charge))
    }

    fn event(&self, verified: VerifiedEvent, headers: &HeaderMap, now: Timestamp) -> Event {
        let envelope = Envelope {
            source: self.0.source.clone(),
            tenant: None,
            id: verified.id,
            event_type: verified.event_type,
            occurred_at: verified.occurred_at,
            received_at: now,
            verified_by: verified.verified_by,
            origin: if verified.is_test { Origin::Test } else { Origin::Delivered },
        };
        // The first value only, since that is the one that a verifier reads.
        let kept = self.0.profile.kept_headers.iter().filter(|name| !self.is_secret(name));
        let headers = kept.filter_map(|name| Some((name.clone(), headers.get(name)?.clone())));
        Event::from_parts(envelope, Payload { headers: headers.collect(), body: verified.body })
    }

    fn is_secret(&self, name: &HeaderName) -> bool {
        [AUTHORIZATION, PROXY_AUTHORIZATION, COOKIE].contains(name)
            || self.0.credentials.as_ref().is_some_and(|credentials| credentials.is_secret(name))
    }
}
