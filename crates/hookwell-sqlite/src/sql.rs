//! Pieces of SQL that several statements share. In each, `?1` is the time.

/// A job's state, given that its lease may have expired.
macro_rules! state_now {
    () => {
        "CASE WHEN state = 'running' AND due_at <= ?1 THEN iif(is_guarded, 'dead', 'pending') ELSE state END"
    };
}

/// The finish time to record: now, or the trusted time if that is later. See `Store::prune`.
macro_rules! finishing_time {
    () => {
        "(SELECT max(?1, trusted) FROM clock)"
    };
}

// SQLite uses a partial index only for a statement that repeats its condition.

macro_rules! is_timed {
    () => {
        "due_at IS NOT NULL AND (state = 'pending' OR NOT is_guarded)"
    };
}

macro_rules! is_waiting {
    () => {
        "state = 'pending' AND due_at IS NULL"
    };
}

macro_rules! is_dead_or_guarded {
    () => {
        "(state = 'dead' OR state = 'running' AND is_guarded)"
    };
}

/// Includes a guard's running job, because that job dies with no write when its lease expires.
macro_rules! may_have_failed {
    () => {
        "finished_at IS NULL AND (last_error IS NOT NULL OR state = 'running' AND is_guarded)"
    };
}

macro_rules! is_last_finished {
    () => {
        "finished_at IS NOT NULL AND is_outlived IS NOT 1"
    };
}

pub(crate) use {
    finishing_time, is_dead_or_guarded, is_last_finished, is_timed, is_waiting, may_have_failed,
    state_now,
};
