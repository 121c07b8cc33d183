use super::{Filter, Operator};
use crate::store::{Origin, Record, State, StoreError};

/// What to do to each event that matches a filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Hand it to its handler again, even if it is done.
    Retry,
    /// Remove its body, headers and error text, and cancel its work. Its id stays claimed.
    Erase,
}

impl Change {
    /// Why this change would leave the event as it is, if it would.
    pub fn obstacle(self, record: &Record) -> Option<&'static str> {
        match self {
            Self::Erase => None,
            Self::Retry if !record.has_payload => Some("its body has been pruned or erased"),
            Self::Retry if record.envelope.origin == Origin::Test => Some("it is a test delivery"),
            Self::Retry if record.state == State::Running => Some("a handler is running on it"),
            Self::Retry => None,
        }
    }
}

/// How far a change has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Events that met the filter.
    pub matched: usize,
    /// Those of them that were changed, or in a dry run would be.
    pub changed: usize,
}

/// Why a change stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ChangeError {
    /// Nothing was changed.
    #[error("the filter is empty, and would match every event: give at least one condition")]
    EmptyFilter,
    /// What was changed before it stays changed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Operator<'_> {
    /// Changes every event that matches and had arrived when this began, a page at a time.
    /// `on_progress` is called after each page.
    pub async fn apply(
        self,
        change: Change,
        filter: &Filter,
        on_progress: impl FnMut(Progress),
    ) -> Result<Progress, ChangeError> {
        self.sweep(change, filter, false, on_progress).await
    }

    /// Counts what [`apply`](Self::apply) would change, and changes nothing.
    pub async fn dry_run(
        self,
        change: Change,
        filter: &Filter,
        on_progress: impl FnMut(Progress),
    ) -> Result<Progress, ChangeError> {
        self.sweep(change, filter, true, on_progress).await
    }

    async fn sweep(
        self,
        change: Change,
        filter: &Filter,
        is_dry_run: bool,
        mut on_progress: impl FnMut(Progress),
    ) -> Result<Progress, ChangeError> {
        // Empty text, as from an unset shell variable, is in every body.
        if *filter == Filter::default() || filter.text.as_deref() == Some("") {
            return Err(ChangeError::EmptyFilter);
        }
        let last = self.last_position().await?;
        let (mut listing, mut progress) = (self.list(filter), Progress::default());
        while let Some(mut records) = listing.next_page().await? {
            records.retain(|record| record.position <= last);
            let possible = records.iter().filter(|record| change.obstacle(record).is_none());
            let keys: Vec<_> = possible.map(|record| record.envelope.key()).collect();
            progress.matched += records.len();
            progress.changed += match change {
                _ if is_dry_run || keys.is_empty() => keys.len(),
                Change::Retry => self.store.retry(&keys).await?,
                Change::Erase => self.store.erase(&keys).await?,
            };
            on_progress(progress);
            if listing.is_past(last) {
                break;
            }
        }
        Ok(progress)
    }
}
