use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http::header::{CONTENT_TYPE, HeaderName};

/// What a sender expects of a receiver. Start from [`Profile::default`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// How long the sender waits for an answer. A receiver answers within four fifths of it, which
    /// leaves the rest to the network. Default: 5 seconds.
    pub deadline: Duration,
    /// The largest body in bytes. Default: 10 MiB.
    pub body_limit: usize,
    /// The answer to a stored event or a repeat. Default: an empty 200.
    pub acknowledgement: Response<Bytes>,
    /// The headers to store with an event. Default: `Content-Type`.
    ///
    /// `Authorization`, cookies and the headers of a receiver's credentials are never stored.
    pub kept_headers: Vec<HeaderName>,
    /// The sender gives up on every 4xx, so 408 and 429 are sent as 503.
    pub retries_only_5xx: bool,
    /// The sender's handshake is a `GET`, so the verifier gets those too. They never yield events.
    pub shakes_hands_by_get: bool,
    /// One request may hold several events, which rules out a [`Guard`](crate::Guard).
    pub batches: bool,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            deadline: Duration::from_secs(5),
            body_limit: 10 << 20,
            acknowledgement: Response::new(Bytes::new()),
            kept_headers: vec![CONTENT_TYPE],
            retries_only_5xx: false,
            shakes_hands_by_get: false,
            batches: false,
        }
    }
}
