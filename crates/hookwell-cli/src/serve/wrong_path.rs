//! Logs and counts a request to a path that no source has, so that a mistyped URL is noticed
//! before the sender gives up.

use http::Method;
use strsim::{normalized_damerau_levenshtein, osa_distance};

const PREFIX: &str = "webhooks";
// Anyone can send any path, so these limits bound the log line's length and the comparison work.
const MAX_SEGMENTS: usize = 8;
const MAX_COMPARED_BYTES: usize = 256;

/// Exports the source's counter at 0, or an alert on its increase would miss the first wrong path.
pub(super) fn start_counting(source: &str) {
    counter(source).increment(0);
}

pub(super) fn report(method: &Method, path: &str, sources: &[&str]) {
    let words = words(path);
    // Ignore health checks and crawlers: a request is not a lost delivery if it is not a POST and
    // its path resembles neither the prefix nor a source.
    if method != Method::POST && !words.iter().any(|word| is_known(word, sources)) {
        return;
    }
    let Some(nearest) = nearest(&words, sources) else { return };
    counter(nearest).increment(1);
    tracing::warn!(
        status = 404,
        reason = "not_found",
        path = without_tokens(path, sources),
        nearest,
        "refused a request: there is no such source, and the nearest is at /{PREFIX}/{nearest}"
    );
}

fn counter(source: &str) -> metrics::Counter {
    metrics::counter!(
        "hookwell_requests_total",
        "source" => source.to_owned(), "outcome" => "refused", "reason" => "not_found"
    )
}

/// Splits `path` into lower-case words, at each character that a source's name cannot contain.
fn words(path: &str) -> Vec<String> {
    let start = &path[..path.floor_char_boundary(MAX_COMPARED_BYTES)];
    let decoded = percent_encoding::percent_decode_str(start).decode_utf8_lossy();
    let words = decoded.split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_');
    words.filter(|word| !word.is_empty()).map(str::to_ascii_lowercase).collect()
}

/// The source whose name is most like one of the words. On a tie, the earlier word wins.
fn nearest<'a>(words: &[String], sources: &[&'a str]) -> Option<&'a str> {
    let mut names = words.to_vec();
    // Compare the words after the prefix first, so that they win ties. Leave out the prefix itself
    // unless it is the only word, or it would match a source with a name such as `hooks`.
    if let Some(prefix) = words.iter().position(|word| is_like(word, PREFIX) || word == "hooks")
        && words.len() > 1
    {
        names = [&words[prefix + 1..], &words[..prefix]].concat();
    }
    let mut nearest = *sources.first()?;
    let mut best = 0.0;
    for name in &names {
        for source in sources {
            let likeness = likeness(name, &source.to_ascii_lowercase());
            if likeness > best {
                nearest = source;
                best = likeness;
            }
        }
    }
    Some(nearest)
}

/// Scores how similar `word` is to `source`, from 0 to 1. A word that contains the source's whole
/// name scores at least 0.5.
fn likeness(word: &str, source: &str) -> f64 {
    // Only the slash after the prefix is missing.
    if word.strip_prefix(PREFIX) == Some(source) {
        return 1.0;
    }
    let likeness = normalized_damerau_levenshtein(word, source);
    if word.contains(source) { (1.0 + likeness) / 2.0 } else { likeness }
}

/// Replaces each segment that may be a secret token with `*`, so that the path can be logged.
///
/// A segment is kept if it resembles the prefix or a source's name. A short lower-case word before
/// the source's name is kept too, because tokens are not put there.
fn without_tokens(path: &str, sources: &[&str]) -> String {
    let mut shown = Vec::new();
    let mut is_after_source = false;
    for (index, segment) in path.split('/').enumerate() {
        let is_word = segment.len() <= 8 && segment.bytes().all(|byte| byte.is_ascii_lowercase());
        if index > MAX_SEGMENTS {
            shown.push("...".to_owned());
            break;
        } else if segment.is_empty() || is_known(segment, sources) || is_word && !is_after_source {
            shown.push(segment.escape_default().to_string());
        } else {
            shown.push("*".to_owned());
        }
        is_after_source |= sources.iter().any(|source| is_like(segment, source));
    }
    shown.join("/")
}

fn is_known(text: &str, sources: &[&str]) -> bool {
    is_like(text, PREFIX) || sources.iter().any(|source| is_like(text, source))
}

/// Whether `text` is within two edits of `name`, ignoring case.
fn is_like(text: &str, name: &str) -> bool {
    text.len() <= name.len() + 8
        && osa_distance(&text.to_ascii_lowercase(), &name.to_ascii_lowercase()) <= 2
}
