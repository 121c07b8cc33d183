//! Printing text that somebody else chose.

use std::io;

/// Escapes whatever a terminal would act on and not show.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\\' | '"' | '\'' => shown.push(c),
            _ => shown.extend(c.escape_debug()),
        }
    }
    shown
}

/// JSON in printable ASCII. `serde_json` alone lets DEL, C1 controls and bidi overrides through.
pub(crate) fn ascii_json(value: &serde_json::Value) -> String {
    let mut line = String::new();
    for unit in value.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => line.push(byte.into()),
            _ => line += &format!("\\u{unit:04x}"),
        }
    }
    line
}

/// Whether printing failed because its reader has had enough, as `head` does.
pub(crate) fn reader_left(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
