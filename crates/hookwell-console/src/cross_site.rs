//! Refuses writes that another site makes a signed-in browser send.

use http::header::{HOST, ORIGIN};
use http::request::Parts;

use crate::problem::Problem;

/// Browsers send `Sec-Fetch-Site` over HTTPS and to loopback, and otherwise only `Origin`. A
/// request with neither header is allowed: it comes from a program, which has no browser's cookies
/// or saved password that another site could abuse.
pub(crate) fn check(head: &Parts) -> Result<(), Problem> {
    let header = |name: &str| head.headers.get(name).map(|value| value.as_bytes());
    let is_own = match (header("sec-fetch-site"), header(ORIGIN.as_str())) {
        _ if head.method.is_safe() => true,
        (Some(site), _) => matches!(site, b"same-origin" | b"none"),
        (None, Some(origin)) => {
            let host = origin.strip_prefix(b"https://").or(origin.strip_prefix(b"http://"));
            let authority = head.uri.authority().map(|it| it.as_str().as_bytes());
            // `X-Forwarded-Host` can be trusted here: a browser lets another site set a custom
            // header only if the server allows it in a CORS preflight.
            host.is_some()
                && [header(HOST.as_str()), header("x-forwarded-host"), authority].contains(&host)
        }
        (None, None) => true,
    };
    if is_own { Ok(()) } else { Err(Problem::CrossSite) }
}
