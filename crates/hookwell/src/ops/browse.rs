//! Searching events newest first, with a time limit on each call.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use super::{Filter, Operator};
use crate::Timestamp;
use crate::store::{Among, Query, Record, State, StoreError};

/// What [`Operator::browse`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Browsed {
    /// Newest first.
    pub events: Vec<Record>,
    /// The `after` to pass for the next page, or `None` if every event has been examined.
    pub next: Option<u64>,
    /// The arrival time of the newest event that was not examined. It is set only if time ran out
    /// before the page was full.
    pub stopped_at: Option<Timestamp>,
}

impl Operator<'_> {
    /// Up to `max` events that match, newest first. `after` is 0, or the `next` of an earlier call.
    /// The search stops once `patience` has elapsed.
    pub async fn browse(
        self,
        filter: &Filter,
        after: u64,
        max: usize,
        patience: Duration,
    ) -> Result<Browsed, StoreError> {
        let began = Instant::now();
        let mut events = Vec::new();
        // One more than is shown, to know whether there is a next page.
        let mut query = Query { is_newest_first: true, after, max: max + 1, ..filter.query() };
        if query.among == Among::All && filter.id.is_none() && filter.state == Some(State::Dead) {
            query.among = Among::Failed;
        }
        loop {
            let page = self.page(&query, filter).await?;
            events.extend(page.records);
            if events.len() > max {
                events.truncate(max);
                let next = events.last().map(|last| last.position);
                return Ok(Browsed { events, next, stopped_at: None });
            }
            let Some(next) = page.next else {
                return Ok(Browsed { events, next: None, stopped_at: None });
            };
            if began.elapsed() >= patience {
                let rest = Query { is_newest_first: true, after: next, max: 1, ..Query::default() };
                let stopped_at =
                    self.store.list(&rest).await?.records.pop().map(|it| it.envelope.received_at);
                return Ok(Browsed { events, next: Some(next), stopped_at });
            }
            query.after = next;
            query.max = Query::default().max;
        }
    }

    /// Narrows `filter` by a search term. `typed` is taken as an id if an event has that id, or
    /// else as a subject if an event has that subject, or else as text to search for.
    pub async fn interpret(self, typed: &str, mut filter: Filter) -> Result<Filter, StoreError> {
        let with_id = self.with_id(typed, &filter).await?;
        if !with_id.is_empty() {
            let tenants: BTreeSet<_> = with_id.into_iter().map(|it| it.envelope.tenant).collect();
            // A filter with a source and an id matches only one tenant's event. So name the tenant
            // if there is just one, and drop the source if several tenants have this id.
            match Vec::from_iter(tenants).as_slice() {
                [tenant] if filter.source.is_some() => filter.tenant.clone_from(tenant),
                [_] => {}
                _ => filter.source = None,
            }
            return Ok(Filter { id: Some(typed.to_owned()), ..filter });
        }
        let query = Query { subject: Some(typed.to_owned()), max: 1, ..Query::default() };
        match self.store.list(&query).await?.records.is_empty() {
            true => filter.text = Some(typed.to_owned()),
            false => filter.subject = query.subject,
        }
        Ok(filter)
    }
}
