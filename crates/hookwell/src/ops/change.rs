//! Applying a change, such as a retry or an erasure, to every event that matches a filter.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::{Change, Filter, Operator, RefusalFilter};
use crate::Timestamp;
use crate::store::{Job, Query, Record, State, StoreError, Target};

/// Counts of what a change has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Progress {
    /// Events that met the filter.
    pub matched: usize,
    /// Events that were changed, or in a dry run would be. For a retry or a cancellation, this
    /// field and the next three count jobs instead. An event has one job for each consumer.
    pub changed: usize,
    /// Changed jobs that had already finished, so that a retry runs their handlers again.
    pub reruns: usize,
    /// Jobs that a retry left alone because they are done or ignored. [`Operator::apply`] says when
    /// a retry does run such a job again.
    pub finished: usize,
    /// Events or jobs that were left alone because they had changed since they were listed.
    pub overtaken: usize,
    /// Kept refusals that an erasure removed, or in a dry run would.
    pub refusals: usize,
}

/// The cursor of a change, which is carried from one [step](Operator::step) to the next.
///
/// It is plain data, so copies advance independently and another process can resume from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Sweep {
    /// Events up to this position have been dealt with.
    pub after: u64,
    /// The position of the newest event when the change began. Later events are left alone.
    pub last: u64,
    /// When the change began, by the store's clock. A job that has finished since is not retried.
    /// Nor is its event erased or forgotten by a filter on the progress of handling.
    pub began_at: Option<Timestamp>,
    /// Like `after`, for the refusals that an erasure removes.
    pub refusals_after: u64,
    /// Like `last`, for the refusals that an erasure removes. The first step sets it.
    pub last_refusal: Option<u64>,
    /// Whether the steps only counted, and changed nothing.
    pub is_dry_run: bool,
    /// Whether no step is left.
    pub is_finished: bool,
    /// What the change has done so far.
    #[serde(flatten)]
    pub progress: Progress,
}

impl Sweep {
    /// Rewinds the cursor and keeps its bounds. Use it to apply a change after a dry run: events
    /// that have arrived or finished since the dry run began are then left alone.
    #[must_use]
    pub fn again(self) -> Self {
        let Self { last, began_at, last_refusal, .. } = self;
        Self { last, began_at, last_refusal, ..Self::default() }
    }

    fn has_finished_since(&self, filter: &Filter, record: &Record, job: &Job) -> bool {
        let of_event = record.finished_at.filter(|_| filter.consumer.is_none());
        self.began_at.is_some() && job.finished_at.max(of_event) > self.began_at
    }
}

/// Why a change stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ChangeError {
    /// The filter has no condition, or its text is empty. Nothing was changed.
    #[error("the filter is empty, and would match every event: give at least one condition")]
    EmptyFilter,
    /// The filter of an assignment names no consumer. Nothing was changed.
    #[error("name the consumer that the events are to be assigned to")]
    NoConsumer,
    /// The filter of an erasure or a forgetting names a consumer. Nothing was changed.
    #[error(
        "erasing and forgetting take an event from every consumer: leave the consumer out, or cancel its jobs"
    )]
    NeedsWholeEvents,
    /// The store failed. Changes that were made before the failure are not undone.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Operator<'_> {
    /// Changes every event that matches and had arrived when the call began, a page at a time.
    /// `on_progress` is called after each page.
    ///
    /// A retry or a cancellation applies to the jobs that have the filter's consumer and state. A
    /// retry runs a done or ignored job again only if the filter names that state, or an id and no
    /// other job of that event is unfinished.
    ///
    /// For [`Change::Assign`], the filter's consumer is not a condition. It names the consumer that
    /// gets a new job.
    ///
    /// An erasure also removes the kept refusals that claim to match, unless the filter asks about
    /// handling or a key. Otherwise, correcting a secret would admit those refusals and bring the
    /// erased data back.
    ///
    /// After erasing or forgetting, call [`Store::scrub`](crate::store::Store::scrub) to learn
    /// whether the data has left the store's files too.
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

    /// Returns the cursor for the first [step](Self::step) of a change.
    pub async fn begin(self) -> Result<Sweep, StoreError> {
        let began_at = Some(self.store.survey().await?.now);
        Ok(Sweep { last: self.last_position().await?, began_at, ..Sweep::default() })
    }

    /// Does one page of what [`apply`](Self::apply) or [`dry_run`](Self::dry_run) does, for a
    /// caller that shows progress or may stop.
    pub async fn step(
        self,
        change: Change,
        filter: &Filter,
        is_dry_run: bool,
        sweep: &mut Sweep,
    ) -> Result<(), ChangeError> {
        let (filter, assignee) = conditions_and_assignee(change, filter)?;
        sweep.is_dry_run = is_dry_run;
        // Erase refusals before events. In the other order, a refusal could be admitted as an event
        // between the two passes, and escape both.
        if change == Change::Erase
            && sweep.after == 0
            && !self.erase_refusals_like(&filter, sweep).await?
        {
            return Ok(());
        }
        let mut page = self.page(&Query { after: sweep.after, ..filter.query() }, &filter).await?;
        page.records.retain(|record| record.position <= sweep.last);

        let mut with_consumers = HashSet::new();
        let mut jobs = page.records.iter().flat_map(|record| &record.jobs);
        if change == Change::Retry && jobs.any(|job| job.state == State::Ignored) {
            let workers = self.store.survey().await?.workers.into_keys();
            let named = workers.filter(|queue| !queue.consumer.is_empty());
            with_consumers.extend(named.map(|queue| queue.source));
        }
        let mut targets = Vec::new();
        let mut finished = 0;
        let mut reruns = 0;
        for record in &page.records {
            match (&assignee, change) {
                (Some(name), _) if change.obstacle_for(record, name).is_some() => {}
                (Some(name), _) => targets.push(assignment_target(&filter, record, name)),
                (None, Change::Erase | Change::Forget) => {
                    if let Some(target) = erasure_target(&filter, record, sweep) {
                        targets.push(target);
                    }
                }
                (None, _) => {
                    let has_consumers = with_consumers.contains(&record.envelope.source);
                    let (jobs, spared) =
                        jobs_to_change(change, &filter, record, has_consumers, sweep);
                    finished += spared;
                    reruns += jobs.iter().filter(|job| job.state.is_finished()).count();
                    targets.extend(jobs.into_iter().map(Target::if_unchanged));
                }
            }
        }
        let changed = match is_dry_run || targets.is_empty() {
            true => targets.len(),
            false => self.store.change(change, &targets).await?,
        };
        let progress = &mut sweep.progress;
        for (count, more) in [
            (&mut progress.matched, page.records.len()),
            (&mut progress.finished, finished),
            (&mut progress.reruns, reruns),
            (&mut progress.changed, changed),
            (&mut progress.overtaken, targets.len().saturating_sub(changed)),
        ] {
            *count = count.saturating_add(more);
        }
        sweep.after = page.next.unwrap_or(sweep.last).min(sweep.last);
        sweep.is_finished = sweep.after == sweep.last;
        Ok(())
    }

    async fn sweep(
        self,
        change: Change,
        filter: &Filter,
        is_dry_run: bool,
        mut on_progress: impl FnMut(Progress),
    ) -> Result<Progress, ChangeError> {
        let mut sweep = self.begin().await?;
        while !sweep.is_finished {
            self.step(change, filter, is_dry_run, &mut sweep).await?;
            on_progress(sweep.progress);
        }
        Ok(sweep.progress)
    }

    /// Erases the kept refusals that claim to match `filter`, and returns whether all have been
    /// examined. It returns early after a second, because anyone can send compressed bodies that
    /// are slow to search.
    async fn erase_refusals_like(
        self,
        filter: &Filter,
        sweep: &mut Sweep,
    ) -> Result<bool, StoreError> {
        let Some(mut like) = RefusalFilter::like(filter) else { return Ok(true) };
        let text = like.text.take();
        let began = Instant::now();
        let mut refusals = self.refusals(&like).await?;
        let last = *sweep.last_refusal.get_or_insert(refusals.last().map_or(0, |it| it.position));
        refusals.retain(|it| sweep.refusals_after < it.position && it.position <= last);
        // A filter with a source and an id names one event. If it has no tenant, it means the event
        // without a tenant, so refusals that claim the same id for some tenant must stay.
        refusals.retain(|it| filter.key().is_none() || it.facts.claimed.tenant == filter.tenant);

        for batch in refusals.chunks(if text.is_some() { 20 } else { usize::MAX }) {
            let matches = match &text {
                Some(text) => self.with_text(batch.to_vec(), text).await?,
                None => batch.to_vec(),
            };
            let count = if sweep.is_dry_run {
                matches.len()
            } else {
                self.erase_refusals(&matches).await?
            };
            sweep.progress.refusals = sweep.progress.refusals.saturating_add(count);
            sweep.refusals_after = batch.last().map_or(last, |it| it.position);
            if began.elapsed() > Duration::from_secs(1) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// The filter's conditions, and the consumer that it names for an assignment.
fn conditions_and_assignee(
    change: Change,
    filter: &Filter,
) -> Result<(Filter, Option<String>), ChangeError> {
    let mut filter = filter.clone();
    let assignee = match change {
        Change::Assign => Some(filter.consumer.take().ok_or(ChangeError::NoConsumer)?),
        Change::Erase | Change::Forget if filter.consumer.is_some() => {
            return Err(ChangeError::NeedsWholeEvents);
        }
        _ => None,
    };
    // Empty text, as from an unset shell variable, would match every body.
    if filter == Filter::default() || filter.text.as_deref() == Some("") {
        return Err(ChangeError::EmptyFilter);
    }
    Ok((filter, assignee))
}

/// The jobs to retry or cancel, and the number of finished jobs that are left alone.
fn jobs_to_change<'a>(
    change: Change,
    filter: &Filter,
    record: &'a Record,
    has_consumers: bool,
    sweep: &Sweep,
) -> (Vec<&'a Job>, usize) {
    let applies = |job: &&Job| change.obstacle_for(record, &job.consumer).is_none();
    let mut jobs: Vec<_> =
        record.jobs.iter().filter(|job| filter.admits_job(job)).filter(applies).collect();
    // A retry by id reruns a finished job only if the filter names its consumer or the whole event
    // has finished. Otherwise, retrying one consumer's dead job would also repeat the work of the
    // consumers that succeeded.
    let is_all_finished = filter.consumer.is_some() || record.finished_at.is_some();
    let names_event = filter.id.is_some() || filter.event.is_some();
    let reruns = filter.state.is_some() || (names_event && is_all_finished);
    // An event that no consumer takes has an ignored job without a name, which no worker would run.
    let is_for_nobody = |job: &Job| {
        has_consumers && filter.consumer.is_none() && job.consumer.is_empty() && job.token == 0
    };
    let is_spared =
        |job: &Job| !reruns || is_for_nobody(job) || sweep.has_finished_since(filter, record, job);
    let spared = jobs.extract_if(.., |job| job.state.is_finished() && is_spared(job)).count();
    (jobs, spared)
}

/// The target that assigns an event to `consumer`.
///
/// If the filter asks about progress, the store skips an event whose first job has changed since it
/// was listed. Otherwise an event that was pending then, and is done now, would be handled again.
fn assignment_target(filter: &Filter, record: &Record, consumer: &str) -> Target {
    let first = record.jobs.first().filter(|_| filter.asks_about_progress());
    Target {
        expected: first.map(|job| (job.state, job.token)),
        ..Target::for_consumer(record, consumer)
    }
}

/// The target that erases or forgets an event, or `None` if the event is to be left alone.
///
/// A worker may lease the event after it was listed. If the filter does not ask about progress, the
/// event still matches, so the target applies in any state.
fn erasure_target(filter: &Filter, record: &Record, sweep: &Sweep) -> Option<Target> {
    let job = record.leading_job()?;
    if !filter.asks_about_progress() {
        return Some(Target::in_any_state(job));
    }
    (!sweep.has_finished_since(filter, record, job)).then(|| Target::if_unchanged(job))
}
