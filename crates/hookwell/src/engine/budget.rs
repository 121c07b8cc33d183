//! How many requests and bytes one source may have in flight, and which upload is evicted when a
//! limit is reached.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use crate::lock;
use crate::store::NewEvent;
use crate::verify::{Rejection, RejectionKind};

/// Larger bodies may fill only three quarters of the budget. With the default limits, the last
/// quarter is enough for every request to have a body of this size.
const SMALL_BODY: usize = 16 << 10;

/// Roughly the memory that an event takes in addition to its body. In a batch of small events, this
/// overhead is most of the memory used.
fn overhead(new: &NewEvent) -> usize {
    let payload = new.event.payload();
    let headers =
        payload.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 128);
    (2 << 10) + headers.sum::<usize>() + payload.query.as_ref().map_or(0, String::len)
}

/// A receiver's limits on its source's budget.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    requests: usize,
    bytes: usize,
    bytes_for_large_bodies: usize,
}

impl Limits {
    /// One request with a body of `body_limit` bytes always fits.
    pub(crate) fn new(requests: usize, bytes: usize, body_limit: usize) -> Self {
        Self {
            requests: requests.max(1),
            bytes: bytes.max(body_limit),
            bytes_for_large_bodies: (bytes / 4 * 3).max(body_limit),
        }
    }
}

/// What a source has in flight. Every receiver of the source shares it, so that replacing a
/// receiver does not start a second budget beside the first.
#[derive(Clone, Default)]
pub(crate) struct Budget(Arc<Mutex<Usage>>);

#[derive(Default)]
struct Usage {
    requests: usize,
    bytes: usize,
    /// Uploads that are waiting for their next bytes. The first has been silent longest.
    silent: BTreeMap<u64, SilentUpload>,
    next_ticket: u64,
}

struct SilentUpload {
    bytes: usize,
    /// Dropping this sender tells the upload that it has been evicted.
    _evict_on_drop: oneshot::Sender<()>,
}

impl Usage {
    /// Evicts a silent upload. Its share is free at once, and its task drops the buffer when it
    /// next runs.
    fn evict(&mut self, ticket: u64) {
        if let Some(upload) = self.silent.remove(&ticket) {
            self.requests -= 1;
            self.bytes -= upload.bytes;
        }
    }

    /// Charges `bytes` more. If that would exceed `max`, the uploads that have been silent longest
    /// are evicted to make room. If evicting them all would not be enough, none is evicted.
    fn take_bytes(&mut self, bytes: usize, max: usize) -> Result<(), Rejection> {
        let mut lacking = self.bytes.saturating_add(bytes).saturating_sub(max);
        let mut candidates = self.silent.iter().filter(|(_, upload)| upload.bytes > 0);
        let mut evicted = Vec::new();
        while lacking > 0 {
            let (&ticket, upload) = candidates.next().ok_or_else(|| full(max, "bytes"))?;
            lacking = lacking.saturating_sub(upload.bytes);
            evicted.push(ticket);
        }
        for ticket in evicted {
            self.evict(ticket);
        }
        self.bytes += bytes;
        Ok(())
    }
}

impl Budget {
    pub(crate) fn admit(&self, limits: Limits) -> Result<Charge, Rejection> {
        let mut usage = lock(&self.0);
        while usage.requests >= limits.requests {
            let longest_silent = usage.silent.keys().next().copied();
            usage.evict(longest_silent.ok_or_else(|| full(limits.requests, "requests"))?);
        }
        usage.requests += 1;
        Ok(Charge { budget: self.clone(), limits, requests: 1, bytes: 0, ticket: None })
    }
}

/// One request's share of the budget, which is freed on drop.
pub(crate) struct Charge {
    budget: Budget,
    limits: Limits,
    requests: usize,
    bytes: usize,
    /// The request's key in `Usage::silent`, while it waits for more of its body.
    ticket: Option<u64>,
}

impl Charge {
    pub(crate) fn add(&mut self, bytes: usize) -> Result<(), Rejection> {
        let max = match self.bytes + bytes {
            ..=SMALL_BODY => self.limits.bytes,
            _ => self.limits.bytes_for_large_bodies,
        };
        lock(&self.budget.0).take_bytes(bytes, max)?;
        self.bytes += bytes;
        Ok(())
    }

    /// Raises the share to `bytes`, for a request whose body has been replaced by a larger one.
    pub(crate) fn raise_to(&mut self, bytes: usize) -> Result<(), Rejection> {
        if bytes > self.bytes { self.add(bytes - self.bytes) } else { Ok(()) }
    }

    /// Charges the overhead of each event of a batch except the first, which the limit on requests
    /// covers. The charge is capped below the whole budget, so that even the largest batch fits
    /// beside small requests.
    pub(crate) fn add_batch(&mut self, events: &[NewEvent]) -> Result<(), Rejection> {
        let [first, _, ..] = events else { return Ok(()) };
        let wanted = self.bytes.saturating_add(overhead(first).saturating_mul(events.len() - 1));
        self.raise_to(wanted.min(self.limits.bytes_for_large_bodies / 4 * 3))
    }

    /// Awaits `more` of an unverified body. Fails if the upload is evicted meanwhile, because
    /// another request needs its share.
    pub(crate) async fn or_give_way<T>(
        &mut self,
        more: impl Future<Output = T>,
    ) -> Result<T, Rejection> {
        let (evict_on_drop, evicted) = oneshot::channel();
        {
            let mut usage = lock(&self.budget.0);
            usage.next_ticket += 1;
            let ticket = *self.ticket.insert(usage.next_ticket);
            usage
                .silent
                .insert(ticket, SilentUpload { bytes: self.bytes, _evict_on_drop: evict_on_drop });
        }
        let more = tokio::select! {
            biased;
            more = more => Some(more),
            _ = evicted => None,
        };
        more.filter(|_| self.end_silence()).ok_or_else(|| {
            let detail = "the budget is full, and this upload had been silent longest";
            Rejection::new(RejectionKind::Overloaded, detail)
        })
    }

    /// Removes the request from the silent uploads. Returns `false` if it had been evicted, in
    /// which case its share has been freed already.
    fn end_silence(&mut self) -> bool {
        let Some(ticket) = self.ticket.take() else { return true };
        let has_share = lock(&self.budget.0).silent.remove(&ticket).is_some();
        if !has_share {
            self.requests = 0;
            self.bytes = 0;
        }
        has_share
    }

    /// Converts this charge for events that are held in memory after their request has ended. They
    /// no longer count as a request, so the overhead of the `first` event is charged as bytes.
    /// Fails if those bytes do not fit.
    pub(crate) fn hold(&mut self, first: &NewEvent) -> Result<(), Rejection> {
        let overhead = overhead(first);
        let mut usage = lock(&self.budget.0);
        usage.take_bytes(overhead, self.limits.bytes_for_large_bodies)?;
        self.bytes += overhead;
        usage.requests -= std::mem::take(&mut self.requests);
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.end_silence();
        let mut usage = lock(&self.budget.0);
        usage.requests -= self.requests;
        usage.bytes -= self.bytes;
    }
}

fn full(max: usize, unit: &str) -> Rejection {
    Rejection::new(RejectionKind::Overloaded, format!("more than {max} {unit} would be in flight"))
}
