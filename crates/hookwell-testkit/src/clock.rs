use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hookwell::{Clock, Timestamp};

/// A clock that moves only when it is told to. Clones share their time.
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<Mutex<Timestamp>>);

impl ManualClock {
    /// A clock that stands at `time`.
    pub fn new(time: Timestamp) -> Self {
        Self(Arc::new(Mutex::new(time)))
    }

    /// Sets the time.
    pub fn set(&self, time: Timestamp) {
        *self.time() = time;
    }

    /// Moves the time on.
    pub fn advance(&self, by: Duration) {
        let mut time = self.time();
        *time = *time + by;
    }

    fn time(&self) -> MutexGuard<'_, Timestamp> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Timestamp {
        *self.time()
    }
}
