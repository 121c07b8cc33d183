//! Public keys and the signatures that they check.
//!
//! This module calls aws-lc-rs directly, which TLS already depends on. Turning on a back end of
//! `jsonwebtoken` here would make that crate panic in any app that had chosen its other back end.

use aws_lc_rs::signature::{
    self as lc, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm,
};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_PAD_INDIFFERENT;
use serde::Deserialize;

/// Asymmetric only: with `none` or an HMAC, anyone who can read the keys could sign.
#[derive(Clone, Copy, Deserialize, PartialEq)]
pub(crate) enum Algorithm {
    RS256,
    RS384,
    RS512,
    PS256,
    PS384,
    PS512,
    ES256,
    ES384,
    ES512,
    #[serde(alias = "Ed25519")]
    EdDSA,
}

#[derive(Deserialize)]
pub(crate) struct Jwk {
    pub(crate) kid: Option<String>,
    alg: Option<Algorithm>,
    #[serde(rename = "use")]
    usage: Option<String>,
    #[serde(flatten)]
    material: Material,
}

#[derive(Deserialize)]
#[serde(tag = "kty", rename_all = "UPPERCASE")]
enum Material {
    Rsa { n: Base64, e: Base64 },
    Ec { crv: String, x: Base64, y: Base64 },
    Okp { crv: String, x: Base64 },
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Base64(Vec<u8>);

impl TryFrom<String> for Base64 {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        decode(&text).map(Self).ok_or("not base64url")
    }
}

pub(crate) fn decode(text: &str) -> Option<Vec<u8>> {
    URL_SAFE_PAD_INDIFFERENT.decode(text).ok()
}

impl Jwk {
    pub(crate) fn is_for_signing(&self) -> bool {
        self.usage.as_deref().is_none_or(|usage| usage == "sig")
    }

    pub(crate) fn verifies(&self, algorithm: Algorithm, message: &[u8], signature: &[u8]) -> bool {
        use Algorithm::*;
        let check = |algorithm: &'static dyn VerificationAlgorithm, key: &[u8]| {
            UnparsedPublicKey::new(algorithm, key).verify(message, signature).is_ok()
        };
        match &self.material {
            _ if self.alg.is_some_and(|own| own != algorithm) => false,
            Material::Rsa { n, e } => {
                let parameters = match algorithm {
                    RS256 => &lc::RSA_PKCS1_2048_8192_SHA256,
                    RS384 => &lc::RSA_PKCS1_2048_8192_SHA384,
                    RS512 => &lc::RSA_PKCS1_2048_8192_SHA512,
                    PS256 => &lc::RSA_PSS_2048_8192_SHA256,
                    PS384 => &lc::RSA_PSS_2048_8192_SHA384,
                    PS512 => &lc::RSA_PSS_2048_8192_SHA512,
                    _ => return false,
                };
                // Some providers write the modulus with a sign byte.
                let n = n.0.strip_prefix(&[0]).unwrap_or(&n.0);
                RsaPublicKeyComponents { n, e: &e.0[..] }
                    .verify(parameters, message, signature)
                    .is_ok()
            }
            Material::Ec { crv, x, y } => {
                // The leading 4 marks an uncompressed point.
                let point = [&[4], &x.0[..], &y.0[..]].concat();
                match (algorithm, crv.as_str()) {
                    (ES256, "P-256") => check(&lc::ECDSA_P256_SHA256_FIXED, &point),
                    (ES384, "P-384") => check(&lc::ECDSA_P384_SHA384_FIXED, &point),
                    (ES512, "P-521") => check(&lc::ECDSA_P521_SHA512_FIXED, &point),
                    _ => false,
                }
            }
            Material::Okp { crv, x } => {
                algorithm == EdDSA && crv == "Ed25519" && check(&lc::ED25519, &x.0)
            }
        }
    }
}
