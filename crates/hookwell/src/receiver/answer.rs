//! The status table.

use bytes::Bytes;
use http::header::{ALLOW, HeaderValue, RETRY_AFTER};
use http::{Response, StatusCode};
use tokio::time::Instant;

use super::Receiver;
use crate::measure;
use crate::store::StoreError;
use crate::text::loggable;
use crate::verify::{Rejection, RejectionKind};

/// What to tell the sender.
pub(super) enum Answer {
    Stored,
    Repeat,
    Handshake(Box<Response<Bytes>>),
    Refuse(Rejection),
}

impl From<Rejection> for Answer {
    fn from(rejection: Rejection) -> Self {
        Self::Refuse(rejection)
    }
}

impl From<StoreError> for Rejection {
    fn from(error: StoreError) -> Self {
        Self::new(RejectionKind::Unavailable, format!("the store failed: {error}"))
    }
}

impl Receiver {
    pub(super) fn respond(&self, answer: Answer, began: Instant) -> Response<Bytes> {
        let (outcome, reason) = match &answer {
            Answer::Stored => ("stored", "none"),
            Answer::Repeat => ("repeat", "none"),
            Answer::Handshake(_) => ("handshake", "none"),
            Answer::Refuse(rejection) => ("refused", rejection.kind().as_str()),
        };
        measure::answer(&self.0.source, outcome, reason, began.elapsed());
        match answer {
            Answer::Stored | Answer::Repeat => self.0.profile.acknowledgement.clone(),
            Answer::Handshake(reply) => {
                tracing::info!("answered a handshake");
                *reply
            }
            Answer::Refuse(rejection) => {
                let status = self.status(rejection.kind());
                let deferred = status == StatusCode::UNAUTHORIZED && self.defers_refusals();
                let status = if deferred { StatusCode::SERVICE_UNAVAILABLE } else { status };
                tracing::warn!(
                    status = status.as_u16(),
                    reason = rejection.kind().as_str(),
                    detail = &*loggable(rejection.detail()),
                    "refused a request",
                );
                let mut response = refusal(status);
                if deferred {
                    // A person has to act, and the sender's attempts must last until then.
                    response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("600"));
                }
                response
            }
        }
    }

    fn defers_refusals(&self) -> bool {
        self.0
            .refusals_deferred_until
            .load()
            .as_deref()
            .is_some_and(|&end| self.0.inbox.now() < end)
    }

    fn status(&self, kind: RejectionKind) -> StatusCode {
        use RejectionKind::*;
        match kind {
            Credentials | MissingSignature | MalformedSignature | WrongSignature
            | OutsideWindow | UnknownTenant => StatusCode::UNAUTHORIZED,
            Method => StatusCode::METHOD_NOT_ALLOWED,
            BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            BodyIncomplete | Overloaded if self.0.profile.retries_only_5xx => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            BodyIncomplete => StatusCode::REQUEST_TIMEOUT,
            Overloaded => StatusCode::TOO_MANY_REQUESTS,
            InProgress | Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

/// A response that says no more than its status. Xero wants even a 401 to have no body.
pub(super) fn refusal(status: StatusCode) -> Response<Bytes> {
    let mut response = Response::new(Bytes::new());
    *response.status_mut() = status;
    let headers = response.headers_mut();
    match status {
        StatusCode::METHOD_NOT_ALLOWED => {
            headers.insert(ALLOW, HeaderValue::from_static("POST"));
        }
        // Senders have few attempts. One that obeys a short delay would spend them all in an outage.
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("30"));
        }
        _ => {}
    }
    response
}
