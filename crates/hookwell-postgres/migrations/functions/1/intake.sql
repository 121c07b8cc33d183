-- Storing new events, and deciding what a later copy of a stored event does.

CREATE TYPE {schema}.claim AS (
    place bigint, claim text, lease_token integer, attempt integer, lease_position bigint,
    lease_cause text, lease_reruns integer, is_former boolean
);

-- What a copy that would be stored in the state `wanted` does to the event at `first`.
CREATE FUNCTION {schema}.meet_copy(first bigint, wanted text, ttl bigint)
RETURNS {schema}.claim LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
    met {schema}.claim;
    stored record;
    job {schema}.queue;
    dead bigint;
BEGIN
    met.claim := 'repeat';
    SELECT key, jobs INTO stored FROM events WHERE position = first;
    IF wanted = 'pending' THEN
        FOR dead IN
            SELECT position FROM queue
            WHERE position = ANY (CASE stored.jobs WHEN 1 THEN ARRAY[first] ELSE
                                  ARRAY(SELECT position FROM events WHERE is_of_same_event(key, stored.key)) END)
              AND state_now(queue) = 'dead'
            ORDER BY position FOR UPDATE
        LOOP
            PERFORM make_due(dead, 'resend');
            met.claim := 'new';
        END LOOP;
    ELSIF wanted = 'running' THEN
        SELECT * INTO job FROM queue
        WHERE position = first AND consumer = '' AND state_now(queue) IN ('pending', 'dead') FOR UPDATE;
        IF FOUND THEN
            PERFORM archive(ARRAY[first]);
            UPDATE queue
            SET state = 'running', attempts = attempts + 1, token = token + 1, is_guarded = true, is_parked = false,
                scheduled_at = now, due_at = now + span(ttl), next_cause = NULL, cause = 'resend',
                started_at = now, ended_at = NULL, ending = NULL
            WHERE position = first
            RETURNING 'leased', token, attempts, position, cause, reruns
            INTO met.claim, met.lease_token, met.attempt, met.lease_position, met.lease_cause, met.lease_reruns;
            PERFORM pass_turns(ARRAY[job.turn], ARRAY[first], ARRAY[busy_until(job, NULL)]);
        ELSIF (SELECT finished_at IS NULL AND consumer = '' FROM events WHERE position = first) THEN
            met.claim := 'busy';
        END IF;
    END IF;
    RETURN met;
END $$;

-- Stores the jobs of new events, when some have a turn or are not their event's first. The arrays
-- have an element for each job, in the order of arrival.
CREATE FUNCTION {schema}.add_jobs(
    of_events bigint[], numbers integer[], consumers text[], wanted bytea[], sizes integer[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
    positions bigint[] := ARRAY(
        SELECT CASE number WHEN 0 THEN event ELSE nextval('positions') END FROM unnest(of_events, numbers)
            AS j (event, number)
    );
    taken record;
BEGIN
    taken := take_turns(wanted, positions);
    WITH job AS MATERIALIZED (
        SELECT j.*, e.* FROM unnest(positions, of_events, numbers, consumers, wanted, sizes)
            AS j (position, event, number, consumer, turn, size),
            LATERAL (SELECT key, source, tenant, account, received_at, origin FROM events
                WHERE position = j.event LIMIT 1) e
    ), others AS (
        INSERT INTO events (key, position, event, consumer, turn, source, tenant, account, received_at, origin, id, type)
        SELECT set_byte(key, 15, get_byte(key, 15) # number), position, event, consumer, turn, source, tenant, account,
               received_at, origin, '', ''
        FROM job WHERE number > 0
    )
    INSERT INTO queue (position, event, consumer, turn, is_parked, lane, source, received_at, state, scheduled_at,
        attempts, token, size)
    SELECT position, nullif(event, position), consumer, turn, turn IS NOT NULL AND position <> ALL (taken.holders),
           lane_part(tenant) || lane_part(account), source, received_at, 'pending', now, 0, 0, size
    FROM job;
    IF taken.fenced IS NOT NULL THEN PERFORM start_turns(taken.fenced, taken.fences); END IF;
END $$;

-- Returns a row for each event whose claim is not 'new' or whose key was taken, by its place in the
-- batch. `consumers` and `first_turns` are of each event's first job. The arrays that begin with
-- `job_` have every job of the pending events that have a subject or several jobs.
CREATE FUNCTION {schema}.insert_v1(
    keys bytea[], sources text[], tenants bytea[], ids bytea[], types bytea[], occurred text[],
    received bigint[], verifiers text[], origins text[], states text[], ttls bigint[],
    headers bytea[], bodies bytea[], queries bytea[], former_keys bytea[], accounts bytea[], subjects bytea[],
    consumers text[], first_turns bytea[], job_counts integer[], job_places integer[], job_numbers integer[],
    job_consumers text[], job_turns bytea[]
) RETURNS SETOF {schema}.claim LANGUAGE plpgsql {settings} AS $$
DECLARE
    now timestamptz := clock_timestamp();
    formers bigint[];
    added integer[];
    added_at bigint[];
    copy record;
    repeated bigint[];
    met {schema}.claim;
BEGIN
    PERFORM commit_durably();
    IF cardinality(former_keys) > 0 THEN formers := positions_of(former_keys); END IF;
    WITH claimed AS (
        INSERT INTO events (key, position, source, tenant, account, id, type, occurred_at, received_at,
                            verified_by, origin, query, subject, consumer, turn, jobs, finished_at)
        SELECT keys[n], position, sources[n], tenants[n], accounts[n], ids[n], types[n], occurred[n],
               instant(received[n]), verifiers[n], origins[n], queries[n], subjects[n], coalesce(consumers[n], ''),
               first_turns[n], coalesce(job_counts[n], 1), CASE WHEN states[n] = 'ignored' THEN finishing_time() END
        FROM (SELECT generate_series(1, cardinality(keys)) AS n, nextval('positions') AS position) batch
        WHERE formers[n] IS NULL
        ORDER BY keys[n]
        ON CONFLICT (key) DO NOTHING
        RETURNING position, received_at, source, consumer, turn, jobs, tenant, account, array_position(keys, key) AS n
    ), stored AS (
        INSERT INTO payloads SELECT position, headers[n], bodies[n] FROM claimed
    ), queued AS (
        INSERT INTO queue (position, received_at, source, consumer, lane, turn, state, scheduled_at, due_at,
                           attempts, token, is_guarded, cause, started_at, size)
        SELECT position, received_at, source, consumer, lane_part(tenant) || lane_part(account), turn, state, now,
               CASE WHEN is_leased THEN now + span(ttls[n]) END, is_leased::integer, is_leased::integer, is_leased,
               CASE WHEN is_leased THEN 'arrival' END, CASE WHEN is_leased THEN now END, length(bodies[n])
        FROM (SELECT *, states[n] AS state, states[n] = 'running' AS is_leased FROM claimed OFFSET 0) new
        WHERE is_leased OR state = 'pending' AND turn IS NULL AND jobs = 1
    )
    SELECT coalesce(array_agg(n), '{}'), array_agg(position) INTO added, added_at FROM claimed;

    IF job_places && added THEN
        PERFORM add_jobs(array_agg(added_at[array_position(added, place)]), array_agg(number), array_agg(consumer),
            array_agg(turn), array_agg(length(bodies[place])))
        FROM unnest(job_places, job_numbers, job_consumers, job_turns) AS j (place, number, consumer, turn)
        WHERE place = ANY (added);
    END IF;
    IF 'running' = ANY (states) THEN
        RETURN QUERY SELECT n::bigint, 'leased', 1, 1, position, 'arrival', 0, false
        FROM unnest(added, added_at) AS new (n, position) WHERE states[n] = 'running';
    END IF;
    IF cardinality(added) = cardinality(keys) THEN RETURN; END IF;

    FOR copy IN
        SELECT coalesce(formers[n], position) AS first, n
        FROM unnest(positions_of(keys)) WITH ORDINALITY AS known (position, n)
        WHERE n <> ALL (added) ORDER BY 1, 2
    LOOP
        met := meet_copy(copy.first, states[copy.n], ttls[copy.n]);
        met.place := copy.n;
        met.is_former := formers[copy.n] IS NOT NULL;
        repeated := repeated || copy.first;
        RETURN NEXT met;
    END LOOP;
    INSERT INTO repeats SELECT position, count(*) FROM unnest(repeated) AS position WHERE position IS NOT NULL
    GROUP BY position ORDER BY position
    ON CONFLICT (position) DO UPDATE SET copies = repeats.copies + excluded.copies;
    -- The write to `repeats` also makes this commit wait for a synchronous standby. A repeat is answered 2xx, and
    -- the standby may still lack the first copy if the wait of that copy's commit was cut short.
END $$;
