use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use hookwell::Guard;
use http::{Request, Response, StatusCode};
use tower_layer::Layer;
use tower_service::Service;

use crate::{Body, BoxError};

/// Puts a [`Guard`] in front of routes that you already have.
///
/// It checks every request that reaches it. In axum, add it with `route_layer` to a router that
/// holds only this sender's routes, and merge the others in afterwards.
///
/// ```
/// use axum::{Json, Router, routing::post};
/// use hookwell_tower::GuardLayer;
///
/// async fn existing(Json(offer): Json<serde_json::Value>) {}
///
/// # fn app(lobyco: hookwell::Receiver) -> Result<Router, hookwell::SetupError> {
/// let webhooks = Router::new()
///     .route("/webhooks/lobyco", post(existing))
///     .route_layer(GuardLayer::new(lobyco.guard()?));
/// # Ok(webhooks) }
/// ```
#[derive(Clone, Debug)]
pub struct GuardLayer(Guard);

impl GuardLayer {
    /// Every service that the layer wraps shares the guard's limits.
    pub fn new(guard: Guard) -> Self {
        Self(guard)
    }
}

impl<S> Layer<S> for GuardLayer {
    type Service = GuardService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        GuardService { guard: self.0.clone(), inner }
    }
}

/// The service that [`GuardLayer`] makes.
#[derive(Clone, Debug)]
pub struct GuardService<S> {
    guard: Guard,
    inner: S,
}

impl<S, B, R> Service<Request<B>> for GuardService<S>
where
    S: Service<Request<Body>, Response = Response<R>, Error: Send, Future: Send>,
    S: Clone + Send + 'static,
    B: http_body::Body<Data: Send> + Send + 'static,
    R: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Self::Response, S::Error>>;

    /// Always ready, so that an unverified request reserves nothing of the inner service.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let nested = crate::unnest(&mut request);
        let Self { guard, inner } = self.clone();
        let handler = |mut request: Request<Bytes>| async move {
            *request.uri_mut() = nested;
            match crate::call(inner, request).await {
                Ok(response) => (response.status(), Ok(response.map(Body::new))),
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, Err(error)),
            }
        };
        Box::pin(async move {
            let answer = async move {
                let (task, answer) = guard.admit(request).await?.run(handler);
                tokio::spawn(task);
                answer.await
            };
            answer.await.unwrap_or_else(|own| Ok(own.map(Body::from)))
        })
    }
}
