//! Ed25519 and ECDSA, each behind its cargo feature.

#![cfg_attr(not(all(feature = "ed25519", feature = "ecdsa")), allow(unused_variables, dead_code))]

use super::keys::{Algorithm, Role, Tag};
use crate::SecretProblem;

/// Each check reads the whole body, so a request may not ask for many.
const MAX_CHECKS: usize = 8;

/// A public key, with its private half if we are to play the sender.
#[derive(Clone)]
pub(super) enum KeyPair {
    #[cfg(feature = "ed25519")]
    Ed25519(Box<(ed25519_dalek::VerifyingKey, Option<ed25519_dalek::SigningKey>)>),
    #[cfg(feature = "ecdsa")]
    P256(Box<(p256::ecdsa::VerifyingKey, Option<p256::ecdsa::SigningKey>)>),
}

impl KeyPair {
    pub(super) fn new(
        algorithm: Algorithm,
        bytes: &[u8],
        role: Role,
    ) -> Result<Self, SecretProblem> {
        let length = SecretProblem::Length { expected: 32, found: bytes.len() };
        match (algorithm, role) {
            #[cfg(feature = "ed25519")]
            (Algorithm::Ed25519, Role::Verifying) => {
                let public =
                    ed25519_dalek::VerifyingKey::from_bytes(bytes.try_into().map_err(|_| length)?);
                // With a weak key, such as all zeros, anyone could sign.
                let public =
                    public.ok().filter(|key| !key.is_weak()).ok_or(SecretProblem::NotAKey)?;
                Ok(Self::Ed25519(Box::new((public, None))))
            }
            #[cfg(feature = "ed25519")]
            (Algorithm::Ed25519, Role::Signing) => {
                let private =
                    ed25519_dalek::SigningKey::from_bytes(bytes.try_into().map_err(|_| length)?);
                Ok(Self::Ed25519(Box::new((private.verifying_key(), Some(private)))))
            }
            #[cfg(feature = "ecdsa")]
            (Algorithm::EcdsaP256, Role::Verifying) => {
                let public = p256::pkcs8::DecodePublicKey::from_public_key_der(bytes);
                Ok(Self::P256(Box::new((public.map_err(|_| SecretProblem::NotAKey)?, None))))
            }
            #[cfg(feature = "ecdsa")]
            (Algorithm::EcdsaP256, Role::Signing) => {
                let bytes: &[u8; 32] = bytes.try_into().map_err(|_| length)?;
                let private = p256::ecdsa::SigningKey::from_slice(bytes)
                    .map_err(|_| SecretProblem::NotAKey)?;
                Ok(Self::P256(Box::new((*private.verifying_key(), Some(private)))))
            }
            _ if algorithm == Algorithm::Ed25519 => Err(SecretProblem::NeedsFeature("ed25519")),
            _ => Err(SecretProblem::NeedsFeature("ecdsa")),
        }
    }

    /// In the form that [`new`](Self::new) takes.
    pub(super) fn public_key(&self) -> Vec<u8> {
        match *self {
            #[cfg(feature = "ed25519")]
            Self::Ed25519(ref pair) => pair.0.as_bytes().to_vec(),
            #[cfg(feature = "ecdsa")]
            Self::P256(ref pair) => {
                let der = p256::pkcs8::EncodePublicKey::to_public_key_der(&pair.0);
                der.map(|der| der.into_vec()).unwrap_or_default()
            }
        }
    }

    pub(super) fn sign(&self, message: &[&[u8]]) -> Option<Tag> {
        match *self {
            #[cfg(feature = "ed25519")]
            Self::Ed25519(ref pair) => {
                let signature = ed25519_dalek::Signer::sign(pair.1.as_ref()?, &message.concat());
                Some(Tag::new(Algorithm::Ed25519, &signature.to_bytes()))
            }
            #[cfg(feature = "ecdsa")]
            Self::P256(ref pair) => {
                let signature: p256::ecdsa::Signature =
                    p256::ecdsa::signature::Signer::sign(pair.1.as_ref()?, &message.concat());
                Some(Tag::new(Algorithm::EcdsaP256, signature.to_der().as_bytes()))
            }
        }
    }

    pub(super) fn signed(&self, message: &[&[u8]], offered: &[Tag]) -> bool {
        let of = |algorithm: Algorithm| {
            offered.iter().filter(move |tag| tag.algorithm == algorithm).take(MAX_CHECKS)
        };
        match *self {
            #[cfg(feature = "ed25519")]
            Self::Ed25519(ref pair) => of(Algorithm::Ed25519).any(|tag| {
                use ed25519_dalek::ed25519::signature::MultipartVerifier;
                let signature = ed25519_dalek::Signature::from_slice(tag.bytes());
                signature.and_then(|signature| pair.0.multipart_verify(message, &signature)).is_ok()
            }),
            #[cfg(feature = "ecdsa")]
            Self::P256(ref pair) => of(Algorithm::EcdsaP256).any(|tag| {
                use p256::ecdsa::signature::MultipartVerifier;
                let signature = p256::ecdsa::Signature::from_der(tag.bytes());
                signature.and_then(|signature| pair.0.multipart_verify(message, &signature)).is_ok()
            }),
        }
    }
}
