-- What a process of format 1 calls, while it is still running after the migration.

CREATE FUNCTION {schema}.insert(
    bytea[], text[], bytea[], bytea[], bytea[], text[], bigint[], text[], text[], text[], bigint[], bytea[], bytea[]
) RETURNS SETOF {schema}.claim LANGUAGE sql AS $$
    SELECT * FROM {schema}.insert_v1($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13,
        '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}')
$$;

CREATE FUNCTION {schema}.settle(bytea[], integer[], text[], bigint[], bytea[], bytea[])
RETURNS boolean[] LANGUAGE sql {settings} AS
$$ SELECT {schema}.settle_v1($1, $2, $3, $4, $5, $6, '{}', {schema}.positions_of($1), '{}', '{}') $$;

CREATE FUNCTION {schema}.complete(bytea, integer) RETURNS boolean LANGUAGE sql AS
$$ SELECT {schema}.complete_v1($1, $2, (SELECT position FROM {schema}.events WHERE key = $1)) $$;
