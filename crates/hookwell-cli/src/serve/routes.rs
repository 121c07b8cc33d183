use std::collections::BTreeMap;

use arc_swap::ArcSwap;
use bytes::Bytes;
use hookwell::{Inbox, Receiver};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;

use crate::config::Config;

/// The receiver of each source. A reload swaps them; a request under way keeps the one it has.
pub(super) struct Routes(BTreeMap<String, ArcSwap<Receiver>>);

impl Routes {
    pub(super) fn new(inbox: &Inbox, config: &Config) -> Self {
        let receivers = config.sources.iter().map(|(name, source)| {
            (name.clone(), ArcSwap::from_pointee(source.receiver(inbox, name)))
        });
        Self(receivers.collect())
    }

    pub(super) fn reload(&self, inbox: &Inbox, config: &Config) {
        for (name, receiver) in &self.0 {
            if let Some(source) = config.sources.get(name) {
                receiver.store(source.receiver(inbox, name).into());
            }
        }
        if !self.0.keys().eq(config.sources.keys()) {
            tracing::warn!("sources were added or removed, which takes a restart");
        }
        tracing::info!("reloaded secrets and credentials");
    }

    pub(super) async fn answer(&self, request: Request<Incoming>) -> Response<Bytes> {
        let path = request.uri().path();
        // A sender follows no redirect, so the last slash must not matter.
        let path = path.strip_suffix('/').unwrap_or(path);
        if path == "/healthz" {
            return Response::new("ok\n".into());
        }
        let name = path.strip_prefix("/webhooks/");
        if let Some(receiver) = name.and_then(|name| self.0.get(name)) {
            return receiver.load_full().receive(request).await;
        }
        if let Some(name) = name {
            tracing::warn!(status = 404, source = format!("{name:.64}"), "there is no such source");
        }
        let mut response = Response::new("Not Found".into());
        *response.status_mut() = StatusCode::NOT_FOUND;
        response
    }
}
