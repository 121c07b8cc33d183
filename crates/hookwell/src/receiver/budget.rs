//! How much one source may have in flight.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::verify::{Profile, Rejection, RejectionKind};

/// With the default limits, the quarter that larger bodies leave is enough for every request to have
/// one of this size. So stalled uploads cannot keep ordinary events out by their bytes.
const SMALL_BODY: usize = 16 << 10;

pub(super) struct Budget {
    requests: Meter,
    bytes: Meter,
    bytes_for_large_bodies: usize,
}

impl Budget {
    pub(super) fn new(requests: usize, bytes: usize, profile: &Profile) -> Arc<Self> {
        Arc::new(Self {
            requests: Meter::new(requests.max(1), "requests"),
            bytes: Meter::new(bytes.max(profile.body_limit), "bytes"),
            bytes_for_large_bodies: (bytes / 4 * 3).max(profile.body_limit),
        })
    }

    pub(super) fn admit(self: &Arc<Self>) -> Result<Charge, Rejection> {
        self.requests.take(1, self.requests.max)?;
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
        let Budget { bytes: meter, bytes_for_large_bodies, .. } = &*self.budget;
        meter.take(
            bytes,
            if self.bytes + bytes <= SMALL_BODY { meter.max } else { *bytes_for_large_bodies },
        )?;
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

    fn take(&self, amount: usize, max: usize) -> Result<(), Rejection> {
        let add = |used: usize| used.checked_add(amount).filter(|&total| total <= max);
        self.used.try_update(Relaxed, Relaxed, add).map(drop).map_err(|_| {
            let detail = format!("more than {max} {} would be in flight", self.unit);
            Rejection::new(RejectionKind::Overloaded, detail)
        })
    }
}
