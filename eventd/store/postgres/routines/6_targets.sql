-- Targets' records, and the changes to them that any node may make.

CREATE FUNCTION has_backlog(name text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pending WHERE target = name)
        OR EXISTS (SELECT FROM retry WHERE target = name);
END $$;

CREATE FUNCTION oldest_age_start(name text, number int) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN least(
        (SELECT at_ms FROM batch WHERE pos = (
            SELECT pos FROM pending WHERE target = name AND shard = number ORDER BY pos LIMIT 1
        )),
        (SELECT min(born_ms) FROM unnest('{f,t}'::boolean[]) AS kind, LATERAL (
            SELECT born_ms FROM retry WHERE target = name AND shard = number AND own_policy = kind
            ORDER BY born_ms LIMIT 1
        ) AS oldest)
    );
END $$;

-- All that is known of the named targets, or with NULL of every target.
CREATE FUNCTION describe_targets(names text[], with_ages boolean) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN jsonb_strip_nulls(jsonb_build_object(
        'tallies', (
            SELECT jsonb_agg(jsonb_build_array(
                target, shard, to_jsonb(t),
                CASE WHEN with_ages AND backlog > 0 THEN oldest_age_start(target, shard) END
            ))
            FROM tallies(names) AS t
        ),
        'targets', (
            SELECT jsonb_object_agg(name, record) FROM (
                SELECT * FROM target WHERE names IS NULL
                UNION ALL SELECT * FROM target WHERE name = ANY (names)
            ) AS t
        ),
        'shards', (
            SELECT jsonb_agg(jsonb_build_array(
                target, record, coalesce(last_holder = ANY (ARRAY(SELECT id FROM node)), false)
            ))
            FROM (
                SELECT * FROM shard WHERE names IS NULL
                UNION ALL SELECT * FROM shard WHERE target = ANY (names)
            ) AS s
        ),
        'queues', (
            SELECT jsonb_agg(arn) FROM (
                SELECT queues_with_letters() WHERE names IS NULL
                UNION ALL SELECT arn FROM unnest(names) AS arn
                WHERE (SELECT true FROM dead WHERE forward_arn = arn LIMIT 1)
            ) AS queues (arn)
        )
    ));
END $$;

-- Bring rows forward to now, and say whether there may be more. Those being settled are left.
CREATE FUNCTION make_retries_due(name text, now_ms bigint, everything boolean, most int)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    queue record;
    changed int;
BEGIN
    FOR queue IN
        SELECT * FROM (SELECT shard FROM shard WHERE target = name UNION SELECT 0) AS shards,
            generate_series(0, 1 + everything::int) AS lane
    LOOP
        UPDATE retry SET
            due_ms = CASE WHEN everything THEN now_ms ELSE greatest(now_ms, hold_ms) END,
            hold_ms = CASE WHEN everything THEN 0 ELSE hold_ms END
        WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM retry
            WHERE target = name AND shard = queue.shard AND lane = queue.lane AND due_ms > now_ms
                AND (everything OR due_ms > hold_ms)
            ORDER BY due_ms LIMIT most FOR UPDATE SKIP LOCKED
        ));
        GET DIAGNOSTICS changed = ROW_COUNT;
        most := most - changed;
        EXIT WHEN most = 0;
    END LOOP;
    RETURN most = 0;
END $$;

-- Make rows unkeyed, and say where to go on from. Editing a target cancels Retry-After waits.
CREATE FUNCTION rekey(step jsonb, OUT done effect) LANGUAGE plpgsql AS $$
DECLARE
    name text := step->>'target';
    number int := step->'shard';
    after jsonb := step->'after';
    one record;
    changed int := 0;
BEGIN
    FOR one IN
        SELECT own_policy, born_ms, pos, item FROM retry
        WHERE target = name AND shard = number AND (own_policy, born_ms, pos, item)
            > ((after->0)::boolean, (after->1)::bigint, (after->2)::bigint, (after->3)::bigint)
        ORDER BY own_policy, born_ms, pos, item LIMIT (step->'most')::int
    LOOP
        UPDATE retry SET order_key = '', due_ms = NULL, hold_ms = 0
        WHERE pos = one.pos AND item = one.item;
        changed := changed + 1;
    END LOOP;
    IF changed = (step->'most')::int THEN
        done.result := jsonb_build_array(one.own_policy, one.born_ms, one.pos, one.item);
    END IF;
    -- Half way, the path matches no setting, so a crash is followed by another pass.
    INSERT INTO shard AS s VALUES (name, number) ON CONFLICT DO NOTHING;
    UPDATE shard SET record = jsonb_strip_nulls(record || jsonb_build_object(
        'order_path', CASE WHEN done.result IS NULL THEN step->>'order_path' ELSE 'changing' END
    ))
    WHERE target = name AND shard = number;
END $$;

-- `earlier` are the counts of this commit's earlier steps.
CREATE FUNCTION forget_if_empty(wanted text, earlier tally[]) RETURNS tally[] LANGUAGE plpgsql AS $$
BEGIN
    IF has_backlog(wanted) OR EXISTS (SELECT FROM dead WHERE target = wanted) THEN
        RETURN NULL;
    END IF;
    DELETE FROM target WHERE name = wanted;
    UPDATE shard SET record = '{}', last_holder = NULL WHERE target = wanted;
    DELETE FROM shard WHERE target = wanted AND NOT EXISTS (SELECT FROM node WHERE id = holder);
    RETURN ARRAY(
        SELECT change(target, shard, -delivered, -retried, -dead_lettered, -dropped)
        FROM (SELECT * FROM tallies(ARRAY[wanted]) UNION ALL SELECT * FROM unnest(earlier)) AS t
        WHERE target = wanted
    );
END $$;

-- The result says whether there may be more retries to make due.
CREATE FUNCTION update_target(step jsonb, earlier tally[], OUT done effect) LANGUAGE plpgsql AS $$
DECLARE
    wanted text := step->>'target';
    before jsonb := coalesce((SELECT record FROM target WHERE name = wanted), '{}');
    after jsonb := before;
    try_now boolean := false;
BEGIN
    CASE step->>'change'
        WHEN 'Pause' THEN
            IF NOT before ? 'paused_ms' THEN
                after := before || jsonb_strip_nulls(jsonb_build_object(
                    'paused_ms', step->'now_ms', 'disabled_reason', step->'disabled_reason'
                ));
            END IF;
        WHEN 'Resume' THEN
            IF before <> step->'before' THEN
                done := stale();
                RETURN;
            END IF;
            after := step->'after';
            try_now := true;
        WHEN 'RetryNow' THEN
            try_now := has_backlog(wanted);
        WHEN 'CaughtUp' THEN
            IF NOT EXISTS (
                SELECT FROM tallies(ARRAY[wanted]) WHERE backlog > 0 AND shard <> (step->'shard')::int
            ) THEN
                after := before - 'catch_up_rate';
            END IF;
        WHEN 'Removed' THEN
            after := before - 'paused_ms' - 'disabled_reason' - 'catch_up_rate';
            UPDATE shard
            SET record = jsonb_strip_nulls(jsonb_build_object('order_path', record->'order_path'))
            WHERE target = wanted;
        WHEN 'Unrouted' THEN
            UPDATE shard SET last_holder = NULL WHERE target = wanted;
    END CASE;
    IF after <> before THEN
        INSERT INTO target VALUES (wanted, after) ON CONFLICT (name) DO UPDATE SET record = after;
    END IF;
    IF step->>'change' IN ('Removed', 'Unrouted') AND NOT after ? 'paused_ms' THEN
        done.tallies := forget_if_empty(wanted, earlier);
    END IF;
    IF try_now THEN
        done.result := to_jsonb(make_retries_due(
            wanted, (step->'now_ms')::bigint, (step->'everything')::boolean, (step->'most')::int
        ));
    END IF;
    IF try_now OR after <> before THEN
        done.notices := jsonb_build_array(jsonb_build_array('TargetNews', wanted, after, try_now));
    END IF;
END $$;
