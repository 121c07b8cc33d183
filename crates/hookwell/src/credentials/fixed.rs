//! Credentials that are the same on every request.

use std::fmt;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use http::header::{AUTHORIZATION, HeaderMap};
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

use super::Credentials;
use crate::verify::{Rejection, RejectionKind};
use crate::{SetupError, Timestamp, secret};

/// HTTP Basic: a user and a password.
#[derive(Clone, Debug)]
pub struct Basic(Expected);

impl Basic {
    /// Space around the user and the password is trimmed.
    pub fn new(user: impl AsRef<str>, password: impl AsRef<str>) -> Result<Self, SetupError> {
        let user = user.as_ref().trim();
        if user.contains(':') {
            return Err(SetupError::Credentials("a Basic user cannot hold a colon".to_owned()));
        }
        Ok(Self(Expected::new(&format!("{user}:{}", secret::clean(password.as_ref())?))))
    }
}

#[async_trait]
impl Credentials for Basic {
    async fn check(&self, headers: &HeaderMap, _: Timestamp) -> Result<(), Rejection> {
        let pair = STANDARD_PAD_INDIFFERENT.decode(authorization(headers, "Basic")?);
        require(self.0.matches(&pair.unwrap_or_default()), "the Basic user or password is wrong")
    }
}

/// What follows `scheme` in the `Authorization` header.
fn authorization<'a>(headers: &'a HeaderMap, scheme: &str) -> Result<&'a str, Rejection> {
    let refuse = |problem: String| Rejection::new(RejectionKind::Credentials, problem);
    let value = headers.get(AUTHORIZATION);
    let value = value.ok_or_else(|| refuse("the Authorization header is missing".to_owned()))?;
    match value.to_str().ok().and_then(|value| value.split_once(' ')) {
        Some((given, rest)) if given.eq_ignore_ascii_case(scheme) => Ok(rest.trim()),
        _ => Err(refuse(format!("the Authorization header holds no {scheme} credentials"))),
    }
}

fn require(matches: Choice, otherwise: &'static str) -> Result<(), Rejection> {
    match bool::from(matches) {
        true => Ok(()),
        false => Err(Rejection::new(RejectionKind::Credentials, otherwise)),
    }
}

/// The hash of a secret. Comparing hashes hides the secret's length as well as its bytes.
#[derive(Clone)]
struct Expected([u8; 32]);

impl Expected {
    fn new(secret: &str) -> Self {
        Self(Sha256::digest(secret).into())
    }

    fn matches(&self, given: &[u8]) -> Choice {
        Sha256::digest(given).as_slice().ct_eq(&self.0)
    }
}

impl fmt::Debug for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}
