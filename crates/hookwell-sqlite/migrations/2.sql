-- A row of `events` is now a job. An event's first job shares the event's row, and each of its other jobs has a row
-- whose `event` is the position of that first row.
--
-- Nothing is renamed or dropped that format 1 writes to. A process that opened the file before this migration goes
-- on storing events, and reports on those that it is handling.

-- SQLite checks every row of a STRICT table for each column that is added, which would keep intake
-- out for half a second for each column and million events.
-- So the table is not STRICT while they are added.
PRAGMA writable_schema = ON;
UPDATE sqlite_schema SET sql = replace(sql, ') STRICT', ')') WHERE name = 'events';
PRAGMA writable_schema = RESET;

-- Of the event. The query and the subject go with the payload, and are here for listings.
ALTER TABLE events ADD COLUMN account TEXT;
ALTER TABLE events ADD COLUMN query TEXT;
ALTER TABLE events ADD COLUMN subject TEXT;
ALTER TABLE events ADD COLUMN repeats INTEGER DEFAULT 0;
ALTER TABLE events ADD COLUMN jobs INTEGER DEFAULT 1;

-- Of the job. A pending job is timed while it has a due_at, and otherwise parked or ready.
ALTER TABLE events ADD COLUMN event INTEGER;
ALTER TABLE events ADD COLUMN consumer TEXT DEFAULT '';
-- NULL for a job that format 1 stored, until it is found due. Empty once the payload is dropped.
ALTER TABLE events ADD COLUMN lane BLOB;
ALTER TABLE events ADD COLUMN turn BLOB;
ALTER TABLE events ADD COLUMN holds_turn INTEGER DEFAULT 0;
ALTER TABLE events ADD COLUMN is_parked INTEGER DEFAULT 0;
-- When its delay or its lease began. If due_at is 0 or NULL, it is when the job became due.
ALTER TABLE events ADD COLUMN scheduled_at INTEGER;
-- What sets off its next attempt, unless that is its arrival or a retry.
ALTER TABLE events ADD COLUMN next_cause TEXT;
ALTER TABLE events ADD COLUMN reruns INTEGER DEFAULT 0;
-- The key of the job in duplicate_of, while this one has its payload.
ALTER TABLE events ADD COLUMN first_key BLOB;
-- Set if another job of its event finishes later. Pruning then goes by that job's finish time.
ALTER TABLE events ADD COLUMN is_outlived INTEGER;

-- Of the job's latest attempt.
ALTER TABLE events ADD COLUMN started_token INTEGER;
ALTER TABLE events ADD COLUMN is_guarded INTEGER DEFAULT 0;
ALTER TABLE events ADD COLUMN cause TEXT;
ALTER TABLE events ADD COLUMN started_at INTEGER;
ALTER TABLE events ADD COLUMN ended_at INTEGER;
ALTER TABLE events ADD COLUMN ending TEXT;

PRAGMA writable_schema = ON;
UPDATE sqlite_schema SET sql = sql || ' STRICT' WHERE name = 'events';
PRAGMA writable_schema = RESET;

-- Makes first attempts with a future due_at due now. The rest of a backlog is due already, and rewriting it would
-- block intake for long.
UPDATE events SET scheduled_at = due_at, due_at = 0
WHERE due_at > unixepoch('subsec') * 1000000 AND attempts = 0;
-- A test has a key of its own: see EventKey::for_test.
UPDATE events SET key = CAST(substr(key, 9) || substr(key, 1, 8) AS BLOB) WHERE origin = 'test';

DROP INDEX events_due;
DROP INDEX events_dead;
DROP INDEX events_finished;
-- Every job is in one of these four, unless it is outlived.
CREATE INDEX events_timed ON events (source, consumer, due_at)
WHERE due_at IS NOT NULL AND (state = 'pending' OR NOT is_guarded);
CREATE INDEX events_waiting ON events (is_parked, source, consumer, lane, attempts > 0 OR ending IS 'snoozed',
    coalesce(event, position))
WHERE state = 'pending' AND due_at IS NULL;
CREATE INDEX events_dead_or_guarded ON events (source) WHERE state = 'dead' OR state = 'running' AND is_guarded;
CREATE INDEX events_finished ON events (has_payload, source, finished_at)
WHERE finished_at IS NOT NULL AND is_outlived IS NOT 1;

CREATE INDEX events_turns ON events (turn, holds_turn, is_parked, coalesce(event, position)) WHERE turn IS NOT NULL;
CREATE INDEX events_failed ON events (coalesce(event, position))
WHERE finished_at IS NULL AND (last_error IS NOT NULL OR state = 'running' AND is_guarded);
CREATE INDEX events_received ON events (received_at);
CREATE INDEX events_tenants ON events (source, tenant) WHERE tenant IS NOT NULL;
CREATE INDEX events_duplicates ON events (first_key) WHERE first_key IS NOT NULL;

-- Format 1 knows nothing of turns, consumers or subjects, so it may neither lease nor drop a payload.
CREATE TRIGGER no_lease_by_format_1 BEFORE UPDATE OF token ON events WHEN new.started_token IS NOT new.token
BEGIN SELECT raise(ABORT, 'the inbox has format 2 now: upgrade hookwell'); END;
CREATE TRIGGER no_pruning_by_format_1 BEFORE UPDATE OF has_payload ON events WHEN new.lane IS NOT x''
BEGIN SELECT raise(ABORT, 'the inbox has format 2 now: upgrade hookwell'); END;

-- The attempts before each job's latest.
CREATE TABLE attempts (
    position   INTEGER NOT NULL,
    token      INTEGER NOT NULL,
    cause      TEXT    NOT NULL,
    started_at INTEGER NOT NULL,
    ended_at   INTEGER,
    ending     TEXT,
    last_error TEXT,
    PRIMARY KEY (position, token)
) STRICT, WITHOUT ROWID;

CREATE TABLE queues (
    source         TEXT NOT NULL,
    consumer       TEXT NOT NULL,
    -- See Rate.
    paid_until     INTEGER,
    last_heartbeat INTEGER,
    PRIMARY KEY (source, consumer)
) STRICT, WITHOUT ROWID;

-- Turns that nobody holds, and until when a handler of theirs may still be running.
CREATE TABLE fences (turn BLOB PRIMARY KEY, busy_until INTEGER NOT NULL) STRICT, WITHOUT ROWID;

CREATE TABLE pauses (source TEXT NOT NULL, consumer TEXT, tenant TEXT, account TEXT) STRICT;

-- Each source's retention, in microseconds.
CREATE TABLE sources (
    name        TEXT PRIMARY KEY,
    keep_ids    INTEGER,
    keep_bodies INTEGER,
    time_window INTEGER
) STRICT;

-- AUTOINCREMENT, because an operator names a refusal by its position.
CREATE TABLE refusals (
    position    INTEGER PRIMARY KEY AUTOINCREMENT,
    source      TEXT    NOT NULL,
    state       TEXT    NOT NULL,
    received_at INTEGER NOT NULL,
    expires_at  INTEGER NOT NULL,
    size        INTEGER NOT NULL,
    facts       TEXT    NOT NULL
) STRICT;
CREATE INDEX refusals_listed ON refusals (source);
CREATE INDEX refusals_counted ON refusals (source, state, position, size);

-- A separate table, so that revising a refusal does not write its body again.
CREATE TABLE refused_requests (position INTEGER PRIMARY KEY, request BLOB NOT NULL) STRICT;
CREATE TRIGGER request_goes_with_refusal AFTER DELETE ON refusals
BEGIN DELETE FROM refused_requests WHERE position = old.position; END;

CREATE TABLE figures (
    kind       TEXT    NOT NULL,
    name       TEXT    NOT NULL,
    value      INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    PRIMARY KEY (kind, name)
) STRICT, WITHOUT ROWID;
CREATE INDEX figures_expiring ON figures (expires_at);

-- One row: see ClockWatch.
CREATE TABLE clock (
    trusted       INTEGER NOT NULL,
    doubted_first INTEGER,
    doubted_last  INTEGER
) STRICT;
INSERT INTO clock (trusted) VALUES (CAST(unixepoch('subsec') * 1000000 AS INTEGER));
