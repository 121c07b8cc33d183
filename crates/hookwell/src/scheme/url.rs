//! The URL that a sender signs.

use std::fmt;

use http::Uri;

#[derive(Clone)]
pub(super) struct PublicUrl {
    origin: String,
    /// The path and query, unless those are the request's.
    target: Option<String>,
}

impl PublicUrl {
    pub(super) fn new(url: &str) -> Self {
        // A fragment holds options for Twilio, and is neither sent nor signed.
        let url = url.trim().split('#').next().unwrap_or_default();
        let host = url.find("://").map_or(0, |at| at + 3);
        let (origin, target) =
            url.split_at(url[host..].find(['/', '?']).map_or(url.len(), |at| host + at));
        Self {
            origin: origin.to_owned(),
            target: Some(target.to_owned()).filter(|it| !["", "/"].contains(&&**it)),
        }
    }

    pub(super) fn is_valid(&self) -> bool {
        let uri =
            format!("{}{}", self.origin, self.target.as_deref().unwrap_or("/")).parse::<Uri>();
        uri.is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
    }

    pub(super) fn target(&self) -> Option<&str> {
        self.target.as_deref()
    }

    /// The URL of a request to `uri`.
    pub(super) fn of(&self, uri: &Uri) -> String {
        let own = uri.path_and_query().map_or("/", |target| target.as_str());
        format!("{}{}", self.origin, self.target().unwrap_or(own))
    }
}

/// A URL with no path may have been registered with or without the slash.
pub(crate) fn with_and_without_root(url: String) -> Vec<String> {
    let bare =
        url.strip_suffix('/').filter(|bare| bare.matches('/').count() == 2).map(str::to_owned);
    [url].into_iter().chain(bare).collect()
}

impl fmt::Debug for PublicUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // It may hold a password or a token.
        f.write_str("PublicUrl")
    }
}
