//! A source's `forward_headers`.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use hookwell::credentials::clean_secret;
use http::{HeaderMap, HeaderName, HeaderValue};
use toml::Spanned;

use super::Loader;
use super::file::Secret;
use crate::forward::Forward;

impl Loader<'_> {
    pub(super) fn forward_headers(
        &self,
        table: &BTreeMap<Spanned<String>, Secret>,
        key: &str,
    ) -> anyhow::Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        for (name, secret) in table {
            self.at(name, key, |name| {
                let name = header_name(name)?;
                ensure!(!headers.contains_key(&name), "`{name}` is given twice: remove one");
                headers.try_insert(name, secret.make(self.base, header_value)?)?;
                Ok(())
            })?;
        }
        Ok(headers)
    }
}

fn header_name(text: &str) -> anyhow::Result<HeaderName> {
    // The error does not quote `text`, in case the user wrote the secret value into the name.
    let name: HeaderName = text
        .parse()
        .ok()
        .context("a header's name is not valid: use only letters, digits and `-`")?;
    match name.as_str() {
        "content-length" | "content-encoding" | "transfer-encoding" | "te" | "trailer"
        | "connection" | "proxy-connection" | "keep-alive" | "upgrade" | "expect" => {
            bail!("`{name}` says how the request is sent, and would break it: remove it")
        }
        "host" => bail!("`host` comes from the URL: remove it, and name the host in `forward`"),
        text if Forward::is_signature_header(text) => {
            bail!("`{name}` is part of a signature: remove it, and sign with `forward_secrets`")
        }
        text if text.starts_with("hookwell-") => {
            bail!("headers that start with `hookwell-` describe the event: choose another name")
        }
        _ => Ok(name),
    }
}

fn header_value(secret: String) -> anyhow::Result<HeaderValue> {
    let mut value = HeaderValue::from_str(clean_secret(&secret)?)?;
    value.set_sensitive(true);
    Ok(value)
}
