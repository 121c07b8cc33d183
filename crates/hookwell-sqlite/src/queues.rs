//! Polling and leasing, with the pauses and rates that limit which jobs start.

use std::ops::{Bound, RangeBounds};
use std::time::Duration;

use hookwell::store::{Ask, Lane, LeaseRequest, Leased, Leases, Pause, Queue, ReadyJobs};
use hookwell::{Event, Timestamp};
use rusqlite::{Connection, OptionalExtension, Result, params};

use crate::jobs::{self, Holder};
use crate::rows;
use crate::sql::{is_timed, is_waiting};
use crate::turns;

pub(crate) fn pauses(db: &Connection) -> Result<Vec<Pause>> {
    db.prepare_cached("SELECT * FROM pauses")?.query_map([], rows::pause)?.collect()
}

pub(crate) fn set_paused(db: &Connection, pause: &Pause, is_paused: bool) -> Result<bool> {
    let sql = match is_paused {
        true => "INSERT INTO pauses SELECT ?1, ?2, ?3, ?4 EXCEPT SELECT * FROM pauses",
        false => "DELETE FROM pauses WHERE (source, consumer, tenant, account) IS (?1, ?2, ?3, ?4)",
    };
    let values = params![pause.source, pause.consumer, pause.tenant, pause.account];
    Ok(db.prepare_cached(sql)?.execute(values)? > 0)
}

pub(crate) fn have_work(db: &Connection, now: i64, queues: &[Queue]) -> Result<Vec<bool>> {
    let pauses = pauses(db)?;
    let mut find = db.prepare_cached(concat!(
        "SELECT 1 FROM events WHERE source = ?2 AND consumer = ?3 AND is_parked = 0 AND ",
        is_waiting!(),
        " UNION ALL SELECT 1 FROM events WHERE source = ?2 AND consumer = ?3 AND due_at <= ?1 AND ",
        is_timed!()
    ))?;
    let has_work = |queue: &Queue| {
        Ok(!pauses.iter().any(|pause| pause.stops(queue))
            && find.exists(params![now, queue.source, queue.consumer])?)
    };
    queues.iter().map(has_work).collect()
}

pub(crate) fn record_heartbeat(db: &Connection, now: i64, queues: &[Queue]) -> Result<()> {
    let mut record = db.prepare_cached(
        "INSERT INTO queues (last_heartbeat, source, consumer) VALUES (?1, ?2, ?3)
         ON CONFLICT DO UPDATE SET last_heartbeat = ?1",
    )?;
    for queue in queues {
        record.execute(params![now, queue.source, queue.consumer])?;
    }
    Ok(())
}

pub(crate) fn lease(db: &Connection, now: i64, request: &LeaseRequest) -> Result<Leases> {
    let pauses = pauses(db)?;
    let mut leases = Leases::default();
    let mut room = request.room_for_large_bodies;
    for ask in &request.asks {
        let Queue { source, consumer, .. } = &ask.queue;
        notice_due(db, now, &ask.queue)?;
        let mut ready = Ready {
            db,
            now,
            queue: &ask.queue,
            ttl: request.ttl,
            leases: &mut leases,
            room: &mut room,
            lacks_room: false,
        };
        let Some(rate) = ask.rate else {
            ask.share_out(&mut ready, &pauses, ask.max)?;
            continue;
        };
        let time = rows::valid(Timestamp::from_unix_micros(now))?;
        let paid_until = db
            .prepare_cached("SELECT paid_until FROM queues WHERE source = ? AND consumer = ?")?
            .query_row([source, consumer], |row| rows::time(row, "paid_until"))
            .optional()?
            .flatten();
        let count = ask.share_out(&mut ready, &pauses, ask.max.min(rate.room(paid_until, time)))?;
        db.prepare_cached(
            "INSERT INTO queues (paid_until, source, consumer) VALUES (?1, ?2, ?3)
             ON CONFLICT DO UPDATE SET paid_until = ?1",
        )?
        .execute(params![
            rate.pay(paid_until, time, count).unix_micros(),
            source,
            consumer
        ])?;
    }
    Ok(leases)
}

/// Makes the queue's timed jobs that are due ready, or parks them, oldest event first.
fn notice_due(db: &Connection, now: i64, queue: &Queue) -> Result<()> {
    let mut due = db
        .prepare_cached(concat!(
            "SELECT coalesce(event, position), position FROM events
             WHERE source = ?2 AND consumer = ?3 AND due_at <= ?1 AND ",
            is_timed!(),
            " ORDER BY due_at"
        ))?
        .query_map(params![now, queue.source, queue.consumer], |row| row.try_into())?
        .take(Ask::MAX_NOTICED)
        .collect::<Result<Vec<(i64, i64)>>>()?;
    due.sort_unstable();
    for (_, position) in due {
        turns::take_or_park(db, now, position)?;
    }
    Ok(())
}

struct Ready<'a> {
    db: &'a Connection,
    now: i64,
    queue: &'a Queue,
    ttl: Duration,
    leases: &'a mut Leases,
    room: &'a mut usize,
    /// A body did not fit, so this queue gives no more jobs.
    lacks_room: bool,
}

impl ReadyJobs for Ready<'_> {
    type Error = rusqlite::Error;

    fn first_lane(&mut self, from: Bound<&Lane>, to: Bound<&Lane>) -> Result<Option<Lane>> {
        // No lane's bytes are a prefix of another's, so a lane followed by a zero byte sorts after
        // that lane and before every later lane.
        let lowest = match from {
            Bound::Included(lane) => lane.as_bytes().to_vec(),
            Bound::Excluded(lane) => [lane.as_bytes(), &[0]].concat(),
            Bound::Unbounded => Vec::new(),
        };
        let first = (self.db)
            .prepare_cached(concat!(
                "SELECT lane FROM events WHERE is_parked = 0 AND source = ? AND consumer = ? AND lane >= ? AND ",
                is_waiting!(),
                " ORDER BY lane LIMIT 1"
            ))?
            .query_row(params![self.queue.source, self.queue.consumer, lowest], |row| row.get(0))
            .optional()?;
        Ok(first.map(Lane::from_bytes).filter(|lane| (from, to).contains(lane)))
    }

    fn lease(&mut self, lane: &Lane, retries: bool, max: usize) -> Result<usize> {
        let Self { db, now, queue, ttl, .. } = *self;
        let jobs = db
            .prepare_cached(concat!(
                "SELECT position, coalesce(event, position), attempts > 0 AND started_at IS NOT NULL AND ending IS NULL
                 FROM events WHERE is_parked = 0 AND source = ? AND consumer = ? AND lane = ? AND (attempts > 0 OR ending IS 'snoozed') = ? AND ",
                is_waiting!(),
                " ORDER BY coalesce(event, position)"
            ))?
            .query_map(params![queue.source, queue.consumer, lane.as_bytes(), retries], |row| row.try_into())?
            .take(max)
            .collect::<Result<Vec<(i64, i64, bool)>>>()?;
        // Unlike the body itself, its length is read without the pages that hold it.
        let mut measure =
            db.prepare_cached("SELECT length(body) FROM payloads WHERE position = ?")?;
        let mut load = db.prepare_cached(
            "SELECT source, tenant, account, id, type, occurred_at, received_at, verified_by, origin,
                    query, subject, headers, body
             FROM events LEFT JOIN payloads USING (position) WHERE position = ?",
        )?;
        let before = self.leases.jobs.len();
        for (position, event, interrupted) in jobs {
            let size: u32 = measure.query_row([event], |row| row.get(0))?;
            if self.lacks_room || !self.leases.take_room(self.room, size as usize) {
                self.lacks_room = true;
                break;
            }
            let event = load.query_row([event], |row| {
                Ok(Event::from_parts(rows::envelope(row)?, rows::valid(rows::payload(row)?)?))
            })?;
            let lease = jobs::start(db, now, position, ttl, Holder::Worker)?;
            self.leases.jobs.push(Leased::new(event, lease, interrupted));
        }
        Ok(self.leases.jobs.len() - before)
    }
}
