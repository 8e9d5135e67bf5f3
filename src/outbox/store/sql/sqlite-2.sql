-- Format 2. The script for PostgreSQL explains each table and column. Times are Unix milliseconds.

CREATE TABLE onceward_writes (
    id                INTEGER PRIMARY KEY AUTOINCREMENT,
    queue             INTEGER NOT NULL,
    provider          TEXT NOT NULL,
    account           TEXT NOT NULL,
    member            TEXT,
    key               TEXT,
    slot              BLOB NOT NULL,
    digest            BLOB NOT NULL,
    amended_digest    BLOB,
    method            TEXT NOT NULL,
    path              TEXT NOT NULL,
    headers           TEXT,
    reference         TEXT,
    tags              TEXT,
    trace             TEXT,             -- the W3C trace context of whoever enqueued it
    group_name        TEXT,
    frozen_at         INTEGER NOT NULL,
    enqueued_at       INTEGER NOT NULL,
    group_id          INTEGER,
    urgent            INTEGER NOT NULL,
    not_before        INTEGER,
    expires_at        INTEGER,
    doubt_since       INTEGER,
    unanswered_at     INTEGER,
    scope             INTEGER NOT NULL,
    -- A trigger sees only columns, so these carry the rest of what a repeat's note needs.
    attempted         INTEGER NOT NULL DEFAULT 0,
    resend_if_refused INTEGER NOT NULL DEFAULT 0,
    repeated          INTEGER NOT NULL DEFAULT 0,
    body              BLOB
) STRICT;

CREATE TABLE onceward_entries (
    id            INTEGER PRIMARY KEY,
    queue         INTEGER NOT NULL,
    version       INTEGER NOT NULL DEFAULT 0,
    -- With IN, SQLite would build a table of the four words for each row that it checks.
    state         TEXT NOT NULL DEFAULT 'pending' CHECK (state = 'pending' OR state = 'done' OR state = 'rejected' OR state = 'review'),
    ending        TEXT,
    ended_at      INTEGER,
    lane          TEXT NOT NULL,
    due_at        INTEGER,
    urgent        INTEGER NOT NULL,
    not_before    INTEGER,
    expires_at    INTEGER,
    group_id      INTEGER,
    position      INTEGER,
    worker        INTEGER,
    claimed_at    INTEGER,
    attempts      INTEGER NOT NULL DEFAULT 0,
    attempted_at  INTEGER,
    strikes       INTEGER NOT NULL DEFAULT 0,
    hook_failures INTEGER NOT NULL DEFAULT 0,
    doubt_since   INTEGER,
    unanswered_at INTEGER,
    stated_since  INTEGER,
    scope         INTEGER NOT NULL,
    result        TEXT,
    status        INTEGER,
    code          TEXT,
    message       TEXT,
    request_id    TEXT,
    headers       BLOB,
    answer        BLOB,
    flag          TEXT,
    note          TEXT,
    dismissed     INTEGER NOT NULL DEFAULT 0,
    pruned        INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE onceward_queues (
    id            INTEGER PRIMARY KEY,
    provider      TEXT NOT NULL,
    account       TEXT NOT NULL,
    member        TEXT,
    due_at        INTEGER,
    urgent_due_at INTEGER,
    fresh_due_at  INTEGER,
    retry_due_at  INTEGER,
    hook_due_at   INTEGER,
    hooked        TEXT,
    paused_at     INTEGER,
    send_gap_us   INTEGER,
    flow          TEXT,
    seen_at       INTEGER
) STRICT;

CREATE TABLE onceward_arrivals (
    queue  INTEGER NOT NULL,
    lane   TEXT NOT NULL,
    due_at INTEGER NOT NULL,
    entry  INTEGER,
    UNIQUE (queue, lane)
) STRICT;

CREATE TABLE onceward_repeats (
    entry             INTEGER NOT NULL,
    doubt_since       INTEGER,
    scope             INTEGER NOT NULL,
    attempted         INTEGER NOT NULL,
    resend_if_refused INTEGER NOT NULL,
    body              BLOB
) STRICT;

CREATE TABLE onceward_workers (
    id          INTEGER PRIMARY KEY,
    queue       INTEGER,
    seen_at     INTEGER NOT NULL,
    lease_until INTEGER NOT NULL
) STRICT;

CREATE TABLE onceward_settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;

CREATE TABLE onceward_tags (tag TEXT NOT NULL, entry INTEGER NOT NULL, PRIMARY KEY (tag, entry)) STRICT, WITHOUT ROWID;

CREATE TABLE onceward_events (
    id     INTEGER PRIMARY KEY,
    queue  INTEGER NOT NULL,
    entry  INTEGER,
    at     INTEGER NOT NULL,
    event  TEXT NOT NULL,
    detail TEXT,
    body   BLOB
) STRICT;

INSERT INTO onceward_writes (id, queue, provider, account, member, key, slot, digest, amended_digest, method, path,
    frozen_at, enqueued_at, urgent, doubt_since, scope, body)
SELECT id, queue, provider, account, member, key, slot, digest, amended_digest, method, path,
    frozen_at, enqueued_at, 0, prior_doubt, prior_scope, body
FROM onceward_requests;

DELETE FROM sqlite_sequence WHERE name = 'onceward_writes';
UPDATE sqlite_sequence SET name = 'onceward_writes' WHERE name = 'onceward_requests';

-- An open claim is an attempt that may have run. Its entry is due when the old worker's lease ends.
INSERT INTO onceward_entries (id, queue, version, state, ending, ended_at, lane, due_at, urgent, attempts, hook_failures,
    doubt_since, unanswered_at, stated_since, scope, result, status, code, request_id, answer, flag, note, dismissed, pruned)
SELECT d.id, d.queue, 1, d.state, CASE WHEN owed THEN 'done' END, CASE WHEN d.state <> 'pending' THEN d.due_at END,
    CASE WHEN owed THEN 'hook' WHEN d.result IS NULL THEN 'fresh' ELSE 'retry' END,
    CASE WHEN d.state = 'pending' THEN d.due_at END, 0,
    d.attempts + (d.claimed_at IS NOT NULL AND NOT owed), coalesce(d.flag = 'hook_failed' AND owed, false),
    coalesce(d.doubt_since, d.claimed_at), CASE WHEN coalesce(d.doubt_since, d.claimed_at) IS NOT NULL THEN d.due_at END,
    r.prior_doubt, d.scope, coalesce(d.result, CASE WHEN d.state IN ('rejected', 'review') THEN 'cancelled' END), d.status,
    CASE WHEN d.status >= 300 AND json_valid(CAST(d.answer AS TEXT))
        THEN CAST(coalesce(CAST(d.answer AS TEXT) ->> '$.code', CAST(d.answer AS TEXT) ->> '$.error.code') AS TEXT) END,
    CAST(d.request_id AS TEXT), d.answer, CASE WHEN d.flag <> 'hook_failed' OR NOT owed THEN d.flag END, d.note,
    d.pruned, d.pruned
FROM (SELECT *, state = 'pending' AND coalesce(result IN ('created', 'replayed', 'already_exists'), false) AS owed
    FROM onceward_deliveries) d JOIN onceward_requests r ON r.id = d.id;

INSERT INTO onceward_queues (id, provider, account, member, hooked)
SELECT w.queue, min(w.provider), min(w.account), min(w.member), CASE WHEN max(e.hook_failures) > 0 THEN 'done' END
FROM onceward_writes w JOIN onceward_entries e ON e.id = w.id WHERE e.state = 'pending' GROUP BY w.queue;

INSERT INTO onceward_arrivals (queue, lane, due_at)
SELECT queue, lane, min(due_at) FROM onceward_entries WHERE due_at IS NOT NULL GROUP BY queue, lane;

-- A worker or an application of format 1 fails from here on.
DROP TABLE onceward_requests;
DROP TABLE onceward_deliveries;
DROP TABLE onceward_pauses;

CREATE UNIQUE INDEX onceward_by_key ON onceward_writes (key, slot) WHERE key IS NOT NULL;
CREATE INDEX onceward_by_reference ON onceward_writes (reference) WHERE reference IS NOT NULL;
CREATE INDEX onceward_by_state ON onceward_entries (queue, state, pruned);
CREATE INDEX onceward_due ON onceward_entries (queue, lane, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX onceward_claimed ON onceward_entries (worker, queue) WHERE worker IS NOT NULL;
CREATE UNIQUE INDEX onceward_in_group ON onceward_entries (group_id, position) WHERE position IS NOT NULL;
CREATE INDEX onceward_blocked ON onceward_entries (group_id, position, id)
    WHERE position IS NOT NULL AND state = 'pending' AND due_at IS NULL AND worker IS NULL;
CREATE INDEX onceward_expiring ON onceward_entries (expires_at)
    WHERE expires_at IS NOT NULL AND state = 'pending' AND ending IS NULL AND worker IS NULL;
CREATE INDEX onceward_flagged ON onceward_entries (queue) WHERE flag IS NOT NULL OR hook_failures > 0;
CREATE INDEX onceward_troubled ON onceward_entries (queue, state, result, code, status, strikes)
    WHERE result IS NOT NULL AND state <> 'done' AND ending IS NULL AND dismissed = 0;
CREATE INDEX onceward_queues_due ON onceward_queues (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX onceward_queues_owed ON onceward_queues (hook_due_at) WHERE hook_due_at IS NOT NULL;
CREATE INDEX onceward_repeats_of ON onceward_repeats (entry);
CREATE INDEX onceward_tags_of ON onceward_tags (entry);
CREATE INDEX onceward_events_of ON onceward_events (entry, queue);

-- Makes enqueueing one statement. There is one writer at a time, so an entry can wait behind any other.
CREATE TRIGGER onceward_enqueued AFTER INSERT ON onceward_writes BEGIN
    INSERT INTO onceward_entries (id, queue, lane, due_at, urgent, not_before, expires_at, group_id, position,
        doubt_since, stated_since, unanswered_at, scope)
    VALUES (NEW.id, NEW.queue, iif(NEW.urgent, 'urgent', 'fresh'),
        iif(EXISTS (SELECT 1 FROM onceward_entries WHERE group_id = NEW.group_id AND position IS NOT NULL),
            NULL, max(NEW.enqueued_at, coalesce(NEW.not_before, 0))),
        NEW.urgent, NEW.not_before, NEW.expires_at, NEW.group_id, iif(NEW.group_id IS NULL, NULL, NEW.id),
        NEW.doubt_since, NEW.doubt_since, NEW.unanswered_at, NEW.scope);
    INSERT INTO onceward_arrivals SELECT queue, lane, due_at, id FROM onceward_entries WHERE id = NEW.id AND due_at IS NOT NULL
    ON CONFLICT DO UPDATE SET due_at = min(due_at, excluded.due_at), entry = excluded.entry
        WHERE excluded.due_at < due_at OR entry IS NULL;
END;

CREATE TRIGGER onceward_tagged AFTER INSERT ON onceward_writes WHEN NEW.tags IS NOT NULL BEGIN
    INSERT INTO onceward_tags SELECT value, NEW.id FROM json_each(NEW.tags);
END;

CREATE TRIGGER onceward_repeated BEFORE INSERT ON onceward_writes BEGIN
    INSERT INTO onceward_repeats
    SELECT e.id, NEW.doubt_since, NEW.scope, NEW.attempted, NEW.resend_if_refused, iif(e.pruned, NEW.body, NULL)
    FROM onceward_writes w JOIN onceward_entries e ON e.id = w.id
    WHERE w.key = NEW.key AND w.slot = NEW.slot AND NEW.digest IN (w.digest, w.amended_digest) AND e.state <> 'done'
        AND (NEW.doubt_since IS NOT NULL OR 'rejected' IN (e.state, e.ending));
END;

ALTER TABLE onceward_migrations ADD COLUMN works_with BIGINT;
