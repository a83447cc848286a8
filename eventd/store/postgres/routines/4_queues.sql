-- Queues' messages: see store/queues.py. The commit holds the lock of each queue that a step names.

CREATE FUNCTION message_bytes(size int) RETURNS bigint LANGUAGE sql IMMUTABLE RETURN 300 + size;

CREATE FUNCTION count_messages(name text, added bigint, lapsed bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO queue AS q VALUES (name, added, lapsed)
    ON CONFLICT (id) DO UPDATE SET size = q.size + added, expired = q.expired + lapsed;
END $$;

-- The result has each message's number and id, and whether it is a duplicate.
CREATE FUNCTION add_messages(this this_commit, messages jsonb, window_ms bigint, data bytea, OUT done effect)
LANGUAGE plpgsql AS $$
DECLARE
    one record;
    first record;
    results jsonb[] := '{}';
    names text[] := '{}';
    added_bytes bigint := 0;
BEGIN
    FOR one IN
        SELECT * FROM jsonb_to_recordset(messages) AS (
            seq bigint, queue text, id text, sent_ms bigint, visible_ms bigint, content jsonb,
            group_key text, dedup_key text, receives int, first_received_ms bigint
        )
    LOOP
        one.seq := this.pos + one.seq;
        IF one.dedup_key IS NOT NULL THEN
            SELECT seq, id, at_ms INTO first FROM message_key WHERE key = one.dedup_key;
            IF first.at_ms > one.sent_ms - window_ms THEN
                results := results || jsonb_build_array(first.seq, first.id, true);
                CONTINUE;
            END IF;
            added_bytes := added_bytes + key_bytes() * (first.seq IS NULL)::int;
            INSERT INTO message_key VALUES (one.dedup_key, one.queue, one.seq, one.id, one.sent_ms)
            ON CONFLICT (key) DO UPDATE SET seq = one.seq, id = one.id, at_ms = one.sent_ms;
        END IF;
        INSERT INTO message VALUES (
            one.seq, one.queue, one.id, one.group_key,
            one.group_key IS NOT NULL AND EXISTS (SELECT FROM message WHERE group_key = one.group_key),
            one.visible_ms, one.receives, one.sent_ms, one.first_received_ms, (one.content->1)::int
        );
        INSERT INTO message_body VALUES (one.seq, part(data, one.content));
        results := results || jsonb_build_array(one.seq, one.id, false);
        names := names || one.queue;
        added_bytes := added_bytes + message_bytes((one.content->1)::int);
    END LOOP;
    PERFORM count_messages(name, count(*), 0) FROM unnest(names) AS name GROUP BY name;
    done.result := to_jsonb(results);
    done.totals := jsonb_build_object('message_bytes', added_bytes);
END $$;

-- The numbers of the messages that a receive would take. Being stable, it reads one snapshot.
CREATE FUNCTION receivable(name text, now_ms bigint, most int, left_bytes bigint) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    first record;
    one record;
    taken bigint[] := '{}';
BEGIN
    <<choosing>>
    FOR first IN
        SELECT seq, group_key, bytes FROM message
        WHERE queue = name AND is_blocked = false AND visible_ms <= now_ms
        ORDER BY visible_ms, seq LIMIT most
    LOOP
        IF first.group_key IS NULL THEN
            taken := taken || first.seq;
            left_bytes := left_bytes - first.bytes;
            EXIT WHEN left_bytes <= 0;
            CONTINUE;
        END IF;
        FOR one IN
            SELECT seq, visible_ms, bytes FROM message WHERE group_key = first.group_key
            ORDER BY seq + 0 LIMIT most
        LOOP
            EXIT WHEN one.visible_ms > now_ms;
            taken := taken || one.seq;
            left_bytes := left_bytes - one.bytes;
            EXIT choosing WHEN cardinality(taken) = most OR left_bytes <= 0;
        END LOOP;
    END LOOP;
    RETURN taken;
END $$;

-- The result has the number of each message taken, and its count of receives.
CREATE FUNCTION receive(step jsonb, OUT done effect) LANGUAGE plpgsql AS $$
DECLARE
    now_ms bigint := step->'now_ms';
    taken bigint[] := receivable(step->>'queue', now_ms, (step->'most')::int, (step->'most_bytes')::bigint);
BEGIN
    WITH received AS (
        UPDATE message SET visible_ms = (step->'until_ms')::bigint, receives = receives + 1,
            first_received_ms = coalesce(first_received_ms, now_ms)
        WHERE seq = ANY (taken)
        RETURNING seq, receives
    )
    SELECT coalesce(jsonb_agg(jsonb_build_array(seq, receives) ORDER BY array_position(taken, seq)), '[]')
    INTO done.result FROM received;
END $$;

CREATE FUNCTION delete_messages(name text, seqs bigint[], is_expiry boolean, OUT done effect)
LANGUAGE plpgsql AS $$
DECLARE
    groups text[];
    key text;
BEGIN
    IF seqs = '{}' THEN
        RETURN;
    END IF;
    DELETE FROM message_body WHERE seq = ANY (seqs);
    WITH gone AS (DELETE FROM message WHERE seq = ANY (seqs) RETURNING group_key, bytes)
    SELECT array_remove(array_agg(DISTINCT group_key), NULL),
        jsonb_build_object('message_bytes', -sum(message_bytes(bytes)))
    INTO groups, done.totals FROM gone;
    PERFORM count_messages(name, -cardinality(seqs), cardinality(seqs) * is_expiry::int);
    FOREACH key IN ARRAY groups LOOP
        UPDATE message SET is_blocked = false WHERE is_blocked AND seq = (
            SELECT seq FROM message WHERE group_key = key ORDER BY seq + 0 LIMIT 1
        );
        done.notices := jsonb_build_array(jsonb_build_array('QueueNews', name));
    END LOOP;
END $$;

CREATE FUNCTION plus_message_bytes(totals jsonb, more jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN coalesce(totals, '{}') || jsonb_build_object(
    'message_bytes',
    coalesce((totals->'message_bytes')::bigint, 0) + coalesce((more->'message_bytes')::bigint, 0)
);

-- The result has a `Changed` for each.
CREATE FUNCTION change_messages(this this_commit, step jsonb, data bytea, OUT done effect)
LANGUAGE plpgsql AS $$
DECLARE
    name text := step->>'queue';
    one record;
    was record;
    results int[] := '{}';
    deleted bigint[] := '{}';
    moved jsonb[] := '{}';
    has_updated boolean := false;
BEGIN
    IF step ? 'tasks' THEN
        IF (SELECT tasks FROM queue WHERE id = name)
            IS DISTINCT FROM part(data, nullif(step->'tasks'->'before', 'null'))
            OR EXISTS (
                SELECT FROM jsonb_to_recordset(step->'changes')
                    AS wanted (seq bigint, if_receives int, if_hidden_at_ms bigint)
                WHERE (
                    SELECT queue = name AND (receives <> if_receives OR visible_ms <= if_hidden_at_ms) IS NOT TRUE
                    FROM message WHERE seq = wanted.seq
                ) IS NOT TRUE
            )
        THEN
            done := refusal('"TasksChanged"');
            RETURN;
        END IF;
        PERFORM count_messages(name, 0, 0);
        UPDATE queue SET tasks = part(data, step->'tasks'->'after') WHERE id = name;
    END IF;
    FOR one IN
        SELECT * FROM jsonb_to_recordset(step->'changes') AS (
            seq bigint, visible_ms bigint, if_receives int, if_hidden_at_ms bigint, uncount boolean,
            moved jsonb
        )
    LOOP
        SELECT queue, receives, visible_ms INTO was FROM message WHERE seq = one.seq;
        IF was.queue IS DISTINCT FROM name OR one.seq = ANY (deleted) THEN
            results := results || 1;
        ELSIF was.receives <> one.if_receives OR was.visible_ms <= one.if_hidden_at_ms THEN
            results := results || 2;
        ELSIF one.visible_ms IS NULL THEN
            results := results || 0;
            deleted := deleted || one.seq;
            IF one.moved IS NOT NULL THEN
                moved := moved || one.moved;
            END IF;
        ELSE
            results := results || 0;
            has_updated := true;
            UPDATE message SET visible_ms = one.visible_ms, receives = receives - one.uncount::int
            WHERE seq = one.seq;
        END IF;
    END LOOP;
    done := delete_messages(name, deleted, false);
    IF moved <> '{}' THEN
        done.totals := plus_message_bytes(
            done.totals, (add_messages(this, to_jsonb(moved), (step->'window_ms')::bigint, data)).totals
        );
    END IF;
    IF has_updated THEN
        done.notices := jsonb_build_array(jsonb_build_array('QueueNews', name));
    END IF;
    done.result := to_jsonb(results);
END $$;

-- The result has the ids of the messages, and whether there may be more.
CREATE FUNCTION remove_messages(step jsonb, OUT done effect) LANGUAGE plpgsql AS $$
DECLARE
    name text := step->>'queue';
    most int := step->'most';
    most_bytes bigint := step->'most_bytes';
    chunk record;
    keys int;
BEGIN
    SELECT coalesce(array_agg(seq), '{}') AS seqs, coalesce(jsonb_agg(id), '[]') AS ids,
        count(*) = most OR coalesce(sum(bytes), 0) >= most_bytes AS has_more
    INTO chunk FROM (
        SELECT *, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS earlier_bytes FROM (
            SELECT seq, id, bytes FROM message
            WHERE queue = name AND sent_ms <= (step->'sent_ms')::bigint ORDER BY sent_ms, seq LIMIT most
        ) AS oldest
    ) AS sized WHERE earlier_bytes < most_bytes;
    done := delete_messages(name, chunk.seqs, (step->'is_expiry')::boolean);
    DELETE FROM message_key WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM message_key WHERE queue = name AND at_ms <= (step->'keys_ms')::bigint LIMIT most
    ));
    GET DIAGNOSTICS keys = ROW_COUNT;
    done.totals := plus_message_bytes(done.totals, jsonb_build_object('message_bytes', -key_bytes() * keys));
    done.result := jsonb_build_array(chunk.ids, chunk.has_more OR keys = most);
END $$;
