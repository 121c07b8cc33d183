use hookwell::Timestamp;
use hookwell::verify::Rejection;
use serde_json::Value;

use crate::bad_token;

/// How far the provider's clock may be from ours, in seconds.
const LEEWAY: f64 = 60.0;

/// What a token must say.
///
/// It starts from an audience or a client. With neither, every token that the provider has issued
/// to anyone would do.
#[derive(Clone, Debug)]
#[must_use]
pub struct Expected {
    audience: Option<String>,
    client: Option<String>,
    scopes: Vec<String>,
}

impl Expected {
    /// The token's `aud` must hold this.
    pub fn audience(audience: impl Into<String>) -> Self {
        Self { audience: Some(audience.into()), client: None, scopes: Vec::new() }
    }

    /// The token must be this client's. It is for providers whose tokens have no audience.
    pub fn client(client: impl Into<String>) -> Self {
        Self { audience: None, client: Some(client.into()), scopes: Vec::new() }
    }

    /// The token must be this client's, by the first it has of `client_id`, `azp`, `appid` and `cid`.
    pub fn and_client(mut self, client: impl Into<String>) -> Self {
        self.client = Some(client.into());
        self
    }

    /// The token's `scope` or `scp` must hold this, or each of several with spaces between.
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
            return Err(bad_token(format!("the token's audience is not {audience}")));
        }
        let given =
            ["client_id", "azp", "appid", "cid"].iter().find_map(|&name| claims[name].as_str());
        if let Some(client) = self.client.as_deref().filter(|&client| given != Some(client)) {
            return Err(bad_token(format!("the token's client is not {client}")));
        }
        let granted = || {
            strings(&claims["scope"]).chain(strings(&claims["scp"])).flat_map(str::split_whitespace)
        };
        match self.scopes.iter().find(|&scope| !granted().any(|given| given == scope)) {
            Some(scope) => Err(bad_token(format!("the token lacks the scope {scope}"))),
            None => Ok(()),
        }
    }
}

/// Some providers write a time as text, and an absent one as null.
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
