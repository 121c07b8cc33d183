use std::borrow::Cow;

/// Why a request was not accepted. It goes to the log; the answer holds only a status.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Rejection {
    kind: RejectionKind,
    detail: Cow<'static, str>,
}

impl Rejection {
    /// `detail` is logged, so it must hold no secret and no expected signature.
    pub fn new(kind: RejectionKind, detail: impl Into<Cow<'static, str>>) -> Self {
        Self { kind, detail: detail.into() }
    }

    /// The kind, which decides the status.
    pub fn kind(&self) -> RejectionKind {
        self.kind
    }

    pub(crate) fn detail(&self) -> &str {
        &self.detail
    }
}

/// The kinds of [`Rejection`], each with the status that it is answered with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RejectionKind {
    /// 401: credentials are missing or wrong.
    Credentials,
    /// 401: the signature, or a header that it covers, is missing.
    MissingSignature,
    /// 401: the signature is not in the sender's format.
    MalformedSignature,
    /// 401: no key produces this signature.
    WrongSignature,
    /// 401: the signed time is too far from now.
    OutsideWindow,
    /// 401: the request names no known tenant.
    UnknownTenant,
    /// 405: the sender never uses this method.
    Method,
    /// 408: the body stalled or broke off.
    BodyIncomplete,
    /// 413: the body is over the limit.
    BodyTooLarge,
    /// 429: too many requests or bytes are in flight.
    Overloaded,
    /// 503: a guarded handler has not finished with this event yet.
    InProgress,
    /// 503: a store, key lookup or identity provider is down or too slow.
    Unavailable,
}

impl RejectionKind {
    pub(crate) const ALL: [Self; 12] = [
        Self::Credentials,
        Self::MissingSignature,
        Self::MalformedSignature,
        Self::WrongSignature,
        Self::OutsideWindow,
        Self::UnknownTenant,
        Self::Method,
        Self::BodyIncomplete,
        Self::BodyTooLarge,
        Self::Overloaded,
        Self::InProgress,
        Self::Unavailable,
    ];

    /// The name that logs give as `reason`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Credentials => "credentials",
            Self::MissingSignature => "missing_signature",
            Self::MalformedSignature => "malformed_signature",
            Self::WrongSignature => "wrong_signature",
            Self::OutsideWindow => "outside_window",
            Self::UnknownTenant => "unknown_tenant",
            Self::Method => "method",
            Self::BodyIncomplete => "body_incomplete",
            Self::BodyTooLarge => "body_too_large",
            Self::Overloaded => "overloaded",
            Self::InProgress => "in_progress",
            Self::Unavailable => "unavailable",
        }
    }
}
