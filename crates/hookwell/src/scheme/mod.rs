//! Senders described as data. One description both verifies and signs.
//!
//! The presets in [`senders`](crate::senders) are such descriptions, and so can yours be:
//!
//! ```
//! use hookwell::scheme::{Field, Scheme, SignatureHeader};
//!
//! let signature = SignatureHeader::list("acme-signature", ",", "v1=").timestamp("t=");
//! let acme = Scheme::new("acme", signature, "{timestamp}.{body}")
//!     .id(Field::body("id"))
//!     .event_type(Field::body("type"))
//!     .with_key("the secret that Acme showed")?;
//! # Ok::<(), hookwell::SetupError>(())
//! ```

mod check;
mod header;
mod keys;
mod message;
mod sender;
mod sign;

use std::time::Duration;

pub use self::header::SignatureHeader;
pub use self::keys::KeyEncoding;
pub use self::sender::Sender;
pub(crate) use self::sign::Echo;
pub use self::sign::{Draft, SignError};
use crate::SetupError;
use crate::verify::Profile;

/// How a sender signs with HMAC-SHA256, and where it puts an event's id, type and time.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scheme {
    name: String,
    signature: SignatureHeader,
    message: String,
    key_encoding: KeyEncoding,
    key_length: Option<usize>,
    window: Duration,
    id: Option<Field>,
    unsigned_id: Option<String>,
    event_type: Option<Field>,
    occurred_at: Option<Field>,
    test_type: Option<String>,
    echoes: Vec<(&'static str, Echo)>,
    profile: Profile,
}

impl Scheme {
    /// A sender that signs `message`, which is literal text with these placeholders:
    ///
    /// | Placeholder | Stands for |
    /// |---|---|
    /// | `{body}` | The raw body |
    /// | `{timestamp}` | The signed time, as the sender wrote it |
    /// | `{header:NAME}` | The value of that header |
    pub fn new(name: &str, signature: SignatureHeader, message: &str) -> Self {
        Self {
            name: name.to_owned(),
            signature,
            message: message.to_owned(),
            key_encoding: KeyEncoding::Text,
            key_length: None,
            window: Duration::from_mins(5),
            id: None,
            unsigned_id: None,
            event_type: None,
            occurred_at: None,
            test_type: None,
            echoes: Vec::new(),
            profile: Profile::default(),
        }
    }

    /// The sender's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How a secret becomes a key. Default: [`KeyEncoding::Text`].
    pub fn key_encoding(mut self, encoding: KeyEncoding) -> Self {
        self.key_encoding = encoding;
        self
    }

    /// Refuses a key that does not decode to this many bytes, which catches a partial copy.
    pub fn key_length(mut self, bytes: usize) -> Self {
        self.key_length = Some(bytes);
        self
    }

    /// How far the signed time may be from now, either way. Default: 5 minutes.
    pub fn window(mut self, window: Duration) -> Self {
        self.window = window;
        self
    }

    /// Where the event's id is. The signature must cover it.
    ///
    /// An event without one gets a [content id](crate::verify::VerifiedEvent::content_id).
    pub fn id(mut self, field: Field) -> Self {
        self.id = Some(field);
        self
    }

    /// A header with an id that the signature does not cover. It only goes into a content id.
    pub fn unsigned_id(mut self, header: &str) -> Self {
        self.unsigned_id = Some(header.to_ascii_lowercase());
        self
    }

    /// Where the event's type is.
    pub fn event_type(mut self, field: Field) -> Self {
        self.event_type = Some(field);
        self
    }

    /// Where the event's time is, in RFC 3339.
    pub fn occurred_at(mut self, field: Field) -> Self {
        self.occurred_at = Some(field);
        self
    }

    /// The type that marks a test delivery.
    pub fn test_type(mut self, event_type: &str) -> Self {
        self.test_type = Some(event_type.to_owned());
        self
    }

    /// How long the sender waits for an answer. See [`Profile::deadline`].
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.profile.deadline = deadline;
        self
    }

    /// The largest body in bytes. Default: 10 MiB.
    pub fn body_limit(mut self, bytes: usize) -> Self {
        self.profile.body_limit = bytes;
        self
    }

    /// A header in which the sender repeats something, and which verifying does not rely on.
    pub(crate) fn echo(mut self, header: &'static str, echo: Echo) -> Self {
        self.echoes.push((header, echo));
        self
    }

    /// The id, type and time in a body, as far as the sender keeps them there.
    pub(crate) fn body_fields(&self, body: &[u8]) -> [Option<String>; 3] {
        let fields = [&self.id, &self.event_type, &self.occurred_at];
        crate::verify::json::fields(body, fields.map(|field| field.as_ref()?.body_path()))
    }

    pub(crate) fn is_test(&self, event_type: &str) -> bool {
        self.test_type.as_deref() == Some(event_type)
    }

    /// Checks the description and gives it its first key.
    ///
    /// Space around the secret is trimmed.
    pub fn with_key(self, secret: impl AsRef<str>) -> Result<Sender, SetupError> {
        Sender::new(self)?.and_key(secret)
    }
}

/// A place in a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field(Place);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Place {
    Header(String),
    Body(String),
}

impl Field {
    /// The header with this name.
    pub fn header(name: &str) -> Self {
        Self(Place::Header(name.to_ascii_lowercase()))
    }

    /// The string or number at this dotted path in a JSON body, such as `data.id`.
    pub fn body(path: &str) -> Self {
        Self(Place::Body(path.to_owned()))
    }

    fn header_name(&self) -> Option<&str> {
        match &self.0 {
            Place::Header(name) => Some(name),
            Place::Body(_) => None,
        }
    }

    fn body_path(&self) -> Option<&str> {
        match &self.0 {
            Place::Header(_) => None,
            Place::Body(path) => Some(path),
        }
    }
}
