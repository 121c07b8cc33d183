use std::time::Duration;

use hookwell::Worker;
use hookwell::scheme::Field;

/// The order, concurrency, rate and deduplication settings of one consumer's worker.
#[derive(Clone, PartialEq)]
pub(crate) struct Limits {
    pub(crate) is_in_order: bool,
    pub(crate) concurrency: usize,
    pub(crate) concurrency_per_account: Option<usize>,
    pub(crate) rate: Option<(u32, Duration)>,
    /// Events that have the same text in all these places are duplicates.
    pub(crate) dedupe_by: Vec<Field>,
}

impl Limits {
    pub(crate) const DEFAULT_CONCURRENCY: usize = 16;

    pub(crate) fn apply(&self, worker: Worker, source: &str) -> Worker {
        let mut worker = worker.concurrency(self.concurrency);
        if self.is_in_order {
            worker = worker.in_order(source);
        }
        if let Some(limit) = self.concurrency_per_account {
            worker = worker.concurrency_per_account(limit);
        }
        if let Some((attempts, per)) = self.rate {
            worker = worker.rate(source, attempts, per);
        }
        if !self.dedupe_by.is_empty() {
            let fields = self.dedupe_by.clone();
            worker = worker.dedupe_by(source, move |event| {
                let values: Option<Vec<_>> = fields.iter().map(|field| field.find(event)).collect();
                serde_json::to_string(&values?).ok()
            });
        }
        worker
    }
}
