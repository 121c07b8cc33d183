//! One request to a vendor.

use std::time::Duration;

use hookwell::SetupError;
use reqwest::redirect;

/// Some firewalls refuse a request that has no `User-Agent`.
const USER_AGENT: &str = concat!("hookwell/", env!("CARGO_PKG_VERSION"));
const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ANSWER: usize = 64 << 10;

pub(crate) struct Client(reqwest::Client);

impl Client {
    pub(crate) fn new() -> Result<Self, SetupError> {
        // A redirect could lead away from the vendor. Fetches are rare, so no connection is kept.
        let client = reqwest::Client::builder()
            .user_agent(USER_AGENT)
            .timeout(TIMEOUT)
            .redirect(redirect::Policy::none())
            .pool_max_idle_per_host(0);
        client.build().map(Self).map_err(|error| SetupError::Https(describe(error)))
    }

    /// Returns the body of a 200 response. Sends a `POST` if there is `json`, and otherwise a
    /// `GET`. An error never quotes the URL or the response's body, since either may hold a secret.
    pub(crate) async fn fetch(&self, url: &str, json: Option<&str>) -> Result<Vec<u8>, String> {
        let request = match json {
            Some(json) => {
                self.0.post(url).header("content-type", "application/json").body(json.to_owned())
            }
            None => self.0.get(url),
        };
        let mut response = request.send().await.map_err(describe)?;
        if response.status() != 200 {
            return Err(format!("the vendor answered {}", response.status()));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(describe)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_ANSWER {
                return Err("the answer is over 64 KiB".to_owned());
            }
        }
        Ok(body)
    }
}

fn describe(error: reqwest::Error) -> String {
    hookwell::Failure::from(error.without_url()).to_string()
}
