//! A wrapper around a store that lets a test skip rate limits and retry delays.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hookwell::async_trait;
use hookwell::store::{
    Attempt, Change, Claim, ContentKey, Count, EventKey, Figure, FigureKind, Job, LeaseRequest,
    Leases, NewEvent, Outcome, Page, Pause, Payload, Pruning, Query, Queue, Record, RefusalStore,
    Report, Retention, State, Store, StoreError, Survey, Target,
};

pub(crate) struct Impatient<S> {
    pub(crate) inner: S,
    /// While this is set, leases ignore rate limits.
    pub(crate) is_hurrying: Arc<AtomicBool>,
    /// Whether retries and snoozes are also due at once while `is_hurrying` is set. This is for a
    /// real store, whose clock a test cannot move.
    pub(crate) cuts_delays: bool,
}

impl<S> Impatient<S> {
    fn cut_delays(&self, reports: &mut [Report]) {
        if !(self.cuts_delays && self.is_hurrying.load(Relaxed)) {
            return;
        }
        for report in reports {
            if let Outcome::Retry { after, .. } | Outcome::Snooze { after } = &mut report.outcome {
                *after = Duration::ZERO;
            }
        }
    }
}

#[async_trait]
impl<S: Store> Store for Impatient<S> {
    async fn lease(&self, request: &LeaseRequest) -> Result<Leases, StoreError> {
        let mut request = request.clone();
        if self.is_hurrying.load(Relaxed) {
            for ask in &mut request.asks {
                ask.rate = None;
            }
        }
        self.cut_delays(&mut request.reports);
        self.inner.lease(&request).await
    }

    async fn settle(&self, reports: &[Report]) -> Result<Vec<bool>, StoreError> {
        let mut reports = reports.to_vec();
        self.cut_delays(&mut reports);
        self.inner.settle(&reports).await
    }

    async fn insert(&self, events: &[NewEvent]) -> Result<Vec<Claim>, StoreError> {
        self.inner.insert(events).await
    }

    async fn poll(&self, queues: &[Queue], is_heartbeat: bool) -> Result<Vec<bool>, StoreError> {
        self.inner.poll(queues, is_heartbeat).await
    }

    async fn claim_content(
        &self,
        job: EventKey,
        content: ContentKey,
    ) -> Result<Option<(String, EventKey)>, StoreError> {
        self.inner.claim_content(job, content).await
    }

    async fn survey(&self) -> Result<Survey, StoreError> {
        self.inner.survey().await
    }

    async fn tenants(&self) -> Result<Vec<(String, String)>, StoreError> {
        self.inner.tenants().await
    }

    async fn set_retention(&self, source: &str, retention: Retention) -> Result<(), StoreError> {
        self.inner.set_retention(source, retention).await
    }

    async fn set_paused(&self, pause: &Pause, is_paused: bool) -> Result<bool, StoreError> {
        self.inner.set_paused(pause, is_paused).await
    }

    async fn prune(&self, pruning: &Pruning) -> Result<usize, StoreError> {
        self.inner.prune(pruning).await
    }

    async fn list(&self, query: &Query) -> Result<Page, StoreError> {
        self.inner.list(query).await
    }

    async fn get(&self, key: EventKey) -> Result<Option<(Record, Option<Payload>)>, StoreError> {
        self.inner.get(key).await
    }

    async fn earlier_attempts(&self, job: &Job) -> Result<Vec<Attempt>, StoreError> {
        self.inner.earlier_attempts(job).await
    }

    async fn count(&self, states: &[State]) -> Result<Vec<Count>, StoreError> {
        self.inner.count(states).await
    }

    async fn change(&self, change: Change, targets: &[Target]) -> Result<usize, StoreError> {
        self.inner.change(change, targets).await
    }

    async fn scrub(&self, patience: Duration) -> Result<Option<&'static str>, StoreError> {
        self.inner.scrub(patience).await
    }

    async fn add_figures(&self, figures: &[Figure]) -> Result<(), StoreError> {
        self.inner.add_figures(figures).await
    }

    async fn figures(&self, kind: FigureKind) -> Result<Vec<(String, u64)>, StoreError> {
        self.inner.figures(kind).await
    }

    fn refusals(&self) -> &dyn RefusalStore {
        self.inner.refusals()
    }
}
