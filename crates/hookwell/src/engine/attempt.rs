//! One run of a handler under a lease, for workers and guards alike.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{Instrument, Span};

use super::{DrainGuard, Engine};
use crate::lock;
use crate::store::{Ending, EventKey, Lease, Outcome, Report};
use crate::text::{loggable, truncated};

/// The time that a handler has. Make it just before asking the store for the lease.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LeaseTiming {
    asked_at: Instant,
    handler_timeout: Duration,
}

impl LeaseTiming {
    pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
    /// Half is for the lease to arrive, and half for the report to land.
    const MARGIN: Duration = Duration::from_secs(5);

    pub(crate) fn starting_now(handler_timeout: Duration) -> Self {
        Self { asked_at: Instant::now(), handler_timeout }
    }

    /// Longer than the handler may run, so that nothing needs renewing.
    pub(crate) fn lease(self) -> Duration {
        self.handler_timeout + Self::MARGIN
    }

    /// When a handler that starts now must stop. A slow store shortens its time, or else it could
    /// still be running when the event is leased again.
    fn cut_off(self) -> Instant {
        Instant::now().min(self.asked_at + Self::MARGIN / 2) + self.handler_timeout
    }
}

/// Lives from the lease until the store knows the outcome.
pub(crate) struct Attempt {
    engine: Engine,
    lease: Lease,
    timing: LeaseTiming,
    _drain_guard: DrainGuard,
}

/// How many attempts on each job are alive in this process. One is alive until the store has its report.
#[derive(Default)]
pub(crate) struct Attempts(Mutex<HashMap<EventKey, usize>>);

impl Attempts {
    /// After an outage the store may lease such a job again, and its handler must not run twice.
    pub(crate) fn has(&self, job: EventKey) -> bool {
        lock(&self.0).contains_key(&job)
    }

    pub(crate) fn jobs(&self) -> HashSet<EventKey> {
        lock(&self.0).keys().copied().collect()
    }
}

impl Attempt {
    pub(crate) fn begin(engine: &Engine, lease: Lease, timing: LeaseTiming) -> Self {
        *lock(&engine.attempts().0).entry(lease.key).or_default() += 1;
        Self { engine: engine.clone(), lease, timing, _drain_guard: engine.drain_guard() }
    }

    /// Runs a handler, and says why if it did not get to its end.
    pub(crate) async fn run<T>(&self, handler: impl Future<Output = T>) -> Result<T, HandlerAbort> {
        let cut_off = self.timing.cut_off();
        if cut_off <= Instant::now() {
            return Err(HandlerAbort::TimedOut(self.timing.handler_timeout));
        }
        match timeout_at(cut_off, AssertUnwindSafe(handler).catch_unwind()).await {
            Ok(Ok(output)) => Ok(output),
            Ok(Err(panic)) => Err(HandlerAbort::Panicked(panic_message(&*panic).to_owned())),
            Err(_) => Err(HandlerAbort::TimedOut(self.timing.handler_timeout)),
        }
    }

    /// The report of this attempt. `abort` is why its handler did not get to its end, if it did not.
    pub(crate) fn report(&self, outcome: Outcome, abort: Option<&HandlerAbort>) -> Report {
        let mut report = Report::new(self.lease, outcome);
        match abort {
            Some(HandlerAbort::Panicked(_)) => report.ending = Ending::Panicked,
            Some(HandlerAbort::TimedOut(_)) => report.ending = Ending::TimedOut,
            None => {}
        }
        report
    }

    /// Ends the attempt. The store gets `report` whatever becomes of the result.
    pub(crate) fn end(self, mut report: Report) -> Unrecorded {
        if let Outcome::Retry { error, .. } | Outcome::Dead { error } = &mut report.outcome {
            *error = truncated(error, 2048).to_owned();
        }
        Unrecorded { attempt: Some(self), report, span: Span::current() }
    }

    async fn send(self, report: Report) {
        let mut pause = Duration::from_millis(100);
        while let Err(error) = self.engine.shared.reports.submit(report.clone()).await {
            tracing::warn!(error = &*loggable(&error.to_string()), "could not record an outcome");
            // Once the lease has expired the job is pending again, much as this report would leave it.
            // A success must still be recorded, or the job would be handled twice.
            if report.outcome != Outcome::Done
                && self.timing.asked_at.elapsed() > self.timing.lease()
            {
                return;
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        let mut by_event = lock(&self.engine.attempts().0);
        match by_event.get_mut(&self.lease.key) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(by_event.remove(&self.lease.key)),
        }
    }
}

/// A report that the store does not have yet. Dropping it sends it in the background.
pub(crate) struct Unrecorded {
    /// `None` once the report has been recorded, or handed to a task.
    attempt: Option<Attempt>,
    report: Report,
    span: Span,
}

impl Unrecorded {
    pub(crate) fn report(&self) -> &Report {
        &self.report
    }

    /// Sends the report, and keeps trying even if the returned future is dropped.
    pub(crate) fn record(mut self) -> impl Future<Output = ()> + Send + use<> {
        OptionFuture::from(self.spawn()).map(drop)
    }

    /// The store has had the report from another call.
    pub(crate) fn mark_recorded(mut self) {
        self.attempt = None;
    }

    fn spawn(&mut self) -> Option<JoinHandle<()>> {
        let attempt = self.attempt.take()?;
        let runtime = attempt.engine.shared.runtime.clone();
        Some(runtime.spawn(attempt.send(self.report.clone()).instrument(self.span.clone())))
    }
}

impl Drop for Unrecorded {
    fn drop(&mut self) {
        self.spawn();
    }
}

/// Why a handler did not get to its end.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HandlerAbort {
    #[error("the handler panicked: {0}")]
    Panicked(String),
    #[error("the handler did not finish within {0:?}")]
    TimedOut(Duration),
}

fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("(no message)")
}
