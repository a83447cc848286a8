-- Several indexes are on `pos + 0` or `number + 0`. A query must spell that out to use one, and then
-- no other index will do for it, whatever the planner believes about the table's size.

CREATE SCHEMA eventd;

CREATE TABLE eventd.cluster (
    id uuid NOT NULL,
    format int NOT NULL,
    server_started timestamptz,  -- When this changes, numbers skip ahead: see `join_cluster`.
    manual_clock_ms bigint,
    migrated_from text           -- The fingerprint of the data that `eventd migrate` brought.
);
INSERT INTO eventd.cluster VALUES (gen_random_uuid(), 0);

-- Numbers that only rise. The highest row of a name counts, so reading one never passes dead rows.
CREATE TABLE eventd.mark (name text, value bigint, PRIMARY KEY (name, value));
INSERT INTO eventd.mark VALUES
    ('catalog_version', 0),
    ('history_from', 0),     -- Earlier batches stay only while a delivery refers to them.
    ('folded_through', 0),   -- The journal up to here is in `tally` and `total`.
    ('trimmed_through', 0);  -- And up to here it has been deleted.

CREATE TABLE eventd.node (
    id uuid PRIMARY KEY,  -- New at every join. A commit goes ahead only while its row is here.
    rank bigint GENERATED ALWAYS AS IDENTITY,
    expires timestamptz NOT NULL,
    connection_name text NOT NULL,
    home text NOT NULL,   -- Stands for its host and data directory.
    is_alone boolean NOT NULL,
    host text NOT NULL,
    version text NOT NULL,
    revision int NOT NULL DEFAULT 0,
    offer jsonb,          -- NULL while it starts or stops.
    report jsonb
);

-- Each commit takes one position. Its events and dead letters are numbered from there.
CREATE SEQUENCE eventd.commit_position INCREMENT 262144 START 262144;
SELECT nextval('eventd.commit_position');

CREATE TABLE eventd.tally (
    target text COLLATE "C",
    shard int,
    delivered bigint NOT NULL,
    retried bigint NOT NULL,
    dead_lettered bigint NOT NULL,
    dropped bigint NOT NULL,
    backlog bigint NOT NULL,
    dead bigint NOT NULL,
    PRIMARY KEY (target, shard)
);
CREATE TABLE eventd.total (name text PRIMARY KEY, amount bigint NOT NULL);  -- See Totals.

-- A row for each commit: its receipt, its notices for other nodes, and what it adds to the counts.
CREATE TABLE eventd.journal (
    pos bigint PRIMARY KEY,
    node uuid NOT NULL,
    number bigint NOT NULL,
    at timestamptz NOT NULL,
    results jsonb NOT NULL,
    notices jsonb NOT NULL,
    totals jsonb NOT NULL,
    tallies eventd.tally[] NOT NULL
);

CREATE TABLE eventd.batch (
    pos bigint PRIMARY KEY,    -- The sequence number of its first event.
    count int NOT NULL,
    kept int NOT NULL,         -- Events not yet swept.
    at_ms bigint NOT NULL,
    bytes int NOT NULL,        -- Before compression.
    id_hashes bytea NOT NULL,  -- A little-endian CRC-32 of each event's id.
    body bytea NOT NULL        -- Zstandard: the routing's length, the routing, then the events.
);
ALTER TABLE eventd.batch ALTER id_hashes SET STORAGE MAIN, ALTER body SET STORAGE EXTERNAL;

-- Deliveries not yet attempted.
CREATE TABLE eventd.pending (
    target text COLLATE "C",
    shard int,
    pos bigint,
    items bigint[] NOT NULL,
    PRIMARY KEY (target, shard, pos)
);
CREATE INDEX pending_by_batch ON eventd.pending ((pos + 0));

-- Deliveries with a state of their own: failed, redriven, ordered, or under their route's policy.
CREATE TABLE eventd.retry (
    pos bigint,
    item bigint,
    target text COLLATE "C" NOT NULL,
    shard int NOT NULL,
    own_policy boolean NOT NULL,
    attempts int NOT NULL,
    born_ms bigint NOT NULL,
    due_ms bigint,               -- NULL while an earlier delivery has the same order_key.
    hold_ms bigint NOT NULL,     -- Retry-After: not even a recovery brings it before this.
    order_key text COLLATE "C",  -- In hex. Empty until the target's actor has looked at the row.
    error text NOT NULL,
    tried_ms bigint,
    lane int GENERATED ALWAYS AS (CASE WHEN own_policy THEN 2 ELSE least(attempts, 1) END) STORED,
    PRIMARY KEY (pos, item)
);
CREATE INDEX retry_by_due ON eventd.retry (target, shard, lane, due_ms, pos, item)
    WHERE due_ms IS NOT NULL;
CREATE INDEX retry_by_age ON eventd.retry (target, shard, own_policy, born_ms, pos, item);
CREATE INDEX retry_by_key ON eventd.retry (target, shard, order_key, (pos + 0), item)
    WHERE order_key IS NOT NULL;

CREATE TABLE eventd.dead (
    number bigint PRIMARY KEY,
    target text COLLATE "C" NOT NULL,
    pos bigint NOT NULL,
    item bigint NOT NULL,
    id_hash bigint NOT NULL,
    attempts int NOT NULL,
    code text NOT NULL,
    reason text NOT NULL,
    exhausted text NOT NULL,
    dead_ms bigint NOT NULL,
    forward_arn text COLLATE "C"  -- The dead-letter queue it has yet to be offered to.
);
CREATE INDEX dead_by_target ON eventd.dead (target, (number + 0));
CREATE INDEX dead_by_id ON eventd.dead (id_hash, (number + 0));
CREATE INDEX dead_by_batch ON eventd.dead (pos, item);
CREATE INDEX dead_to_forward ON eventd.dead (forward_arn, (number + 0))
    WHERE forward_arn IS NOT NULL;

-- How a delivery ended, unless it was delivered at its first attempt.
CREATE TABLE eventd.outcome (
    pos bigint,
    item bigint,
    state text NOT NULL,
    attempts int NOT NULL,
    error text NOT NULL,
    at_ms bigint NOT NULL,
    PRIMARY KEY (pos, item)
);

-- The attempt log, in MessagePack: see store/attempt_log.py.
CREATE TABLE eventd.first_success (
    pos bigint,
    target text COLLATE "C",
    item bigint,
    attempts bytea NOT NULL,
    PRIMARY KEY (pos, target, item)
);
ALTER TABLE eventd.first_success ALTER attempts SET STORAGE EXTERNAL,
    SET (toast_tuple_target = 8160);
CREATE TABLE eventd.attempt (
    pos bigint,
    item bigint,
    number int,
    record bytea NOT NULL,
    PRIMARY KEY (pos, item, number)
);

-- Batches that have left history, or lost a reference since, by the commit that said so.
CREATE TABLE eventd.loose (marked bigint, pos bigint, PRIMARY KEY (marked, pos));

-- A TargetRecord is in two parts: its pauses are the target's, and the rest is each shard's own.
CREATE TABLE eventd.target (name text COLLATE "C" PRIMARY KEY, record jsonb NOT NULL);
CREATE TABLE eventd.shard (
    target text COLLATE "C",
    shard int,
    record jsonb NOT NULL DEFAULT '{}',
    holder uuid,       -- It has the lease for as long as it is a node.
    last_holder uuid,
    PRIMARY KEY (target, shard)
);

CREATE TABLE eventd.dedup (
    key uuid PRIMARY KEY,  -- A digest.
    event_id text NOT NULL,
    at_ms bigint NOT NULL
);
CREATE INDEX dedup_by_age ON eventd.dedup (at_ms);

CREATE TABLE eventd.resource (
    kind text COLLATE "C",
    key text COLLATE "C",
    version bigint NOT NULL,
    document bytea,  -- JSON. NULL tells nodes that are behind that it was deleted.
    PRIMARY KEY (kind, key)
);
CREATE INDEX resource_by_version ON eventd.resource (version);
CREATE INDEX resource_deleted ON eventd.resource (version) WHERE document IS NULL;

-- Nodes whose change to the catalog came second, by their writer's backend: see `takes_turn`.
CREATE TABLE eventd.contender (
    pid int PRIMARY KEY,
    losses int NOT NULL,
    since timestamptz NOT NULL,
    expires timestamptz NOT NULL
);

CREATE TABLE eventd.replay (name text COLLATE "C" PRIMARY KEY, document jsonb NOT NULL);

CREATE TABLE eventd.schedule (
    id bigint GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY,
    group_name text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    from_file boolean NOT NULL,
    occurrence_ms bigint,
    due_ms bigint,
    version bigint NOT NULL,  -- Raised by every edit and firing.
    document bytea NOT NULL   -- MessagePack.
);
CREATE UNIQUE INDEX schedule_by_name ON eventd.schedule (group_name, name);
CREATE INDEX schedule_by_due ON eventd.schedule (due_ms, id) WHERE due_ms IS NOT NULL;
CREATE INDEX schedule_from_file ON eventd.schedule ((id + 0)) WHERE from_file;

CREATE TABLE eventd.archived (
    archive text COLLATE "C",
    time_ms bigint,  -- The event's own `time`.
    seq bigint,
    at_ms bigint NOT NULL,
    bytes int NOT NULL,
    event bytea NOT NULL,
    PRIMARY KEY (archive, time_ms, seq)
);
CREATE INDEX archived_by_age ON eventd.archived (archive, at_ms) INCLUDE (bytes);

-- Queues: see store/queues.py. `tasks` is JSON.
CREATE TABLE eventd.queue (
    id text COLLATE "C" PRIMARY KEY,
    size bigint NOT NULL,
    expired bigint NOT NULL,
    tasks bytea
);

-- Each index has a condition that only its own queries imply, so the planner cannot mistake them.
CREATE TABLE eventd.message (
    seq bigint PRIMARY KEY,
    queue text COLLATE "C" NOT NULL,
    id text NOT NULL,
    group_key text COLLATE "C",
    is_blocked boolean NOT NULL,
    visible_ms bigint,
    receives int NOT NULL,
    sent_ms bigint,
    first_received_ms bigint,
    bytes int NOT NULL
);
CREATE INDEX message_by_time ON eventd.message (queue, is_blocked, visible_ms, seq) INCLUDE (receives)
    WHERE visible_ms IS NOT NULL;
CREATE INDEX message_by_age ON eventd.message (queue, sent_ms, seq) WHERE sent_ms IS NOT NULL;
CREATE INDEX message_by_group ON eventd.message (group_key, (seq + 0)) WHERE group_key IS NOT NULL;
CREATE TABLE eventd.message_body (seq bigint PRIMARY KEY, content bytea NOT NULL);  -- MessagePack.
ALTER TABLE eventd.message_body ALTER content SET STORAGE EXTERNAL;

CREATE TABLE eventd.message_key (
    key text COLLATE "C" PRIMARY KEY,
    queue text COLLATE "C" NOT NULL,
    seq bigint NOT NULL,
    id text NOT NULL,
    at_ms bigint NOT NULL
);
CREATE INDEX message_key_by_age ON eventd.message_key (queue, at_ms);

-- These are queues, so their dead rows must be vacuumed by number and not as a share of the table.
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY '{journal,pending,retry,loose,dedup,schedule,queue,message,message_body,message_key}'::text[] LOOP
        EXECUTE format(
            'ALTER TABLE eventd.%I SET (autovacuum_vacuum_scale_factor = 0, '
            'autovacuum_vacuum_threshold = 10000, vacuum_truncate = false)', name
        );
    END LOOP;
END $$;
