//! Patterns of event types: a type, or a prefix and a star such as `offer.*`, or `*` alone.

/// How closely `pattern` matches `event_type`, or `None` if it does not match. A longer prefix
/// scores higher, and an exact match scores highest.
pub(crate) fn specificity(pattern: &str, event_type: &str) -> Option<usize> {
    match pattern.strip_suffix('*') {
        Some(prefix) => event_type.starts_with(prefix).then_some(prefix.len()),
        None => (event_type == pattern).then_some(usize::MAX),
    }
}

pub(crate) fn has_misplaced_star(pattern: &str) -> bool {
    pattern.strip_suffix('*').unwrap_or(pattern).contains('*')
}
