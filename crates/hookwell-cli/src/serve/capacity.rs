//! How many connections fit in the process's limit on open files.

use crate::config::Config;

/// The cap on senders' connections. It bounds memory, since each connection may buffer 64 KiB of
/// headers before any receiver's limits apply.
const MAX_CONNECTIONS: u64 = 4096;
/// The cap for the metrics listener, which only scrapers call.
pub(super) const METRICS_CONNECTIONS: usize = 32;
/// The cap for the console's listener. A browser opens up to six connections.
pub(super) const CONSOLE_CONNECTIONS: usize = 64;
/// Files reserved for standard streams, the runtime, the listeners, and the store's files or pool.
const FILES_FOR_PROCESS: u64 = 64;
/// Files reserved for each concurrent handler: one for the forward's connection, and one for name
/// look-ups and calls to an identity provider.
const FILES_FOR_SLOT: u64 = 2;

/// Raises the soft limit on open files to what `config` needs, as far as the hard limit allows.
/// Returns how many senders' connections then fit.
pub(super) fn raise_for(config: &Config) -> usize {
    let consumers = config.sources.values().flat_map(|source| &source.consumers);
    let slots: usize = consumers.map(|consumer| consumer.limits.concurrency).sum();
    let own_listeners =
        METRICS_CONNECTIONS + config.console.as_ref().map_or(0, |_| CONSOLE_CONNECTIONS);
    let reserved = FILES_FOR_PROCESS + own_listeners as u64 + FILES_FOR_SLOT * slots as u64;
    let needed = MAX_CONNECTIONS + reserved;
    let limit = rlimit::increase_nofile_limit(needed).unwrap_or_else(|error| {
        // The server lowers its cap by itself if files do run out.
        tracing::warn!(%error, "could not raise the limit on open files to {needed}");
        needed
    });
    // Sources are seldom all busy at once, so connections get at least half of a low limit.
    let connections = limit.saturating_sub(reserved).max(limit / 2).clamp(1, MAX_CONNECTIONS);
    if connections < MAX_CONNECTIONS {
        tracing::warn!(
            "the hard limit of {limit} open files leaves room for {connections} connections: \
             raise it to {needed} for {MAX_CONNECTIONS}"
        );
    }
    connections as usize
}
