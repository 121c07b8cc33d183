-- Pruning, and what operators do to events and their jobs.

-- Every source with events. Each has a job in a part of an index that is ordered by source, so
-- each step from one source to the next is a look-up. A source may be returned more than once.
CREATE FUNCTION {schema}.sources_with_events_v1() RETURNS SETOF text LANGUAGE plpgsql {settings} AS $$
DECLARE
    part text;
BEGIN
    FOREACH part IN ARRAY ARRAY[
        'queue WHERE due_at IS NOT NULL AND NOT is_guarded',
        'queue WHERE state = ''pending'' AND due_at IS NULL AND NOT is_parked',
        'queue WHERE (state = ''dead'' OR is_guarded)',
        'events WHERE finished_at IS NOT NULL AND NOT is_outlived AND has_payload',
        'events WHERE finished_at IS NOT NULL AND NOT is_outlived AND NOT has_payload'
    ] LOOP
        RETURN QUERY EXECUTE format(
            'WITH RECURSIVE found (name) AS (
                 (SELECT source FROM %1$s ORDER BY source LIMIT 1)
                 UNION ALL
                 SELECT (SELECT source FROM %1$s AND source > name ORDER BY source LIMIT 1)
                 FROM found WHERE name IS NOT NULL
             )
             SELECT name FROM found WHERE name IS NOT NULL', part);
    END LOOP;
END $$;

-- Finds each next tenant with one index look-up, so that no events are scanned.
CREATE FUNCTION {schema}.tenants_v1() RETURNS TABLE (source text, tenant bytea) LANGUAGE sql {settings} AS $$
    WITH RECURSIVE found AS (
        (SELECT source, tenant FROM {schema}.events WHERE tenant IS NOT NULL ORDER BY source, sha256(tenant) LIMIT 1)
        UNION ALL
        SELECT next.* FROM found, LATERAL (
            SELECT source, tenant FROM {schema}.events
            WHERE tenant IS NOT NULL AND (source, sha256(tenant)) > (found.source, sha256(found.tenant))
            ORDER BY source, sha256(tenant) LIMIT 1
        ) next
    )
    SELECT * FROM found
$$;

-- The positions of these jobs, and of the other jobs of their events.
CREATE FUNCTION {schema}.with_siblings(positions bigint[]) RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN positions || ARRAY(
        SELECT other.position
        FROM (SELECT key FROM events WHERE position = ANY (positions) AND (jobs > 1 OR event IS NOT NULL) OFFSET 0) job,
            LATERAL (SELECT position FROM events WHERE is_of_same_event(key, job.key) OFFSET 0) other
    );
END $$;

-- `positions` has all the jobs of its events, which have finished.
CREATE FUNCTION {schema}.drop_payloads(positions bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM payloads WHERE position = ANY (positions);
    DELETE FROM attempts WHERE position = ANY (positions);
    UPDATE events e
    SET has_payload = false, query = NULL, subject = NULL, turn = NULL, last_error = NULL, first_key = NULL,
        started_at = NULL, is_outlived = (jobs > 1 OR event IS NOT NULL) AND finished_at < (
            SELECT max(finished_at) FROM (SELECT finished_at FROM events WHERE is_of_same_event(key, e.key) OFFSET 0) its
        )
    WHERE position = ANY (positions);
END $$;

CREATE FUNCTION {schema}.drop_events(positions bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM events WHERE position = ANY (positions);
    DELETE FROM repeats WHERE position = ANY (positions);
END $$;

-- Locks up to `most` jobs, with or without a payload, that finished by their source's cutoff.
CREATE FUNCTION {schema}.finished_by(with_payload boolean, names text[], cutoffs bigint[], most bigint)
RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT old.position FROM unnest(names, cutoffs) AS s (name, cutoff), LATERAL (
            SELECT position FROM events
            WHERE has_payload = with_payload AND source = s.name AND finished_at <= instant(s.cutoff) AND NOT is_outlived
            ORDER BY finished_at LIMIT most FOR UPDATE SKIP LOCKED
        ) old
        LIMIT most
    );
END $$;

-- `watch` is the trusted time, and the first and last doubted ones.
CREATE FUNCTION {schema}.prune_v1(watch bigint[], names text[], ids bigint[], bodies bigint[], most bigint)
RETURNS bigint LANGUAGE plpgsql {settings} AS $$
DECLARE
    now timestamptz := greatest(clock_timestamp(), instant(watch[1]));
    old bigint[];
    family bigint[];
    outlived bigint[];
    gone bigint[];
BEGIN
    -- This update comes first, so that its row lock makes replicas prune one after another. Otherwise two replicas
    -- could each lock some of one event's jobs.
    UPDATE clock SET trusted = instant(watch[1]), doubted_first = instant(watch[2]), doubted_last = instant(watch[3])
    WHERE one;
    UPDATE queue SET due_at = now + (due_at - scheduled_at), scheduled_at = now
    WHERE position = ANY (ARRAY(
        SELECT job.position FROM unnest(names) AS name, LATERAL (
            SELECT position, scheduled_at FROM queue WHERE source = name AND due_at > now + interval '1 hour'
                AND NOT is_guarded
            UNION ALL
            SELECT position, scheduled_at FROM queue WHERE source = name AND due_at > now + interval '1 hour' AND is_guarded
        ) job
        WHERE job.scheduled_at > now + interval '1 hour'
    ));

    DELETE FROM turns WHERE turn = ANY (ARRAY(SELECT turn FROM turns WHERE holder IS NULL
        AND busy_until <= now FOR UPDATE SKIP LOCKED));

    old := finished_by(true, names, bodies, most);
    family := with_siblings(old);
    PERFORM FROM events WHERE position = ANY (family) ORDER BY position FOR UPDATE;
    outlived := ARRAY(
        SELECT position FROM events e
        WHERE position = ANY (old) AND (jobs > 1 OR event IS NOT NULL) AND (
            SELECT bool_or((finished_at <= instant(bodies[array_position(names, source)])) IS NOT TRUE)
            FROM events WHERE is_of_same_event(key, e.key)
        )
    );
    UPDATE events SET is_outlived = true WHERE position = ANY (outlived);
    PERFORM drop_payloads(with_siblings(ARRAY(SELECT unnest(old) EXCEPT SELECT unnest(outlived))));

    gone := finished_by(false, names, ids, most);
    PERFORM drop_events(with_siblings(gone));
    RETURN cardinality(old) + cardinality(gone);
END $$;

-- Makes a job ignored, unless it has finished.
CREATE FUNCTION {schema}.cancel(place bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    was text := (SELECT state_now(queue) FROM queue WHERE position = place);
    own_key bytea;
BEGIN
    PERFORM finish(ARRAY[place], '{}', '{ignored}', '{}', '{}', '{}');
    IF was IN ('pending', 'dead') THEN
        UPDATE events SET content = NULL WHERE position = place RETURNING key INTO own_key;
        PERFORM make_due(position, 'retry') FROM events WHERE first_key = own_key;
    END IF;
END $$;

-- `kind` is a Change, and the arrays have an element for each Target. A target with no expected state matches a job
-- in any state. The conditions are those of Target::admits.
CREATE FUNCTION {schema}.change_v1(
    kind text, positions bigint[], states text[], tokens integer[], consumers text[], wanted_turns bytea[]
) RETURNS bigint LANGUAGE plpgsql {settings} AS $$
DECLARE
    target record;
    job record;
    family bigint[];
    changed bigint := 0;
BEGIN
    PERFORM commit_durably();
    -- Locks all turns first, in the order that intake uses. The loop would lock them by position, and could
    -- deadlock.
    family := CASE WHEN kind IN ('retry', 'cancel') THEN positions ELSE with_siblings(positions) END;
    PERFORM FROM turns
    WHERE turn = ANY (ARRAY(SELECT turn FROM queue WHERE position = ANY (family) ORDER BY position FOR UPDATE))
      AND holder = ANY (family)
    ORDER BY turn FOR UPDATE;
    FOR target IN
        SELECT * FROM unnest(positions, states, tokens, consumers, wanted_turns) AS t (place, state, token, consumer, turn)
        ORDER BY place
    LOOP
        -- Locks the rows in `queue` before those in `events`, as every call does. The second round covers a job
        -- that another call made pending or added during the first.
        family := ARRAY[target.place];
        FOR round IN 1 .. 2 LOOP
            IF kind NOT IN ('retry', 'cancel') THEN
                family := ARRAY(SELECT DISTINCT unnest(with_siblings(ARRAY[target.place])) ORDER BY 1);
            END IF;
            PERFORM FROM queue WHERE position = ANY (family) ORDER BY position FOR UPDATE;
            PERFORM FROM events WHERE position = ANY (family) ORDER BY position FOR UPDATE;
        END LOOP;
        SELECT state, token, has_payload, origin INTO job FROM records WHERE position = target.place;
        CONTINUE WHEN NOT FOUND OR (job.state <> target.state OR job.token <> target.token) IS TRUE;
        CONTINUE WHEN kind NOT IN ('erase', 'forget') AND (NOT job.has_payload OR job.origin = 'test');

        CASE kind
        WHEN 'retry' THEN
            CONTINUE WHEN job.state = 'running';
            PERFORM make_due(target.place, 'operator');
        WHEN 'cancel' THEN
            CONTINUE WHEN job.state NOT IN ('pending', 'dead');
            PERFORM cancel(target.place);
        WHEN 'assign' THEN
            CONTINUE WHEN cardinality(family) = 64
                OR EXISTS (SELECT FROM events WHERE position = ANY (family) AND consumer = target.consumer);
            UPDATE events SET jobs = jobs + 1 WHERE position = target.place;
            WITH added AS (
                INSERT INTO events (key, position, event, consumer, turn, source, tenant, account, received_at,
                    origin, id, type)
                SELECT set_byte(key, 15, get_byte(key, 15) # cardinality(family)), nextval('positions'), position,
                       target.consumer, target.turn, source, tenant, account, received_at, origin, '', ''
                FROM events WHERE position = target.place
                RETURNING *
            )
            INSERT INTO queue (position, event, consumer, turn, lane, source, received_at, state, scheduled_at, due_at,
                               attempts, token, next_cause)
            SELECT position, event, consumer, turn, lane_part(tenant) || lane_part(account), source, received_at,
                   'pending', clock_timestamp(), 'epoch', 0, 0, 'operator'
            FROM added;
        ELSE
            PERFORM cancel(place) FROM unnest(family) AS place;
            PERFORM drop_payloads(family);
            IF kind = 'forget' THEN PERFORM drop_events(family); END IF;
        END CASE;
        changed := changed + 1;
    END LOOP;
    RETURN changed;
END $$;
