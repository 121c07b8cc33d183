-- A row of `events` is now a job. An event's first job shares the event's row, and each of its other jobs has a row
-- whose `event` is the position of that first row. An unfinished job also has a row in `queue`.
--
-- A process of format 1 may be running. It goes on storing events, and reports on those that it is
-- handling, through the functions in format_1.sql. It can no longer lease, prune or change anything.

-- The calls of format 1 lock these tables in several orders. This block waits only briefly, and releases all its
-- locks before it tries again. So it cannot deadlock with those calls, or make them queue behind a long backup.
DO $$
DECLARE
    usual text := current_setting('lock_timeout');
BEGIN
    PERFORM set_config('lock_timeout', '200ms', true);
    LOOP
        BEGIN
            LOCK {schema}.events, {schema}.queue, {schema}.records;
            EXIT;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM pg_sleep(0.5);
        END;
    END LOOP;
    PERFORM set_config('lock_timeout', usual, true);
END $$;

-- `version` is that of the tables. `functions` is the latest version of the functions that is installed.
ALTER TABLE {schema}.format ADD functions integer NOT NULL DEFAULT 1;
UPDATE {schema}.format SET version = 2;

-- Tools that copy a database set only the sequences that belong to a column.
ALTER SEQUENCE {schema}.positions OWNED BY {schema}.events.position;

ALTER TABLE {schema}.events
    -- Of the event. The query and the subject go with the payload, and are here for listings.
    ADD account     bytea,
    ADD query       bytea,
    ADD subject     bytea,
    ADD jobs        smallint NOT NULL DEFAULT 1,
    -- Of the job.
    ADD event       bigint,
    ADD consumer    text     NOT NULL DEFAULT '',
    ADD turn        bytea,
    -- The key of the job in duplicate_of, while this one has its payload.
    ADD first_key   bytea,
    -- Set if another job of its event finishes later. Pruning then goes by that job's finish time.
    ADD is_outlived boolean  NOT NULL DEFAULT false,
    -- As in the queue, once it has finished.
    ADD reruns      integer  NOT NULL DEFAULT 0,
    ADD cause       text,
    ADD started_at  timestamptz,
    ADD ended_at    timestamptz,
    ADD ending      text;

-- A pending job is timed while it has a due_at, and otherwise parked or ready. See complete_v1 for a row whose
-- state is 'done'.
ALTER TABLE {schema}.queue
    ADD event        bigint,
    ADD consumer     text    NOT NULL DEFAULT '' COLLATE "C",
    -- NULL for a job that format 1 stored, until it is found due.
    ADD lane         bytea,
    ADD turn         bytea,
    -- The length of its event's body. A timed job may not have it until it is found due.
    ADD size         integer,
    ADD is_parked    boolean NOT NULL DEFAULT false,
    -- When its delay or its lease began. If due_at is 'epoch' or NULL, it is when the job became due.
    ADD scheduled_at timestamptz,
    -- What sets off its next attempt, unless that is its arrival or a retry.
    ADD next_cause   text,
    ADD reruns       integer NOT NULL DEFAULT 0,
    -- Of its latest attempt.
    ADD is_guarded   boolean NOT NULL DEFAULT false,
    ADD cause        text,
    ADD started_at   timestamptz,
    ADD ended_at     timestamptz,
    ADD ending       text;

-- Makes first attempts with a future due_at due now. The rest of a backlog is due already, and rewriting it would
-- block intake for long.
UPDATE {schema}.queue SET scheduled_at = due_at, due_at = 'epoch' WHERE due_at > now() AND attempts = 0;
-- A test has a key of its own: see EventKey::for_test.
UPDATE {schema}.events SET key = substr(key, 9) || substr(key, 1, 8) WHERE origin = 'test';

DROP INDEX {schema}.events_has_payload_finished_at_idx, {schema}.queue_source_due_at_position_idx;
CREATE INDEX ON {schema}.events (has_payload, source, finished_at) WHERE finished_at IS NOT NULL AND NOT is_outlived;
CREATE INDEX ON {schema}.events (received_at) INCLUDE (position);
-- Hashed, since an entry of an index is limited in length.
CREATE INDEX ON {schema}.events (source, sha256(tenant)) WHERE tenant IS NOT NULL;
CREATE INDEX ON {schema}.events (first_key) WHERE first_key IS NOT NULL;
CREATE INDEX ON {schema}.events (substr(turn, 1, 8), position) WHERE subject IS NOT NULL;

-- See ReadyJobs::lease.
CREATE FUNCTION {schema}.is_retry(attempts integer, ending text) RETURNS boolean LANGUAGE sql IMMUTABLE AS
$$ SELECT attempts > 0 OR ending IS NOT DISTINCT FROM 'snoozed' $$;

-- Timed, ready, parked, and the rest.
CREATE INDEX queue_timed ON {schema}.queue (source, consumer, due_at) WHERE due_at IS NOT NULL AND NOT is_guarded;
CREATE INDEX queue_ready
ON {schema}.queue (source, consumer, lane, {schema}.is_retry(attempts, ending), coalesce(event, position))
WHERE state = 'pending' AND due_at IS NULL AND NOT is_parked;
CREATE INDEX ON {schema}.queue (turn, coalesce(event, position)) WHERE is_parked AND due_at IS NULL;
CREATE INDEX ON {schema}.queue (source) WHERE state = 'dead' OR is_guarded;
-- Jobs that may have failed. It includes a guard's running job, which dies with no write when its lease expires.
CREATE INDEX ON {schema}.queue (coalesce(event, position)) WHERE last_error IS NOT NULL OR is_guarded;

-- The position of the job that holds each turn. Parking a job and passing a turn on both lock this
-- row, so a job cannot be parked just after the holder has looked for one.
CREATE TABLE {schema}.turns (
    turn       bytea PRIMARY KEY,
    holder     bigint,
    -- With no holder, until when a handler of the turn may still be running.
    busy_until timestamptz
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);
CREATE INDEX ON {schema}.turns (busy_until) WHERE holder IS NULL;

-- How many copies of an event came after the first. The count has its own table, because a write to the event's row
-- would abort a handler's transaction whose isolation is stricter than READ COMMITTED.
CREATE TABLE {schema}.repeats (
    position bigint PRIMARY KEY,
    copies   bigint NOT NULL
);

-- The attempts before each job's latest.
CREATE TABLE {schema}.attempts (
    position   bigint,
    token      integer,
    cause      text        NOT NULL,
    started_at timestamptz NOT NULL,
    ended_at   timestamptz,
    ending     text,
    last_error bytea,
    PRIMARY KEY (position, token)
);

-- See Rate.
CREATE TABLE {schema}.rates (
    source     text,
    consumer   text,
    paid_until timestamptz NOT NULL,
    PRIMARY KEY (source, consumer)
);

CREATE TABLE {schema}.workers (
    source         text,
    consumer       text,
    last_heartbeat timestamptz NOT NULL,
    PRIMARY KEY (source, consumer)
);

CREATE TABLE {schema}.pauses (
    -- A hash of the other columns, any but the first of which may be NULL.
    scope    bytea PRIMARY KEY,
    source   text  NOT NULL,
    consumer text,
    tenant   bytea,
    account  bytea
);

-- Each source's retention, in microseconds.
CREATE TABLE {schema}.sources (
    name        text PRIMARY KEY,
    keep_ids    bigint,
    keep_bodies bigint,
    time_window bigint
);

CREATE TABLE {schema}.refusals (
    position    bigint      PRIMARY KEY GENERATED BY DEFAULT AS IDENTITY,
    source      text        NOT NULL,
    state       text        NOT NULL,
    received_at bigint      NOT NULL,
    expires_at  timestamptz NOT NULL,
    size        bigint      NOT NULL,
    -- JSON. It is not text, which in a database that is not in UTF-8 cannot hold every character.
    facts       bytea       NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = false);
CREATE INDEX ON {schema}.refusals (source, position);

-- A separate table, so that counting refusals does not read their bodies.
CREATE TABLE {schema}.refused_requests (
    position bigint PRIMARY KEY,
    request  bytea  NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = false);

CREATE TABLE {schema}.figures (
    kind       text,
    name       bytea,
    value      bigint      NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (kind, name)
);
CREATE INDEX ON {schema}.figures (expires_at);

-- One row: see ClockWatch. It has a key so that logical replication can follow its updates.
CREATE TABLE {schema}.clock (
    one           boolean     PRIMARY KEY DEFAULT true,
    trusted       timestamptz NOT NULL,
    doubted_first timestamptz,
    doubted_last  timestamptz
);
INSERT INTO {schema}.clock (trusted) VALUES (now());

-- Roles that were given rights on the old tables get the same on the new ones.
DO $$
DECLARE
    given record;
BEGIN
    FOR given IN SELECT (aclexplode(relacl)).* FROM pg_class WHERE oid = '{schema}.events'::regclass LOOP
        EXECUTE format('GRANT %s ON {schema}.turns, {schema}.repeats, {schema}.attempts, {schema}.rates, {schema}.workers,
                        {schema}.pauses, {schema}.sources, {schema}.clock, {schema}.refusals,
                        {schema}.refused_requests, {schema}.figures TO %s', given.privilege_type,
                       CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END);
    END LOOP;
END $$;

CREATE FUNCTION {schema}.instant(bigint) RETURNS timestamptz LANGUAGE sql STABLE AS
$$ SELECT timestamptz 'epoch' + $1 * interval '1 microsecond' $$;

-- The state of a queued job, whose lease may have expired.
CREATE FUNCTION {schema}.state_now(q {schema}.queue) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN q.state <> 'running' OR q.due_at > statement_timestamp() THEN q.state
                WHEN q.is_guarded THEN 'dead' ELSE 'pending' END
$$;

-- The finish time to record: now, or the trusted time if that is later. See Store::prune.
CREATE FUNCTION {schema}.finishing_time() RETURNS timestamptz LANGUAGE plpgsql AS $$
BEGIN
    RETURN greatest(clock_timestamp(), (SELECT trusted FROM clock WHERE one));
END $$;

-- Encodes a tenant or an account as one half of a Lane.
CREATE FUNCTION {schema}.lane_part(name bytea) RETURNS bytea LANGUAGE sql IMMUTABLE AS
$$ SELECT coalesce(set_byte('\x00', 0, least(length(name), 255)) || substr(name, 1, 255), '\x00') $$;

-- The keys of an event's jobs differ only in their last byte: see EventKey::for_job.
CREATE FUNCTION {schema}.is_of_same_event(key bytea, other bytea) RETURNS boolean LANGUAGE sql IMMUTABLE AS
$$ SELECT key BETWEEN set_byte(other, 15, 0) AND set_byte(other, 15, 255) $$;

-- One row for each job.
CREATE OR REPLACE VIEW {schema}.records AS
SELECT e.key, e.position, e.source, e.tenant, e.id, e.type, e.occurred_at, e.verified_by, e.origin,
       {schema}.micros(e.received_at) AS received_at,
       coalesce(q.state_now, e.state) AS state,
       coalesce(q.attempts, e.attempts) AS attempts,
       {schema}.micros(CASE WHEN q.due_at > 'epoch' THEN q.due_at WHEN q.state = 'pending' THEN q.scheduled_at END) AS due_at,
       coalesce(q.last_error, e.last_error) AS last_error,
       e.has_payload, e.duplicate_of, e.account, e.query, e.subject, e.jobs, e.event, e.consumer,
       coalesce((SELECT copies FROM {schema}.repeats WHERE position = e.position), 0) AS repeats,
       coalesce(q.token, e.token) AS token,
       q.is_parked IS TRUE AS is_parked,
       {schema}.micros(e.finished_at) AS finished_at,
       (q.state_now <> q.state) IS TRUE AS has_expired_lease,
       coalesce(q.cause, e.cause) AS cause,
       {schema}.micros(coalesce(q.started_at, e.started_at)) AS started_at,
       {schema}.micros(coalesce(q.ended_at, e.ended_at)) AS ended_at,
       coalesce(q.ending, e.ending) AS ending
-- LIMIT makes this a lookup. A merge join would read the queue from its start for every page.
FROM {schema}.events e
LEFT JOIN LATERAL (
    SELECT *, {schema}.state_now(queue) FROM {schema}.queue WHERE position = e.position AND state <> 'done' LIMIT 1
) q ON true;

DROP FUNCTION {schema}.insert, {schema}.lease, {schema}.finish, {schema}.settle, {schema}.complete,
    {schema}.claim_content, {schema}.prune, {schema}.retry, {schema}.erase;
