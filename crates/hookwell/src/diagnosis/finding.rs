use std::fmt;

/// A mistake that would account for a failed signature. It holds no secret and no signature.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finding {
    /// The request was signed with the secret's text, but this sender's key is the decoded secret.
    KeyUsedAsText,
    /// The request was signed with the decoded secret, but this sender's key is the secret's text.
    KeyDecoded,
    /// The request was signed with the secret without its `whsec_` prefix.
    KeyWithoutPrefix,
    /// The request was signed with quotes around the secret.
    KeyInQuotes,
    /// The request was signed with a newline after the secret.
    KeyWithNewline,
    /// The request was signed with a key that has expired.
    KeyExpired,
    /// A newline was added to the body after it was signed.
    NewlineAdded,
    /// A newline was cut from the body after it was signed.
    NewlineCut,
    /// The body's line endings were converted after it was signed.
    LineEndingsChanged,
    /// The body was parsed and written out again after it was signed.
    Reserialised,
    /// The body was compressed after it was signed, and the description does not say so.
    SignedInflated,
    /// The body was signed as it was sent, and the description says that it is signed inflated.
    SignedCompressed,
    /// The request was signed for this URL, which is given without its query.
    OtherUrl(String),
    /// The request has the signature header of these presets.
    OtherSender(Vec<String>),
    /// The signature is valid, but the signed time is outside the window. The text says how far.
    ClockSkew(String),
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = "it was signed with";
        let raw = "verify the raw bytes as they arrived";
        match self {
            Self::KeyUsedAsText => {
                write!(f, "{key} the secret used as text, but this sender's key is decoded first")
            }
            Self::KeyDecoded => {
                write!(f, "{key} the secret decoded, but this sender's key is used as text")
            }
            Self::KeyWithoutPrefix => {
                write!(f, "{key} the secret less its `whsec_`, which is part of the key")
            }
            Self::KeyInQuotes => {
                write!(f, "{key} quotes around the secret: remove them where it is signed")
            }
            Self::KeyWithNewline => {
                write!(f, "{key} a newline after the secret: remove it where it is signed")
            }
            Self::KeyExpired => {
                write!(f, "{key} a key that has expired here: never load that again if it leaked")
            }
            Self::NewlineAdded => {
                write!(f, "a newline was added to the body after it was signed: {raw}")
            }
            Self::NewlineCut => {
                write!(f, "a newline was cut from the body after it was signed: {raw}")
            }
            Self::LineEndingsChanged => {
                write!(f, "the body's newlines were converted after it was signed: {raw}")
            }
            Self::Reserialised => {
                write!(f, "the JSON was re-serialised after it was signed: {raw}")
            }
            Self::SignedInflated => f.write_str(
                "the body was signed before it was compressed: describe the sender with \
                 `signs_inflated`",
            ),
            Self::SignedCompressed => f.write_str(
                "the body was signed after it was compressed: take `signs_inflated` out of the \
                 description",
            ),
            Self::OtherUrl(url) => write!(f, "it was signed for a different public URL: {url}"),
            Self::OtherSender(names) => {
                write!(f, "it has the signature header of another sender: {}", names.join(", "))
            }
            Self::ClockSkew(size) => {
                write!(f, "the signature is right, but there is clock skew or a replay: {size}")
            }
        }
    }
}
