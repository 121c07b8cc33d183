//! Secrets as files, shells and clipboards leave them.

use std::fmt;

use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

use crate::SecretProblem;

/// Trims what an editor adds around a secret, and refuses what could only ever fail to match.
pub fn clean(secret: &str) -> Result<&str, SecretProblem> {
    let secret = secret.trim_matches(|c: char| c.is_whitespace() || is_zero_width(c));
    if secret.is_empty() {
        Err(SecretProblem::Empty)
    } else if secret.contains(|c: char| c.is_control() || is_zero_width(c)) {
        Err(SecretProblem::Invisible)
    } else if is_quoted(secret) {
        Err(SecretProblem::Quoted)
    } else {
        Ok(secret)
    }
}

/// A byte order mark, or what a copy from a web page picks up.
fn is_zero_width(c: char) -> bool {
    matches!(c, '\u{feff}' | '\u{200b}'..='\u{200f}' | '\u{2060}')
}

fn is_quoted(secret: &str) -> bool {
    [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')]
        .iter()
        .any(|&(open, close)| secret.strip_prefix(open).is_some_and(|rest| rest.ends_with(close)))
}

/// The hash of a secret. Comparing hashes hides the secret's length as well as its bytes.
#[derive(Clone)]
pub(crate) struct Expected([u8; 32]);

impl Expected {
    pub(crate) fn new(secret: &str) -> Self {
        Self(Sha256::digest(secret).into())
    }

    pub(crate) fn matches(&self, given: &[u8]) -> Choice {
        Sha256::digest(given).as_slice().ct_eq(&self.0)
    }
}

impl fmt::Debug for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}
