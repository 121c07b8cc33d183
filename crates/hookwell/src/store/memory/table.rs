//! Rows, and the indexes over them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::row::{JobRow, Row};
use crate::Timestamp;
use crate::store::{
    ContentKey, EventKey, FigureKind, Lane, Pause, Queue, Retention, State, StoreError,
    StoreErrorKind, Turn,
};

/// Keys by a time, and by arrival within one time.
pub(super) type ByTime = BTreeSet<(Timestamp, u64, EventKey)>;

pub(super) fn up_to(index: &ByTime, time: Timestamp) -> impl Iterator<Item = (u64, EventKey)> {
    index.iter().take_while(move |entry| entry.0 <= time).map(|&(_, position, key)| (position, key))
}

#[derive(Default)]
pub(super) struct Source {
    /// Finished events that still have their payload.
    pub(super) finished: ByTime,
    /// Finished events whose payload has been dropped.
    pub(super) emptied: ByTime,
    pub(super) retention: Retention,
}

#[derive(Default)]
pub(super) struct Jobs {
    /// By lane, whether they are retries, and arrival.
    pub(super) ready: BTreeSet<(Lane, bool, u64, EventKey)>,
    /// Jobs that are due at a time, with those that are running under a worker's lease.
    pub(super) timed: ByTime,
    pub(super) paid_until: Option<Timestamp>,
    pub(super) last_heartbeat: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Table {
    /// By the part of the key that an event and its jobs share.
    rows: HashMap<u128, Row>,
    pub(super) order: BTreeMap<u64, EventKey>,
    pub(super) sources: HashMap<String, Source>,
    pub(super) queues: HashMap<Queue, Jobs>,
    pub(super) pauses: BTreeSet<Pause>,
    /// The turns that a job holds.
    pub(super) held: BTreeSet<Turn>,
    /// Turns that nobody holds, and until when a handler of theirs may still be running.
    pub(super) fences: HashMap<Turn, Timestamp>,
    /// The jobs that wait for each turn, by arrival.
    pub(super) parked: BTreeSet<(Turn, u64, EventKey)>,
    /// The events of each subject, by arrival.
    pub(super) subjects: BTreeSet<(String, u64, EventKey)>,
    pub(super) contents: HashMap<ContentKey, EventKey>,
    /// Each job's key with those of its duplicates.
    pub(super) duplicates: BTreeSet<(EventKey, EventKey)>,
    /// Each figure's value, and the end of its lifetime.
    pub(super) figures: HashMap<(FigureKind, String), (u64, Timestamp)>,
    last_position: u64,
    bytes: usize,
    /// The part of `bytes` that cannot be dropped to make room.
    unfinished_bytes: usize,
}

fn shared_part(key: EventKey) -> u128 {
    u128::from_be_bytes(*key.as_bytes()) >> 8
}

/// The key that sorts before all others, to start a range with.
pub(super) fn lowest_key() -> EventKey {
    EventKey::from_bytes([0; 16])
}

impl Table {
    /// The event that has this key, or that has a job with this key.
    pub(super) fn row(&self, key: EventKey) -> Option<&Row> {
        self.rows.get(&shared_part(key))
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.values()
    }

    pub(super) fn job(&self, key: EventKey) -> Option<&JobRow> {
        self.row(key)?.jobs.iter().find(|it| it.job.key == key)
    }

    pub(super) fn next_position(&mut self) -> u64 {
        self.last_position += 1;
        self.last_position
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

    pub(super) fn change_job<T>(
        &mut self,
        key: EventKey,
        change: impl FnOnce(&mut JobRow) -> T,
    ) -> Option<T> {
        self.change(key, |row| row.jobs.iter_mut().find(|it| it.job.key == key).map(change))?
    }

    pub(super) fn put(&mut self, row: Row) {
        self.index(&row, true);
        self.bytes += row.bytes();
        self.unfinished_bytes += row.finished_at().map_or(row.bytes(), |_| 0);
        self.order.insert(row.position, row.key);
        self.contents.extend(row.jobs.iter().filter_map(|it| Some((it.content?, it.job.key))));
        self.rows.insert(shared_part(row.key), row);
    }

    pub(super) fn remove(&mut self, key: EventKey) -> Option<Row> {
        let row = self.rows.remove(&shared_part(key))?;
        self.index(&row, false);
        self.bytes -= row.bytes();
        self.unfinished_bytes -= row.finished_at().map_or(row.bytes(), |_| 0);
        self.order.remove(&row.position);
        for content in row.jobs.iter().filter_map(|it| it.content) {
            self.contents.remove(&content);
        }
        Some(row)
    }

    /// Adds a row's entries to the sorted indexes, or takes them out.
    fn index(&mut self, row: &Row, is_adding: bool) {
        fn mark<T: Ord>(index: &mut BTreeSet<T>, entry: Option<T>, is_adding: bool) {
            match entry {
                Some(entry) if is_adding => drop(index.insert(entry)),
                Some(entry) => drop(index.remove(&entry)),
                None => {}
            }
        }
        let position = row.position;
        let source = self.sources.entry(row.envelope.source.clone()).or_default();
        let finished =
            if row.payload.is_some() { &mut source.finished } else { &mut source.emptied };
        mark(finished, row.finished_at().map(|time| (time, position, row.key)), is_adding);
        let subject = row.payload.as_ref().and_then(|payload| payload.subject.clone());
        mark(&mut self.subjects, subject.map(|it| (it, position, row.key)), is_adding);

        for stored @ JobRow { job, is_timed, is_guarded, turn, holds_turn, first, .. } in &row.jobs
        {
            let queue = Queue::new(&row.envelope.source, &job.consumer);
            let queue = self.queues.entry(queue).or_default();
            if *is_timed {
                let due_at = job.due_at.filter(|_| !(job.state == State::Running && *is_guarded));
                mark(&mut queue.timed, due_at.map(|time| (time, position, job.key)), is_adding);
            } else if job.is_parked {
                mark(&mut self.parked, turn.map(|turn| (turn, position, job.key)), is_adding);
            } else if job.state == State::Pending {
                let entry = (row.lane.clone(), stored.is_retry(), position, job.key);
                mark(&mut queue.ready, Some(entry), is_adding);
            }
            mark(&mut self.held, turn.filter(|_| *holds_turn), is_adding);
            mark(&mut self.duplicates, first.map(|first| (first, job.key)), is_adding);
        }
    }

    /// Drops finished events until `bytes` more fit. An unfinished event is never dropped, since
    /// its sender was answered 2xx: the insert fails instead.
    pub(super) fn make_room(&mut self, bytes: usize, max_bytes: usize) -> Result<(), StoreError> {
        if bytes > 0 && self.unfinished_bytes + bytes > max_bytes {
            return Err(StoreError::new(StoreErrorKind::Refused, "the store is full"));
        }
        while self.bytes + bytes > max_bytes {
            if let Some(key) = self.oldest(|source| &source.finished) {
                self.change(key, Row::drop_payload);
            } else if let Some(key) = self.oldest(|source| &source.emptied) {
                self.remove(key);
            } else {
                break;
            }
        }
        Ok(())
    }

    fn oldest(&self, index: impl Fn(&Source) -> &ByTime) -> Option<EventKey> {
        self.sources.values().filter_map(|source| index(source).first()).min().map(|entry| entry.2)
    }
}
