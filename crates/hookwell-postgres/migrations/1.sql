-- IF NOT EXISTS would ask for the right to create schemas even when this one exists.
DO $$ BEGIN
    IF to_regnamespace('{schema}') IS NULL THEN CREATE SCHEMA {schema}; END IF;
END $$;

CREATE TABLE {schema}.format (version integer NOT NULL);
INSERT INTO {schema}.format VALUES (1);

CREATE SEQUENCE {schema}.positions;

-- One row for as long as an id is kept. A sender's text is bytea, because text cannot hold NUL.
CREATE TABLE {schema}.events (
    key          bytea       PRIMARY KEY,
    position     bigint      NOT NULL UNIQUE,
    source       text        NOT NULL,
    tenant       bytea,
    id           bytea       NOT NULL,
    type         bytea       NOT NULL,
    -- Text, because timestamptz has no nanoseconds.
    occurred_at  text,
    received_at  timestamptz NOT NULL,
    verified_by  text,
    origin       text        NOT NULL,
    has_payload  boolean     NOT NULL DEFAULT true,
    content      bytea,
    -- The rest holds once the event is done or ignored. Until then it has a row in the queue.
    finished_at  timestamptz,
    state        text        NOT NULL DEFAULT 'ignored',
    attempts     integer     NOT NULL DEFAULT 0,
    token        integer     NOT NULL DEFAULT 0,
    last_error   bytea,
    duplicate_of bytea
);
CREATE INDEX ON {schema}.events (has_payload, finished_at) WHERE finished_at IS NOT NULL;
CREATE UNIQUE INDEX ON {schema}.events (content) WHERE content IS NOT NULL;

CREATE TABLE {schema}.payloads (
    position bigint PRIMARY KEY,
    headers  bytea  NOT NULL,
    body     bytea  NOT NULL
);

-- Pending, running and dead events: few and narrow, so that vacuum keeps up with the workers.
CREATE TABLE {schema}.queue (
    key         bytea       PRIMARY KEY,
    position    bigint      NOT NULL,
    received_at timestamptz NOT NULL,
    -- While running, this is the end of the lease.
    due_at      timestamptz,
    attempts    integer     NOT NULL,
    token       integer     NOT NULL,
    source      text        NOT NULL,
    state       text        NOT NULL,
    last_error  bytea
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);
CREATE INDEX ON {schema}.queue (source, due_at, position) WHERE due_at IS NOT NULL;

-- The time of the newest change applied to each of the app's items, in nanoseconds.
CREATE TABLE {schema}.versions (
    item       bytea   PRIMARY KEY,
    changed_at numeric NOT NULL
);

-- Times and durations cross the wire as microseconds.
CREATE FUNCTION {schema}.micros(timestamptz) RETURNS bigint LANGUAGE sql STABLE AS
$$ SELECT (extract(epoch FROM $1) * 1000000)::bigint $$;

CREATE FUNCTION {schema}.span(bigint) RETURNS interval LANGUAGE sql IMMUTABLE AS
$$ SELECT $1 * interval '1 microsecond' $$;

CREATE VIEW {schema}.records AS
SELECT e.key, e.position, e.source, e.tenant, e.id, e.type, e.occurred_at, e.verified_by, e.origin,
       {schema}.micros(e.received_at) AS received_at,
       coalesce(q.state, e.state) AS state,
       coalesce(q.attempts, e.attempts) AS attempts,
       {schema}.micros(q.due_at) AS due_at,
       coalesce(q.last_error, e.last_error) AS last_error,
       e.has_payload, e.duplicate_of
FROM {schema}.events e LEFT JOIN {schema}.queue q USING (key);

-- Opening refuses a server with this setting off, but a reload can turn it off later.
CREATE FUNCTION {schema}.commit_durably() RETURNS text LANGUAGE sql AS
$$ SELECT CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END $$;

-- Each call of the store is one call of a function below, and so one transaction and one round
-- trip. Every batch takes its locks in the order of its keys, so that two cannot deadlock.

-- Returns a row for each event whose key was taken, by its place in the batch.
CREATE FUNCTION {schema}.insert(
    keys bytea[], sources text[], tenants bytea[], ids bytea[], types bytea[], occurred text[],
    received bigint[], verifiers text[], origins text[], states text[], ttls bigint[],
    headers bytea[], bodies bytea[]
) RETURNS TABLE (place bigint, claim text, lease_token integer, attempt integer)
LANGUAGE plpgsql {settings} AS $$
DECLARE
    now timestamptz := clock_timestamp();
    copy record;
BEGIN
    PERFORM commit_durably();
    FOR copy IN
        WITH batch AS MATERIALIZED (
            SELECT b.*, nextval('positions') AS position, timestamptz 'epoch' + span(b.at) AS received_at
            FROM unnest(keys, sources, tenants, ids, types, occurred, received, verifiers, origins,
                        states, ttls)
                 WITH ORDINALITY AS b (key, source, tenant, id, type, occurred_at, at, verified_by,
                                       origin, state, ttl, n)
        ), claimed AS (
            INSERT INTO events (key, position, source, tenant, id, type, occurred_at, received_at,
                                verified_by, origin, finished_at)
            SELECT key, position, source, tenant, id, type, occurred_at, received_at, verified_by,
                   origin, CASE WHEN state = 'ignored' THEN now END
            FROM batch ORDER BY key
            ON CONFLICT (key) DO NOTHING
            RETURNING position
        ), marked AS MATERIALIZED (
            SELECT *, position IN (SELECT position FROM claimed) AS is_new FROM batch
        ), stored AS (
            INSERT INTO payloads
            SELECT position, p.headers, p.body
            FROM marked JOIN unnest(headers, bodies) WITH ORDINALITY AS p (headers, body, n) USING (n)
            WHERE is_new
        ), queued AS (
            INSERT INTO queue
            SELECT key, position, received_at, now + span(ttl), (state = 'running')::integer,
                   (state = 'running')::integer, source, state
            FROM marked WHERE is_new AND state <> 'ignored'
        )
        SELECT n, key, state, ttl FROM marked WHERE NOT is_new ORDER BY key
    LOOP
        place := copy.n;
        claim := 'repeat';
        IF copy.state = 'pending' THEN
            UPDATE queue SET state = 'pending', attempts = 0, due_at = now
            WHERE key = copy.key AND state = 'dead';
            IF FOUND THEN claim := 'new'; END IF;
        ELSIF copy.state = 'running' THEN
            UPDATE queue
            SET state = 'running', attempts = attempts + 1, token = token + 1, due_at = now + span(copy.ttl)
            WHERE key = copy.key AND NOT (state = 'running' AND due_at > now)
            RETURNING token, attempts INTO lease_token, attempt;
            IF FOUND THEN
                claim := 'leased';
            ELSIF (SELECT finished_at FROM events WHERE key = copy.key) IS NULL THEN
                claim := 'busy';
            END IF;
        END IF;
        RETURN NEXT;
    END LOOP;

    -- A first copy can be visible here although no standby has it, if its wait for one was cut
    -- short. A repeat writes nothing and would wait for none, so give it something to commit.
    IF FOUND AND current_setting('synchronous_standby_names') <> '' THEN
        PERFORM pg_logical_emit_message(true, 'hookwell', '');
    END IF;
END $$;

CREATE FUNCTION {schema}.lease(sources text[], most bigint, ttl bigint)
RETURNS TABLE (
    source text, tenant bytea, id bytea, type bytea, occurred_at text, received_at bigint,
    verified_by text, origin text, headers bytea, body bytea,
    token integer, attempts integer, interrupted boolean
) LANGUAGE plpgsql {settings} AS $$
#variable_conflict use_column
DECLARE
    now timestamptz := clock_timestamp();
BEGIN
    RETURN QUERY
    WITH due AS MATERIALIZED (
        SELECT q.* FROM (SELECT DISTINCT unnest(sources) AS name) s, LATERAL (
            SELECT key, position, due_at, state FROM queue
            WHERE source = s.name AND due_at <= now
            ORDER BY due_at, position LIMIT most FOR UPDATE SKIP LOCKED
        ) q
        ORDER BY due_at, position LIMIT most
    ), leased AS (
        UPDATE queue
        SET state = 'running', attempts = attempts + 1, token = token + 1, due_at = now + span(ttl)
        WHERE key = ANY (ARRAY(SELECT key FROM due))
        RETURNING key, token, attempts
    )
    -- LIMIT makes each a lookup by key, whatever the statistics said when this was planned.
    SELECT e.source, e.tenant, e.id, e.type, e.occurred_at, micros(e.received_at), e.verified_by,
           e.origin, p.headers, p.body, leased.token, leased.attempts, due.state = 'running'
    FROM due JOIN leased USING (key),
         LATERAL (SELECT * FROM events WHERE key = due.key LIMIT 1) e,
         LATERAL (SELECT * FROM payloads WHERE position = due.position LIMIT 1) p
    ORDER BY due.due_at, due.position;
END $$;

-- Moves an event out of the queue. With a token, only if it is running under that lease.
CREATE FUNCTION {schema}.finish(event bytea, lease integer, outcome text, first bytea)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    was {schema}.queue;
BEGIN
    DELETE FROM queue WHERE key = event AND (lease IS NULL OR state = 'running' AND token = lease)
    RETURNING * INTO was;
    IF NOT FOUND THEN RETURN false; END IF;
    UPDATE events
    SET finished_at = clock_timestamp(), state = outcome, attempts = was.attempts, token = was.token,
        last_error = coalesce(was.last_error, last_error), duplicate_of = first
    WHERE key = event;
    RETURN true;
END $$;

CREATE FUNCTION {schema}.settle(
    keys bytea[], tokens integer[], states text[], delays bigint[], errors bytea[], firsts bytea[]
) RETURNS boolean[] LANGUAGE plpgsql {settings} AS $$
DECLARE
    changed boolean[] := array_fill(false, ARRAY[cardinality(keys)]);
    r record;
BEGIN
    PERFORM commit_durably();
    FOR r IN
        SELECT * FROM unnest(keys, tokens, states, delays, errors, firsts)
                      WITH ORDINALITY AS r (key, token, state, delay, error, first, n)
        ORDER BY key
    LOOP
        IF r.state IN ('done', 'ignored') THEN
            changed[r.n] := finish(r.key, CASE WHEN r.state = 'ignored' THEN r.token END, r.state, r.first);
        ELSE
            UPDATE queue SET state = r.state, due_at = clock_timestamp() + span(r.delay), last_error = r.error
            WHERE key = r.key AND state = 'running' AND token = r.token;
            changed[r.n] := FOUND;
        END IF;
    END LOOP;
    RETURN changed;
END $$;

-- The last statement of a handler's own transaction. Unlike settle, it needs a live lease.
CREATE FUNCTION {schema}.complete(event bytea, lease integer)
RETURNS boolean LANGUAGE plpgsql {settings} AS $$
BEGIN
    PERFORM commit_durably();
    -- If the handler's process freezes before COMMIT, these locks would hold up intake.
    PERFORM set_config('idle_in_transaction_session_timeout', '5s', true);
    PERFORM FROM queue WHERE key = event AND due_at > clock_timestamp() FOR UPDATE;
    IF NOT FOUND THEN RETURN false; END IF;
    RETURN finish(event, lease, 'done', NULL);
END $$;

CREATE FUNCTION {schema}.claim_content(event bytea, wanted bytea)
RETURNS bytea LANGUAGE plpgsql {settings} AS $$
DECLARE
    first bytea;
BEGIN
    LOOP
        SELECT id INTO first FROM events WHERE content = wanted AND key <> event;
        IF FOUND THEN RETURN first; END IF;
        BEGIN
            UPDATE events SET content = wanted WHERE key = event AND content IS DISTINCT FROM wanted;
            RETURN NULL;
        EXCEPTION WHEN unique_violation THEN
            -- Another event has just taken it. Look again, which needs a new snapshot.
            IF current_setting('transaction_isolation') <> 'read committed' THEN
                RAISE serialization_failure;
            END IF;
        END;
    END LOOP;
END $$;

CREATE FUNCTION {schema}.prune(keep_ids bigint, keep_bodies bigint, most bigint)
RETURNS bigint LANGUAGE plpgsql {settings} AS $$
DECLARE
    now timestamptz := clock_timestamp();
    emptied bigint[] := ARRAY(
        SELECT position FROM events WHERE has_payload AND finished_at <= now - span(keep_bodies)
        ORDER BY has_payload, finished_at LIMIT most FOR UPDATE SKIP LOCKED
    );
    gone bigint[];
BEGIN
    DELETE FROM payloads WHERE position = ANY (emptied);
    UPDATE events SET has_payload = false, last_error = NULL WHERE position = ANY (emptied);
    gone := ARRAY(
        SELECT position FROM events WHERE NOT has_payload AND finished_at <= now - span(keep_ids)
        ORDER BY has_payload, finished_at LIMIT most FOR UPDATE SKIP LOCKED
    );
    DELETE FROM events WHERE position = ANY (gone);
    RETURN cardinality(emptied) + cardinality(gone);
END $$;

CREATE FUNCTION {schema}.retry(keys bytea[]) RETURNS bigint LANGUAGE plpgsql {settings} AS $$
DECLARE
    event bytea;
    retried bigint := 0;
BEGIN
    FOR event IN SELECT DISTINCT unnest(keys) ORDER BY 1 LOOP
        UPDATE queue SET state = 'pending', attempts = 0, due_at = clock_timestamp()
        WHERE key = event AND state <> 'running';
        IF NOT FOUND THEN
            WITH reopened AS (
                UPDATE events SET finished_at = NULL, duplicate_of = NULL
                WHERE key = event AND finished_at IS NOT NULL AND has_payload AND origin <> 'test'
                RETURNING *
            )
            INSERT INTO queue
            SELECT key, position, received_at, clock_timestamp(), 0, token, source, 'pending' FROM reopened;
        END IF;
        retried := retried + FOUND::integer;
    END LOOP;
    RETURN retried;
END $$;

CREATE FUNCTION {schema}.erase(keys bytea[]) RETURNS bigint LANGUAGE plpgsql {settings} AS $$
DECLARE
    event bytea;
    place bigint;
    erased bigint := 0;
BEGIN
    FOR event IN SELECT DISTINCT unnest(keys) ORDER BY 1 LOOP
        -- The queue's row first, as everywhere. Then the event's, so that no retry slips in.
        PERFORM FROM queue WHERE key = event FOR UPDATE;
        SELECT position INTO place FROM events WHERE key = event FOR UPDATE;
        CONTINUE WHEN NOT FOUND;
        PERFORM finish(event, NULL, 'ignored', NULL);
        UPDATE events SET has_payload = false, last_error = NULL WHERE key = event;
        DELETE FROM payloads WHERE position = place;
        erased := erased + 1;
    END LOOP;
    RETURN erased;
END $$;
