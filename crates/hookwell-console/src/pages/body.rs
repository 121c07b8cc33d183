//! Shows a request's body on a page, as indented JSON or byte for byte.

use askama::Template;
use askama::filters::HtmlSafe;
use serde::de::IgnoredAny;

use super::text::{self, push_visible};
use crate::link::Link;

/// The most bytes of a body that a page shows. More would slow the browser, so the rest is only in
/// the download.
const MAX_SHOWN: usize = 128 << 10;
/// The deepest level that is indented. Without a limit, the output would grow with the square of
/// the nesting depth.
const MAX_INDENT: usize = 16;

#[derive(Template)]
#[template(path = "body.html")]
pub(super) struct BodyView {
    text: String,
    size: String,
    is_cut: bool,
    is_json: bool,
    is_exact: bool,
    page: Link,
    download: Link,
}

impl HtmlSafe for BodyView {}

impl BodyView {
    /// `page` is the address of the page that shows the body.
    pub(super) fn new(body: &[u8], wants_exact: bool, page: Link, download: Link) -> Self {
        let start = &body[..body.len().min(MAX_SHOWN)];
        // Only the start is checked, so that a large body costs no more than a small one.
        let is_json = matches!(start.trim_ascii_start().first(), Some(b'{' | b'['))
            && serde_json::from_slice::<IgnoredAny>(start)
                .map_or_else(|error| error.is_eof() && start.len() < body.len(), |_| true);
        let is_exact = wants_exact || !is_json;
        let mut text = if is_exact { exact(start) } else { indented(start) };
        let is_cut = start.len() < body.len() || text.len() > 4 * MAX_SHOWN;
        let end = (0..=4 * MAX_SHOWN).rfind(|&end| text.is_char_boundary(end));
        text.truncate(end.unwrap_or(0));
        Self { text, size: text::size(body.len()), is_cut, is_json, is_exact, page, download }
    }
}

/// The body unchanged, except that invisible characters and invalid UTF-8 are escaped.
fn exact(body: &[u8]) -> String {
    let mut text = String::new();
    for chunk in body.utf8_chunks() {
        for c in chunk.valid().chars() {
            if c == '\n' { text.push(c) } else { push_visible(&mut text, c) }
        }
        text += &chunk.invalid().escape_ascii().to_string();
    }
    text
}

/// Indents JSON by changing only the space between tokens. Parsing and printing it would round long
/// numbers and reorder keys.
fn indented(json: &[u8]) -> String {
    let mut out = String::new();
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut is_escaped = false;
    let new_line = |out: &mut String, depth: usize| {
        out.push('\n');
        out.extend(std::iter::repeat_n("  ", depth.min(MAX_INDENT)));
    };
    let mut has_just_opened = false;
    for c in String::from_utf8_lossy(json).chars() {
        if in_string {
            push_visible(&mut out, c);
            in_string = is_escaped || c != '"';
            is_escaped = !is_escaped && c == '\\';
            continue;
        }
        if c.is_ascii_whitespace() {
            continue;
        }
        let closes = matches!(c, '}' | ']');
        depth = depth.saturating_sub(closes.into());
        // An empty object or list stays on its line.
        if closes != has_just_opened {
            new_line(&mut out, depth);
        }
        out.push(c);
        has_just_opened = matches!(c, '{' | '[');
        depth += usize::from(has_just_opened);
        match c {
            ',' => new_line(&mut out, depth),
            ':' => out.push(' '),
            '"' => in_string = true,
            _ => {}
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view(body: &[u8]) -> BodyView {
        BodyView::new(body, false, Link::to("event"), Link::to("body"))
    }

    #[test]
    fn json_is_indented_and_keeps_its_digits_escapes_and_order() {
        let body = br#"{"z":12345678901234567890.10, "a":[{},[],"q\",{\\"],"u":"\u00e9"}"#;
        let expected = "{\n  \"z\": 12345678901234567890.10,\n  \"a\": [\n    {},\n    [],\n    \"q\\\",{\\\\\"\n  ],\n  \"u\": \"\\u00e9\"\n}";
        assert_eq!(view(body).text, expected);
    }

    #[test]
    fn other_bodies_show_every_byte() {
        assert_eq!(view(b"{a=Ren\xe9e\r\n\0\xe2\x80\xae").text, "{a=Ren\\xe9e\\r\n\\u{0}\\u{202e}");
    }

    #[test]
    fn a_large_or_deep_body_is_cut() {
        for body in [b"[".repeat(10 << 20), b"[1,".repeat(100), vec![0; 10 << 20]] {
            let view = view(&body);
            assert!(view.text.len() <= 4 * MAX_SHOWN && view.is_cut == (body.len() > MAX_SHOWN));
        }
    }
}
