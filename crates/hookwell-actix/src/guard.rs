use std::cell::Cell;
use std::future::{Ready, poll_fn, ready};
use std::rc::Rc;

use actix_web::body::EitherBody;
use actix_web::dev::{
    Extensions, Service, ServiceRequest, ServiceResponse, Transform, always_ready,
};
use actix_web::error::{ErrorInternalServerError, InternalError};
use actix_web::web::{Bytes, Data, FormConfig, JsonConfig, PayloadConfig};
use actix_web::{Error, HttpMessage};
use futures_util::future::LocalBoxFuture;
use hookwell::{Event, Guard};

use crate::convert;

/// Puts a [`Guard`] in front of a resource or scope that you already have.
///
/// The middleware checks every request that reaches it, so wrap only this sender's routes. Their
/// `Json`, `Form` and `Bytes` extractors keep working, up to the guard's body limit.
///
/// Clones share the guard, with its inbox and its limits.
///
/// ```
/// use actix_web::{App, HttpResponse, web};
/// use hookwell_actix::GuardMiddleware;
///
/// async fn existing(offer: web::Json<serde_json::Value>) -> HttpResponse {
///     HttpResponse::Ok().finish()
/// }
///
/// # fn app(guard: hookwell::Guard) {
/// let lobyco = web::resource("/webhooks/lobyco").post(existing).wrap(GuardMiddleware::new(guard));
/// let app = App::new().service(lobyco);
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct GuardMiddleware(Guard);

impl GuardMiddleware {
    /// Every service that the middleware wraps shares the guard's limits.
    pub fn new(guard: Guard) -> Self {
        Self(guard)
    }
}

impl<S, B> Transform<S, ServiceRequest> for GuardMiddleware
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: 'static,
{
    type Response = ServiceResponse<EitherBody<B>>;
    type Error = Error;
    type Transform = GuardService<S>;
    type InitError = ();
    type Future = Ready<Result<Self::Transform, ()>>;

    fn new_transform(&self, inner: S) -> Self::Future {
        ready(Ok(GuardService { guard: self.0.clone(), inner: Rc::new(inner) }))
    }
}

/// The service that [`GuardMiddleware`] makes.
#[derive(Debug)]
pub struct GuardService<S> {
    guard: Guard,
    inner: Rc<S>,
}

impl<S, B> Service<ServiceRequest> for GuardService<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: 'static,
{
    type Response = ServiceResponse<EitherBody<B>>;
    type Error = Error;
    type Future = LocalBoxFuture<'static, Result<Self::Response, Error>>;

    always_ready!();

    fn call(&self, mut request: ServiceRequest) -> Self::Future {
        let guard = self.guard.clone();
        let inner = self.inner.clone();
        let payload = request.take_payload();
        let unverified = convert::request(request.request(), payload);
        // The handler needs the request, and so does the guard's own answer. The request cannot be
        // cloned, because actix-web's routing then panics. So it waits in a shared slot, and
        // whichever of the two needs it takes it.
        let slot = Rc::new(Cell::new(Some(request)));

        let handlers_slot = slot.clone();
        let limit = guard.body_limit();
        let handler = async move |verified| {
            let result = async {
                let mut request =
                    handlers_slot.take().ok_or_else(|| ErrorInternalServerError(""))?;
                restore(&mut request, verified, limit);
                poll_fn(|cx| inner.poll_ready(cx)).await?;
                inner.call(request).await
            };
            let result = result.await;
            let status = match &result {
                Ok(response) => response.status(),
                Err(error) => error.as_response_error().status_code(),
            };
            (convert::status(status), result)
        };

        Box::pin(async move {
            let answer = async {
                let (task, answer) = guard.admit(unverified).await?.run(handler);
                // Spawned, so that the handler finishes and its result is recorded even if the
                // sender disconnects.
                actix_web::rt::spawn(task);
                answer.await
            };
            let own = match answer.await {
                Ok(handled) => return handled.map(ServiceResponse::map_into_left_body),
                Err(own) => convert::response(own),
            };
            match Rc::into_inner(slot).and_then(Cell::into_inner) {
                Some(request) => Ok(request.into_response(own).map_into_right_body()),
                // The handler has taken the request, or may still take it. A `ServiceResponse`
                // needs the request, so the guard's answer is returned inside an error.
                None => Err(InternalError::from_response("the handler did not finish", own).into()),
            }
        })
    }
}

/// Gives the request its verified headers, body and event.
fn restore(request: &mut ServiceRequest, verified: http::Request<Bytes>, limit: usize) {
    let (mut head, body) = verified.into_parts();
    *request.headers_mut() = convert::headers(&head.headers);
    request.set_payload(body.into());
    if let Some(event) = head.extensions.remove::<Event>() {
        request.extensions_mut().insert(event);
    }

    // Set the extractors' limits to the guard's, so that they do not refuse a body that the guard
    // accepted.
    let mut lifted = Extensions::new();
    lifted.insert(config::<JsonConfig>(request).limit(limit));
    lifted.insert(config::<FormConfig>(request).limit(limit));
    lifted.insert(config::<PayloadConfig>(request).limit(limit));
    request.add_data_container(Rc::new(lifted));
}

/// The config that an extractor would find for `request`. Starting from that config keeps the app's
/// error handlers.
fn config<T: Clone + Default + 'static>(request: &ServiceRequest) -> T {
    let wrapped = || request.app_data::<Data<T>>().map(Data::get_ref);
    request.app_data::<T>().or_else(wrapped).cloned().unwrap_or_default()
}
