//! Which of a worker's queues get its free slots.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::Worker;
use crate::store::{Ask, Lane, Leased, Queue};

/// How often a queue starts a job while its handler's service cannot be reached.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// A worker's queues, each named by its index.
pub(super) struct Rotation {
    /// In the order of their sources' names.
    places: Vec<Place>,
    /// The queues that may have work, in the order in which they get slots.
    awake: VecDeque<usize>,
    /// When queues that have a rate, or are probing, may start their next job.
    alarms: Vec<(Instant, usize)>,
    /// Whether a queue is slowed while its handler's service cannot be reached.
    pub(super) slows_to_probes: bool,
}

struct Place {
    /// What the next ask says, but for its size.
    ask: Ask,
    asks_so_far: u64,
    is_awake: bool,
    /// The last ask got a job.
    had_work: bool,
    /// Set while its handler's service cannot be reached: when it may start one more job.
    next_probe: Option<Instant>,
}

impl Rotation {
    pub(super) fn new(worker: &Worker) -> Self {
        let place = |source: String| {
            let rate = worker.rules.get(&source).and_then(|rules| rules.rate);
            let queue = Queue::new(source, worker.consumer.as_deref().unwrap_or_default());
            let ask =
                Ask { rate, lane_limit: worker.concurrency_per_account, ..Ask::new(queue, 0) };
            Place { ask, asks_so_far: 0, is_awake: false, had_work: false, next_probe: None }
        };
        let places = worker.routes.sources().into_iter().map(place).collect();
        Self { places, awake: VecDeque::new(), alarms: Vec::new(), slows_to_probes: true }
    }

    pub(super) fn queues(&self) -> impl Iterator<Item = &Queue> {
        self.places.iter().map(|place| &place.ask.queue)
    }

    pub(super) fn has_work(&self) -> bool {
        !self.awake.is_empty()
    }

    /// The queue is served after those that are waiting already.
    pub(super) fn wake(&mut self, index: usize) {
        if !std::mem::replace(&mut self.places[index].is_awake, true) {
            self.awake.push_back(index);
        }
    }

    pub(super) fn wake_first(&mut self, index: usize) {
        self.places[index].is_awake = true;
        self.awake.retain(|&other| other != index);
        self.awake.push_front(index);
    }

    pub(super) fn wake_all(&mut self) {
        (0..self.places.len()).for_each(|index| self.wake(index));
    }

    pub(super) fn next_alarm(&self) -> Option<Instant> {
        self.alarms.iter().map(|&(time, _)| time).min()
    }

    /// Shares `slots` evenly between the queues at the front, which are asleep afterwards.
    pub(super) fn asks(&mut self, slots: usize) -> Vec<Ask> {
        let now = Instant::now();
        let rung: Vec<_> = self.alarms.extract_if(.., |(time, _)| *time <= now).collect();
        rung.into_iter().for_each(|(_, index)| self.wake(index));
        for index in std::mem::take(&mut self.awake) {
            match self.places[index].next_probe {
                Some(time) if time > now => {
                    self.places[index].is_awake = false;
                    self.set_alarm(index, time);
                }
                _ => self.awake.push_back(index),
            }
        }

        let count = slots.min(self.awake.len());
        let ask = |(nth, index): (usize, usize)| {
            let place = &mut self.places[index];
            place.is_awake = false;
            place.asks_so_far += 1;
            // Plain alternation would give each of two lanes the same kind of job every time.
            let retries_first = place.asks_so_far.count_ones().is_multiple_of(2);
            let mut max = slots / count + usize::from(nth < slots % count);
            if let Some(next_probe) = &mut place.next_probe {
                *next_probe = now + PROBE_INTERVAL;
                max = 1;
            }
            Ask { max, retries_first, ..place.ask.clone() }
        };
        self.awake.drain(..count).enumerate().map(ask).collect()
    }

    /// Notes what the store gave for an ask, and returns how many jobs that was. A queue that filled
    /// its share may have more.
    pub(super) fn answered(&mut self, ask: &Ask, leased: &[Leased]) -> usize {
        let index = self.index_of(&ask.queue.source);
        let own = || leased.iter().filter(|it| it.event.source() == ask.queue.source);
        let (place, count) = (&mut self.places[index], own().count());
        if let Some(last) = own().next_back() {
            place.ask.after = Lane::of(last.event.envelope());
        }
        let had_work = std::mem::replace(&mut place.had_work, count > 0);
        if count == ask.max {
            self.wake(index);
        } else if let Some(rate) = ask.rate.filter(|_| had_work || count > 0) {
            self.set_alarm(index, Instant::now() + rate.interval);
        }
        count
    }

    fn set_alarm(&mut self, index: usize, time: Instant) {
        self.alarms.retain(|&(_, other)| other != index);
        self.alarms.push((time, index));
    }

    /// Slows a queue to one job a second, or ends that.
    pub(super) fn set_unreachable(&mut self, index: usize, is_unreachable: bool) {
        let place = &mut self.places[index];
        let Queue { source, consumer, .. } = &place.ask.queue;
        let consumer = Some(consumer).filter(|name| !name.is_empty());
        match (place.next_probe, is_unreachable) {
            (None, true) if self.slows_to_probes => {
                tracing::warn!(
                    source,
                    consumer,
                    "a handler cannot reach its service: starting one event a second until it can"
                );
                place.next_probe = Some(Instant::now() + PROBE_INTERVAL);
            }
            (Some(_), false) => {
                tracing::info!(source, consumer, "handling events at full speed again");
                place.next_probe = None;
                self.wake(index);
            }
            _ => {}
        }
    }

    /// Notes that a handler starts, and returns its lane if that has a limit.
    pub(super) fn started(&mut self, index: usize, leased: &Leased) -> Option<Lane> {
        let ask = &mut self.places[index].ask;
        let lane = ask.lane_limit.map(|_| Lane::of(leased.event.envelope()))?;
        ask.running.push(lane.clone());
        Some(lane)
    }

    pub(super) fn ended(&mut self, index: usize, lane: &Lane) {
        let running = &mut self.places[index].ask.running;
        if let Some(position) = running.iter().position(|it| it == lane) {
            running.swap_remove(position);
        }
        self.wake(index);
    }

    pub(super) fn index_of(&self, source: &str) -> usize {
        let later = self.places.partition_point(|place| place.ask.queue.source.as_str() < source);
        later.min(self.places.len() - 1)
    }
}
