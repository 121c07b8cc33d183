use std::error::Error;
use std::fmt;
use std::sync::Arc;

use crate::BoxError;

/// A store could not do what was asked. A write may have happened all the same.
#[derive(Clone, Debug)]
pub struct StoreError {
    kind: StoreErrorKind,
    // Shared, because one failed write is the answer to a whole batch.
    cause: Arc<dyn Error + Send + Sync>,
}

/// The kinds of [`StoreError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// It is down, full, locked or too slow. The same call may work later.
    Unavailable,
    /// It refused something in this call. The rest of a batch is tried again without that part.
    Refused,
    /// Its location or settings are wrong, or could lose an acknowledged event.
    Configuration,
    /// What it holds was written by a newer release, or by another program.
    Format,
}

impl StoreError {
    /// `cause` is logged, so it must hold no password.
    pub fn new(kind: StoreErrorKind, cause: impl Into<BoxError>) -> Self {
        Self { kind, cause: cause.into().into() }
    }

    /// What went wrong, broadly.
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::text::with_causes(&*self.cause))
    }
}

impl Error for StoreError {}
