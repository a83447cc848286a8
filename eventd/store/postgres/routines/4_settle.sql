-- The steps that change one shard's deliveries. Only the holder of its lease takes them.
--
-- Deliveries come grouped by batch. A group's `fresh` are items of its `pending` row, and its `each`
-- has the details of those that have or get a row in `retry`.

-- Have the sweep look again at a batch that has lost a reference.
CREATE FUNCTION loosen(this this_commit, seq bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF seq < this.history_from THEN
        INSERT INTO loose VALUES (this.pos, seq) ON CONFLICT DO NOTHING;
        PERFORM set_config('eventd.has_loosened', 'on', true);
    END IF;
END $$;

-- Returns those that were still there.
CREATE FUNCTION remove_fresh(name text, number int, seq bigint, ended bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    before bigint[];
    rest bigint[];
BEGIN
    IF ended IS NULL THEN
        RETURN '{}';
    END IF;
    DELETE FROM pending WHERE target = name AND shard = number AND pos = seq RETURNING items INTO before;
    IF before = ended THEN
        RETURN ended;
    END IF;
    IF before[:cardinality(ended)] = ended THEN
        rest := before[cardinality(ended) + 1:];
    ELSE
        rest := ARRAY(SELECT unnest(before) EXCEPT SELECT unnest(ended) ORDER BY 1);
        ended := ARRAY(SELECT unnest(before) INTERSECT SELECT unnest(ended));
    END IF;
    IF rest <> '{}' THEN
        INSERT INTO pending VALUES (name, number, seq, rest);
    END IF;
    RETURN ended;
END $$;

CREATE FUNCTION record_outcome(
    seq bigint, place bigint, ended text, tries int, why text, now_ms bigint
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO outcome VALUES (seq, place, ended, tries, why, now_ms)
    ON CONFLICT (pos, item) DO UPDATE SET state = ended, attempts = tries, error = why, at_ms = now_ms;
END $$;

-- Take deliveries out of the backlog, and say how many were still in it.
CREATE FUNCTION remove(this this_commit, name text, number int, groups jsonb, now_ms bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    removed bigint := 0;
    batch jsonb;
    seq bigint;
    one record;
    last_error text;
BEGIN
    FOR place IN 0..jsonb_array_length(groups) - 1 LOOP
        batch := groups->place;
        seq := batch->'pos';
        removed := removed + cardinality(remove_fresh(name, number, seq, (batch->>'fresh')::bigint[]));
        IF batch ? 'each' THEN
            FOR one IN
                SELECT * FROM jsonb_to_recordset(batch->'each')
                    AS (item bigint, is_row boolean, state text, attempts int, error text)
            LOOP
                IF one.is_row THEN
                    DELETE FROM retry WHERE pos = seq AND item = one.item RETURNING error INTO last_error;
                    CONTINUE WHEN NOT FOUND;
                    removed := removed + 1;
                END IF;
                IF one.state IS NOT NULL THEN
                    PERFORM record_outcome(
                        seq, one.item, one.state, one.attempts, coalesce(one.error, last_error), now_ms
                    );
                END IF;
            END LOOP;
        END IF;
        IF seq < this.history_from THEN
            PERFORM loosen(this, seq);
        END IF;
    END LOOP;
    RETURN removed;
END $$;

-- Store retries or order keys. Returns how many attempts failed, of deliveries still waiting.
CREATE FUNCTION save_rows(name text, number int, groups jsonb, now_ms bigint, are_keys boolean)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    attempted bigint := 0;
    batch record;
    were_fresh bigint[];
    one retry;
BEGIN
    FOR batch IN SELECT * FROM jsonb_to_recordset(groups) AS (pos bigint, fresh bigint[], each jsonb)
    LOOP
        were_fresh := remove_fresh(name, number, batch.pos, batch.fresh);
        WITH added AS (
            INSERT INTO retry
            SELECT batch.pos, item, name, number, own_policy, attempts, born_ms, due_ms, hold_ms,
                order_key, error, tried_ms
            FROM jsonb_populate_recordset(NULL::retry, batch.each)
            WHERE (item IN (SELECT unnest(were_fresh))) IS TRUE  -- So it is hashed, not joined.
            ON CONFLICT DO NOTHING
            RETURNING tried_ms
        )
        SELECT attempted + count(tried_ms) INTO attempted FROM added;
        CONTINUE WHEN cardinality(were_fresh) = jsonb_array_length(batch.each);

        FOR one IN
            SELECT * FROM jsonb_populate_recordset(NULL::retry, batch.each)
            WHERE item NOT IN (SELECT unnest(were_fresh))
        LOOP
            IF are_keys THEN
                UPDATE retry SET order_key = one.order_key,
                    due_ms = CASE WHEN one.order_key IS NULL THEN greatest(now_ms, hold_ms) END
                WHERE pos = batch.pos AND item = one.item;
                -- A redriven event may be older than the row that was due, which must wait again.
                UPDATE retry SET due_ms = NULL WHERE due_ms + 0 IS NOT NULL AND ctid = (
                    SELECT ctid FROM retry
                    WHERE target = name AND shard = number AND order_key = one.order_key
                        AND (pos + 0, item) > (batch.pos, one.item)
                    ORDER BY pos + 0, item LIMIT 1
                );
            ELSE
                -- A row that was blocked or made unkeyed while it was in flight stays so.
                UPDATE retry SET due_ms = CASE WHEN due_ms IS NOT NULL THEN one.due_ms END,
                    hold_ms = one.hold_ms, own_policy = one.own_policy, attempts = one.attempts,
                    error = one.error, tried_ms = coalesce(one.tried_ms, tried_ms)
                WHERE pos = batch.pos AND item = one.item;
                attempted := attempted + (FOUND AND one.tried_ms IS NOT NULL)::int;
            END IF;
        END LOOP;
    END LOOP;
    RETURN attempted;
END $$;

-- Make the earliest row of each key due, unless it is.
CREATE FUNCTION unblock(name text, number int, keys jsonb, now_ms bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    key text;
    head record;
BEGIN
    FOREACH key IN ARRAY texts(keys) LOOP
        SELECT pos, item, due_ms INTO head FROM retry
        WHERE target = name AND shard = number AND order_key = key ORDER BY pos + 0, item LIMIT 1;
        IF FOUND AND head.due_ms IS NULL THEN
            UPDATE retry SET due_ms = greatest(now_ms, hold_ms) WHERE pos = head.pos AND item = head.item;
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION settle(this this_commit, step jsonb, data bytea, OUT done effect)
LANGUAGE plpgsql AS $$
DECLARE
    name text := step->>'target';
    number int := step->'shard';
    now_ms bigint := step->'now_ms';
    counts tally := change(name, number);
BEGIN
    IF step ? 'archive' THEN
        WITH added AS (
            INSERT INTO archived
            SELECT step->>'archive', time_ms, seq, at_ms, (event->1)::int, part(data, event)
            FROM jsonb_to_recordset(step->'archived')
                AS (time_ms bigint, seq bigint, at_ms bigint, event jsonb)
            ON CONFLICT DO NOTHING
            RETURNING bytes
        )
        SELECT jsonb_build_object('archive_bytes', coalesce(sum(100 + bytes), 0))
        INTO done.totals FROM added;
    END IF;
    IF step ? 'delivered' THEN
        counts.delivered := remove(this, name, number, step->'delivered', now_ms);
    END IF;
    IF step ? 'dropped' THEN
        counts.dropped := remove(this, name, number, step->'dropped', now_ms);
    END IF;
    IF step ? 'retries' THEN
        counts.retried := save_rows(name, number, step->'retries', now_ms, false);
    END IF;
    IF step ? 'keyed' THEN
        PERFORM save_rows(name, number, step->'keyed', now_ms, true);
    END IF;
    IF step ? 'keys' THEN
        PERFORM unblock(name, number, step->'keys', now_ms);
    END IF;
    IF step ? 'health' THEN
        UPDATE shard SET record = jsonb_strip_nulls(record || (step->'health'))
        WHERE target = name AND shard = number;
    END IF;
    IF step ? 'offers' THEN
        done := move_letters(this, step->'offers');
        done.result := NULL;
    END IF;
    IF step ? 'messages' THEN
        done.totals := plus_message_bytes(
            done.totals, (add_messages(this, step->'messages', (step->'window_ms')::bigint, data)).totals
        );
    END IF;
    IF step ? 'latest_attempts' THEN
        done.totals := coalesce(done.totals, '{}')
            || jsonb_build_object('log_bytes', log_attempts(step, data));
    END IF;
    counts.backlog := -counts.delivered - counts.dropped;
    IF counts <> change(name, number) THEN
        done.tallies := done.tallies || counts;
    END IF;
END $$;
