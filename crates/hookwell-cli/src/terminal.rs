//! Terminal output. Senders control much of the printed text, so control characters are escaped.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hookwell::ops::ChangeError;
use hookwell::store::StoreError;
use http::{HeaderMap, HeaderValue};
use serde_json::{Map, Value};

/// Escapes control characters and other characters that a terminal would not display.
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

/// An error with its causes, escaped.
pub(crate) fn printable_error(error: &anyhow::Error) -> String {
    let mut texts = Vec::new();
    for cause in error.chain() {
        texts.push(cause.to_string());
        // The text of these includes their causes already.
        if cause.is::<StoreError>() || cause.is::<ChangeError>() {
            break;
        }
    }
    printable(&texts.join(": "))
}

/// JSON in printable ASCII. `serde_json` alone lets DEL, C1 controls and bidi overrides through.
pub(crate) fn ascii_json(value: &Value) -> String {
    let mut line = String::new();
    for unit in value.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => line.push(byte.into()),
            _ => line += &format!("\\u{unit:04x}"),
        }
    }
    line
}

/// Whether printing failed because the reader closed the pipe, as `head` does.
pub(crate) fn reader_left(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Prints escaped cells in aligned columns. A column is padded to at most 80 characters.
pub(crate) fn print_table(rows: &[Vec<String>]) -> io::Result<()> {
    let rows: Vec<Vec<_>> =
        rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(80)
    };
    for row in &rows {
        let cells =
            row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}  ", width(column)));
        writeln!(io::stdout(), "{}", cells.collect::<String>().trim_end())?;
    }
    Ok(())
}

/// Formats a duration in whole seconds, such as `2h 5m`.
pub(crate) fn rounded(duration: Duration) -> String {
    humantime::format_duration(Duration::from_secs(duration.as_secs())).to_string()
}

pub(crate) fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).to_vec()
}

/// Formats a source and its tenant as `shop/north`, or a source without a tenant as `shop`.
pub(crate) fn owner(source: &str, tenant: Option<&str>) -> String {
    tenant.map_or_else(|| source.to_owned(), |tenant| format!("{source}/{tenant}"))
}

pub(crate) fn header_texts(headers: &HeaderMap) -> impl Iterator<Item = (String, String)> {
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    headers.iter().map(move |(name, value)| (name.to_string(), text(value)))
}

/// Adds `headers`, and `body` or, if that is not UTF-8, `body_base64`.
pub(crate) fn add_content(object: &mut Map<String, Value>, headers: &HeaderMap, body: &[u8]) {
    object.insert("headers".to_owned(), header_texts(headers).collect());
    match str::from_utf8(body) {
        Ok(text) => object.insert("body".to_owned(), text.into()),
        Err(_) => object.insert("body_base64".to_owned(), BASE64_STANDARD.encode(body).into()),
    };
}

/// Prints an empty line and the body, or `otherwise` if there is none.
pub(crate) fn print_body(body: Option<&[u8]>, otherwise: &str) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout());
    writeln!(out)?;
    for line in body.map_or(otherwise.into(), String::from_utf8_lossy).lines() {
        writeln!(out, "{}", printable(line))?;
    }
    out.flush()
}

pub(crate) fn write_raw(body: &[u8]) -> anyhow::Result<()> {
    let advice = "--raw could disturb a terminal: send it to a file or a pipe";
    anyhow::ensure!(!io::stdout().is_terminal(), advice);
    Ok(io::stdout().write_all(body)?)
}

/// Treats a closed pipe as success, so that piping a listing into `head` exits with 0.
pub(crate) fn finished_early(error: anyhow::Error) -> crate::Answer {
    if reader_left(&error) { Ok(true) } else { Err(error) }
}

/// Asks on the terminal. Anything but `y` or `yes`, such as no input at all, is a no.
pub(crate) fn confirm(question: &str) -> io::Result<bool> {
    eprint!("{} [y/N] ", printable(question));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}
