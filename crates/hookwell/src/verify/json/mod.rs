//! Finds a few fields in a body that a JSON parser may refuse.
//!
//! A signed body must be stored under its own id even if it holds a lone surrogate, Latin-1 text,
//! `NaN` or a million nested arrays. So this reader validates nothing that it skips, and neither
//! recurses nor allocates while skipping. On valid JSON it agrees with `serde_json`: the last of
//! two equal keys wins.

mod layout;

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::de::{Deserializer, Visitor};

pub(crate) use self::layout::other_layouts;
use super::distinct_text;

/// The string or number at this dotted path. A `*` in a path stands for any one key.
pub(crate) fn field(body: &[u8], path: &str) -> Option<String> {
    Some(distinct_text(scalar(raw_field(body, path)?)?.into_owned()))
}

/// The value at this path as it is written, whatever its kind. Recursion is once per key of the
/// path, so deeply nested input cannot overflow the stack.
pub(crate) fn raw_field<'a>(body: &'a [u8], path: &str) -> Option<&'a [u8]> {
    let (wanted, rest) = first_key(path);
    let within = |value| rest.map_or(Some(value), |rest| raw_field(value, rest));
    let mut members = members(without_byte_order_mark(body));
    match wanted {
        "*" => members.find_map(|(_, value)| within(value)),
        _ => within(members.filter(|(key, _)| **key == *wanted.as_bytes()).last()?.1),
    }
}

/// Whether parsers could disagree on the value at this path. Some take the first of two equal keys
/// and some the last, and some ignore case.
pub(crate) fn is_ambiguous(body: &[u8], path: &str) -> bool {
    let (wanted, rest) = first_key(path);
    let folded = |key: &[u8]| String::from_utf8_lossy(key).to_uppercase().to_lowercase();
    let is_alike = |key: &[u8]| {
        key.eq_ignore_ascii_case(wanted.as_bytes())
            || !key.is_ascii()
                && key.len() <= 3 * wanted.len()
                && folded(key) == folded(wanted.as_bytes())
    };
    let mut alike = members(without_byte_order_mark(body)).filter(|(key, _)| is_alike(key));
    alike.next().is_some_and(|(key, value)| {
        *key != *wanted.as_bytes()
            || alike.next().is_some()
            || rest.is_some_and(|rest| is_ambiguous(value, rest))
    })
}

/// A path's first key, and the rest of it.
pub(crate) fn first_key(path: &str) -> (&str, Option<&str>) {
    path.split_once('.').map_or((path, None), |(key, rest)| (key, Some(rest)))
}

/// The first key of an object that is not `other`.
pub(crate) fn key_beside<'a>(body: &'a [u8], other: &str) -> Option<Cow<'a, [u8]>> {
    members(without_byte_order_mark(body))
        .map(|(key, _)| key)
        .find(|key| **key != *other.as_bytes())
}

/// The position of `value` in `body`. `value` must be a subslice of `body`.
pub(crate) fn range_in(body: &[u8], value: &[u8]) -> Range<usize> {
    let start = value.as_ptr().addr() - body.as_ptr().addr();
    start..start + value.len()
}

/// The body with these bytes in place of the value at this path, if it has one.
pub(crate) fn with_value(body: &[u8], path: &str, new: &[u8]) -> Option<Vec<u8>> {
    let value = range_in(body, raw_field(body, path)?);
    Some([&body[..value.start], new, &body[value.end..]].concat())
}

/// What follows the bracket that opens an array, so that the first element's fields can be found.
pub(crate) fn from_first_element(body: &[u8]) -> Option<&[u8]> {
    without_byte_order_mark(body).trim_ascii_start().strip_prefix(b"[")
}

/// The first `max` elements of an array. An array with fewer elements must be well formed and fill
/// the whole body, or the result is `None`.
pub(crate) fn elements(body: &[u8], max: usize) -> Option<Vec<&[u8]>> {
    let mut rest =
        without_byte_order_mark(body).trim_ascii().strip_prefix(b"[")?.trim_ascii_start();
    let mut elements = Vec::new();
    while rest != b"]" && elements.len() < max {
        let (element, after) = split_value(rest).filter(|(value, _)| !value.is_empty())?;
        elements.push(element);
        rest = match after.trim_ascii_start() {
            end @ b"]" => end,
            more => more.strip_prefix(b",")?.trim_ascii_start(),
        };
    }
    Some(elements)
}

/// The first `max` objects of a sequence such as JSON Lines. If there are fewer, they must fill the
/// whole body, or the result is `None`.
pub(crate) fn objects(body: &[u8], max: usize) -> Option<Vec<&[u8]>> {
    let mut rest = without_byte_order_mark(body).trim_ascii();
    let mut objects = Vec::new();
    while rest.starts_with(b"{") && objects.len() < max {
        let (object, after) = split_value(rest)?;
        objects.push(object);
        rest = after.trim_ascii_start();
    }
    (objects.len() == max || rest.is_empty() && !objects.is_empty()).then_some(objects)
}

/// The body with one level of escapes undone, both inside and outside strings. Once an inner
/// level's quotes have been unescaped, a later pass cannot tell where strings begin and end.
pub(crate) fn unescaped(body: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(body.len());
    let quoted = [b"\"", body, b"\""].concat();
    let mut rest = &quoted[..];
    while let Some(length) = string_length(rest) {
        text.extend_from_slice(&unquote(&rest[..length]).unwrap_or_default());
        text.push(b'"');
        // The quote that ends one stretch begins the next.
        rest = &rest[length - 1..];
    }
    text.pop();
    text
}

pub(crate) fn without_byte_order_mark(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

/// The keys and raw values of an object. Iteration stops at the first member that cannot be read.
pub(crate) fn members(object: &[u8]) -> impl Iterator<Item = (Cow<'_, [u8]>, &[u8])> {
    let mut rest = object;
    let mut opener = b"{";
    std::iter::from_fn(move || {
        let (key, after_key) = split_value(rest.trim_ascii_start().strip_prefix(opener)?)?;
        let (value, after_value) = split_value(after_key.trim_ascii_start().strip_prefix(b":")?)?;
        rest = after_value;
        opener = b",";
        Some((unquote(key).unwrap_or_default(), value))
    })
}

/// Splits the first value off `input`.
fn split_value(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let input = input.trim_ascii_start();
    let length = match input.first()? {
        b'"' => string_length(input)?,
        b'{' | b'[' => container_length(input).unwrap_or(input.len()),
        _ => input.iter().position(|byte| b",}] \t\r\n".contains(byte))?,
    };
    input.split_at_checked(length)
}

fn string_length(input: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', input.get(at..)?)?;
        if input[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

fn container_length(input: &[u8]) -> Option<usize> {
    let mut at = 0;
    let mut depth = 0_usize;
    loop {
        match input.get(at)? {
            b'"' => at += string_length(&input[at..])? - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}

/// The content of a string, or the digits of a number.
pub(crate) fn scalar(value: &[u8]) -> Option<Cow<'_, [u8]>> {
    match value {
        [b'"', ..] => unquote(value),
        [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..] => Some(value.into()),
        _ => None,
    }
}

/// The content of a string, `[]` for an empty array, and any other value as it is written.
pub(crate) fn literal(value: &[u8]) -> Option<Cow<'_, [u8]>> {
    match value {
        [b'"', ..] => unquote(value),
        [b'[', inside @ .., b']'] if inside.trim_ascii().is_empty() => Some(b"[]"[..].into()),
        _ => Some(value.into()),
    }
}

/// The content of a string. A string with an invalid escape is returned as it is written.
fn unquote(string: &[u8]) -> Option<Cow<'_, [u8]>> {
    let content = string.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
    if !content.contains(&b'\\') {
        return Some(Cow::Borrowed(content));
    }
    // Asked for bytes, serde_json lets lone surrogates and invalid UTF-8 through.
    let unescaped = serde_json::Deserializer::from_slice(string).deserialize_bytes(BytesVisitor);
    Some(unescaped.map_or(Cow::Borrowed(content), Cow::Owned))
}

struct BytesVisitor;

impl Visitor<'_> for BytesVisitor {
    type Value = Vec<u8>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
        Ok(bytes.to_vec())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;

    fn field(body: impl AsRef<[u8]>, path: &str) -> Option<String> {
        super::field(body.as_ref(), path)
    }

    #[test]
    fn finds_the_id_past_what_a_strict_reader_refuses() {
        let deep = format!("{}{}", "[".repeat(1_000_000), "]".repeat(1_000_000));
        let values: [&[u8]; 9] = [
            br#""\ud800""#,
            br#""\u0000""#,
            br#""C:\dir""#,
            b"\"Ren\xE9e\"",
            b"\"two\nlines\"",
            b"1e999999",
            b"NaN",
            br#"{"id":"inner","x":["}\"]",],}"#,
            deep.as_bytes(),
        ];
        for value in values {
            let body = [br#"{"data":"#, value, br#","id":"found"}"#].concat();
            assert_eq!(field(&body, "id").as_deref(), Some("found"));
        }
        assert_eq!(field("\u{feff}\r\n{ \"id\" : \"a\" }", "id").as_deref(), Some("a"));
        assert_eq!(field(r#"{"id":"a","data":{"cut"#, "id").as_deref(), Some("a"));
        assert_eq!(field(r#"{"\u0069d":"a\/b"}"#, "id").as_deref(), Some("a/b"));
        assert_eq!(field(r#"{"id":"first","id":"last"}"#, "id").as_deref(), Some("last"));
    }

    #[test]
    fn numbers_keep_their_digits() {
        for number in ["9007199254740993", "123456789012345678901234567890", "-1.50", "1e3"] {
            assert_eq!(field(format!(r#"{{"id":{number}}}"#), "id").as_deref(), Some(number));
        }
    }

    #[test]
    fn only_whole_strings_and_numbers_are_fields() {
        for value in ["null}", "true}", "{}}", "[1]}", "NaN}", "-Infinity}", "12", "\"cut", "}"] {
            assert_eq!(field(format!(r#"{{"id":{value}"#), "id"), None, "{value}");
        }
        assert_eq!(field(r#"[{"id":"a"}]"#, "id"), None);
        assert_eq!(field(r#"{"data":{"id":"a"}}"#, "id"), None);
    }

    #[test]
    fn ids_that_differ_only_in_what_is_not_text_stay_different() {
        assert_ne!(field(r#"{"id":"\ud800"}"#, "id"), field(r#"{"id":"\ud801"}"#, "id"));
        assert_ne!(field(b"{\"id\":\"\xE9\"}", "id"), field(b"{\"id\":\"\xE8\"}", "id"));
    }

    fn any_json() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            "(?s).{0,6}|[\"\\\\{}\\[\\],:]{0,6}".prop_map(Value::from),
        ];
        let object = |values| {
            prop::collection::btree_map("[ab]|[ab\"\\\\]{0,2}", values, 0..5)
                .prop_map(Value::from_iter)
        };
        object(
            leaf.prop_recursive(3, 24, 4, move |inner| {
                prop_oneof![
                    1 => prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                    3 => object(inner),
                ]
            })
            .boxed(),
        )
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn agrees_with_serde_json(json in any_json(), pretty: bool) {
            let body = if pretty { format!("{json:#}") } else { json.to_string() };
            let expected = [&json["a"], &json["b"], &json["a"]["b"]].map(|value| match value {
                Value::String(text) => Some(text.clone()),
                Value::Number(number) => Some(number.to_string()),
                _ => None,
            });
            prop_assert_eq!(["a", "b", "a.b"].map(|path| field(body.as_bytes(), path)), expected);
        }

        #[test]
        fn a_batch_splits_into_its_elements_or_not_at_all(
            batch in prop::collection::vec(any_json(), 0..4),
            at: prop::sample::Index,
        ) {
            let body = format!("{:#}\r\n", Value::from(batch.clone())).into_bytes();
            let parse = |element| serde_json::from_slice::<Value>(element).unwrap();
            prop_assert_eq!(elements(&body, 4).unwrap().into_iter().map(parse).collect::<Vec<_>>(), batch);
            prop_assert_eq!(elements(&body[..at.index(body.len() - 2)], 4), None);
        }

        #[test]
        fn each_usual_layout_is_among_the_others_of_each(json in any_json()) {
            let layouts = [json.to_string().into_bytes(), format!("{json:#}").into_bytes()];
            for (from, to) in [(0, 1), (1, 0)] {
                prop_assert!(other_layouts(&layouts[from]).any(|layout| layout == layouts[to]));
            }
        }

        #[test]
        fn a_cut_body_gives_the_whole_field_or_none(json in any_json(), at: prop::sample::Index) {
            let body = json.to_string().into_bytes();
            let cut = field(&body[..at.index(body.len())], "a.b");
            prop_assert!(cut.is_none() || cut == field(&body, "a.b"));
        }

        #[test]
        fn noise_after_a_field_does_not_hide_it(noise in r#"[{}\[\]",:\\ a1u]{0,40}"#) {
            prop_assert_eq!(field(format!(r#"{{"id":"x",{noise}"#), "id"), Some("x".to_owned()));
        }
    }
}
