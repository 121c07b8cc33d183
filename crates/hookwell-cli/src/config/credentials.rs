//! A source's `credentials`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, bail};
use hookwell::credentials::{AnyOf, Basic, Bearer, Headers};
use hookwell_oauth::{Expected, Introspection, Jwt};
use serde::Deserialize;

use super::file::Secret;

/// One way to sign in. Exactly one field must be set.
///
/// This is not an enum, because serde's "unknown variant" error would quote a secret that was
/// pasted in place of the table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { basic = { ... } }")]
pub(super) struct Credentials {
    basic: Option<BasicTable>,
    bearer: Option<Secret>,
    headers: Option<BTreeMap<String, Secret>>,
    jwt: Option<JwtTable>,
    introspection: Option<IntrospectionTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "{ user = \"NAME\", password = { env = \"NAME\" } }")]
struct BasicTable {
    user: String,
    password: Secret,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `issuer` and `audience`")]
struct JwtTable {
    issuer: String,
    jwks_url: Option<String>,
    audience: Option<String>,
    client: Option<String>,
    scope: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `url`, `client_id` and `client_secret`")]
struct IntrospectionTable {
    url: String,
    client_id: String,
    client_secret: Secret,
    audience: Option<String>,
    client: Option<String>,
    scope: Option<String>,
}

pub(super) fn any_of(list: &[Credentials], base: &Path) -> anyhow::Result<AnyOf> {
    let built = list.iter().map(|one| one.build(base)).collect::<anyhow::Result<Vec<_>>>()?;
    built.into_iter().reduce(AnyOf::or).context("the list is empty: add one, or leave the key out")
}

impl Credentials {
    fn build(&self, base: &Path) -> anyhow::Result<AnyOf> {
        Ok(match (&self.basic, &self.bearer, &self.headers, &self.jwt, &self.introspection) {
            (Some(BasicTable { user, password }), None, None, None, None) => {
                AnyOf::new(password.make(base, |password| Basic::new(user, password))?)
            }
            (None, Some(token), None, None, None) => AnyOf::new(token.make(base, Bearer::new)?),
            (None, None, Some(headers), None, None) => AnyOf::new(all_of(headers, base)?),
            (None, None, None, Some(jwt), None) => {
                let expected = expected(&jwt.audience, &jwt.client, &jwt.scope)?;
                AnyOf::new(match &jwt.jwks_url {
                    Some(url) => Jwt::with_keys_at(&jwt.issuer, url, expected)?,
                    None => Jwt::discover(&jwt.issuer, expected)?,
                })
            }
            (None, None, None, None, Some(table)) => {
                let expected = expected(&table.audience, &table.client, &table.scope)?;
                let new =
                    |secret| Introspection::new(&table.url, &table.client_id, secret, expected);
                AnyOf::new(table.client_secret.make(base, new)?)
            }
            _ => bail!(
                "give one of `basic`, `bearer`, `headers`, `jwt` and `introspection` in each table, \
                 and a list of tables to accept any of several"
            ),
        })
    }
}

fn all_of(headers: &BTreeMap<String, Secret>, base: &Path) -> anyhow::Result<Headers> {
    let mut all: Option<Headers> = None;
    for (name, value) in headers {
        all = Some(value.make(base, |value| match all.take() {
            Some(all) => all.and(name, value),
            None => Headers::new(name, value),
        })?);
    }
    all.context(r#"give at least one header, as { x-api-key = { env = "NAME" } }"#)
}

fn expected(
    audience: &Option<String>,
    client: &Option<String>,
    scope: &Option<String>,
) -> anyhow::Result<Expected> {
    let expected = match (audience, client) {
        (Some(audience), Some(client)) => Expected::audience(audience).and_client(client),
        (Some(audience), None) => Expected::audience(audience),
        (None, Some(client)) => Expected::client(client),
        (None, None) => {
            bail!("give `audience` or `client`, or any token of this provider's would do")
        }
    };
    Ok(expected.and_scope(scope.as_deref().unwrap_or_default()))
}
