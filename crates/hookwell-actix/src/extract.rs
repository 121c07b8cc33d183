use std::fmt;
use std::future::{Ready, ready};

use actix_web::dev::Payload;
use actix_web::{FromRequest, HttpMessage, HttpRequest, ResponseError};
use hookwell::Event;

/// An extractor for the event, in a handler behind [`GuardMiddleware`](crate::GuardMiddleware). It
/// leaves the body to other extractors. Clones share the event's body.
///
/// ```
/// async fn handler(hookwell_actix::Verified(event): hookwell_actix::Verified) -> String {
///     format!("handled {:?}", event.id())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Verified(pub Event);

impl FromRequest for Verified {
    type Error = NotGuarded;
    type Future = Ready<Result<Self, NotGuarded>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let event = request.extensions().get().cloned().ok_or(NotGuarded(()));
        ready(event.map(Self).inspect_err(|error| tracing::error!("{error}")))
    }
}

/// [`Verified`] was used in a handler that nothing guards.
///
/// The handler does not run. The answer is 500, so that the sender retries once this is mended.
#[derive(Debug)]
pub struct NotGuarded(());

impl fmt::Display for NotGuarded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "this handler extracts `Verified`, but nothing verified the request: \
             add `.wrap(GuardMiddleware::new(guard))` to its resource",
        )
    }
}

impl std::error::Error for NotGuarded {}

impl ResponseError for NotGuarded {}
