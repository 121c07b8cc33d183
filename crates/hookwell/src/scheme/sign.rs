//! Playing the sender.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use http::{Method, Request};
use serde_json::{Value, json};

use super::sender::Shared;
use super::{Field, Scheme, Sender};
use crate::Timestamp;
use crate::verify::json::fields;

/// An event to [sign](Sender::sign). Signing one draft twice makes a repeat.
#[derive(Clone, Debug)]
#[must_use]
pub struct Draft {
    id: String,
    event_type: String,
    occurred_at: Timestamp,
    content: Content,
}

#[derive(Clone, Debug)]
enum Content {
    Data(Value),
    Body(Bytes),
}

impl Draft {
    /// An event of this type that happens now, with a random id and no data.
    pub fn new(event_type: impl Into<String>) -> Self {
        Self {
            id: random_id(),
            event_type: event_type.into(),
            occurred_at: Timestamp::now(),
            content: Content::Data(json!({})),
        }
    }

    /// Sets the id.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = id.into();
        self
    }

    /// Sets when the event happened.
    pub fn occurred_at(mut self, time: Timestamp) -> Self {
        self.occurred_at = time;
        self
    }

    /// Sets the event's data. If the sender uses an envelope, this goes into it as `data`.
    pub fn data(mut self, data: Value) -> Self {
        self.content = Content::Data(data);
        self
    }

    /// Sets the whole body, byte for byte. What the sender keeps in the body is then up to it.
    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        self.content = Content::Body(body.into());
        self
    }
}

/// A [`Draft`] that its sender could not have sent.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot sign: {0}")]
pub struct SignError(String);

/// What a sender repeats in a header of its own.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Echo {
    EventType,
    SignedTime,
    /// An id of the attempt, not of the event.
    RandomId,
}

impl Sender {
    /// A draft of the sender's test delivery, if it has one.
    pub fn test_draft(&self) -> Option<Draft> {
        self.0.scheme.test_type.as_ref().map(Draft::new)
    }

    /// The `POST` that the sender would make at `now`. Its target is `/`, for the caller to set.
    ///
    /// It carries a signature from each live key, if the sender's header has room for several.
    pub fn sign(&self, draft: &Draft, now: Timestamp) -> Result<Request<Bytes>, SignError> {
        let Shared { scheme, message, keys, .. } = &*self.0;
        let timestamp = now.unix_seconds().to_string();
        let body = scheme.body_of(draft);
        let mut headers = scheme.headers_of(draft, &body, &timestamp)?;

        let pieces = message
            .pieces(&headers, timestamp.as_bytes(), &body)
            .map_err(|rejection| SignError(rejection.to_string()))?;
        let keys = keys.load();
        let live = keys.iter().filter(|key| key.is_live(now));
        let tags: Vec<_> = live.map(|key| key.sign(&pieces)).collect();
        if tags.is_empty() {
            return Err(SignError("every key has expired or was removed".to_owned()));
        }
        set(&mut headers, scheme.signature.name(), &scheme.signature.write(&timestamp, &tags))?;

        let mut request = Request::new(body);
        *request.method_mut() = Method::POST;
        *request.headers_mut() = headers;
        Ok(request)
    }
}

impl Scheme {
    fn placed<'a>(&'a self, draft: &Draft) -> impl Iterator<Item = (&'a Field, String)> + use<'a> {
        [
            (&self.id, draft.id.clone()),
            (&self.event_type, draft.event_type.clone()),
            (&self.occurred_at, draft.occurred_at.to_string()),
        ]
        .into_iter()
        .filter_map(|(field, value)| Some((field.as_ref()?, value)))
    }

    fn body_of(&self, draft: &Draft) -> Bytes {
        let data = match &draft.content {
            Content::Body(body) => return body.clone(),
            Content::Data(data) => data,
        };
        let mut envelope = None;
        for (field, value) in self.placed(draft) {
            let Some(path) = field.body_path() else { continue };
            let root = envelope.get_or_insert_with(|| json!({ "data": data }));
            let place = path.split('.').fold(root, |parent, key| {
                if !parent.is_object() {
                    *parent = json!({});
                }
                &mut parent[key]
            });
            *place = value.into();
        }
        envelope.as_ref().unwrap_or(data).to_string().into()
    }

    fn headers_of(&self, draft: &Draft, body: &[u8], time: &str) -> Result<HeaderMap, SignError> {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json; charset=utf-8"));
        for (field, value) in self.placed(draft) {
            if let Some(name) = field.header_name() {
                set(&mut headers, name, &value)?;
            }
        }

        // Copies follow the body, which the caller may have written.
        let paths = [&self.id, &self.event_type].map(|field| field.as_ref()?.body_path());
        let [id, event_type] = fields(body, paths);
        let copy = |text: Option<String>, fallback: &str| {
            let fits = |text: &String| text.len() <= 256 && HeaderValue::from_str(text).is_ok();
            text.filter(fits).unwrap_or_else(|| fallback.escape_default().take(256).collect())
        };
        if let Some(name) = &self.unsigned_id {
            set(&mut headers, name, &copy(id, &draft.id))?;
        }
        for (name, echo) in &self.echoes {
            let value = match echo {
                Echo::EventType => copy(event_type.clone(), &draft.event_type),
                Echo::SignedTime => time.to_owned(),
                Echo::RandomId => random_id(),
            };
            set(&mut headers, name, &value)?;
        }
        Ok(headers)
    }
}

fn set(headers: &mut HeaderMap, name: &str, value: &str) -> Result<(), SignError> {
    match (HeaderName::try_from(name), HeaderValue::try_from(value.as_bytes())) {
        (Ok(name), Ok(value)) => {
            headers.insert(name, value);
            Ok(())
        }
        _ => Err(SignError(format!("{value:?} cannot be sent in the header {name}"))),
    }
}

fn random_id() -> String {
    format!("{:032x}{:032x}", fastrand::u128(..), fastrand::u128(..))
}
