-- Storing batches, and giving their room back.

CREATE FUNCTION publish(this this_commit, step jsonb, data bytea, OUT done effect)
LANGUAGE plpgsql AS $$
DECLARE
    batch jsonb := step->'batch';
    seq bigint := this.pos + (batch->'offset')::bigint;
    counts tally[];
BEGIN
    IF step ? 'fired' THEN
        done := record_firings(step->'fired');
    ELSIF step ? 'forwarded' THEN
        done := settle(this, step->'forwarded', data);
    ELSIF step ? 'delayed' THEN
        done := edit_schedules(step->'delayed', data);
    ELSIF step ? 'replayed' THEN
        IF NOT advance_replay(step->'replayed') THEN
            done := refusal('"ReplayChanged"');
        END IF;
    END IF;
    IF done.is_refused OR batch IS NULL THEN
        RETURN;
    END IF;

    INSERT INTO batch VALUES (
        seq, (batch->'count')::int, (batch->'count')::int, (batch->'at_ms')::bigint,
        (batch->'bytes')::int, part(data, batch->'id_hashes'), part(data, batch->'body')
    );
    IF step ? 'fresh' THEN
        WITH added AS (
            INSERT INTO pending
            SELECT value->>0, (value->1)::int, seq, (value->>2)::bigint[]
            FROM jsonb_array_elements(step->'fresh')
            RETURNING change(target, shard, backlog => cardinality(items)) AS each_shard
        )
        SELECT array_agg(each_shard) INTO counts FROM added;
        done.tallies := done.tallies || counts;
    END IF;
    IF step ? 'own_policy' THEN  -- As unkeyed rows, to be read in a lane of their own.
        WITH added AS (
            INSERT INTO retry
            SELECT seq, item, value->>0, (value->1)::int, true, 0, (batch->'at_ms')::bigint, NULL, 0,
                '', '', NULL
            FROM jsonb_array_elements(step->'own_policy'), unnest((value->>2)::bigint[]) AS item
            RETURNING change(target, shard, backlog => 1) AS each_row
        )
        SELECT ARRAY(SELECT summed(array_agg(each_row))) INTO counts FROM added;
        done.tallies := done.tallies || counts;
    END IF;
END $$;

CREATE FUNCTION key_bytes() RETURNS bigint LANGUAGE sql IMMUTABLE RETURN 180;

-- Keys come sorted, so that two commits cannot wait for each other. `known` has the first event's id
-- for those that were stored already.
CREATE FUNCTION add_keys(keys jsonb, window_ms bigint, OUT known jsonb, OUT added_bytes bigint)
LANGUAGE plpgsql AS $$
DECLARE
    stored uuid[];
    now_ms bigint := (SELECT max((value->3)::bigint) FROM jsonb_array_elements(keys));
BEGIN
    WITH added AS (
        INSERT INTO dedup AS d
        SELECT (value->>0)::uuid, value->>1, (value->2)::bigint FROM jsonb_array_elements(keys)
        ON CONFLICT (key) DO UPDATE SET event_id = excluded.event_id, at_ms = excluded.at_ms
        WHERE d.at_ms <= least(excluded.at_ms, now_ms) - window_ms
        RETURNING key, xmax = 0 AS is_new
    )
    SELECT array_agg(key), key_bytes() * count(*) FILTER (WHERE is_new) INTO stored, added_bytes FROM added;
    IF cardinality(stored) IS DISTINCT FROM jsonb_array_length(keys) THEN
        SELECT jsonb_object_agg(value->>0, (SELECT event_id FROM dedup WHERE key = (value->>0)::uuid))
        INTO known FROM jsonb_array_elements(keys)
        WHERE (value->>0)::uuid NOT IN (SELECT unnest(stored));
    END IF;
END $$;

-- The offsets of a batch's events that something refers to. They only ever get fewer.
CREATE FUNCTION needed_offsets(seq bigint) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT item >> 24 FROM retry WHERE pos = seq
        UNION SELECT item >> 24 FROM dead WHERE pos = seq
        UNION SELECT unnest(items) >> 24 FROM pending WHERE pos + 0 = seq
    ));
END $$;

-- Delete or rewrite the loose batches that the node has looked at, and make more of history loose.
-- The result says whether any was.
CREATE FUNCTION sweep(this this_commit, step jsonb, data bytea, OUT done effect) LANGUAGE plpgsql AS $$
DECLARE
    unneeded bigint[] := numbers(step->'unneeded');
    history_from bigint := mark('history_from');
    one record;
    freed_bytes bigint;
    ended_bytes bigint := 0;
    log_bytes bigint := delete_attempts(unneeded);
BEGIN
    DELETE FROM loose
    WHERE (marked, pos) > ((step->'after'->0)::bigint, (step->'after'->1)::bigint)
        AND (marked, pos) <= ((step->'through'->0)::bigint, (step->'through'->1)::bigint)
        AND marked <= (step->'through'->0)::bigint;
    DELETE FROM outcome WHERE pos = ANY (unneeded);
    WITH gone AS (DELETE FROM batch WHERE pos = ANY (unneeded) RETURNING bytes)
    SELECT coalesce(sum(bytes), 0) INTO freed_bytes FROM gone;
    FOR one IN
        SELECT * FROM jsonb_to_recordset(step->'sparse')
            AS (pos bigint, kept int, bytes int, was_bytes int, body jsonb, offsets jsonb, packed jsonb)
    LOOP
        UPDATE batch SET kept = one.kept, bytes = one.bytes, body = part(data, one.body)
        WHERE pos = one.pos AND bytes = one.was_bytes;
        freed_bytes := freed_bytes + FOUND::int * (one.was_bytes - one.bytes);
        log_bytes := log_bytes + trim_attempts(one.pos, numbers(one.offsets), one.packed, data);
    END LOOP;

    FOR one IN
        SELECT pos, count, at_ms, bytes FROM batch
        WHERE pos >= history_from AND pos <= (step->'last_seq')::bigint
        ORDER BY pos LIMIT (step->'most')::int
    LOOP
        EXIT WHEN one.at_ms > (step->'until_ms')::bigint AND ended_bytes >= (step->'excess_bytes')::bigint;
        EXIT WHEN ended_bytes >= (step->'most_bytes')::bigint;
        INSERT INTO loose VALUES (this.pos, one.pos) ON CONFLICT DO NOTHING;
        history_from := one.pos + one.count;
        ended_bytes := ended_bytes + one.bytes;
    END LOOP;
    PERFORM raise_mark('history_from', history_from);
    done.result := to_jsonb(ended_bytes > 0);
    done.totals := jsonb_build_object(
        'batch_bytes', -freed_bytes, 'history_bytes', -ended_bytes, 'log_bytes', log_bytes
    );
END $$;

-- The oldest of an archive's events, or with no `archive` of the dedup keys, up to a time. The result
-- says whether there may be more.
CREATE FUNCTION expire(step jsonb, OUT done effect) LANGUAGE plpgsql AS $$
DECLARE
    until_ms bigint := step->'until_ms';
    most int := step->'most';
    most_bytes bigint := step->'most_bytes';
BEGIN
    IF step ? 'archive' THEN
        WITH gone AS (
            DELETE FROM archived WHERE ctid = ANY (ARRAY(
                SELECT place FROM (
                    SELECT ctid AS place, sum(bytes) OVER (ORDER BY at_ms ROWS UNBOUNDED PRECEDING) - bytes
                    FROM archived WHERE archive = step->>'archive' AND at_ms <= until_ms
                    ORDER BY at_ms LIMIT most
                ) AS oldest (place, earlier_bytes) WHERE earlier_bytes < most_bytes
            ))
            RETURNING bytes
        )
        SELECT to_jsonb(count(*) = most OR coalesce(sum(bytes), 0) >= most_bytes),
            jsonb_build_object('archive_bytes', -coalesce(sum(100 + bytes), 0))
        INTO done.result, done.totals FROM gone;
    ELSE
        WITH gone AS (
            DELETE FROM dedup WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM dedup WHERE at_ms <= until_ms
                ORDER BY at_ms LIMIT most FOR UPDATE SKIP LOCKED
            ))
            RETURNING key
        )
        SELECT to_jsonb(count(*) = most), jsonb_build_object('key_bytes', -key_bytes() * count(*))
        INTO done.result, done.totals FROM gone;
    END IF;
END $$;
