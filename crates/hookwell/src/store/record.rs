//! What a store holds about an event.

use std::fmt;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::Timestamp;
use crate::verify::hash_parts;

/// A hash of source, tenant and id, so that no id is too long or too odd to index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventKey([u8; 16]);

impl EventKey {
    /// The key of this event. It never changes between releases.
    pub fn new(source: &str, tenant: Option<&str>, id: &str) -> Self {
        let hash = match tenant {
            Some(tenant) => hash_parts(&[source, tenant, id].map(str::as_bytes)),
            None => hash_parts(&[source, id].map(str::as_bytes)),
        };
        Self(std::array::from_fn(|index| hash[index]))
    }

    /// The bytes to store.
    pub fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }
}

impl fmt::Debug for EventKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "EventKey({})", hex::encode(self.0))
    }
}

/// The facts about an event that outlive its body.
///
/// The tenant, id and type are the sender's text: of any length, and NUL may be among them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The name of the receiver.
    pub source: String,
    /// The tenant whose key verified it.
    pub tenant: Option<String>,
    /// Unique within the source and tenant.
    pub id: String,
    /// What handlers are routed on.
    pub event_type: String,
    /// When the sender says that it happened.
    pub occurred_at: Option<Timestamp>,
    /// When the first copy arrived. A store may cut it to microseconds.
    pub received_at: Timestamp,
    /// The fingerprint of the key that verified it, so that a leak can be audited.
    pub verified_by: Option<String>,
    /// How it came to be here.
    pub origin: Origin,
}

impl Envelope {
    /// What identifies the event in a store.
    pub fn key(&self) -> EventKey {
        EventKey::new(&self.source, self.tenant.as_deref(), &self.id)
    }
}

/// How an event came to be in the inbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The sender delivered it.
    Delivered,
    /// The sender delivered it as a test. It is never handled.
    Test,
    /// The app fetched it from the sender's API. No signature was checked.
    Imported,
}

impl Origin {
    /// The name to store and show.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Delivered => "delivered",
            Self::Test => "test",
            Self::Imported => "imported",
        }
    }

    /// The reverse of [`as_str`](Self::as_str).
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Delivered, Self::Test, Self::Imported].into_iter().find(|it| it.as_str() == name)
    }
}

/// The part of an event that may hold personal data. `Debug` shows only its shape.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Payload {
    /// The headers that the sender's profile keeps.
    pub headers: HeaderMap,
    /// The body, byte for byte.
    pub body: Bytes,
}

impl Payload {
    /// The headers as bytes to store: a `name:value` line for each.
    pub fn header_lines(&self) -> Vec<u8> {
        let lines = self.headers.iter();
        let pieces = lines
            .flat_map(|(name, value)| [name.as_str().as_bytes(), b":", value.as_bytes(), b"\n"]);
        pieces.collect::<Vec<&[u8]>>().concat()
    }

    /// A payload from its stored [`header_lines`](Self::header_lines) and body.
    pub fn from_stored(header_lines: &[u8], body: impl Into<Bytes>) -> Self {
        let header = |line: &[u8]| {
            let mut halves = line.splitn(2, |&byte| byte == b':');
            let name = HeaderName::from_bytes(halves.next()?).ok()?;
            Some((name, HeaderValue::from_bytes(halves.next()?).ok()?))
        };
        let headers = header_lines.split(|&byte| byte == b'\n').filter_map(header).collect();
        Self { headers, body: body.into() }
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Payload")
            .field("headers", &self.headers.keys().collect::<Vec<_>>())
            .field("body_bytes", &self.body.len())
            .finish()
    }
}

/// Where an event is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    /// Waiting for its first attempt, or for a retry.
    Pending,
    /// Leased to a handler. If the lease expires, it is due again.
    Running,
    /// A handler succeeded.
    Done,
    /// Out of attempts. It is kept whole until it is resent, retried or erased.
    Dead,
    /// A test, or dropped on purpose.
    Ignored,
}

impl State {
    /// Every state.
    pub const ALL: [Self; 5] =
        [Self::Pending, Self::Running, Self::Done, Self::Dead, Self::Ignored];

    /// The name to store and show.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Done => "done",
            Self::Dead => "dead",
            Self::Ignored => "ignored",
        }
    }

    /// The reverse of [`as_str`](Self::as_str).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|state| state.as_str() == name)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// An event and how far it has come, without its payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// What the event is.
    pub envelope: Envelope,
    /// Its place in a listing: above 0, and above that of events whose insert ended before its began.
    pub position: u64,
    /// Where it is in its life.
    pub state: State,
    /// Leases since it was stored, revived or retried.
    pub attempts: u32,
    /// When it can next be leased, if it is pending or running.
    pub due_at: Option<Timestamp>,
    /// Whether its payload is still kept.
    pub has_payload: bool,
    /// Why its latest failed attempt failed. It is dropped with the payload.
    pub last_error: Option<String>,
    /// If it was ignored for its content, the id of the first event with that content.
    pub duplicate_of: Option<String>,
}
