//! From one leased event to its outcome.

use tokio::time::Instant;

use super::Worker;
use super::content::ContentCheck;
use super::routes::Action;
use crate::activity::Tallied;
use crate::engine::Attempt;
use crate::failure::Next;
use crate::store::{self, Ending, Leased, Outcome, Report};
use crate::text::loggable;
use crate::{Failure, measure};

/// How an attempt ended.
pub(super) struct Dispatched {
    pub(super) report: Report,
    /// The handler returned [`Failure::unreachable`].
    pub(super) is_unreachable: bool,
}

impl Worker {
    pub(super) async fn dispatch(
        &self,
        Leased { event, lease, interrupted }: Leased,
        attempt: &Attempt,
        content: ContentCheck,
    ) -> Dispatched {
        let began = Instant::now();
        let mut is_unreachable = false;
        let failed = |failure: Failure| self.after_failure(&failure, lease.attempt);
        let mut report = match self.routes.find(&event) {
            Some(Action::Ignore) => attempt.report(Outcome::Ignored, None),
            _ if interrupted && self.backs_off_after_crash(lease.attempt) => {
                let outcome = failed(store::Attempt::INTERRUPTED.into());
                Report { ending: Ending::BackedOff, ..attempt.report(outcome, None) }
            }
            Some(Action::Handle(handler)) => {
                let handle = async {
                    match content.find_original(&self.engine, lease.key).await? {
                        Some((of, first)) => Ok(Outcome::Duplicate { of, first }),
                        None => handler(event.clone(), &self.states).await.map(|()| Outcome::Done),
                    }
                };
                match attempt.run(handle).await {
                    Ok(Ok(outcome)) => attempt.report(outcome, None),
                    Ok(Err::<_, Failure>(failure)) => {
                        is_unreachable = matches!(failure.next, Next::Unreachable);
                        attempt.report(failed(failure), None)
                    }
                    Err(abort) => attempt.report(failed(abort.to_string().into()), Some(&abort)),
                }
            }
            None => {
                let error = format!("no handler for the type {:?}", loggable(event.event_type()));
                attempt.report(failed(error.into()), None)
            }
        };
        report.keeps_turn = self.rules.get(event.source()).is_some_and(|rules| rules.is_in_order);
        log(&report.outcome);
        let outcome = match report.outcome {
            Outcome::Snooze { .. } => "snoozed",
            _ => report.outcome.state().as_str(),
        };
        if report.outcome.error().is_some() {
            self.engine.tally(event.source(), Tallied::Failure);
        }
        measure::attempt(&event, outcome, began.elapsed());
        Dispatched { report, is_unreachable }
    }

    /// Whether to record this lease as the failure of the interrupted attempt before it, without
    /// running the handler.
    ///
    /// An event that kills the process takes the events beside it down too. Their leases expire
    /// together, so they would meet again until all were dead. Backing off with jitter parts them.
    /// A first crash is probably not the event's fault, so the second attempt runs at once. The
    /// last attempt also runs, since backing off would leave the event dead without trying it.
    fn backs_off_after_crash(&self, attempt: u32) -> bool {
        let last = self.backoff.max_attempts;
        attempt > last || (attempt > 2 && attempt < last)
    }

    fn after_failure(&self, failure: &Failure, attempt: u32) -> Outcome {
        let error = failure.to_string();
        match failure.next {
            Next::Snooze(after) => Outcome::Snooze { after },
            _ if attempt >= self.backoff.max_attempts => Outcome::Dead { error },
            Next::Never => Outcome::Dead { error },
            Next::After(after) => Outcome::Retry { after, error },
            Next::Unreachable => Outcome::Retry { after: self.backoff.delay_after(attempt), error },
            Next::BackOff(at_least) => {
                Outcome::Retry { after: self.backoff.delay_after(attempt).max(at_least), error }
            }
        }
    }
}

fn log(outcome: &Outcome) {
    match outcome {
        Outcome::Done => tracing::info!("handled an event"),
        Outcome::Ignored => tracing::info!("ignored an event"),
        Outcome::Duplicate { of, .. } => tracing::info!(of = &*loggable(of), "ignored a duplicate"),
        Outcome::Retry { after, error } => {
            tracing::warn!(error = &*loggable(error), retry_in = ?after, "a handler failed");
        }
        Outcome::Snooze { after } => tracing::info!(retry_in = ?after, "snoozed an event"),
        Outcome::Dead { error } => tracing::error!(error = &*loggable(error), "an event is dead"),
    }
}
