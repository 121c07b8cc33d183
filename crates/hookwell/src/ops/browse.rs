//! Looking through events from the newest, within a time.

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
    /// The `after` that goes on from here, unless every event has been looked at.
    pub next: Option<u64>,
    /// If time ran out before the page was full, when the first event that was not looked at arrived.
    pub stopped_at: Option<Timestamp>,
}

impl Operator<'_> {
    /// Up to `max` events that match, from the newest or from the `next` of an earlier call. It stops
    /// looking when `patience` is over.
    pub async fn browse(
        self,
        filter: &Filter,
        after: u64,
        max: usize,
        patience: Duration,
    ) -> Result<Browsed, StoreError> {
        let (began, mut events) = (Instant::now(), Vec::new());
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

    /// `filter`, narrowed by what a person typed: as an id if an event has that id, or else as a
    /// subject if one has that, or else as text.
    pub async fn interpret(self, typed: &str, mut filter: Filter) -> Result<Filter, StoreError> {
        let with_id = self.with_id(typed, &filter).await?;
        if !with_id.is_empty() {
            let tenants: BTreeSet<_> = with_id.into_iter().map(|it| it.envelope.tenant).collect();
            // A source and an id name the event of one tenant only.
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
