//! The bytes that a sender signs.

use http::header::{HeaderMap, HeaderName};
use smallvec::SmallVec;

use super::check::header_name;
use crate::verify::{Rejection, RejectionKind};

#[derive(Debug)]
pub(super) struct Message(pub(super) Vec<Part>);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Part {
    Text(String),
    Timestamp,
    Header(HeaderName),
    Url,
    Body,
}

/// What the placeholders stand for in one request.
#[derive(Clone, Copy)]
pub(super) struct Values<'a> {
    pub(super) headers: &'a HeaderMap,
    pub(super) timestamp: &'a [u8],
    pub(super) url: &'a str,
    pub(super) body: &'a [u8],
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
                ("url", _) => Part::Url,
                ("method", _) => Part::Text("POST".to_owned()),
                (_, Some(header)) => Part::Header(header_name(header)?),
                _ => {
                    let known = "{body}, {timestamp}, {header:NAME}, {url} or {method}";
                    return Err(format!("the message holds {{{name}}}: use {known}"));
                }
            });
            template = rest;
        }
        Ok(Self(parts))
    }

    pub(super) fn has(&self, part: &Part) -> bool {
        self.0.contains(part)
    }

    pub(super) fn has_url_against_body(&self) -> bool {
        self.0.windows(2).any(|pair| pair == [Part::Url, Part::Body])
    }

    /// The message of one request, in pieces, so that the body is never copied.
    #[inline(always)]
    pub(super) fn pieces<'a>(
        &'a self,
        values: Values<'a>,
    ) -> Result<SmallVec<[&'a [u8]; 8]>, Rejection> {
        let mut pieces = SmallVec::new();
        for (index, part) in self.0.iter().enumerate() {
            let follows_body = || index > 0 && self.0[index - 1] == Part::Body;
            pieces.push(match part {
                Part::Text(text) => text.as_bytes(),
                // Or else the body `100` and the time `T` would also verify as `1` and `00T`.
                Part::Timestamp if values.timestamp.starts_with(b"0") && follows_body() => {
                    return Err(Rejection::new(
                        RejectionKind::MalformedSignature,
                        "the time starts with 0",
                    ));
                }
                Part::Timestamp => values.timestamp,
                Part::Url => values.url.as_bytes(),
                Part::Body => values.body,
                Part::Header(name) => {
                    let value = signed_header(values.headers, name)?;
                    if !self.is_delimited(index, value, values.body) {
                        return Err(malformed(
                            name,
                            "cannot be told from what is signed beside it",
                        ));
                    }
                    value
                }
            });
        }
        Ok(pieces)
    }

    /// Whether no bytes can have moved between the header at `index` and the body. Or else
    /// `id.{"a":1.5}` would also verify as the id `id.{"a":1` with the body `5}`.
    fn is_delimited(&self, index: usize, value: &[u8], body: &[u8]) -> bool {
        let (before, after) = (&self.0[..index], &self.0[index + 1..]);
        // With nothing between them, only the brackets of JSON can say where the body is.
        let bracketed = |edge: Option<&u8>, brackets: &[u8]| {
            edge.is_some_and(|byte| brackets.contains(byte))
                && !value.iter().any(|byte| brackets.contains(byte))
        };
        match (before.last(), after.first()) {
            (_, Some(Part::Body)) => bracketed(body.first(), b"{["),
            (Some(Part::Body), _) => bracketed(body.last(), b"}]"),
            (Some(Part::Text(separator)), _) if before.contains(&Part::Body) => {
                !holds(value, separator.as_bytes())
            }
            (_, Some(Part::Text(separator))) => !holds(value, separator.as_bytes()),
            _ => true,
        }
    }
}

fn holds(value: &[u8], separator: &[u8]) -> bool {
    match separator {
        [byte] => value.contains(byte),
        _ => memchr::memmem::find(value, separator).is_some(),
    }
}

pub(super) fn signed_header<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> Result<&'a [u8], Rejection> {
    let mut values = headers.get_all(name).iter();
    let value = values.next().ok_or_else(|| missing(name))?;
    // A guarded handler might read the copy that was not verified.
    if values.any(|other| other != value) {
        return Err(malformed(name, "has two different values"));
    }
    Ok(value.as_bytes())
}

pub(super) fn missing(header: impl std::fmt::Display) -> Rejection {
    Rejection::new(RejectionKind::MissingSignature, format!("the header {header} is missing"))
}

pub(super) fn malformed(header: impl std::fmt::Display, problem: &str) -> Rejection {
    Rejection::new(RejectionKind::MalformedSignature, format!("the header {header} {problem}"))
}
