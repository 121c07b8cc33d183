//! Checks a token's claims: its times, audience, client and scopes.

use hookwell::Timestamp;
use hookwell::verify::Rejection;
use serde_json::Value;

use crate::bad_token;

/// How far the provider's clock may be from ours, in seconds.
const LEEWAY: f64 = 60.0;

/// What a token must say.
///
/// Every constructor requires an audience or a client. With neither, any token that the provider
/// has issued to anyone would be accepted.
///
/// Clones are independent copies.
#[derive(Clone, Debug)]
#[must_use]
pub struct Expected {
    audience: Option<String>,
    client: Option<String>,
    scopes: Vec<String>,
}

impl Expected {
    /// The token's `aud` must contain `audience`.
    pub fn audience(audience: impl Into<String>) -> Self {
        Self { audience: Some(audience.into()), client: None, scopes: Vec::new() }
    }

    /// The token must have been issued to `client`. Use this for providers whose tokens have no
    /// audience.
    pub fn client(client: impl Into<String>) -> Self {
        Self { audience: None, client: Some(client.into()), scopes: Vec::new() }
    }

    /// The token must also have been issued to `client`. A token's client is the first of these
    /// claims that it has: `client_id`, `azp`, `appid` and `cid`.
    pub fn and_client(mut self, client: impl Into<String>) -> Self {
        self.client = Some(client.into());
        self
    }

    /// The token's `scope` or `scp` must contain `scope`. To require several scopes, separate them
    /// with spaces.
    ///
    /// If a token has neither claim, the scope may be in `roles`, where Entra ID puts it for an
    /// application, or in `permissions`.
    pub fn and_scope(mut self, scope: &str) -> Self {
        self.scopes.extend(scope.split_whitespace().map(str::to_owned));
        self
    }

    pub(crate) fn check(&self, claims: &Value, now: Timestamp) -> Result<(), Rejection> {
        let now = now.unix_seconds() as f64;
        let time = |name: &str| seconds(&claims[name]);
        if !time("exp").is_none_or(|end| now < end + LEEWAY) {
            return Err(bad_token("the token has expired"));
        }
        if !time("nbf").is_none_or(|start| now >= start - LEEWAY) {
            return Err(bad_token("the token is not valid yet"));
        }
        if let Some(audience) = &self.audience
            && !strings(&claims["aud"]).any(|given| given == audience)
        {
            let seen = shown(strings(&claims["aud"]));
            return Err(bad_token(format!(
                "the token's audience is not {audience}: it has {seen}"
            )));
        }
        let given =
            ["client_id", "azp", "appid", "cid"].iter().find_map(|&name| claims[name].as_str());
        if let Some(client) = self.client.as_deref().filter(|&client| given != Some(client)) {
            let seen = shown(given);
            return Err(bad_token(format!("the token's client is not {client}: it has {seen}")));
        }
        let granted = granted(claims);
        if let Some(scope) = self.scopes.iter().find(|scope| !granted.contains(&scope.as_str())) {
            let seen = shown(granted);
            return Err(bad_token(format!("the token lacks the scope {scope}: it has {seen}")));
        }
        Ok(())
    }
}

/// What the token allows its client to do.
fn granted(claims: &Value) -> Vec<&str> {
    let scopes = strings(&claims["scope"]).chain(strings(&claims["scp"]));
    let scopes: Vec<_> = scopes.flat_map(str::split_whitespace).collect();
    // If the token has scopes, ignore its roles and permissions. They may then belong to a user,
    // and not have been granted to the client.
    if !scopes.is_empty() {
        return scopes;
    }
    strings(&claims["roles"]).chain(strings(&claims["permissions"])).collect()
}

/// Formats a claim's values for a log. Anyone can write a token, so the values are escaped and
/// truncated.
pub(crate) fn shown<'a>(values: impl IntoIterator<Item = &'a str>) -> String {
    const MAX: usize = 160;
    let text = values.into_iter().collect::<Vec<_>>().join(" ");
    let mut escaped = text.escape_default();
    let start: String = escaped.by_ref().take(MAX).collect();
    match escaped.next() {
        Some(_) => start + "...",
        None if start.is_empty() => "none".to_owned(),
        None => start,
    }
}

/// Reads a time claim as Unix seconds. Some providers write a time as a string, and an absent time
/// as null.
pub(crate) fn seconds(claim: &Value) -> Option<f64> {
    claim.as_f64().or_else(|| claim.as_str()?.parse().ok())
}

/// A claim that is a string or a list of them.
fn strings(claim: &Value) -> impl Iterator<Item = &str> {
    claim
        .as_array()
        .map_or(std::slice::from_ref(claim), Vec::as_slice)
        .iter()
        .filter_map(Value::as_str)
}
