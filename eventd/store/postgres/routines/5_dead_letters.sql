-- The dead-letter queue.

CREATE FUNCTION letter_bytes(reason text) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN 200 + octet_length(reason);

-- The result is how many letters the target had, counted up to 100.
CREATE FUNCTION add_dead(this this_commit, step jsonb, OUT done effect) LANGUAGE plpgsql AS $$
DECLARE
    name text := step->>'target';
    now_ms bigint := step->'now_ms';
    removed bigint := remove(this, name, (step->'shard')::int, step->'ended', now_ms);
BEGIN
    IF removed <> jsonb_array_length(step->'letters') THEN
        RAISE 'a delivery was dead-lettered that was not in the backlog';
    END IF;
    PERFORM unblock(name, (step->'shard')::int, step->'keys', now_ms);
    done.result := (SELECT count(*) FROM (SELECT FROM dead WHERE target = name LIMIT 100) AS had);
    WITH added AS (
        INSERT INTO dead
        SELECT this.pos + number, name, pos, item, id_hash, attempts, code, reason, exhausted,
            now_ms, forward_arn
        FROM jsonb_populate_recordset(NULL::dead, step->'letters')
        RETURNING reason
    )
    SELECT jsonb_build_object('letter_bytes', coalesce(sum(letter_bytes(reason)), 0))
    INTO done.totals FROM added;
    done.tallies := ARRAY[
        change(name, (step->'shard')::int, dead_lettered => removed, backlog => -removed),
        change(name, 0, dead => removed)
    ];
END $$;

-- Each letter goes back to a `target`, ends in a `state`, or stays with a note. The result is how
-- many were still there to go.
CREATE FUNCTION move_letters(this this_commit, step jsonb, OUT done effect) LANGUAGE plpgsql AS $$
DECLARE
    now_ms bigint := step->'now_ms';
    move record;
    letter dead;
    moved int := 0;
    added_bytes bigint := 0;
    counts tally[] := '{}';
BEGIN
    FOR move IN
        SELECT * FROM jsonb_to_recordset(step->'moves')
            AS (number bigint, target text, shard int, own_policy boolean, state text, note text)
    LOOP
        IF move.target IS NULL AND move.state IS NULL THEN
            UPDATE dead SET forward_arn = NULL, reason = reason || move.note
            WHERE number = move.number AND forward_arn || '' IS NOT NULL;
            added_bytes := added_bytes + FOUND::int * octet_length(move.note);
            CONTINUE;
        END IF;
        DELETE FROM dead WHERE number = move.number RETURNING * INTO letter;
        CONTINUE WHEN NOT FOUND;
        moved := moved + 1;
        added_bytes := added_bytes - letter_bytes(letter.reason);
        counts := counts || change(
            letter.target, 0, dead => -1, dropped => coalesce((step->>'dropped_each')::bigint, 0)
        );
        IF move.target IS NOT NULL THEN
            INSERT INTO retry VALUES (
                letter.pos, letter.item, move.target, move.shard, move.own_policy, 0, now_ms, NULL,
                0, '', letter.reason, NULL
            );
            counts := counts || change(move.target, move.shard, backlog => 1);
        ELSE
            PERFORM record_outcome(
                letter.pos, letter.item, move.state, letter.attempts, letter.reason || move.note, now_ms
            );
            PERFORM loosen(this, letter.pos);
        END IF;
    END LOOP;
    done.result := moved;
    done.totals := jsonb_build_object('letter_bytes', added_bytes);
    done.tallies := ARRAY(SELECT summed(counts));
END $$;

-- One seek for each queue, rather than a scan of all their letters.
CREATE FUNCTION queues_with_letters() RETURNS SETOF text LANGUAGE plpgsql STABLE AS $$
DECLARE
    arn text := '';
BEGIN
    LOOP
        SELECT forward_arn INTO arn FROM dead WHERE forward_arn > arn ORDER BY forward_arn LIMIT 1;
        EXIT WHEN NOT FOUND;
        RETURN NEXT arn;
    END LOOP;
END $$;
