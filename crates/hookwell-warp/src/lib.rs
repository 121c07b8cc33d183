//! Mounts [`hookwell`] in warp.
//!
//! | To | Use |
//! |---|---|
//! | Store and answer now, and let a worker handle the event | [`endpoint`] |
//! | Show the inbox in a browser | `console`, with the cargo feature `console` |
//! | Wrap a filter that you already have | [`guard`] |
//! | Get the event inside such a filter | [`verified`] |
//!
//! [`endpoint`] and [`guard`] reply to every request that reaches them, so put a path filter first.
//! A refused request gets a reply and not a warp rejection, so it never falls through to a sibling
//! route, and needs no `recover`.
//!
//! ```
//! use warp::Filter;
//!
//! # fn routes(lobyco: hookwell::Receiver) {
//! let webhooks = warp::path!("webhooks" / "lobyco").and(hookwell_warp::endpoint(lobyco));
//! let routes = webhooks.or(warp::path!("health").map(warp::reply));
//! # }
//! ```

mod request;

use std::convert::Infallible;

use bytes::Bytes;
use hookwell::{Event, Guard, Receiver};
use http::{Request, StatusCode};
use http_body_util::Full;
use tower_service::Service;
use warp::path::Peek;
use warp::reply::Response;
use warp::{Filter, Rejection, Reply};

use crate::request::{Unverified, matched_path, unverified};

/// A filter that stores each event and answers. A [`Worker`](hookwell::Worker) handles it later.
pub fn endpoint(
    receiver: Receiver,
) -> impl Filter<Extract = (Response,), Error = Infallible> + Clone {
    receiver.start();
    let receive = move |request: Unverified| {
        let receiver = receiver.clone();
        async move { receiver.receive(request).await.into_response() }
    };
    unverified().then(receive).recover(body_taken).unify()
}

/// A filter for a [`Console`](hookwell_console::Console), below the path that was matched before
/// it.
///
/// Of a request's extensions, the console's sign-in gets only a [`User`](hookwell_console::User).
///
/// ```
/// use warp::Filter;
///
/// # fn routes(console: hookwell_console::Console) {
/// let routes = warp::path!("admin" / "webhooks" / ..).and(hookwell_warp::console(console));
/// # }
/// ```
#[cfg(feature = "console")]
pub fn console(
    console: hookwell_console::Console,
) -> impl Filter<Extract = (Response,), Error = Infallible> + Clone {
    let answer =
        move |rest: Peek, user: Option<hookwell_console::User>, mut request: Unverified| {
            if let Some(user) = user {
                request.extensions_mut().insert(user);
            }
            let console = console.clone();
            async move { console.answer(rest.as_str(), request).await.into_response() }
        };
    warp::path::peek()
        .and(warp::ext::optional())
        .and(unverified())
        .then(answer)
        .recover(body_taken)
        .unify()
}

/// Puts a [`Guard`] in front of `inner`, a filter that you already have.
///
/// `inner` gets the verified request, and continues matching the path where the filter before the
/// guard stopped. If `inner` rejects, warp's response to that rejection is the answer. `inner`
/// cannot see the remote address or extensions from outside, because warp gives no way to pass them
/// on.
///
/// ```
/// use warp::Filter;
///
/// # fn routes(lobyco: hookwell::Guard) {
/// let existing = warp::post().and(warp::body::json()).map(|offer: serde_json::Value| warp::reply());
/// let webhooks = warp::path!("webhooks" / "lobyco").and(hookwell_warp::guard(lobyco, existing));
/// # }
/// ```
pub fn guard<F, R>(
    guard: Guard,
    inner: F,
) -> impl Filter<Extract = (Response,), Error = Infallible> + Clone
where
    F: Filter<Extract = (R,)> + Send + Sync + 'static,
    F::Error: Into<Rejection>,
    R: Reply + 'static,
{
    // warp cannot put a body back, so `inner` runs as a service on a new request.
    let inner = inner.boxed();
    let handle = move |rest: Peek, request: Unverified| {
        let mut inner = warp::service(matched_path(request.uri().path(), &rest).and(inner.clone()));
        let handler = async move |verified: Request<Bytes>| {
            let Ok(response) = inner.call(verified.map(Full::new)).await;
            (response.status(), response)
        };
        let guard = guard.clone();
        async move {
            let answer = async {
                let (task, answer) = guard.admit(request).await?.run(handler);
                // Spawned, so that the handler finishes and its result is recorded even if the
                // sender disconnects.
                tokio::spawn(task);
                answer.await
            };
            answer.await.unwrap_or_else(Reply::into_response)
        }
    };
    warp::path::peek().and(unverified()).then(handle).recover(body_taken).unify()
}

/// Extracts the event, in a filter behind [`guard`]. It leaves the body to other filters.
///
/// Outside a guard, this filter logs the mistake and rejects, which warp answers with 500.
///
/// ```
/// use warp::Filter;
///
/// let handler = hookwell_warp::verified().map(|event: hookwell::Event| format!("{:?}", event.id()));
/// ```
pub fn verified() -> impl Filter<Extract = (Event,), Error = Rejection> + Copy {
    warp::ext::get::<Event>().or_else(async |rejection| {
        tracing::error!(
            "this filter uses `verified()`, but nothing verified the request: \
             wrap it in `hookwell_warp::guard`"
        );
        Err::<(Event,), Rejection>(rejection)
    })
}

/// Answers a rejection from [`unverified`], which rejects only if an earlier filter took the body.
/// That is the app's mistake, so the answer is 500 and the sender retries.
async fn body_taken(_: Rejection) -> Result<Response, Infallible> {
    tracing::error!("an earlier filter took the body: match the path before any body filter");
    Ok(StatusCode::INTERNAL_SERVER_ERROR.into_response())
}
