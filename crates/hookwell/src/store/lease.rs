//! What a worker asks of a store, which jobs it gets, and its right to them.

use std::ops::Bound::{self, Excluded, Unbounded};
use std::time::Duration;

use super::{Lane, Lease, Pause, Queue, Rate, Report};
use crate::Event;

/// One call of [`Store::lease`](super::Store::lease).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LeaseRequest {
    /// The jobs that are wanted. No queue is asked for twice.
    pub asks: Vec<Ask>,
    /// How long each lease lasts.
    pub ttl: Duration,
    /// Attempts that have just ended. They come with the request so that one sync can serve both.
    pub reports: Vec<Report>,
    /// The most bytes that the [large](Self::LARGE_BODY) bodies of the leased jobs may add up to.
    pub room_for_large_bodies: usize,
}

impl LeaseRequest {
    /// A body of more bytes than this is large. A worker's number of slots bounds the memory that
    /// smaller bodies take.
    pub const LARGE_BODY: usize = 256 << 10;

    /// A request with no reports, and room for any bodies.
    pub fn new(asks: impl Into<Vec<Ask>>, ttl: Duration) -> Self {
        Self { asks: asks.into(), ttl, reports: Vec::new(), room_for_large_bodies: usize::MAX }
    }
}

/// What a store answers to a [`LeaseRequest`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Leases {
    /// The jobs that were leased.
    pub jobs: Vec<Leased>,
    /// The size of the largest body that stopped a queue because there was no room for it.
    pub lacked_room_for: Option<usize>,
}

impl Leases {
    /// Whether a job with a body of `size` bytes may be leased. A large body that fits is
    /// subtracted from `room`, and one that does not fit is noted in `lacked_room_for`.
    pub fn take_room(&mut self, room: &mut usize, size: usize) -> bool {
        if size <= LeaseRequest::LARGE_BODY {
            return true;
        }
        if size > *room {
            self.lacked_room_for = self.lacked_room_for.max(Some(size));
            return false;
        }
        *room -= size;
        true
    }
}

/// A worker's request for jobs of one queue.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ask {
    /// The queue.
    pub queue: Queue,
    /// The most jobs to lease.
    pub max: usize,
    /// The lane of the last job that the worker got. The lanes after it are served first.
    pub after: Lane,
    /// Whether a lane gives its retries before its first attempts, or after them.
    pub retries_first: bool,
    /// How often the queue's jobs may start.
    pub rate: Option<Rate>,
    /// The most jobs of one lane that the worker runs at once.
    pub lane_limit: Option<usize>,
    /// The lane of each job that it is running, if there is such a limit.
    pub running: Vec<Lane>,
}

/// The ready jobs of one queue, as a store shows them to [`Ask::share_out`].
pub trait ReadyJobs {
    /// What the store's calls fail with.
    type Error;

    /// The first lane within these bounds that has a ready job.
    fn first_lane(
        &mut self,
        from: Bound<&Lane>,
        to: Bound<&Lane>,
    ) -> Result<Option<Lane>, Self::Error>;

    /// Leases up to `max` of a lane's ready jobs, oldest event first, and returns how many. With
    /// `retries` it takes only jobs that have attempts or were last snoozed, and otherwise only the
    /// other jobs.
    fn lease(&mut self, lane: &Lane, retries: bool, max: usize) -> Result<usize, Self::Error>;
}

impl Ask {
    /// The most timed jobs that one lease finds due, longest due first.
    pub const MAX_NOTICED: usize = 256;

    /// An ask with no limits, which starts after the first lane.
    pub fn new(queue: Queue, max: usize) -> Self {
        Self {
            queue,
            max,
            after: Lane::default(),
            retries_first: false,
            rate: None,
            lane_limit: None,
            running: Vec::new(),
        }
    }

    /// Leases up to `max` jobs, shared evenly between the lanes that are neither paused nor at
    /// their limit, and returns how many. The work is bounded by `max`, the pauses and the running
    /// jobs, and not by the number of jobs or of a paused tenant's accounts.
    ///
    /// A store whose logic runs in a server must implement the same algorithm there.
    pub fn share_out<R: ReadyJobs>(
        &self,
        ready: &mut R,
        pauses: &[Pause],
        max: usize,
    ) -> Result<usize, R::Error> {
        if pauses.iter().any(|pause| pause.stops(&self.queue)) {
            return Ok(0);
        }
        let mut running = self.running.clone();
        let mut last = self.after.clone();
        let mut left = max;
        while left > 0 {
            let room = |lane: &Lane| match self.lane_limit {
                _ if pauses.iter().any(|pause| pause.holds(&self.queue, lane)) => 0,
                Some(limit) => {
                    limit.saturating_sub(running.iter().filter(|it| *it == lane).count())
                }
                None => usize::MAX,
            };
            let is_of_paused_tenant = |lane: &Lane| {
                pauses.iter().any(|it| it.account.is_none() && it.holds(&self.queue, lane))
            };
            let lanes = open_lanes(ready, &last, left, room, is_of_paused_tenant)?;
            let before = left;
            let count = lanes.len();
            for (index, (lane, room)) in lanes.into_iter().enumerate() {
                let share = (before / count + usize::from(index < before % count)).min(room);
                let mut leased = ready.lease(&lane, self.retries_first, share)?;
                if leased < share {
                    leased += ready.lease(&lane, !self.retries_first, share - leased)?;
                }
                if self.lane_limit.is_some() {
                    running.extend(std::iter::repeat_n(lane.clone(), leased));
                }
                if leased > 0 {
                    left -= leased;
                    last = lane;
                }
            }
            if left == before {
                break;
            }
        }
        Ok(max - left)
    }
}

/// Up to `max` lanes that have room, with that room: those after `last`, those before it, and
/// `last` itself. `last` is added without a look-up, since it nearly always has more ready jobs.
fn open_lanes<R: ReadyJobs>(
    ready: &mut R,
    last: &Lane,
    max: usize,
    room: impl Fn(&Lane) -> usize,
    is_of_paused_tenant: impl Fn(&Lane) -> bool,
) -> Result<Vec<(Lane, usize)>, R::Error> {
    let mut open = Vec::new();
    for (mut from, to) in [(Excluded(last.clone()), Unbounded), (Unbounded, Excluded(last))] {
        while open.len() < max
            && let Some(lane) = ready.first_lane(from.as_ref(), to)?
        {
            let lane_room = room(&lane);
            if lane_room > 0 {
                open.push((lane.clone(), lane_room));
            }
            from = Excluded(if is_of_paused_tenant(&lane) { lane.end_of_tenant() } else { lane });
        }
    }
    if open.len() < max && room(last) > 0 {
        open.push((last.clone(), room(last)));
    }
    Ok(open)
}

/// A job that is the caller's to handle.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Leased {
    /// Its event.
    pub event: Event,
    /// What to report under.
    pub lease: Lease,
    /// The attempt before this one let its lease expire, as when its process dies.
    pub interrupted: bool,
}

impl Leased {
    /// A leased job from its parts.
    pub fn new(event: Event, lease: Lease, interrupted: bool) -> Self {
        Self { event, lease, interrupted }
    }
}
