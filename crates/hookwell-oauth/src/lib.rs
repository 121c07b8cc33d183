//! OAuth 2.0 bearer tokens as [`hookwell`] credentials, for a sender that signs in with the
//! client-credentials grant, as Lobyco can.
//!
//! | Your identity provider issues | Use |
//! |---|---|
//! | Signed tokens | [`Jwt`] |
//! | Opaque tokens | [`Introspection`] |
//!
//! ```
//! use hookwell_oauth::{Expected, Jwt};
//!
//! # fn set_up(lobyco: hookwell::Receiver) -> Result<(), hookwell::SetupError> {
//! let expected = Expected::audience("https://hooks.example.com").and_client("lobyco");
//! let lobyco = lobyco.credentials(Jwt::discover("https://login.example.com", expected)?);
//! # Ok(()) }
//! ```
//!
//! A bad token is answered 401. A token that could not be checked is answered 503, so that the
//! sender retries. The provider is first asked when a token arrives, so an app can start while it
//! is down. Its URLs must be HTTPS, except on loopback.

mod claims;
mod introspection;
mod jwk;
mod jwt;
mod key_cache;
mod provider;

use std::borrow::Cow;

use hookwell::verify::{Rejection, RejectionKind};

pub use crate::claims::Expected;
pub use crate::introspection::Introspection;
pub use crate::jwt::Jwt;

fn bad_token(detail: impl Into<Cow<'static, str>>) -> Rejection {
    Rejection::new(RejectionKind::Credentials, detail)
}

fn unavailable(detail: impl Into<Cow<'static, str>>) -> Rejection {
    Rejection::new(RejectionKind::Unavailable, detail)
}

fn token(headers: &http::HeaderMap) -> Result<&str, Rejection> {
    let token = hookwell::credentials::bearer_token(headers)?;
    match token.len() {
        1..=16_384 => Ok(token),
        _ => Err(bad_token("the token is empty or over 16 KiB")),
    }
}
