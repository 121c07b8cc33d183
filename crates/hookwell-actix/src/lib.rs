//! Mounts [`hookwell`] in actix-web.
//!
//! | To | Use |
//! |---|---|
//! | Store and answer now, and let a worker handle the event | [`endpoint`] |
//! | Show the inbox in a browser | `console`, with the cargo feature `console` |
//! | Wrap a resource that you already have | [`GuardMiddleware`] |
//! | Get the event inside such a resource | [`Verified`] |
//!
//! Make the inbox and its receivers outside the closure given to `HttpServer::new`, and clone them
//! in. All of actix's workers then share one inbox and one set of limits.
//!
//! ```no_run
//! use actix_web::{App, HttpServer};
//!
//! # async fn serve(lobyco: hookwell::Receiver) -> std::io::Result<()> {
//! let app = move || App::new().service(hookwell_actix::endpoint("/webhooks/lobyco", lobyco.clone()));
//! HttpServer::new(app).bind("127.0.0.1:8080")?.run().await
//! # }
//! ```

#[cfg(feature = "console")]
mod console;
mod convert;
mod extract;
mod guard;

use actix_web::{HttpRequest, Resource, web};
use hookwell::Receiver;

#[cfg(feature = "console")]
pub use crate::console::console;
pub use crate::extract::{NotGuarded, Verified};
pub use crate::guard::{GuardMiddleware, GuardService};

/// A service at `path` that stores each event and answers. A [`Worker`](hookwell::Worker) handles
/// it later.
pub fn endpoint(path: &str, receiver: Receiver) -> Resource {
    receiver.start();
    // Take the raw payload. The `Bytes` extractor would decompress the body before it is verified,
    // and would apply a size limit of its own.
    web::resource(path).to(move |request: HttpRequest, payload: web::Payload| {
        let receiver = receiver.clone();
        let request = convert::request(&request, payload.into_inner());
        async move { convert::response(receiver.receive(request).await) }
    })
}
