//! Rows, and the indexes over them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::row::Row;
use crate::Timestamp;
use crate::store::{ContentKey, EventKey, StoreError, StoreErrorKind};

/// Events by a time, and by arrival within one time.
type Index = BTreeSet<(Timestamp, u64, EventKey)>;

pub(super) fn up_to(
    index: &Index,
    time: Timestamp,
    max: usize,
) -> impl Iterator<Item = (Timestamp, u64, EventKey)> {
    index.iter().copied().take_while(move |entry| entry.0 <= time).take(max)
}

#[derive(Default)]
pub(super) struct Table {
    pub(super) rows: HashMap<EventKey, Row>,
    pub(super) order: BTreeMap<u64, EventKey>,
    pub(super) due: HashMap<String, Index>,
    pub(super) contents: HashMap<ContentKey, EventKey>,
    /// Finished events that still have their payload.
    pub(super) finished: Index,
    /// Finished events that do not.
    pub(super) emptied: Index,
    last_position: u64,
    bytes: usize,
    /// The part of `bytes` that cannot be dropped to make room.
    unfinished_bytes: usize,
}

impl Table {
    pub(super) fn add(&mut self, mut row: Row) {
        self.last_position += 1;
        row.record.position = self.last_position;
        self.put(row);
    }

    /// Every change goes through here, so that the indexes cannot drift from the rows.
    pub(super) fn change<T>(
        &mut self,
        key: EventKey,
        change: impl FnOnce(&mut Row) -> T,
    ) -> Option<T> {
        let mut row = self.remove(key)?;
        let result = change(&mut row);
        self.put(row);
        Some(result)
    }

    fn put(&mut self, row: Row) {
        if let Some((index, time)) = self.index_of(&row) {
            index.insert((time, row.record.position, row.key));
        }
        self.bytes += row.bytes();
        self.unfinished_bytes += row.finished_at.map_or(row.bytes(), |_| 0);
        self.order.insert(row.record.position, row.key);
        self.contents.extend(row.content.map(|content| (content, row.key)));
        self.rows.insert(row.key, row);
    }

    pub(super) fn remove(&mut self, key: EventKey) -> Option<Row> {
        let row = self.rows.remove(&key)?;
        if let Some((index, time)) = self.index_of(&row) {
            index.remove(&(time, row.record.position, key));
        }
        self.bytes -= row.bytes();
        self.unfinished_bytes -= row.finished_at.map_or(row.bytes(), |_| 0);
        self.order.remove(&row.record.position);
        if let Some(content) = &row.content {
            self.contents.remove(content);
        }
        Some(row)
    }

    fn index_of(&mut self, row: &Row) -> Option<(&mut Index, Timestamp)> {
        if let Some(due_at) = row.record.due_at {
            return Some((self.due.entry(row.record.envelope.source.clone()).or_default(), due_at));
        }
        let index = if row.payload.is_some() { &mut self.finished } else { &mut self.emptied };
        Some((index, row.finished_at?))
    }

    pub(super) fn make_room(&mut self, bytes: usize, max_bytes: usize) -> Result<(), StoreError> {
        if bytes > 0 && self.unfinished_bytes + bytes > max_bytes {
            return Err(StoreError::new(StoreErrorKind::Refused, "the store is full"));
        }
        while self.bytes + bytes > max_bytes {
            match (self.finished.first().copied(), self.emptied.first().copied()) {
                (Some((_, _, key)), _) => drop(self.change(key, Row::drop_payload)),
                (None, Some((_, _, key))) => drop(self.remove(key)),
                (None, None) => break,
            }
        }
        Ok(())
    }
}
