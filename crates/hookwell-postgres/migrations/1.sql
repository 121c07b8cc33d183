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
    position    bigint      PRIMARY KEY,
    received_at timestamptz NOT NULL,
    -- While running, this is the end of the lease.
    due_at      timestamptz,
    attempts    integer     NOT NULL,
    token       integer     NOT NULL,
    source      text        NOT NULL COLLATE "C",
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
-- LIMIT makes this a lookup. A merge join would read the queue from its start for every page.
FROM {schema}.events e
LEFT JOIN LATERAL (SELECT * FROM {schema}.queue WHERE position = e.position LIMIT 1) q ON true;

-- Opening refuses a server with this setting off, but a reload can turn it off later.
CREATE FUNCTION {schema}.commit_durably() RETURNS text LANGUAGE sql AS
$$ SELECT CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END $$;

-- Each call of the store is one call of a function below, and so one transaction and one round
-- trip. A batch claims keys in their order, and locks the queue in the order of positions, so that
-- two cannot deadlock unless an operator's retry comes between. The caller then tries again. Arrays
-- stand in for joins, for which the planner might read a whole backlog.

-- NULL for a key that is unknown.
CREATE FUNCTION {schema}.positions_of(keys bytea[]) RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT (SELECT position FROM events WHERE key = wanted) FROM unnest(keys) wanted);
END $$;

-- Returns a row for each event whose key was taken, by its place in the batch.
CREATE FUNCTION {schema}.insert(
    keys bytea[], sources text[], tenants bytea[], ids bytea[], types bytea[], occurred text[],
    received bigint[], verifiers text[], origins text[], states text[], ttls bigint[],
    headers bytea[], bodies bytea[]
) RETURNS TABLE (place bigint, claim text, lease_token integer, attempt integer)
LANGUAGE plpgsql {settings} AS $$
DECLARE
    now timestamptz := clock_timestamp();
    added integer[];
    first bigint;
BEGIN
    PERFORM commit_durably();
    WITH claimed AS (
        INSERT INTO events (key, position, source, tenant, id, type, occurred_at, received_at,
                            verified_by, origin, finished_at)
        SELECT keys[n], position, sources[n], tenants[n], ids[n], types[n], occurred[n],
               timestamptz 'epoch' + span(received[n]), verifiers[n], origins[n],
               CASE WHEN states[n] = 'ignored' THEN now END
        FROM (SELECT generate_series(1, cardinality(keys)) AS n, nextval('positions') AS position) batch
        ORDER BY keys[n]
        ON CONFLICT (key) DO NOTHING
        RETURNING position, received_at, array_position(keys, key) AS n
    ), stored AS (
        INSERT INTO payloads SELECT position, headers[n], bodies[n] FROM claimed
    ), queued AS (
        INSERT INTO queue
        SELECT position, received_at, now + span(ttls[n]), (states[n] = 'running')::integer,
               (states[n] = 'running')::integer, sources[n], states[n]
        FROM claimed WHERE states[n] <> 'ignored'
    )
    SELECT coalesce(array_agg(n), '{}') INTO added FROM claimed;
    IF cardinality(added) = cardinality(keys) THEN RETURN; END IF;

    FOR first, place IN
        SELECT * FROM unnest(positions_of(keys)) WITH ORDINALITY AS copy (position, n)
        WHERE n <> ALL (added) ORDER BY position
    LOOP
        claim := 'repeat';
        IF states[place] = 'pending' THEN
            UPDATE queue SET state = 'pending', attempts = 0, due_at = now
            WHERE position = first AND state = 'dead';
            IF FOUND THEN claim := 'new'; END IF;
        ELSIF states[place] = 'running' THEN
            UPDATE queue
            SET state = 'running', attempts = attempts + 1, token = token + 1, due_at = now + span(ttls[place])
            WHERE position = first AND NOT (state = 'running' AND due_at > now)
            RETURNING token, attempts INTO lease_token, attempt;
            IF FOUND THEN
                claim := 'leased';
            ELSIF (SELECT finished_at FROM events WHERE position = first) IS NULL THEN
                claim := 'busy';
            END IF;
        END IF;
        RETURN NEXT;
    END LOOP;

    -- A first copy can be visible here although no standby has it, if its wait for one was cut
    -- short. A repeat writes nothing and would wait for none, so give it something to commit.
    IF current_setting('synchronous_standby_names') <> '' THEN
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
            SELECT position, due_at, state, token, attempts FROM queue
            WHERE source = s.name AND due_at <= now
            ORDER BY due_at, position LIMIT most FOR UPDATE SKIP LOCKED
        ) q
        ORDER BY due_at, position LIMIT most
    ), leased AS (
        UPDATE queue
        SET state = 'running', attempts = attempts + 1, token = token + 1, due_at = now + span(ttl)
        WHERE position = ANY (ARRAY(SELECT position FROM due))
    )
    -- LIMIT makes each a lookup, whatever the statistics said when this was planned.
    SELECT e.source, e.tenant, e.id, e.type, e.occurred_at, micros(e.received_at), e.verified_by,
           e.origin, p.headers, p.body, due.token + 1, due.attempts + 1, due.state = 'running'
    FROM due,
         LATERAL (SELECT * FROM events WHERE position = due.position LIMIT 1) e,
         LATERAL (SELECT * FROM payloads WHERE position = due.position LIMIT 1) p
    ORDER BY due.due_at, due.position;
END $$;

-- Moves events out of the queue, and returns their positions. It takes those whose new state is
-- 'done', and those whose new state is 'ignored' if they have no token or are running under it.
CREATE FUNCTION {schema}.finish(positions bigint[], tokens integer[], states text[], firsts bytea[])
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
    moved bigint[];
    were {schema}.queue[];
BEGIN
    WITH removed AS (
        DELETE FROM queue
        WHERE position = ANY (positions) AND (
            SELECT states[n] = 'done'
                OR states[n] = 'ignored' AND (tokens[n] IS NULL OR state = 'running' AND token = tokens[n])
            FROM array_position(positions, position) n
        )
        RETURNING position, queue AS was
    )
    SELECT coalesce(array_agg(position), '{}'), array_agg(was) INTO moved, were FROM removed;

    UPDATE events
    SET (finished_at, state, duplicate_of, attempts, token, last_error) = (
        SELECT now, states[n], firsts[n], (was).attempts, (was).token, coalesce((was).last_error, last_error)
        FROM (SELECT array_position(positions, position) AS n, were[array_position(moved, position)] AS was OFFSET 0) its
    )
    WHERE position = ANY (moved);
    RETURN moved;
END $$;

CREATE FUNCTION {schema}.settle(
    keys bytea[], tokens integer[], states text[], delays bigint[], errors bytea[], firsts bytea[]
) RETURNS boolean[] LANGUAGE plpgsql {settings} AS $$
DECLARE
    positions bigint[] := positions_of(keys);
    changed bigint[];
BEGIN
    PERFORM commit_durably();
    IF states && '{pending,dead}' THEN
        PERFORM FROM queue WHERE position = ANY (positions) ORDER BY position FOR UPDATE;
        FOR n IN 1 .. cardinality(keys) LOOP
            CONTINUE WHEN states[n] NOT IN ('pending', 'dead');
            UPDATE queue SET state = states[n], due_at = clock_timestamp() + span(delays[n]), last_error = errors[n]
            WHERE position = positions[n] AND state = 'running' AND token = tokens[n];
            IF FOUND THEN changed := changed || positions[n]; END IF;
        END LOOP;
    END IF;
    changed := changed || finish(positions, tokens, states, firsts);
    RETURN ARRAY(SELECT (place = ANY (changed)) IS TRUE FROM unnest(positions) place);
END $$;

-- The last statement of a handler's own transaction. Unlike settle, it needs a live lease.
CREATE FUNCTION {schema}.complete(event bytea, lease integer)
RETURNS boolean LANGUAGE plpgsql {settings} AS $$
DECLARE
    place bigint := (SELECT position FROM events WHERE key = event);
BEGIN
    PERFORM commit_durably();
    -- If the handler's process freezes before COMMIT, these locks would hold up intake.
    PERFORM set_config('idle_in_transaction_session_timeout', '5s', true);
    PERFORM FROM queue
    WHERE position = place AND state = 'running' AND token = lease AND due_at > clock_timestamp() FOR UPDATE;
    IF NOT FOUND THEN RETURN false; END IF;
    -- By key, unlike finish. Neighbouring positions share an index page, and serializable handlers
    -- that read and write one page abort each other.
    WITH was AS (DELETE FROM queue WHERE position = place RETURNING *)
    UPDATE events e
    SET finished_at = clock_timestamp(), state = 'done', duplicate_of = NULL, attempts = was.attempts,
        token = was.token, last_error = coalesce(was.last_error, e.last_error)
    FROM was WHERE key = event;
    RETURN true;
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
    place bigint;
    retried bigint := 0;
BEGIN
    FOR place IN SELECT DISTINCT unnest(positions_of(keys)) ORDER BY 1 LOOP
        UPDATE queue SET state = 'pending', attempts = 0, due_at = clock_timestamp()
        WHERE position = place AND state <> 'running';
        IF NOT FOUND THEN
            WITH reopened AS (
                UPDATE events SET finished_at = NULL, duplicate_of = NULL
                -- IS TRUE keeps the planner off the index of all finished events.
                WHERE position = place AND (finished_at IS NOT NULL AND has_payload) IS TRUE AND origin <> 'test'
                RETURNING *
            )
            INSERT INTO queue
            SELECT position, received_at, clock_timestamp(), 0, token, source, 'pending' FROM reopened;
        END IF;
        retried := retried + FOUND::integer;
    END LOOP;
    RETURN retried;
END $$;

CREATE FUNCTION {schema}.erase(keys bytea[]) RETURNS bigint LANGUAGE plpgsql {settings} AS $$
DECLARE
    place bigint;
    erased bigint := 0;
BEGIN
    FOR place IN SELECT DISTINCT unnest(positions_of(keys)) ORDER BY 1 LOOP
        -- The queue's row first, as everywhere. Then the event's, so that no retry slips in.
        PERFORM FROM queue WHERE position = place FOR UPDATE;
        PERFORM FROM events WHERE position = place FOR UPDATE;
        CONTINUE WHEN NOT FOUND;
        PERFORM finish(ARRAY[place], '{}', '{ignored}', '{}');
        UPDATE events SET has_payload = false, last_error = NULL WHERE position = place;
        DELETE FROM payloads WHERE position = place;
        erased := erased + 1;
    END LOOP;
    RETURN erased;
END $$;
