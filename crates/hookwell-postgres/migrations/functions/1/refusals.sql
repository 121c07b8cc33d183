-- Refused requests, and figures for operators.

-- For a write that may be lost in a crash, and so need not wait for the disk or a standby.
CREATE FUNCTION {schema}.commit_lazily() RETURNS text LANGUAGE sql AS
$$ SELECT set_config('synchronous_commit', 'off', true) $$;

CREATE FUNCTION {schema}.drop_refusals_v1(positions bigint[]) RETURNS bigint LANGUAGE plpgsql {settings} AS $$
DECLARE
    found_here bigint[] := ARRAY(SELECT position FROM refusals WHERE position = ANY (positions) ORDER BY 1 FOR UPDATE);
BEGIN
    DELETE FROM refusals WHERE position = ANY (found_here);
    DELETE FROM refused_requests WHERE position = ANY (found_here);
    RETURN cardinality(found_here);
END $$;

-- The arrays have an element for each refusal. Returns how many were dropped to make room.
CREATE FUNCTION {schema}.keep_refusals_v1(
    of_source text, states text[], received bigint[], sizes bigint[], texts bytea[], requests bytea[],
    max_requests bigint, max_bytes bigint, age bigint
) RETURNS bigint LANGUAGE plpgsql {settings} AS $$
DECLARE
    places bigint[];
    extra_requests bigint;
    extra_bytes bigint;
    oldest record;
    dropped bigint[] := '{}';
    is_unread boolean;
BEGIN
    PERFORM commit_lazily();
    -- Replicas take turns, so that each counts what the one before it added.
    PERFORM pg_advisory_xact_lock('refusals'::regclass::oid::integer, hashtext(of_source));
    WITH added AS (
        INSERT INTO refusals (source, state, received_at, expires_at, size, facts)
        SELECT of_source, state, at, clock_timestamp() + span(age), size, facts
        FROM unnest(states, received, sizes, texts) AS new (state, at, size, facts)
        RETURNING position
    )
    SELECT array_agg(position ORDER BY position) INTO places FROM added;
    INSERT INTO refused_requests SELECT * FROM unnest(places, requests);

    SELECT count(*) - max_requests, coalesce(sum(size), 0) - max_bytes, bool_or(state = 'unread')
    INTO extra_requests, extra_bytes, is_unread FROM refusals WHERE source = of_source;
    WHILE extra_requests > 0 OR extra_bytes > 0 LOOP
        FOR oldest IN
            SELECT position, size FROM refusals WHERE source = of_source AND (state = 'unread') = is_unread
            ORDER BY position
        LOOP
            EXIT WHEN extra_requests <= 0 AND extra_bytes <= 0;
            dropped := dropped || oldest.position;
            extra_requests := extra_requests - 1;
            extra_bytes := extra_bytes - oldest.size;
        END LOOP;
        EXIT WHEN is_unread IS NOT TRUE;
        is_unread := false;
    END LOOP;
    RETURN drop_refusals_v1(dropped);
END $$;

CREATE FUNCTION {schema}.revise_refusals_v1(expected text, positions bigint[], states text[], texts bytea[])
RETURNS bigint LANGUAGE plpgsql {settings} AS $$
DECLARE
    found_here bigint[] := ARRAY(
        SELECT position FROM refusals WHERE position = ANY (positions) AND state = expected ORDER BY 1 FOR UPDATE
    );
BEGIN
    PERFORM commit_lazily();
    UPDATE refusals
    SET state = states[array_position(positions, position)], facts = texts[array_position(positions, position)]
    WHERE position = ANY (found_here);
    RETURN cardinality(found_here);
END $$;

CREATE FUNCTION {schema}.add_figures_v1(kinds text[], names bytea[], numbers bigint[], lifetimes bigint[])
RETURNS void LANGUAGE plpgsql {settings} AS $$
BEGIN
    PERFORM commit_lazily();
    DELETE FROM figures WHERE (kind, name) IN (
        SELECT kind, name FROM figures WHERE expires_at <= statement_timestamp() FOR UPDATE SKIP LOCKED
    );
    -- In one order, so that two replicas cannot deadlock.
    INSERT INTO figures AS stored
    SELECT kind, name, number, clock_timestamp() + span(lifetime)
    FROM unnest(kinds, names, numbers, lifetimes) AS new (kind, name, number, lifetime) ORDER BY kind, name
    ON CONFLICT (kind, name) DO UPDATE SET expires_at = excluded.expires_at,
        value = CASE stored.kind WHEN 'total' THEN stored.value + excluded.value
                ELSE greatest(stored.value, excluded.value) END;
END $$;
