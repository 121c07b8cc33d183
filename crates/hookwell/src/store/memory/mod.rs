mod row;
mod table;

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;

use self::row::Row;
use self::table::{Table, up_to};
use super::{
    Claim, ContentKey, Count, EventKey, Leased, NewEvent, Page, Payload, Query, Record, Report,
    Retention, State, Store, StoreError,
};
use crate::time::SystemClock;
use crate::{Clock, Event, lock};

/// A store that forgets everything when the process ends.
///
/// It is for tests, and for guards that can live without history. Clones share their events.
///
/// It is bounded. When it is full it drops the payloads of finished events, oldest first, and then
/// their ids, after which their repeats are handled again. If nothing is finished, inserts fail.
#[derive(Clone)]
pub struct MemoryStore {
    table: Arc<Mutex<Table>>,
    clock: Arc<dyn Clock>,
    max_bytes: usize,
}

impl MemoryStore {
    /// An empty store of about 256 MiB.
    pub fn new() -> Self {
        Self { table: Arc::default(), clock: Arc::new(SystemClock), max_bytes: 256 << 20 }
    }

    /// Sets roughly how much memory it may use. An id counts as 512 bytes plus its text.
    #[must_use]
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = bytes;
        self
    }

    /// Sets the clock that leases, retries and retention go by.
    #[must_use]
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.clock = Arc::new(clock);
        self
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").field("max_bytes", &self.max_bytes).finish_non_exhaustive()
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn insert(&self, events: &[NewEvent]) -> Result<Vec<Claim>, StoreError> {
        let (mut table, now) = (lock(&self.table), self.clock.now());
        let rows: Vec<_> = events.iter().map(|new| Row::new(new, now)).collect();
        let unknown = rows.iter().filter(|(row, _)| !table.rows.contains_key(&row.key));
        let needed = unknown.map(|(row, _)| row.bytes()).sum();
        table.make_room(needed, self.max_bytes)?;

        let insert = |(new, (row, claim)): (&NewEvent, (Row, Claim))| {
            table.change(row.key, |known| known.meet_copy(new, now)).unwrap_or_else(|| {
                table.add(row);
                claim
            })
        };
        Ok(events.iter().zip(rows).map(insert).collect())
    }

    async fn lease(
        &self,
        sources: &[String],
        max: usize,
        ttl: Duration,
    ) -> Result<Vec<Leased>, StoreError> {
        let (mut table, now) = (lock(&self.table), self.clock.now());
        let queues = sources.iter().filter_map(|source| table.due.get(source));
        let due: BTreeSet<_> = queues.flat_map(|queue| up_to(queue, now, max)).collect();
        let lease = |row: &mut Row| {
            let interrupted = row.record.state == State::Running;
            let event = Event::from_parts(row.record.envelope.clone(), row.payload.clone()?);
            Some(Leased { event, lease: row.lease_until(now + ttl), interrupted })
        };
        Ok(due.into_iter().take(max).filter_map(|(_, _, key)| table.change(key, lease)?).collect())
    }

    async fn settle(&self, reports: &[Report]) -> Result<Vec<bool>, StoreError> {
        let (mut table, now) = (lock(&self.table), self.clock.now());
        let settle =
            |report: &Report| table.change(report.lease.key, |row| row.settle(report, now));
        Ok(reports.iter().map(settle).map(Option::unwrap_or_default).collect())
    }

    async fn prune(&self, retention: Retention, max: usize) -> Result<usize, StoreError> {
        let (mut table, now) = (lock(&self.table), self.clock.now());
        let payloads: Vec<_> = up_to(&table.finished, now - retention.bodies, max).collect();
        for &(_, _, key) in &payloads {
            table.change(key, Row::drop_payload);
        }
        let ids: Vec<_> = up_to(&table.emptied, now - retention.ids, max).collect();
        for &(_, _, key) in &ids {
            table.remove(key);
        }
        Ok(payloads.len() + ids.len())
    }

    async fn list(&self, query: &Query) -> Result<Page, StoreError> {
        let table = lock(&self.table);
        let wanted = |row: &&Row| {
            query.source.as_ref().is_none_or(|source| *source == row.record.envelope.source)
                && query.state.is_none_or(|state| state == row.record.state)
                && query.body_contains.as_ref().is_none_or(|text| {
                    row.payload
                        .as_ref()
                        .is_some_and(|it| memchr::memmem::find(&it.body, text).is_some())
                })
        };
        let later = table.order.range(query.after.saturating_add(1)..);
        let rows: Vec<_> = later
            .filter_map(|(_, key)| table.rows.get(key))
            .filter(wanted)
            .take(query.max)
            .collect();
        Ok(Page {
            next: rows.last().filter(|_| rows.len() == query.max).map(|row| row.record.position),
            records: rows.into_iter().map(|row| row.record.clone()).collect(),
        })
    }

    async fn get(&self, key: EventKey) -> Result<Option<(Record, Option<Payload>)>, StoreError> {
        Ok(lock(&self.table).rows.get(&key).map(|row| (row.record.clone(), row.payload.clone())))
    }

    async fn claim_content(
        &self,
        event: EventKey,
        content: ContentKey,
    ) -> Result<Option<String>, StoreError> {
        let mut table = lock(&self.table);
        if let Some(first) = table.contents.get(&content).filter(|&&first| first != event) {
            return Ok(table.rows.get(first).map(|row| row.record.envelope.id.clone()));
        }
        table.change(event, |row| row.content = Some(content));
        Ok(None)
    }

    async fn count(&self, states: &[State]) -> Result<Vec<Count>, StoreError> {
        let table = lock(&self.table);
        let mut counts = HashMap::new();
        let records = table.rows.values().map(|row| &row.record);
        for Record { envelope, state, .. } in records.filter(|it| states.contains(&it.state)) {
            let count = counts.entry((&envelope.source, state)).or_insert_with(|| Count {
                source: envelope.source.clone(),
                state: *state,
                events: 0,
                oldest: (*state == State::Pending).then_some(envelope.received_at),
            });
            count.events += 1;
            count.oldest = count.oldest.map(|oldest| oldest.min(envelope.received_at));
        }
        Ok(counts.into_values().collect())
    }

    async fn retry(&self, keys: &[EventKey]) -> Result<usize, StoreError> {
        let (mut table, now) = (lock(&self.table), self.clock.now());
        Ok(keys
            .iter()
            .filter(|&&key| table.change(key, |row| row.retry(now)) == Some(true))
            .count())
    }

    async fn erase(&self, keys: &[EventKey]) -> Result<usize, StoreError> {
        let (mut table, now) = (lock(&self.table), self.clock.now());
        Ok(keys.iter().filter_map(|&key| table.change(key, |row| row.erase(now))).count())
    }
}
