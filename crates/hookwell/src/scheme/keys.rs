//! Signing keys, prepared once.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use super::Scheme;
use crate::{SecretProblem, Timestamp, secret};

/// How the secret that a sender shows becomes the key. It is never guessed from the secret's looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyEncoding {
    /// The key is the text itself, with any prefix such as `whsec_`.
    Text,
    /// The key is what the text decodes to. Padding may be left out.
    Base64,
}

pub(super) type Tag = [u8; 32];

#[derive(Clone)]
pub(super) struct Key {
    keyed: Hmac<Sha256>,
    pub(super) fingerprint: String,
    expires_at: Option<Timestamp>,
}

impl Key {
    pub(super) fn new(scheme: &Scheme, secret: &str) -> Result<Self, SecretProblem> {
        let secret = secret::clean(secret)?;
        if secret == "whsec_" {
            return Err(SecretProblem::OnlyPrefix);
        }
        let bytes = match scheme.key_encoding {
            KeyEncoding::Text => secret.as_bytes().to_vec(),
            KeyEncoding::Base64 => {
                // The decoder's error quotes a byte of the secret.
                STANDARD_PAD_INDIFFERENT.decode(secret).map_err(|_| SecretProblem::NotBase64)?
            }
        };
        if let Some(expected) = scheme.key_length.filter(|&length| length != bytes.len()) {
            return Err(SecretProblem::Length { expected, found: bytes.len() });
        }

        let keyed = Hmac::<Sha256>::new_from_slice(&bytes).expect("HMAC takes a key of any length");
        // Cut short, so that it is no signature of this text.
        let tag = keyed.clone().chain_update("hookwell key fingerprint").finalize().into_bytes();
        Ok(Self { keyed, fingerprint: hex::encode(&tag[..8]), expires_at: None })
    }

    pub(super) fn expiring_at(self, time: Timestamp) -> Self {
        Self { expires_at: Some(time), ..self }
    }

    pub(super) fn is_live(&self, now: Timestamp) -> bool {
        self.expires_at.is_none_or(|end| now < end)
    }

    pub(super) fn sign(&self, message: &[&[u8]]) -> Tag {
        let mac = message.iter().fold(self.keyed.clone(), Mac::chain_update);
        mac.finalize().into_bytes().into()
    }

    /// Computes one MAC, however many signatures are offered.
    pub(super) fn signed(&self, message: &[&[u8]], offered: &[Tag]) -> bool {
        let expected = self.sign(message);
        offered.iter().any(|tag| tag.ct_eq(&expected).into())
    }
}
