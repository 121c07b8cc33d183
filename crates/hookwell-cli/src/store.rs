use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::bail;
use hookwell::store::Store;
use hookwell_sqlite::SqliteStore;

/// Where a store is. A URL may hold a password, so nothing prints this.
#[derive(Clone, PartialEq)]
pub(crate) enum Location {
    Sqlite(PathBuf),
}

impl Location {
    /// A relative path starts at `base`.
    pub(crate) fn parse(url: &str, base: &Path) -> anyhow::Result<Self> {
        match url.trim().split_once(':') {
            Some(("sqlite", path)) => match path.strip_prefix("//").unwrap_or(path) {
                "" | ":memory:" => bail!("give SQLite a file, such as sqlite:inbox.db"),
                path if path.contains('?') => bail!("a SQLite store takes no options after `?`"),
                path => Ok(Self::Sqlite(base.join(path))),
            },
            _ => bail!("expected a store such as sqlite:inbox.db"),
        }
    }

    /// Opens the store to take events in, and creates it if need be.
    pub(crate) async fn open(&self) -> anyhow::Result<Arc<dyn Store>> {
        Ok(match self {
            Self::Sqlite(path) => Arc::new(SqliteStore::open(path).await?),
        })
    }

    /// Opens the store to look into it.
    pub(crate) async fn open_existing(&self) -> anyhow::Result<Arc<dyn Store>> {
        Ok(match self {
            Self::Sqlite(path) => Arc::new(SqliteStore::open_existing(path).await?),
        })
    }
}
