//! Searching bodies and queries for text, and reducing errors to patterns that can be compared.

use std::borrow::Cow;

use crate::verify::{form, json};

/// Whether `text` is in a body or a query: as it is, or with the escapes of JSON or of a form.
pub(super) fn is_in(part: &[u8], text: &str) -> bool {
    contains_unescaped(part, text)
        || as_form(part).is_some_and(|form| contains_unescaped(&form, text))
}

/// Whether `text` is in `body`, before or after JSON escapes are decoded. They are decoded
/// repeatedly, because a JSON string may itself hold JSON.
fn contains_unescaped(body: &[u8], text: &str) -> bool {
    const MAX_DEPTH: usize = 4;
    let mut body = Cow::Borrowed(body);
    for _ in 0..=MAX_DEPTH {
        if memchr::memmem::find(&body, text.as_bytes()).is_some() {
            return true;
        }
        if !body.contains(&b'\\') {
            break;
        }
        body = json::unescaped(&body).into();
    }
    false
}

/// The body decoded as a form, or `None` if it is JSON, in which `+` does not stand for a space.
fn as_form(body: &[u8]) -> Option<Vec<u8>> {
    if matches!(json::without_byte_order_mark(body).trim_ascii_start(), [b'{' | b'[', ..]) {
        return None;
    }
    Some(form::decode(body))
}

/// The first line of an error, with `#` for each word that has a digit, since that is mostly an id
/// or a time. A number of three digits stays, since that is mostly an HTTP status.
pub(super) fn error_pattern(error: &str) -> String {
    let is_word = |c: char| c.is_alphanumeric() || "-_".contains(c);
    let mut pattern = String::new();
    for piece in error.lines().next().unwrap_or_default().split_inclusive(|c| !is_word(c)) {
        let word = piece.trim_end_matches(|c| !is_word(c));
        let digits = word.bytes().filter(u8::is_ascii_digit).count();
        let shown = if digits == 0 || (digits, word.len()) == (3, 3) { word } else { "#" };
        if pattern.len() + shown.len() + piece.len() - word.len() > 300 {
            break;
        }
        pattern.extend([shown, &piece[word.len()..]]);
    }
    pattern
}
