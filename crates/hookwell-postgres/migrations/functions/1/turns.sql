-- Which job of a subject may run. The rules are in the docs of hookwell::store.
--
-- To avoid deadlocks, a call first locks its jobs' rows in `queue`, and then rows of `turns` in the order of their
-- keys.

-- Gives each turn that is free to the first of these jobs that wants it. `jobs` is in the order of arrival. Returns
-- the holder of every wanted turn. `fenced` has the holders that must wait for an earlier handler, and `fences` has
-- the time until which each must wait.
CREATE FUNCTION {schema}.take_turns(
    wanted bytea[], jobs bigint[], OUT holders bigint[], OUT fenced bigint[], OUT fences timestamptz[]
) LANGUAGE plpgsql AS $$
BEGIN
    WITH locked AS (
        INSERT INTO turns
        SELECT DISTINCT ON (turn) turn, job FROM unnest(wanted, jobs) WITH ORDINALITY AS w (turn, job, n)
        WHERE turn IS NOT NULL ORDER BY turn, n
        ON CONFLICT (turn) DO UPDATE
        SET holder = coalesce(turns.holder, excluded.holder),
            busy_until = CASE WHEN turns.holder IS NULL THEN turns.busy_until END
        RETURNING holder, busy_until, busy_until > clock_timestamp() AS is_fenced
    )
    SELECT coalesce(array_agg(holder), '{}'), array_agg(holder) FILTER (WHERE is_fenced),
        array_agg(busy_until) FILTER (WHERE is_fenced)
    INTO holders, fenced, fences FROM locked;
END $$;

-- For jobs that now hold their turns: keeps each parked until its `not_before`, or makes it ready if that is NULL.
CREATE FUNCTION {schema}.start_turns(jobs bigint[], not_before timestamptz[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE queue
    SET (is_parked, due_at, scheduled_at) = (
        SELECT gate IS NOT NULL, gate, CASE WHEN gate IS NULL THEN scheduled_at ELSE clock_timestamp() END
        FROM (SELECT not_before[array_position(jobs, position)] AS gate) its
    )
    WHERE position = ANY (jobs);
END $$;

-- Until when a handler of this job's subject may be running, given that the lease `ended` has ended.
CREATE FUNCTION {schema}.busy_until(q {schema}.queue, ended integer) RETURNS timestamptz LANGUAGE sql AS $$
    SELECT CASE WHEN q.due_at > statement_timestamp()
                 AND (q.is_parked OR q.state = 'running' AND q.token IS DISTINCT FROM ended) THEN q.due_at END
$$;

-- Gives each turn that one of these jobs holds to its oldest parked job, which waits until `not_before`.
CREATE FUNCTION {schema}.pass_turns(of_jobs bytea[], jobs bigint[], not_before timestamptz[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    held bytea[];
    holders bigint[];
    next record;
BEGIN
    SELECT array_agg(turn), array_agg(holder) INTO held, holders
    FROM (SELECT * FROM turns WHERE turn = ANY (of_jobs) AND holder = ANY (jobs) ORDER BY turn FOR UPDATE) locked;
    IF held IS NULL THEN RETURN; END IF;
    -- A statement of its own, so that it sees the jobs that were parked while it waited for the locks.
    SELECT array_agg(turn) AS turns, array_agg(follower) AS jobs, array_agg(gate) AS gates INTO next FROM (
        SELECT t.turn, not_before[array_position(jobs, t.holder)] AS gate, (
            SELECT position FROM queue WHERE turn = t.turn AND is_parked AND due_at IS NULL
            ORDER BY coalesce(event, position) LIMIT 1 FOR UPDATE
        ) AS follower
        FROM unnest(held, holders) AS t (turn, holder) OFFSET 0
    ) each_turn
    WHERE follower IS NOT NULL OR gate IS NOT NULL;
    DELETE FROM turns WHERE turn = ANY (held) AND (turn = ANY (next.turns)) IS NOT TRUE;
    IF next.turns IS NULL THEN RETURN; END IF;
    UPDATE turns SET holder = next.jobs[array_position(next.turns, turn)],
        busy_until = next.gates[array_position(next.turns, turn)]
    WHERE turn = ANY (next.turns);
    PERFORM start_turns(next.jobs, next.gates);
END $$;

-- Removes the 'done' rows that complete_v1 left in the queue for these jobs, and passes their turns on.
CREATE FUNCTION {schema}.clear_completed(positions bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    held bytea[];
    jobs bigint[];
BEGIN
    WITH removed AS (DELETE FROM queue WHERE position = ANY (positions) AND state = 'done' RETURNING turn, position)
    SELECT array_agg(turn), array_agg(position) INTO held, jobs FROM removed;
    IF jobs IS NOT NULL THEN PERFORM pass_turns(held, jobs, '{}'); END IF;
END $$;
