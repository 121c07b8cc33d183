//! A sign-in link that works once.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use http::header::COOKIE;
use http::request::Parts;
use subtle::ConstantTimeEq;

pub(crate) struct OneTimeLink {
    token: String,
    is_used: AtomicBool,
    /// The session cookie, as `name=value`. The name is random too: browsers share cookies between
    /// the ports of a host, so two consoles would otherwise overwrite each other's cookie.
    cookie: String,
}

impl OneTimeLink {
    /// The link, and its token.
    pub(crate) fn new() -> io::Result<(Self, String)> {
        let token = random::<24>()?;
        let cookie = format!("hookwell-{}={}", random::<4>()?, random::<24>()?);
        Ok((Self { token: token.clone(), is_used: AtomicBool::new(false), cookie }, token))
    }

    pub(crate) fn has_session(&self, head: &Parts) -> bool {
        let lines = head.headers.get_all(COOKIE).into_iter();
        let mut cookies = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
        cookies.any(|cookie| cookie.trim_ascii().ct_eq(self.cookie.as_bytes()).into())
    }

    /// Returns the `Set-Cookie` value for the first request that has the token, and `None` for
    /// every other request. A wrong token does not use up the link.
    pub(crate) fn redeem(&self, head: &Parts) -> Option<String> {
        let token = head.uri.query()?.strip_prefix("token=")?;
        let is_right = bool::from(token.as_bytes().ct_eq(self.token.as_bytes()));
        (is_right && !self.is_used.swap(true, SeqCst))
            .then(|| format!("{}; HttpOnly; SameSite=Lax", self.cookie))
    }
}

fn random<const BYTES: usize>() -> io::Result<String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(hex::encode(bytes))
}
