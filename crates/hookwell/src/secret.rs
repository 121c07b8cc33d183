//! Secrets as files, shells and clipboards leave them.

use crate::SecretProblem;

/// Trims what an editor adds around a secret, and refuses what could only ever fail to match.
pub fn clean(secret: &str) -> Result<&str, SecretProblem> {
    let secret = secret.trim_matches(|c: char| c.is_whitespace() || is_zero_width(c));
    if secret.is_empty() {
        Err(SecretProblem::Empty)
    } else if secret.contains(|c: char| c.is_control() || is_zero_width(c)) {
        Err(SecretProblem::Invisible)
    } else if is_quoted(secret) {
        Err(SecretProblem::Quoted)
    } else {
        Ok(secret)
    }
}

/// A byte order mark, or what a copy from a web page picks up.
fn is_zero_width(c: char) -> bool {
    matches!(c, '\u{feff}' | '\u{200b}'..='\u{200f}' | '\u{2060}')
}

fn is_quoted(secret: &str) -> bool {
    [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')]
        .iter()
        .any(|&(open, close)| secret.strip_prefix(open).is_some_and(|rest| rest.ends_with(close)))
}
