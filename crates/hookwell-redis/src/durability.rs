//! Checks that a server's settings cannot lose a write that it has acknowledged.

use std::collections::HashMap;

use hookwell::store::StoreErrorKind;

use crate::connection::Connection;
use crate::fault::{Fault, is_forbidden};
use crate::rewrite;
use crate::settings::Settings;

/// Each setting with the value that is safe. WAITAOF is no substitute for `appendfsync always`: it
/// returns at once for a repeat, which writes nothing.
const DURABLE: [(&str, &str); 4] = [
    ("appendonly", "yes"),
    ("appendfsync", "always"),
    ("no-appendfsync-on-rewrite", "no"),
    (EVICTION, "noeviction"),
];
const EVICTION: &str = "maxmemory-policy";

/// What the check has learnt.
#[derive(Default)]
pub(crate) struct Server {
    pub(crate) run_id: String,
    /// It keeps every write in a replicated log of its own before it answers.
    pub(crate) is_durable_service: bool,
}

pub(crate) async fn check(primary: &Connection, settings: &Settings) -> Result<Server, Fault> {
    if settings.accepts_loss {
        return Ok(Server::default());
    }
    // A user may be allowed CONFIG GET and not INFO. The settings are then all that is known.
    let sections = ["server", "memory", "persistence", "commandstats"];
    let info: String = match primary.query(redis::cmd("INFO").arg(&sections)).await {
        Err(error) if is_forbidden(&error) => String::new(),
        info => info?,
    };
    let field = |name| info.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let run_id = field("run_id:").to_owned();

    let names = DURABLE.map(|(name, _)| name);
    let get = redis::cmd("CONFIG").arg("GET").arg(&names).arg(&rewrite::SETTINGS).take();
    let config: HashMap<String, String> = match primary.query(&get).await {
        Err(error) if is_forbidden(&error) => HashMap::new(),
        config => config?,
    };

    // Durable services hide their settings. A server that shows them is checked, whatever it is
    // called.
    let is_named = settings.is_durable_service || field("os:").contains("Amazon MemoryDB");
    if is_named && !config.contains_key("appendfsync") {
        return match field("maxmemory_policy:") {
            policy if policy.starts_with("allkeys-") => Err(could_lose(&format!(
                "{EVICTION} is {policy:?} and must be \"noeviction\". Mend that"
            ))),
            _ => Ok(Server { run_id, is_durable_service: true }),
        };
    }
    check_settings(&config)?;
    if rewrite::is_first(&info, &config) {
        let why = "Redis has just had `appendonly` turned on, and a crash would lose events \
                   until the first rewrite of its log has ended: wait until INFO shows \
                   aof_rewrite_in_progress:0 and aof_rewrite_scheduled:0";
        return Err(Fault::unfit(StoreErrorKind::Unavailable, why));
    }
    Ok(Server { run_id, is_durable_service: false })
}

fn check_settings(config: &HashMap<String, String>) -> Result<(), Fault> {
    let mut faults = Vec::new();
    let mut advice = "Mend that";
    for (name, safe) in DURABLE {
        match config.get(name) {
            // A `volatile-*` policy evicts only keys with a TTL, and the store's keys have none.
            Some(value) if value == safe || value.starts_with("volatile-") => {}
            Some(value) => faults.push(format!("{name} is {value:?} and must be {safe:?}")),
            None => {
                faults.push(format!("{name} must be {safe:?} and CONFIG GET does not show it"));
                advice = "If an ACL hides the settings, allow the user +config|get. If this is a managed \
                          service that keeps every write, name it with `Builder::durable_service` \
                          (`?service=` in the program)";
            }
        }
    }
    if config.get("appendonly").is_some_and(|value| value == "no") {
        advice = "Mend that (if it holds other data, with CONFIG SET: a restart with the new setting empties it)";
    }
    match faults.is_empty() {
        true => Ok(()),
        false => Err(could_lose(&format!("{}. {advice}", faults.join("; ")))),
    }
}

fn could_lose(why: &str) -> Fault {
    let why = format!(
        "Redis could lose acknowledged events: {why}, or choose `dangerously_accept_event_loss`"
    );
    Fault::unfit(StoreErrorKind::Configuration, why)
}
