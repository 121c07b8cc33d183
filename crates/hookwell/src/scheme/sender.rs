use std::fmt;
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::keys::Key;
use super::message::Message;
use super::{Field, Scheme};
use crate::verify::{
    Delivery, Profile, Rejection, RejectionKind, Verdict, VerifiedEvent, Verifier, distinct_text,
};
use crate::{SetupError, Timestamp};

/// A [`Scheme`] with its keys: a [`Verifier`] that can also [sign](Sender::sign).
///
/// Clones share their keys, so a clone kept aside rotates the keys of a running receiver.
#[derive(Clone)]
pub struct Sender(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) scheme: Scheme,
    pub(super) message: Message,
    pub(super) keys: ArcSwap<Vec<Key>>,
}

impl Sender {
    pub(super) fn new(scheme: Scheme) -> Result<Self, SetupError> {
        let message = scheme
            .check()
            .map_err(|reason| SetupError::Scheme { sender: scheme.name.clone(), reason })?;
        Ok(Self(Arc::new(Shared { scheme, message, keys: ArcSwap::default() })))
    }

    /// [`add_key`](Self::add_key), for chaining at set-up.
    pub fn and_key(self, secret: impl AsRef<str>) -> Result<Self, SetupError> {
        self.add_key(secret).map(|()| self)
    }

    /// Accepts this key too, from now on.
    pub fn add_key(&self, secret: impl AsRef<str>) -> Result<(), SetupError> {
        let key = Key::new(&self.0.scheme, secret.as_ref())?;
        self.0.keys.rcu(|keys| {
            let others = keys.iter().filter(|other| other.fingerprint != key.fingerprint);
            others.chain([&key]).cloned().collect::<Vec<_>>()
        });
        Ok(())
    }

    /// Stops accepting this key at `time`, by the inbox's clock.
    pub fn expire_key(&self, secret: impl AsRef<str>, time: Timestamp) -> Result<(), SetupError> {
        self.replace_key(secret.as_ref(), |key| Some(key.expiring_at(time)))
    }

    /// Stops accepting this key at once.
    ///
    /// It may be the last one. Until another is added, deliveries are then answered 503.
    pub fn remove_key(&self, secret: impl AsRef<str>) -> Result<(), SetupError> {
        self.replace_key(secret.as_ref(), |_| None)
    }

    fn replace_key(
        &self,
        secret: &str,
        with: impl Fn(Key) -> Option<Key>,
    ) -> Result<(), SetupError> {
        let fingerprint = self.fingerprint(secret)?;
        let is_it = |key: &Key| key.fingerprint == fingerprint;
        let before = self.0.keys.rcu(|keys| {
            let replace = |key| if is_it(&key) { with(key) } else { Some(key) };
            keys.iter().cloned().filter_map(replace).collect::<Vec<_>>()
        });
        before.iter().any(is_it).then_some(()).ok_or(SetupError::UnknownKey)
    }

    /// The name under which events record that this key verified them.
    pub fn fingerprint(&self, secret: impl AsRef<str>) -> Result<String, SetupError> {
        Ok(Key::new(&self.0.scheme, secret.as_ref())?.fingerprint)
    }

    /// The fingerprint of the key that signed the request.
    fn authenticate(&self, delivery: &Delivery<'_>) -> Result<String, Rejection> {
        let Shared { scheme, message, keys, .. } = &*self.0;
        let offered = scheme.signature.read(delivery.headers())?;
        let signed_at = offered.timestamp.map(|text| {
            unix_seconds(text).ok_or_else(|| scheme.signature.malformed("holds no valid time"))
        });
        let signed_at = signed_at.transpose()?;
        let timestamp = offered.timestamp.unwrap_or_default();
        let message = message.pieces(delivery.headers(), timestamp, delivery.body())?;

        let keys = keys.load();
        let mut live = keys.iter().filter(|key| key.is_live(delivery.now())).peekable();
        if live.peek().is_none() {
            // The fault is ours, so the sender must not be told to give up.
            let detail = "every key has expired or was removed: add the sender's current key";
            return Err(Rejection::new(RejectionKind::Unavailable, detail));
        }
        let key = live.find(|key| key.signed(&message, &offered.tags)).ok_or_else(|| {
            Rejection::new(RejectionKind::WrongSignature, "no key produces this signature")
        })?;

        // Checked last, so that a skew in the log is a real one and not a forger's.
        if let Some(signed_at) = signed_at {
            self.check_window(signed_at, delivery.now())?;
        }
        Ok(key.fingerprint.clone())
    }

    fn check_window(&self, signed_at: i64, now: Timestamp) -> Result<(), Rejection> {
        let (now, window) = (now.unix_seconds(), self.0.scheme.window.as_secs());
        let skew = signed_at.abs_diff(now);
        if skew <= window {
            return Ok(());
        }
        let side = if signed_at < now { "behind" } else { "ahead of" };
        let detail =
            format!("the signed time is {skew} s {side} this clock; {window} s are allowed");
        Err(Rejection::new(RejectionKind::OutsideWindow, detail))
    }

    fn describe(&self, delivery: &Delivery<'_>) -> VerifiedEvent {
        let scheme = &self.0.scheme;
        let header = |name: &str| delivery.headers().get(name).map(|value| value.as_bytes());
        let fields = [&scheme.id, &scheme.event_type, &scheme.occurred_at].map(Option::as_ref);
        let mut values = scheme.body_fields(delivery.body());
        for (field, value) in fields.iter().zip(&mut values) {
            if let Some(name) = field.and_then(Field::header_name) {
                *value = header(name).map(|bytes| distinct_text(bytes.to_vec()));
            }
        }

        let [id, event_type, occurred_at] = values;
        let event_type = event_type.unwrap_or_default();
        let id = id.filter(|id| !id.is_empty()).unwrap_or_else(|| {
            let unsigned_id = scheme.unsigned_id.as_deref().and_then(header).unwrap_or_default();
            VerifiedEvent::content_id(unsigned_id, &event_type, delivery.body())
        });
        let mut event = VerifiedEvent::new(id, event_type, delivery.body().clone());
        event.is_test = scheme.is_test(&event.event_type);
        event.occurred_at = occurred_at.and_then(|text| text.parse().ok());
        event
    }
}

impl Verifier for Sender {
    fn verify(&self, delivery: &Delivery<'_>) -> Result<Verdict, Rejection> {
        let verified_by = Some(self.authenticate(delivery)?);
        Ok(Verdict::Events(vec![VerifiedEvent { verified_by, ..self.describe(delivery) }]))
    }

    fn profile(&self) -> Profile {
        self.0.scheme.profile()
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = self.0.keys.load();
        f.debug_struct("Sender")
            .field("name", &self.0.scheme.name)
            .field("keys", &keys.iter().map(|key| &key.fingerprint).collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}

/// Digits only: `parse` alone would take a sign.
fn unix_seconds(text: &[u8]) -> Option<i64> {
    let digits = str::from_utf8(text).ok().filter(|_| text.iter().all(u8::is_ascii_digit))?;
    digits.parse().ok()
}
