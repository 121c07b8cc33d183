//! Tells the rewrite that follows `CONFIG SET appendonly yes` from the later ones.
//!
//! Until that first rewrite ends, Redis reports its log as on but has none that a restart would
//! read. No field of INFO says which kind of rewrite is running. So a rewrite is assumed to be the
//! first unless one of the two other causes explains it: the log's growth, or `BGREWRITEAOF`.

use std::collections::HashMap;

pub(crate) const SETTINGS: [&str; 2] = ["auto-aof-rewrite-percentage", "auto-aof-rewrite-min-size"];

/// `info` is `INFO persistence commandstats`, and `config` holds the values of [`SETTINGS`].
pub(crate) fn is_first(info: &str, config: &HashMap<String, String>) -> bool {
    let field = |start: &str| -> u64 {
        let value = info.lines().find_map(|line| line.strip_prefix(start)?.split(',').next());
        value.and_then(|value| value.parse().ok()).unwrap_or(0)
    };
    let [percentage, min_size] =
        SETTINGS.map(|name| config.get(name).and_then(|it| it.parse::<u64>().ok()).unwrap_or(0));
    let scheduled = field("aof_rewrite_scheduled:");
    if field("aof_rewrite_in_progress:") + scheduled == 0 {
        return false;
    }

    // The size after the last rewrite. It is 0 if there has been none, and no log to start from.
    let base_size = field("aof_base_size:");
    let size = field("aof_current_size:");
    let growth = (size.saturating_mul(100) / base_size.max(1)).saturating_sub(100);
    let has_grown = percentage > 0 && size > min_size && growth >= percentage;

    let asked_for = field("cmdstat_bgrewriteaof:calls=");
    let all = field("aof_rewrites:") + scheduled;
    let was_asked_for = asked_for >= all || (asked_for > 0 && base_size > 0);
    !has_grown && !was_asked_for
}
