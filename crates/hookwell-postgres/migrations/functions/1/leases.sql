-- Polling and leasing, with the pauses and rates that limit which jobs start.

CREATE FUNCTION {schema}.poll_v1(sources text[], consumers text[], is_heartbeat boolean)
RETURNS boolean[] LANGUAGE plpgsql {settings} AS $$
DECLARE
    now timestamptz := clock_timestamp();
BEGIN
    IF is_heartbeat THEN
        INSERT INTO workers SELECT DISTINCT *, now FROM unnest(sources, consumers) ORDER BY 1, 2
        ON CONFLICT (source, consumer) DO UPDATE SET last_heartbeat = now;
    END IF;
    -- ORDER BY keeps each subquery on its own index.
    RETURN ARRAY(
        SELECT coalesce(
            (SELECT true FROM queue
             WHERE source = q.source AND consumer = q.consumer AND state = 'pending' AND due_at IS NULL AND NOT is_parked
             ORDER BY lane LIMIT 1),
            (SELECT true FROM queue
             WHERE source = q.source AND consumer = q.consumer AND due_at <= now AND NOT is_guarded
             ORDER BY due_at LIMIT 1),
            false
        )
        FROM unnest(sources, consumers) AS q (source, consumer)
    );
END $$;

-- Makes the timed jobs of these queues that are due ready, or parks them. See Ask::MAX_NOTICED.
CREATE FUNCTION {schema}.notice_due(sources text[], consumers text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
    due bigint[];
    wanted bytea[];
    taken record;
BEGIN
    SELECT array_agg(position), array_agg(turn) INTO due, wanted FROM (
        SELECT job.* FROM unnest(sources, consumers) AS q (source, consumer), LATERAL (
            SELECT position, event, CASE WHEN state <> 'done' THEN turn END AS turn FROM queue
            WHERE source = q.source AND consumer = q.consumer AND due_at <= now AND NOT is_guarded
            ORDER BY due_at LIMIT 256 FOR UPDATE SKIP LOCKED
        ) job
        ORDER BY coalesce(event, position)
    ) by_arrival;
    IF due IS NULL THEN RETURN; END IF;

    PERFORM clear_completed(due);
    taken := take_turns(wanted, due);
    -- A job of format 1 gets its lane here, and an attempt if its lease has expired.
    UPDATE queue
    SET state = 'pending', due_at = NULL, is_parked = turn IS NOT NULL AND position <> ALL (taken.holders),
        scheduled_at = CASE due_at WHEN 'epoch' THEN scheduled_at ELSE due_at END,
        lane = coalesce(lane, (SELECT lane_part(tenant) || lane_part(NULL) FROM events WHERE position = queue.position)),
        size = coalesce(size, (SELECT length(body) FROM payloads WHERE position = coalesce(queue.event, queue.position))),
        started_at = coalesce(started_at, CASE state WHEN 'running' THEN due_at END),
        cause = coalesce(cause, CASE state WHEN 'running' THEN 'retry' END)
    WHERE position = ANY (due);
    IF taken.fenced IS NOT NULL THEN PERFORM start_turns(taken.fenced, taken.fences); END IF;
END $$;

-- See Pause::holds.
CREATE FUNCTION {schema}.holds(p {schema}.pauses, lane bytea) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT (p.tenant IS NULL OR {schema}.lane_part(p.tenant) = substr(lane, 1, get_byte(lane, 0) + 1))
       AND (p.account IS NULL OR {schema}.lane_part(p.account) = substr(lane, get_byte(lane, 0) + 2))
$$;

-- The first lane after `lane` that has a ready job. The rest of a paused tenant's lanes are skipped in one step: no
-- account begins with the byte 0xff, since it is UTF-8.
CREATE FUNCTION {schema}.lanes_after(of_source text, of_consumer text, lane bytea, paused_tenants bytea[])
RETURNS TABLE (next bytea) LANGUAGE sql STABLE AS $$
    SELECT q.lane FROM {schema}.queue q
    WHERE source = of_source AND consumer = of_consumer AND state = 'pending' AND due_at IS NULL AND NOT is_parked
      AND q.lane > CASE WHEN length($3) > 1 AND substr($3, 1, get_byte($3, 0) + 1) = ANY (paused_tenants)
                        THEN substr($3, 1, get_byte($3, 0) + 1) || '\xffff'::bytea ELSE $3 END
    ORDER BY q.lane LIMIT 1
$$;

-- Up to `most` lanes that have room, with that room. See `open_lanes` beside Ask::share_out.
CREATE FUNCTION {schema}.open_lanes(
    of_source text, of_consumer text, last bytea, most integer, held {schema}.pauses[], lane_limit integer,
    running bytea[], OUT lanes bytea[], OUT rooms integer[]
) LANGUAGE plpgsql AS $$
DECLARE
    tenants bytea[];
BEGIN
    -- The usual queue has one lane and no limits.
    IF last = '\x0000' AND held IS NULL AND lane_limit IS NULL THEN
        PERFORM FROM lanes_after(of_source, of_consumer, last, NULL);
        IF NOT FOUND THEN
            lanes := ARRAY[last];
            rooms := ARRAY[most];
            RETURN;
        END IF;
    END IF;
    IF held IS NOT NULL THEN tenants := ARRAY(SELECT lane_part(tenant) FROM unnest(held) WHERE account IS NULL); END IF;
    -- LIMIT stops the steps from lane to lane.
    WITH RECURSIVE later (lane) AS (
        SELECT last UNION ALL SELECT next FROM later, lanes_after(of_source, of_consumer, lane, tenants)
    ), earlier (lane) AS (
        SELECT '\x00'::bytea
        UNION ALL
        SELECT next FROM earlier, lanes_after(of_source, of_consumer, lane, tenants) WHERE next < last
    )
    SELECT array_agg(lane), array_agg(room) INTO lanes, rooms FROM (
        SELECT lane, room
        FROM (SELECT lane, coalesce(lane_limit - cardinality(array_positions(running, lane)), most) AS room
              FROM ((SELECT * FROM later OFFSET 1) UNION ALL (SELECT * FROM earlier OFFSET 1) UNION ALL SELECT last) ring) roomy
        WHERE room > 0 AND (held IS NULL OR (SELECT bool_or(holds(p, lane)) FROM unnest(held) p) IS NOT TRUE)
        LIMIT most
    ) open;
END $$;

-- A row for each job that was leased. `key` is NULL for an event's first job. One more row, with only
-- the last two columns, follows if a body had no room or the lease read many entries of indexes.
CREATE TYPE {schema}.leased AS (
    source text, tenant bytea, account bytea, id bytea, type bytea, occurred_at text, received_at bigint,
    verified_by text, origin text, headers bytea, body bytea, query bytea, subject bytea, key bytea,
    "position" bigint, token integer, attempts integer, cause text, reruns integer, interrupted boolean,
    consumer text, arrival bigint, was_retry boolean, lacked_room_for integer, is_bloated boolean
);

-- How many entries the current backend has read from the indexes that a lease searches.
CREATE FUNCTION {schema}.entries_read() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN pg_stat_get_xact_tuples_returned('queue_ready'::regclass)
        + pg_stat_get_xact_tuples_returned('queue_timed'::regclass);
END $$;

-- The arrays have an element for each Ask. Those that begin with `running` and `mark` have any number,
-- and the ask of each element is in `running_in` and `mark_in`. This does what Ask::share_out and Rate do.
--
-- An ask with marks gets jobs only from the marked lanes, and from the marked positions on: see bookmarks.rs.
CREATE FUNCTION {schema}.lease_v1(
    sources text[], consumers text[], mosts integer[], afters bytea[], retries_first boolean[], intervals bigint[],
    bursts integer[], lane_limits integer[], running bytea[], running_in integer[], ttl bigint, room_left bigint,
    large integer, mark_in integer[], mark_lanes bytea[], mark_firsts bigint[], mark_retries bigint[]
) RETURNS SETOF {schema}.leased LANGUAGE plpgsql {settings} AS $$
DECLARE
    read_before bigint := entries_read();
    held {schema}.pauses[];
    now timestamptz;
    debt bigint;
    most integer;
    wanted integer;
    misses integer;
    last bytea;
    busy bytea[];
    is_marked boolean;
    lanes bytea[];
    rooms integer[];
    firsts_from bigint[];
    retries_from bigint[];
    open record;
    got record;
    fitting integer;
    summary {schema}.leased;
BEGIN
    IF cardinality(mark_in) = 0 THEN
        PERFORM notice_due(sources, consumers);
    ELSE
        PERFORM notice_due(array_agg(source), array_agg(consumer))
        FROM unnest(sources, consumers) WITH ORDINALITY AS a (source, consumer, n) WHERE n <> ALL (mark_in);
    END IF;
    IF cardinality(intervals) > 0 THEN
        INSERT INTO rates SELECT source, consumer, 'epoch' FROM unnest(sources, consumers, intervals)
            AS a (source, consumer, step)
        WHERE step IS NOT NULL ORDER BY 1, 2
        ON CONFLICT (source, consumer) DO UPDATE SET paid_until = rates.paid_until WHERE false;
    END IF;

    FOR n IN 1 .. cardinality(sources) LOOP
        SELECT array_agg(p) INTO held FROM pauses p WHERE source = sources[n] AND (consumer = consumers[n]) IS NOT FALSE;
        IF held IS NOT NULL THEN
            CONTINUE WHEN EXISTS (SELECT FROM unnest(held) WHERE tenant IS NULL AND account IS NULL);
        END IF;
        most := mosts[n];
        now := clock_timestamp();
        IF intervals[n] IS NOT NULL THEN
            SELECT least(greatest(micros(paid_until) - micros(now), 0), intervals[n] * bursts[n]) INTO debt
            FROM rates WHERE source = sources[n] AND consumer = consumers[n];
            most := least(most, (intervals[n] * bursts[n] - debt) / intervals[n]);
        END IF;
        IF lane_limits[n] IS NOT NULL THEN
            busy := ARRAY(SELECT lane FROM unnest(running, running_in) AS r (lane, ask) WHERE ask = n);
        END IF;

        wanted := most;
        last := afters[n];
        misses := 0;
        is_marked := n = ANY (mark_in);
        firsts_from := NULL;
        retries_from := NULL;
        WHILE wanted > 0 LOOP
            IF is_marked THEN
                SELECT array_agg(lane), array_agg(room), array_agg(first), array_agg(retry)
                INTO lanes, rooms, firsts_from, retries_from
                FROM unnest(mark_in, mark_lanes, mark_firsts, mark_retries) AS m (ask, lane, first, retry),
                    coalesce(lane_limits[n] - cardinality(array_positions(busy, lane)), wanted) AS room
                WHERE ask = n AND room > 0 AND (SELECT bool_or(holds(p, lane)) FROM unnest(held) p) IS NOT TRUE;
            ELSE
                open := open_lanes(sources[n], consumers[n], last, wanted, held, lane_limits[n], busy);
                lanes := open.lanes;
                rooms := open.rooms;
            END IF;
            EXIT WHEN lanes IS NULL;

            SELECT array_agg(job.position) AS jobs, array_agg(l.lane) AS lanes, array_agg(job.size) AS sizes,
                   bool_or(job.size > large) AS has_large, bool_or(job.token > 0) AS has_history,
                   array_agg(job.position) FILTER (WHERE job.interrupted) AS interrupted,
                   array_agg(job.position) FILTER (WHERE job.retries) AS retries
            INTO got
            FROM (SELECT lane, nth, least(room, wanted / cardinality(lanes)
                + (nth <= wanted % cardinality(lanes))::integer) AS share
                  FROM unnest(lanes, rooms) WITH ORDINALITY AS o (lane, room, nth) OFFSET 0) l,
                LATERAL (
                    SELECT ready.*, retries FROM unnest(ARRAY[retries_first[n], NOT retries_first[n]]) AS retries, LATERAL (
                        SELECT position, token, size,
                               attempts > 0 AND started_at IS NOT NULL AND ending IS NULL AS interrupted
                        FROM queue
                        WHERE source = sources[n] AND consumer = consumers[n] AND lane = l.lane
                          AND is_retry(attempts, ending) = retries
                          AND coalesce(event, position)
                              >= coalesce(CASE WHEN retries THEN retries_from[nth] ELSE firsts_from[nth] END, 0)
                          AND state = 'pending' AND due_at IS NULL AND NOT is_parked
                        ORDER BY coalesce(event, position) LIMIT l.share FOR UPDATE SKIP LOCKED
                    ) ready
                    LIMIT l.share
                ) job;
            IF got.jobs IS NULL THEN
                -- Other replicas have locked every ready job of these lanes. Later lanes may have more.
                misses := misses + 1;
                EXIT WHEN is_marked OR misses = 4 OR lanes = ARRAY[last];
                last := lanes[cardinality(lanes)];
                CONTINUE;
            END IF;

            -- See Leases::take_room.
            fitting := cardinality(got.jobs);
            IF got.has_large THEN
                FOR i IN 1 .. fitting LOOP
                    CONTINUE WHEN (got.sizes[i] > large) IS NOT TRUE;
                    IF got.sizes[i] > room_left THEN
                        summary.lacked_room_for := greatest(summary.lacked_room_for, got.sizes[i]);
                        fitting := i - 1;
                        EXIT;
                    END IF;
                    room_left := room_left - got.sizes[i];
                END LOOP;
                got.jobs := got.jobs[:fitting];
            END IF;

            IF got.has_history THEN PERFORM archive(got.jobs); END IF;
            RETURN QUERY
            WITH started AS (
                UPDATE queue
                SET state = 'running', attempts = attempts + 1, token = token + 1, scheduled_at = now,
                    due_at = now + span(ttl),
                    cause = coalesce(next_cause, CASE token WHEN 0 THEN 'arrival' ELSE 'retry' END), next_cause = NULL,
                    started_at = now, ended_at = NULL, ending = NULL
                WHERE position = ANY (got.jobs)
                RETURNING position, event, token, attempts, cause, reruns
            )
            -- LIMIT makes each a lookup, whatever the statistics said when this was planned.
            SELECT e.source, e.tenant, e.account, e.id, e.type, e.occurred_at, micros(e.received_at), e.verified_by,
                   e.origin, p.headers, p.body, e.query, e.subject,
                   CASE WHEN j.event IS NOT NULL THEN (SELECT key FROM events WHERE position = j.position) END,
                   j.position, j.token, j.attempts, j.cause, j.reruns, (j.position = ANY (got.interrupted)) IS TRUE,
                   consumers[n], e.position, (j.position = ANY (got.retries)) IS TRUE, NULL::integer, NULL::boolean
            FROM (SELECT * FROM started ORDER BY array_position(got.jobs, position)) j,
                 LATERAL (SELECT * FROM events WHERE position = coalesce(j.event, j.position) LIMIT 1) e,
                 LATERAL (SELECT * FROM payloads WHERE position = coalesce(j.event, j.position) LIMIT 1) p;
            wanted := wanted - fitting;
            EXIT WHEN is_marked OR fitting < cardinality(got.sizes);
            last := got.lanes[fitting];
            busy := busy || got.lanes;
        END LOOP;

        -- Written even if nothing started, because `debt` may have been capped after the rate was raised. See
        -- Rate::pay.
        IF intervals[n] IS NOT NULL THEN
            UPDATE rates SET paid_until = now + span(debt + intervals[n] * (most - wanted))
            WHERE source = sources[n] AND consumer = consumers[n];
        END IF;
    END LOOP;

    -- Reading 2,000 entries takes about as long as the rest of a lease.
    summary.is_bloated := entries_read() - read_before > 2000;
    IF summary.is_bloated OR summary.lacked_room_for IS NOT NULL THEN RETURN NEXT summary; END IF;
END $$;
