//! HTTP requests to the identity provider.

use std::net::IpAddr;
use std::time::Duration;

use hookwell::SetupError;
use reqwest::{Client, RequestBuilder, Url, redirect};
use serde::de::DeserializeOwned;

/// Some firewalls refuse a request that has no `User-Agent`.
const USER_AGENT: &str = concat!("hookwell/", env!("CARGO_PKG_VERSION"));
const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_RESPONSE: usize = 1 << 20;

/// Parses a URL that keys or tokens may safely travel to and from.
pub(crate) fn secure_url(url: &str) -> Result<Url, SetupError> {
    let wrong = |why: &str| SetupError::Credentials(format!("the identity provider's URL {why}"));
    let url =
        Url::parse(url).map_err(|_| wrong("is not a URL such as https://login.example.com"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(wrong("must not hold a user or a password"));
    }
    match url.scheme() {
        "https" => Ok(url),
        "http" if is_loopback(&url) => Ok(url),
        _ => Err(wrong("must be https, unless it is on loopback")),
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

pub(crate) fn client(url: &Url) -> Result<Client, SetupError> {
    // A redirect could lead away from HTTPS.
    let mut client = Client::builder()
        .user_agent(USER_AGENT)
        .timeout(TIMEOUT)
        .redirect(redirect::Policy::none());
    if is_loopback(url) {
        client = client.no_proxy();
    }
    client.build().map_err(|error| SetupError::Credentials(describe(error)))
}

/// Sends `request` and parses the JSON of a 200 response. An error never quotes the response's
/// body, which may hold a token.
pub(crate) async fn fetch<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, String> {
    let mut response =
        request.header("accept", "application/json").send().await.map_err(describe)?;
    if response.status() != 200 {
        return Err(format!("it answered {}", response.status()));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_RESPONSE {
            return Err("its answer is over 1 MiB".to_owned());
        }
    }
    serde_json::from_slice(&body)
        .map_err(|_| "its answer is not the JSON that was expected".to_owned())
}

fn describe(error: reqwest::Error) -> String {
    hookwell::Failure::from(error.without_url()).to_string()
}
