-- The steps in a job's life.

-- Moves the latest attempts of these jobs into their history. See Attempt::MAX_EARLIER.
CREATE FUNCTION {schema}.archive(positions bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    job record;
BEGIN
    FOR job IN SELECT * FROM queue WHERE position = ANY (positions) AND started_at IS NOT NULL LOOP
        INSERT INTO attempts VALUES (job.position, job.token, job.cause, job.started_at, job.ended_at, job.ending,
            job.last_error);
        IF job.token > 49 THEN
            DELETE FROM attempts WHERE position = job.position AND token <= job.token - 49;
        END IF;
    END LOOP;
END $$;

-- Resets a job's attempts and ends its delay, if it has its payload. A job that is ready or parked stays where it
-- is.
CREATE FUNCTION {schema}.make_due(place bigint, why text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM clear_completed(ARRAY[place]);
    UPDATE queue SET state = 'pending', scheduled_at = clock_timestamp(), due_at = 'epoch', is_parked = false,
        is_guarded = false
    WHERE position = place AND (state <> 'pending' OR due_at IS NOT NULL AND NOT is_parked);
    UPDATE queue SET attempts = 0, next_cause = why WHERE position = place;
    IF FOUND THEN RETURN; END IF;

    INSERT INTO queue (position, received_at, source, event, consumer, lane, turn, state, scheduled_at, due_at,
                       attempts, token, next_cause, reruns, cause, started_at, ended_at, ending, last_error)
    SELECT position, received_at, source, event, consumer, lane_part(tenant) || lane_part(account), turn, 'pending',
           clock_timestamp(), 'epoch', 0, token, why, reruns + (why = 'operator')::integer, cause, started_at,
           ended_at, ending, last_error
    -- IS TRUE keeps the planner off the index of all finished events.
    FROM events WHERE position = place AND (finished_at IS NOT NULL AND has_payload) IS TRUE FOR UPDATE;
    IF NOT FOUND THEN RETURN; END IF;
    UPDATE events
    SET finished_at = NULL, is_outlived = false, duplicate_of = NULL, first_key = NULL, ended_at = NULL, ending = NULL
    WHERE position = place;
END $$;

-- Moves jobs out of the queue, and returns their positions. A new state of 'done' applies under any lease, or the
-- job would be handled twice. 'ignored' applies if no token is given, or the job is running under the given token.
-- A job with no ending keeps its latest attempt as it is.
CREATE FUNCTION {schema}.finish(
    positions bigint[], tokens integer[], states text[], endings text[], firsts bytea[], first_keys bytea[]
) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
    finished timestamptz := finishing_time();
    moved bigint[];
    were {schema}.queue[];
    has_turns boolean;
BEGIN
    WITH removed AS (
        DELETE FROM queue
        WHERE position = ANY (positions) AND (
            SELECT state = 'done' OR states[n] = 'done'
                OR states[n] = 'ignored' AND (tokens[n] IS NULL OR state = 'running' AND token = tokens[n])
            FROM array_position(positions, position) n
        )
        RETURNING position, state, turn, queue AS was
    )
    SELECT coalesce(array_agg(CASE WHEN state <> 'done' THEN position END), '{}'), array_agg(was), bool_or(turn IS NOT NULL)
    INTO moved, were, has_turns FROM removed;

    UPDATE events
    SET (finished_at, state, duplicate_of, first_key, attempts, token, last_error, reruns, cause, started_at,
        ended_at, ending) = (
        SELECT finished, states[n], firsts[n], first_keys[n], (was).attempts, (was).token,
               coalesce((was).last_error, last_error), (was).reruns, (was).cause, (was).started_at,
               CASE WHEN endings[n] IS NULL THEN (was).ended_at ELSE now END, coalesce(endings[n], (was).ending)
        FROM (SELECT array_position(positions, position) AS n, were[array_position(moved, position)] AS was OFFSET 0) its
    )
    WHERE position = ANY (moved);
    IF has_turns THEN
        PERFORM pass_turns(array_agg(turn), array_agg(position),
            array_agg(busy_until(was, tokens[array_position(positions, position)])))
        FROM unnest(were) was WHERE turn IS NOT NULL;
    END IF;
    RETURN moved;
END $$;

CREATE FUNCTION {schema}.settle_v1(
    keys bytea[], tokens integer[], states text[], delays bigint[], errors bytea[], firsts bytea[],
    first_keys bytea[], positions bigint[], endings text[], keep_turns boolean[]
) RETURNS boolean[] LANGUAGE plpgsql {settings} AS $$
DECLARE
    now timestamptz := clock_timestamp();
    changed bigint[];
    own_turn bytea;
    left_turns bytea[];
    leavers bigint[];
    first bytea;
BEGIN
    PERFORM commit_durably();
    IF states && '{pending,dead}' THEN
        PERFORM FROM queue WHERE position = ANY (positions) ORDER BY position FOR UPDATE;
        FOR n IN 1 .. cardinality(keys) LOOP
            CONTINUE WHEN states[n] NOT IN ('pending', 'dead');
            -- A report with no error is a snooze.
            UPDATE queue
            SET state = states[n], scheduled_at = now, due_at = now + span(delays[n]), is_guarded = false,
                last_error = coalesce(errors[n], last_error), ended_at = now, ending = endings[n],
                attempts = greatest(attempts - (errors[n] IS NULL)::integer, 0)
            WHERE position = positions[n] AND state = 'running' AND token = tokens[n]
            RETURNING turn INTO own_turn;
            CONTINUE WHEN NOT FOUND;
            changed := changed || positions[n];
            CONTINUE WHEN own_turn IS NULL OR states[n] = 'pending' AND keep_turns[n];
            left_turns := left_turns || own_turn;
            leavers := leavers || positions[n];
        END LOOP;
        -- `finish` locks more turns. Taking all in one order first keeps two batches from deadlocking.
        PERFORM FROM turns WHERE turn = ANY (ARRAY(SELECT turn FROM queue WHERE position = ANY (positions)))
            AND holder = ANY (positions) ORDER BY turn FOR UPDATE;
    END IF;
    changed := changed || finish(positions, tokens, states, endings, firsts, first_keys);
    IF leavers IS NOT NULL THEN PERFORM pass_turns(left_turns, leavers, '{}'); END IF;

    IF states && '{ignored,dead}' THEN
        FOR n IN 1 .. cardinality(keys) LOOP
            first := CASE states[n] WHEN 'dead' THEN keys[n] ELSE first_keys[n] END;
            CONTINUE WHEN first IS NULL OR (positions[n] = ANY (changed)) IS NOT TRUE;
            -- The lock serialises this check with a concurrent report that the first job is dead, so whichever
            -- commits second revives the duplicate.
            IF (SELECT state FROM queue WHERE position = (SELECT position FROM events
                WHERE key = first) FOR SHARE) = 'dead' THEN
                PERFORM make_due(position, 'retry') FROM events WHERE first_key = first;
            END IF;
        END LOOP;
    END IF;
    RETURN ARRAY(SELECT (place = ANY (changed)) IS TRUE FROM unnest(positions) place);
END $$;

-- The last statement of a handler's own transaction. Unlike settle, it needs a live lease.
--
-- That transaction's snapshot may be too old to show the jobs that wait for its turn. So a job with a turn leaves a
-- row with the state 'done' in the queue. The worker's report then passes the turn on. After a crash, the lease
-- call that finds the row due does.
CREATE FUNCTION {schema}.complete_v1(job bytea, lease integer, place bigint)
RETURNS boolean LANGUAGE plpgsql {settings} AS $$
DECLARE
    was {schema}.queue;
BEGIN
    PERFORM commit_durably();
    -- If the handler's process freezes before COMMIT, these locks would hold up intake.
    PERFORM set_config('idle_in_transaction_session_timeout', '5s', true);
    SELECT * INTO was FROM queue
    WHERE position = place AND state = 'running' AND token = lease AND due_at > clock_timestamp() FOR UPDATE;
    IF NOT FOUND THEN RETURN false; END IF;
    IF was.turn IS NULL OR was.is_guarded THEN
        DELETE FROM queue WHERE position = place;
    ELSE
        UPDATE queue SET state = 'done' WHERE position = place;
    END IF;
    -- By key, unlike finish. Neighbouring positions share an index page, and serializable handlers
    -- that read and write one page abort each other.
    UPDATE events
    SET finished_at = finishing_time(), state = 'done', duplicate_of = NULL, attempts = was.attempts,
        token = was.token, last_error = coalesce(was.last_error, last_error), reruns = was.reruns,
        cause = was.cause, started_at = was.started_at, ended_at = clock_timestamp(), ending = 'done'
    WHERE key = job;
    RETURN true;
END $$;

-- Returns a row if another job has the content.
CREATE FUNCTION {schema}.claim_for_v1(job bytea, wanted bytea)
RETURNS TABLE (first_id bytea, first_job bytea) LANGUAGE plpgsql {settings} AS $$
DECLARE
    holder record;
BEGIN
    PERFORM commit_durably();
    LOOP
        SELECT key, position, event INTO holder FROM events WHERE content = wanted AND key <> job;
        IF FOUND THEN
            -- The lock stops a dead holder from being revived before its content key is cleared.
            PERFORM FROM queue WHERE position = holder.position AND state = 'dead' FOR UPDATE;
            IF NOT FOUND THEN
                RETURN QUERY SELECT id, holder.key FROM events WHERE position = coalesce(holder.event, holder.position);
                IF FOUND THEN RETURN; END IF;
            END IF;
            UPDATE events SET content = NULL WHERE position = holder.position;
        END IF;
        BEGIN
            UPDATE events SET content = wanted WHERE key = job AND content IS DISTINCT FROM wanted;
            RETURN;
        EXCEPTION WHEN unique_violation THEN
            -- Another job has just taken it. Look again, which needs a new snapshot.
            IF current_setting('transaction_isolation') <> 'read committed' THEN
                RAISE serialization_failure;
            END IF;
        END;
    END LOOP;
END $$;
