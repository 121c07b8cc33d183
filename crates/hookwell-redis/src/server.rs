//! What must hold of a server before it is given an event.

use std::collections::HashMap;

use hookwell::store::{StoreError, StoreErrorKind};
use redis::aio::MultiplexedConnection;
use redis::{ErrorKind, RedisResult};

use crate::Builder;
use crate::link::failure;

const FORMAT: u32 = 1;

/// Each setting with the value that is safe. WAITAOF is no substitute for `appendfsync always`: it
/// returns at once for a repeat, which writes nothing.
const DURABLE: [(&str, &str); 4] = [
    ("appendonly", "yes"),
    ("appendfsync", "always"),
    ("no-appendfsync-on-rewrite", "no"),
    ("maxmemory-policy", "noeviction"),
];

pub(crate) async fn check_durability(
    db: &mut MultiplexedConnection,
    settings: &Builder,
) -> Result<(), StoreError> {
    if settings.accepts_loss {
        return Ok(());
    }
    let names = DURABLE.map(|(name, _)| name);
    let found: RedisResult<HashMap<String, String>> =
        redis::cmd("CONFIG").arg("GET").arg(&names).query_async(db).await;
    let found = match found {
        Ok(found) => found,
        // Managed services block CONFIG.
        Err(error) if matches!(error.code(), Some("ERR" | "NOPERM")) => {
            check_version(db).await?;
            HashMap::new()
        }
        Err(error) => return Err(failure(error)),
    };

    let faults = DURABLE.iter().filter_map(|&(name, safe)| match found.get(name) {
        // That evicts only keys with a TTL, and ours have none.
        Some(value) if value == safe || value.starts_with("volatile-") => None,
        Some(value) => Some(format!("{name} is {value:?} and must be {safe:?}")),
        None => Some(format!("{name} must be {safe:?} and CONFIG GET does not show it")),
    });
    let faults = faults.collect::<Vec<_>>().join("; ");
    if faults.is_empty() {
        return Ok(());
    }
    let why = format!(
        "Redis could lose acknowledged events: {faults}. Mend that, or choose `dangerously_accept_event_loss`"
    );
    Err(StoreError::new(StoreErrorKind::Configuration, why))
}

pub(crate) async fn check_format(
    db: &mut MultiplexedConnection,
    settings: &Builder,
) -> Result<(), StoreError> {
    check_version(db).await?;
    let key = settings.key("format");
    let found: Option<String> =
        redis::cmd("GET").arg(&key).query_async(db).await.map_err(failure)?;
    let why = match found {
        Some(version) if version == FORMAT.to_string() => return Ok(()),
        Some(version) => {
            format!(
                "{key} is {version:?}, and this release reads format {FORMAT}: upgrade hookwell"
            )
        }
        None if settings.may_create => {
            return redis::cmd("SET")
                .arg(&key)
                .arg(FORMAT)
                .arg("NX")
                .exec_async(db)
                .await
                .map_err(failure);
        }
        None => format!("Redis has no inbox under the prefix {:?}", settings.prefix),
    };
    Err(StoreError::new(StoreErrorKind::Format, why))
}

/// Script flags came with Redis 7. Without them a full server could not drain.
async fn check_version(db: &mut MultiplexedConnection) -> Result<(), StoreError> {
    match redis::cmd("EVAL").arg("#!lua flags=no-writes\nreturn 1").arg(0).exec_async(db).await {
        Err(error) if error.kind() == ErrorKind::Server(redis::ServerErrorKind::ResponseError) => {
            let why = format!(
                "the store needs Redis 7 or later, or Valkey, with scripts allowed: {error}"
            );
            Err(StoreError::new(StoreErrorKind::Configuration, why))
        }
        result => result.map_err(failure),
    }
}
