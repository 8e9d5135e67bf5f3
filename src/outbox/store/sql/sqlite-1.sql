-- Format 1, which every database passes through on its way to the next. Times are Unix milliseconds.

CREATE TABLE onceward_requests (
    id             INTEGER PRIMARY KEY AUTOINCREMENT,
    queue          INTEGER NOT NULL,
    slot           BLOB NOT NULL UNIQUE,
    digest         BLOB NOT NULL,
    amended_digest BLOB,
    provider       TEXT NOT NULL,
    account        TEXT NOT NULL,
    member         TEXT,
    method         TEXT NOT NULL,
    path           TEXT NOT NULL,
    key            TEXT,
    frozen_at      INTEGER NOT NULL,
    enqueued_at    INTEGER NOT NULL,
    prior_doubt    INTEGER,
    prior_scope    INTEGER NOT NULL,
    body           BLOB
) STRICT;

CREATE TABLE onceward_deliveries (
    id          INTEGER PRIMARY KEY,
    queue       INTEGER NOT NULL,
    state       TEXT NOT NULL DEFAULT 'pending',
    pruned      INTEGER NOT NULL DEFAULT 0,
    due_at      INTEGER NOT NULL,
    fence       INTEGER NOT NULL DEFAULT 0,
    claimed_at  INTEGER,
    attempts    INTEGER NOT NULL DEFAULT 0,
    doubt_since INTEGER,
    scope       INTEGER NOT NULL,
    result      TEXT,
    flag        TEXT,
    note        TEXT,
    status      INTEGER,
    request_id  BLOB,
    answer      BLOB
) STRICT;

CREATE INDEX onceward_by_state ON onceward_deliveries (queue, state, pruned, due_at);
CREATE INDEX onceward_flagged ON onceward_deliveries (queue, due_at) WHERE flag IS NOT NULL;

CREATE TABLE onceward_pauses (queue INTEGER PRIMARY KEY, since INTEGER NOT NULL) STRICT;

-- Makes enqueueing one statement, which cannot be cancelled halfway.
CREATE TRIGGER onceward_enqueued AFTER INSERT ON onceward_requests BEGIN
    INSERT INTO onceward_deliveries (id, queue, due_at, doubt_since, scope)
    VALUES (NEW.id, NEW.queue, NEW.enqueued_at, NEW.prior_doubt, NEW.prior_scope);
END;
