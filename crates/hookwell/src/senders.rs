//! Presets: each is one sender's whole contract.
//!
//! | Preset | Signed | Id | Test type | Deadline |
//! |---|---|---|---|---|
//! | [`lobyco`] | time, id, body | `x-lobyco-webhook-id` | `webhook.test` | 10 s |
//! | [`x_loyalty`] | time, body | the body's `id` | `webhook.test` | 10 s |
//! | [`lobo_one`] | time, body | the body's `id` | none | 5 s |
//! | [`loy`] | time, body | the body's `id` | `ping` | 5 s |
//!
//! To change a preset, start from its description:
//!
//! ```
//! use std::time::Duration;
//!
//! let scheme = hookwell::senders::scheme("loy")?;
//! let loy = scheme.window(Duration::from_mins(2)).with_key("whsec_new")?.and_key("whsec_old")?;
//! # Ok::<(), hookwell::SetupError>(())
//! ```

use std::time::Duration;

use crate::SetupError;
use crate::scheme::{Echo, Field, KeyEncoding, Scheme, Sender, SignatureHeader};

/// Lobyco Data streams. The secret is the base64 signing key that Nexus shows.
///
/// Lobyco does not sign an event's type or time, so treat them as routing and not as proof.
pub fn lobyco(secret: impl AsRef<str>) -> Result<Sender, SetupError> {
    lobyco_scheme().with_key(secret)
}

/// X-Loyalty. The secret is used as text, `whsec_` included.
pub fn x_loyalty(secret: impl AsRef<str>) -> Result<Sender, SetupError> {
    x_loyalty_scheme().with_key(secret)
}

/// Lobo One. The secret is used as text.
pub fn lobo_one(secret: impl AsRef<str>) -> Result<Sender, SetupError> {
    lobo_one_scheme().with_key(secret)
}

/// Loy. The secret is used as text, `whsec_` included.
pub fn loy(secret: impl AsRef<str>) -> Result<Sender, SetupError> {
    loy_scheme().with_key(secret)
}

/// The description of the preset with this name, such as `x-loyalty`.
pub fn scheme(name: &str) -> Result<Scheme, SetupError> {
    schemes().find(|it| it.name() == name).ok_or_else(|| SetupError::UnknownSender(name.to_owned()))
}

pub(crate) fn names() -> Vec<String> {
    schemes().map(|scheme| scheme.name().to_owned()).collect()
}

/// The description of every preset.
pub fn schemes() -> impl Iterator<Item = Scheme> {
    [lobyco_scheme, x_loyalty_scheme, lobo_one_scheme, loy_scheme].into_iter().map(|make| make())
}

fn lobyco_scheme() -> Scheme {
    let signature = SignatureHeader::list("x-lobyco-signature", ", ", "v1=").timestamp("t=");
    Scheme::new("lobyco", signature, "{timestamp}.{header:x-lobyco-webhook-id}.{body}")
        .key_encoding(KeyEncoding::Base64)
        .key_length(32)
        .id(Field::header("x-lobyco-webhook-id"))
        .event_type(Field::header("x-lobyco-event"))
        .occurred_at(Field::header("x-lobyco-timestamp"))
        .test_type("webhook.test")
        .deadline(Duration::from_secs(10))
}

fn x_loyalty_scheme() -> Scheme {
    enveloped("x-loyalty", t_v1("x-loyalty-signature").exact(), "created_at")
        .unsigned_id("x-loyalty-delivery")
        .test_type("webhook.test")
        .deadline(Duration::from_secs(10))
}

fn lobo_one_scheme() -> Scheme {
    // Its guide gives no deadline. An early 503 costs only a retry, so the short default stands.
    enveloped("lobo-one", t_v1("lobo-one-signature"), "occurredAt")
        .unsigned_id("lobo-one-event-id")
        .echo("lobo-one-event", Echo::EventType)
        .echo("lobo-one-delivery-id", Echo::RandomId)
        .echo("lobo-one-timestamp", Echo::SignedTime)
}

fn loy_scheme() -> Scheme {
    enveloped("loy", t_v1("loy-signature"), "created_at")
        .unsigned_id("loy-event-id")
        .test_type("ping")
        .deadline(Duration::from_secs(5))
}

fn t_v1(header: &str) -> SignatureHeader {
    SignatureHeader::list(header, ",", "v1=").timestamp("t=")
}

/// A sender that signs the time and a JSON envelope with `id` and `type`.
fn enveloped(name: &str, signature: SignatureHeader, time_field: &str) -> Scheme {
    Scheme::new(name, signature, "{timestamp}.{body}")
        .id(Field::body("id"))
        .event_type(Field::body("type"))
        .occurred_at(Field::body(time_field))
}
