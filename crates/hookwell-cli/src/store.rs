//! Parses a store's URL and opens the store.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use hookwell::store::Store;
use hookwell_postgres::PostgresStore;
use hookwell_redis::{DurableService, RedisStore};
use hookwell_sqlite::SqliteStore;
use reqwest::Url;

/// Where a store is. This type has no `Debug` or `Display`, because a URL may hold a password.
pub(crate) enum Location {
    Sqlite(PathBuf),
    Postgres { url: String, builder: hookwell_postgres::Builder },
    Redis { url: String, builder: hookwell_redis::Builder },
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// To acknowledge events. The store is created if need be.
    Receive,
    /// Like `Receive`, but also accepts a store whose settings can lose acknowledged events.
    ReceiveAcceptingLoss,
    /// For an operator's command. The store must exist, and need not be durable.
    Inspect,
}

impl Location {
    /// A relative path starts at `base`.
    pub(crate) fn parse(url: &str, base: &Path) -> anyhow::Result<Self> {
        let url = url.trim();
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        match scheme.trim_end_matches("+sentinel") {
            "sqlite" => match rest.strip_prefix("//").unwrap_or(rest) {
                "" | ":memory:" => bail!("give SQLite a file, such as sqlite:inbox.db"),
                path if path.contains('?') => bail!("a SQLite store takes no options after `?`"),
                path => Ok(Self::Sqlite(base.join(path))),
            },
            "postgres" | "postgresql" => Self::postgres(url),
            "redis" | "rediss" | "valkey" | "valkeys" => Self::redis(url),
            _ => bail!(
                "expected a store such as sqlite:inbox.db, postgres://..., redis://... or redis+sentinel://..."
            ),
        }
    }

    fn postgres(url: &str) -> anyhow::Result<Self> {
        const ADVICE: &str = "the URL is not valid: percent-encode any of / ? # in its password";
        let parsed = Url::parse(url).context(ADVICE)?;
        // An unescaped `/` or `#` in a password puts the rest of the password in the path or the
        // fragment, where the driver's error might quote it.
        if parsed.path().contains('@') || parsed.fragment().is_some() {
            bail!(ADVICE);
        }
        let mut url = url.to_owned();
        let mut builder = PostgresStore::builder();
        if let Some(schema) = take_option(&mut url, "schema") {
            builder = builder.schema(schema);
        }
        Ok(Self::Postgres { url, builder })
    }

    fn redis(url: &str) -> anyhow::Result<Self> {
        let mut url = url.to_owned();
        let mut builder = RedisStore::builder();
        if let Some(prefix) = take_option(&mut url, "prefix") {
            builder = builder.prefix(prefix);
        }
        if let Some(count) = take_option(&mut url, "replicas") {
            builder =
                builder.wait_for_replicas(count.parse().context("`replicas` takes a number")?);
        }
        match take_option(&mut url, "service").as_deref() {
            None => {}
            Some("memorydb") => builder = builder.durable_service(DurableService::MemoryDb),
            Some("elasticache-sync") => {
                builder = builder.durable_service(DurableService::ElastiCacheSync)
            }
            Some(_) => bail!("`service` takes memorydb or elasticache-sync"),
        }
        // The driver ignores an option that it does not know, so a mistyped prefix would be another inbox.
        let query = url.split_once('?').map_or("", |(_, query)| query);
        let is_known = |pair: &str| {
            ["protocol=", "sentinel_user=", "sentinel_password="]
                .iter()
                .any(|name| pair.starts_with(name))
        };
        ensure!(
            query.split('&').all(|pair| pair.is_empty() || is_known(pair)),
            "a Redis URL takes only the options prefix, replicas, service, protocol, sentinel_user and \
             sentinel_password. Percent-encode any of / ? # & in a password"
        );
        Ok(Self::Redis { url, builder })
    }

    pub(crate) async fn open(&self, purpose: Purpose) -> anyhow::Result<Arc<dyn Store>> {
        let must_exist = purpose == Purpose::Inspect;
        let accepts_loss = purpose != Purpose::Receive;
        Ok(match self {
            Self::Sqlite(path) if must_exist => Arc::new(SqliteStore::open_existing(path).await?),
            Self::Sqlite(path) => Arc::new(SqliteStore::open(path).await?),
            Self::Postgres { url, builder } => {
                let mut builder = builder.clone();
                if must_exist {
                    builder = builder.existing_only();
                }
                if accepts_loss {
                    builder = builder.dangerously_accept_event_loss();
                }
                Arc::new(builder.connect(url).await?)
            }
            Self::Redis { url, builder } => {
                let mut builder = builder.clone();
                if must_exist {
                    builder = builder.existing_only();
                }
                if accepts_loss {
                    builder = builder.dangerously_accept_event_loss();
                }
                Arc::new(builder.connect(url).await?)
            }
        })
    }
}

/// Removes the query option `name` from `url` and returns its value. This is for hookwell's own
/// options, which the database's driver would not recognise.
fn take_option(url: &mut String, name: &str) -> Option<String> {
    let (location, query) = url.split_once('?')?;
    let (own, others): (Vec<_>, Vec<_>) =
        query.split('&').partition(|pair| pair.split('=').next() == Some(name));
    let (_, value) = form_urlencoded::parse(own.first()?.as_bytes()).next()?;
    let value = value.into_owned();
    *url = format!("{location}?{}", others.join("&"));
    Some(value)
}

#[derive(clap::Args)]
pub(crate) struct StoreArg {
    /// The store: sqlite:PATH, postgres://... or redis://...
    #[arg(long, value_name = "URL", env = "HOOKWELL_STORE", hide_env_values = true)]
    store: String,
}

impl StoreArg {
    pub(crate) async fn open(&self) -> anyhow::Result<Arc<dyn Store>> {
        Location::parse(&self.store, Path::new("")).context("--store")?.open(Purpose::Inspect).await
    }
}
