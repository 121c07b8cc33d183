use std::fmt;

use axum::extract::FromRequestParts;
use axum::response::{IntoResponse, Response};
use hookwell::Event;
use http::StatusCode;
use http::request::Parts;

/// An axum extractor for the event, in a route behind [`GuardLayer`](crate::GuardLayer) or
/// [`handler`](crate::handler()). It leaves the body to other extractors.
///
/// ```
/// async fn route(hookwell_tower::Verified(event): hookwell_tower::Verified) {
///     println!("handling {:?}", event.id());
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Verified(pub Event);

impl<S: Sync> FromRequestParts<S> for Verified {
    type Rejection = NotGuarded;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, NotGuarded> {
        parts.extensions.get().cloned().map(Self).ok_or(NotGuarded(()))
    }
}

/// [`Verified`] was used in a route that nothing guards.
///
/// The handler does not run. The answer is 500, so that the sender retries once this is mended.
#[derive(Debug)]
pub struct NotGuarded(());

impl fmt::Display for NotGuarded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "this route extracts `Verified`, but nothing verified the request: \
             add `.route_layer(GuardLayer::new(guard))` after the route",
        )
    }
}

impl std::error::Error for NotGuarded {}

impl IntoResponse for NotGuarded {
    fn into_response(self) -> Response {
        tracing::error!("{self}");
        (StatusCode::INTERNAL_SERVER_ERROR, self.to_string()).into_response()
    }
}
