-- Times that are integers are microseconds since 1970.
CREATE TABLE events (
    -- AUTOINCREMENT, because a listing's cursor must not meet a number that was used before.
    position     INTEGER PRIMARY KEY AUTOINCREMENT,
    key          BLOB    NOT NULL UNIQUE,
    source       TEXT    NOT NULL,
    tenant       TEXT,
    id           TEXT    NOT NULL,
    type         TEXT    NOT NULL,
    occurred_at  TEXT,
    received_at  INTEGER NOT NULL,
    verified_by  TEXT,
    origin       TEXT    NOT NULL,
    state        TEXT    NOT NULL,
    attempts     INTEGER NOT NULL,
    -- How many leases there have been, which makes it the current one's token.
    token        INTEGER NOT NULL,
    -- Set while pending, and while running: then it is the end of the lease.
    due_at       INTEGER,
    -- Set while done or ignored.
    finished_at  INTEGER,
    last_error   TEXT,
    has_payload  INTEGER NOT NULL,
    content      BLOB,
    duplicate_of TEXT
) STRICT;

-- Apart, so that a change of state does not write the body again.
CREATE TABLE payloads (
    position INTEGER PRIMARY KEY,
    headers  BLOB NOT NULL,
    body     BLOB NOT NULL
) STRICT;

CREATE INDEX events_due ON events (source, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX events_finished ON events (has_payload, finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX events_dead ON events (source) WHERE state = 'dead';
CREATE UNIQUE INDEX events_content ON events (content) WHERE content IS NOT NULL;
