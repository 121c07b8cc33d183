//! Which job of a subject may run. The rules are in the docs of `hookwell::store`.

use hookwell::store::Lane;
use rusqlite::{Connection, OptionalExtension, Result, params};

/// Whether an unfinished job holds `turn`. A job that finishes with no follower keeps its
/// `holds_turn` flag, which saves writing a page of the index for most events. This function clears
/// that stale flag when the next job wants the turn.
pub(crate) fn is_held(db: &Connection, turn: &[u8]) -> Result<bool> {
    let holder: Option<(i64, bool)> = db
        .prepare_cached("SELECT position, finished_at IS NOT NULL FROM events WHERE turn = ? AND holds_turn = 1")?
        .query_row([turn], |row| row.try_into())
        .optional()?;
    match holder {
        Some((position, true)) => let_go(db, position).map(|()| false),
        holder => Ok(holder.is_some()),
    }
}

/// Leaves the job neither holding a turn nor parked.
pub(crate) fn let_go(db: &Connection, position: i64) -> Result<()> {
    db.prepare_cached("UPDATE events SET holds_turn = 0, is_parked = 0 WHERE position = ? AND (holds_turn OR is_parked)")?
        .execute([position])
        .map(drop)
}

/// Makes a timed job that is due ready, or parks it.
pub(crate) fn take_or_park(db: &Connection, now: i64, position: i64) -> Result<()> {
    let (wanted_turn, tenant): (Option<Vec<u8>>, Option<String>) = db
        .prepare_cached(
            "SELECT iif(holds_turn, NULL, turn), tenant FROM events WHERE position = ?",
        )?
        .query_row([position], |row| row.try_into())?;
    let is_parked = wanted_turn.as_ref().map_or(Ok(false), |turn| is_held(db, turn))?;
    // A job of format 1 gets its lane here, and an attempt if its lease has expired.
    db.prepare_cached(
        "UPDATE events
         SET is_parked = ?2, holds_turn = turn IS NOT NULL AND NOT ?2, lane = coalesce(lane, ?3),
             started_at = coalesce(started_at, iif(state = 'running', due_at, NULL)),
             cause = coalesce(cause, iif(state = 'running', 'retry', NULL)),
             state = 'pending', scheduled_at = iif(due_at, due_at, scheduled_at), due_at = NULL
         WHERE position = ?1",
    )?
    .execute(params![position, is_parked, Lane::new(tenant.as_deref(), None).as_bytes()])?;
    wanted_turn
        .filter(|_| !is_parked)
        .map_or(Ok(()), |turn| wait_out_fence(db, now, position, &turn))
}

/// For a job that has just taken a free turn: keeps the job parked for as long as a handler of the
/// turn's previous holder may still be running.
pub(crate) fn wait_out_fence(db: &Connection, now: i64, position: i64, turn: &[u8]) -> Result<()> {
    let mut find =
        db.prepare_cached("SELECT busy_until FROM fences WHERE turn = ? AND busy_until > ?")?;
    match find.query_row(params![turn, now], |row| row.get(0)).optional()? {
        Some(end) => hold(db, now, position, Some(end)),
        None => Ok(()),
    }
}

fn hold(db: &Connection, now: i64, position: i64, not_before: Option<i64>) -> Result<()> {
    db.prepare_cached(
        "UPDATE events
         SET holds_turn = 1, is_parked = ?3 IS NOT NULL, due_at = ?3, scheduled_at = iif(?3, ?1, scheduled_at)
         WHERE position = ?2",
    )?
    .execute(params![now, position, not_before])
    .map(drop)
}

/// If the job holds a turn, gives it to the oldest parked job. If the job at `position` is running,
/// the new holder waits until that lease ends. The job at `position` is no longer parked
/// afterwards.
pub(crate) fn pass_on(db: &Connection, now: i64, position: i64) -> Result<()> {
    let held: Option<(Vec<u8>, Option<i64>)> = db
        .prepare_cached(
            "SELECT turn, iif(due_at > ?1 AND (is_parked OR state = 'running'), due_at, NULL)
             FROM events WHERE position = ?2 AND holds_turn",
        )?
        .query_row([now, position], |row| row.try_into())
        .optional()?;
    if let Some((turn, not_before)) = held {
        wake_follower(db, now, &turn, not_before)?;
    }
    let_go(db, position)
}

/// Gives a turn to its oldest parked job, and returns whether there is one. If there is none,
/// `not_before` is stored as a fence for the next job that takes the turn.
pub(crate) fn wake_follower(
    db: &Connection,
    now: i64,
    turn: &[u8],
    not_before: Option<i64>,
) -> Result<bool> {
    let follower: Option<i64> = db
        .prepare_cached(
            "SELECT position FROM events WHERE turn = ? AND holds_turn = 0 AND is_parked = 1
             ORDER BY coalesce(event, position) LIMIT 1",
        )?
        .query_row([turn], |row| row.get(0))
        .optional()?;
    match (follower, not_before) {
        (Some(follower), _) => hold(db, now, follower, not_before)?,
        (None, Some(end)) => {
            _ = db
                .prepare_cached("REPLACE INTO fences VALUES (?, ?)")?
                .execute(params![turn, end])?
        }
        (None, None) => {}
    }
    Ok(follower.is_some())
}
