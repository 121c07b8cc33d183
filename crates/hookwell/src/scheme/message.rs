//! The bytes that a sender signs.

use http::{HeaderMap, HeaderName};

use super::check::header_name;
use crate::verify::{Rejection, RejectionKind};

#[derive(Debug)]
pub(super) struct Message(Vec<Part>);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Part {
    Text(String),
    Timestamp,
    Header(HeaderName),
    Body,
}

impl Message {
    pub(super) fn parse(mut template: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        while !template.is_empty() {
            let Some(placeholder) = template.strip_prefix('{') else {
                let (text, rest) = template.split_at(template.find('{').unwrap_or(template.len()));
                parts.push(Part::Text(text.to_owned()));
                template = rest;
                continue;
            };
            let (name, rest) = placeholder.split_once('}').ok_or("the message has an open `{`")?;
            parts.push(match (name, name.strip_prefix("header:")) {
                ("body", _) => Part::Body,
                ("timestamp", _) => Part::Timestamp,
                (_, Some(header)) => Part::Header(header_name(header)?),
                _ => {
                    return Err(format!(
                        "the message holds {{{name}}}; use {{body}}, {{timestamp}} or {{header:NAME}}"
                    ));
                }
            });
            template = rest;
        }
        Ok(Self(parts))
    }

    pub(super) fn has(&self, part: &Part) -> bool {
        self.0.contains(part)
    }

    /// The message of one request, in pieces, so that the body is never copied.
    pub(super) fn pieces<'a>(
        &'a self,
        headers: &'a HeaderMap,
        timestamp: &'a [u8],
        body: &'a [u8],
    ) -> Result<Vec<&'a [u8]>, Rejection> {
        let piece = |(index, part): (usize, &'a Part)| match part {
            Part::Text(text) => Ok(text.as_bytes()),
            Part::Timestamp => Ok(timestamp),
            Part::Header(name) => signed_header(headers, name, self.0.get(index + 1)),
            Part::Body => Ok(body),
        };
        self.0.iter().enumerate().map(piece).collect()
    }
}

fn signed_header<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
    next: Option<&Part>,
) -> Result<&'a [u8], Rejection> {
    let malformed = |problem: &str| {
        Rejection::new(RejectionKind::MalformedSignature, format!("the header {name} {problem}"))
    };
    let mut values = headers.get_all(name).iter();
    let value = values.next().ok_or_else(|| {
        Rejection::new(RejectionKind::MissingSignature, format!("the header {name} is missing"))
    })?;
    // A guarded handler might read the copy that was not verified.
    if values.any(|other| other != value) {
        return Err(malformed("has two different values"));
    }
    // Otherwise `id.{"a":1.5}` would also verify as the id `id.{"a":1` with the body `5}`.
    if let Some(Part::Text(separator)) = next
        && memchr::memmem::find(value.as_bytes(), separator.as_bytes()).is_some()
    {
        return Err(malformed("holds the separator that follows it in the signed message"));
    }
    Ok(value.as_bytes())
}
