//! Text that a sender or a handler chose, on its way to a log or a store.

use std::error::Error;
use std::fmt;

/// Shows text on one line of a log: quoted, escaped and cut short.
pub(crate) struct Quoted<'a>(pub(crate) &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = cut(self.0, 512);
        write!(f, "{shown:?}")?;
        if shown.len() < self.0.len() {
            write!(f, "... ({} bytes)", self.0.len())?;
        }
        Ok(())
    }
}

/// The longest start of `text` that fits in `bytes`.
pub(crate) fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// An error with its causes, as `outer: inner: root`.
pub(crate) fn with_causes(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&error| error.source()) {
        let cause = cause.to_string();
        // Many errors print their cause and also return it.
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
