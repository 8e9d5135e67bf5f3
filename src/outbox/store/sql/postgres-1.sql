-- Format 1, which every database passes through on its way to the next. Times are Unix milliseconds.

CREATE TABLE onceward_requests (
    id             bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    queue          bigint NOT NULL,
    slot           bytea NOT NULL UNIQUE,
    digest         bytea NOT NULL,
    amended_digest bytea,
    provider       text NOT NULL,
    account        text NOT NULL,
    member         text,
    method         text NOT NULL,
    path           text NOT NULL,
    key            text,
    frozen_at      bigint NOT NULL,
    enqueued_at    bigint NOT NULL,
    prior_doubt    bigint,
    prior_scope    bigint NOT NULL,
    body           bytea
);

CREATE TABLE onceward_deliveries (
    id          bigint PRIMARY KEY,
    queue       bigint NOT NULL,
    state       text COLLATE "C" NOT NULL DEFAULT 'pending',
    pruned      bigint NOT NULL DEFAULT 0,
    due_at      bigint NOT NULL,
    fence       bigint NOT NULL DEFAULT 0,
    claimed_at  bigint,
    attempts    bigint NOT NULL DEFAULT 0,
    doubt_since bigint,
    scope       bigint NOT NULL,
    result      text,
    flag        text,
    note        text,
    status      bigint,
    request_id  bytea,
    answer      bytea
) WITH (autovacuum_vacuum_scale_factor = 0.02);

CREATE INDEX onceward_by_state ON onceward_deliveries (queue, state, pruned, due_at, id);
CREATE INDEX onceward_flagged ON onceward_deliveries (queue, due_at, id) WHERE flag IS NOT NULL;

CREATE TABLE onceward_pauses (queue bigint PRIMARY KEY, since bigint NOT NULL);

-- Makes enqueueing one statement, which cannot be cancelled halfway, and wakes the workers on commit.
CREATE FUNCTION onceward_enqueued() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO onceward_deliveries (id, queue, due_at, doubt_since, scope)
    SELECT id, queue, enqueued_at, prior_doubt, prior_scope FROM added;
    PERFORM pg_notify('onceward_' || queue, '') FROM added LIMIT 1;
    RETURN NULL;
END $$;

CREATE TRIGGER onceward_enqueued AFTER INSERT ON onceward_requests
REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION onceward_enqueued();
