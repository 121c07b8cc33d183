//! How much one source may have in flight.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::verify::{Profile, Rejection, RejectionKind};

pub(super) struct Budget {
    requests: Meter,
    bytes: Meter,
}

impl Budget {
    pub(super) fn new(requests: usize, bytes: usize, profile: &Profile) -> Arc<Self> {
        Arc::new(Self {
            requests: Meter::new(requests.max(1), "requests"),
            bytes: Meter::new(bytes.max(profile.body_limit), "bytes"),
        })
    }

    pub(super) fn admit(self: &Arc<Self>) -> Result<Charge, Rejection> {
        self.requests.take(1)?;
        Ok(Charge { budget: self.clone(), bytes: 0 })
    }
}

/// One request's share, given back on drop.
pub(super) struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Charge {
    pub(super) fn add(&mut self, bytes: usize) -> Result<(), Rejection> {
        self.budget.bytes.take(bytes)?;
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.requests.used.fetch_sub(1, Relaxed);
        self.budget.bytes.used.fetch_sub(self.bytes, Relaxed);
    }
}

struct Meter {
    used: AtomicUsize,
    max: usize,
    unit: &'static str,
}

impl Meter {
    fn new(max: usize, unit: &'static str) -> Self {
        Self { used: AtomicUsize::new(0), max, unit }
    }

    fn take(&self, amount: usize) -> Result<(), Rejection> {
        let add = |used: usize| used.checked_add(amount).filter(|&total| total <= self.max);
        self.used.try_update(Relaxed, Relaxed, add).map(drop).map_err(|_| {
            let detail = format!("more than {} {} would be in flight", self.max, self.unit);
            Rejection::new(RejectionKind::Overloaded, detail)
        })
    }
}
