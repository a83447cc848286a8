-- Positions, the horizon, and the counts that are kept in the journal.
--
-- An earlier position may commit later, so a plain cursor would skip it. A writer therefore first
-- takes a shared lock named for the last position given out. A reader looks at the last position,
-- and then at the lowest such lock: the smaller is the *horizon*. Every commit up to it has ended.
-- With 7 given out, A locks 7 and takes 8, and B locks 8, takes 9 and commits. The horizon is 7.

CREATE FUNCTION take_position() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared((1::bigint << 62) + last_value) FROM commit_position;
    RETURN nextval('commit_position');
END $$;

CREATE FUNCTION horizon(latest bigint) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN least(latest, (
        SELECT min(((classid::bigint - (1 << 30)) << 32) + objid::bigint)
        FROM pg_locks
        WHERE locktype = 'advisory' AND objsubid = 1 AND classid::bigint >> 30 = 1
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    ));
END $$;

CREATE FUNCTION latest_position() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT last_value FROM commit_position);
END $$;

-- The commits after a position, with what is still pending of their work.
CREATE FUNCTION read_journal(after bigint, stride bigint, most int) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    latest bigint := latest_position();
    through bigint := after;
    entry record;
    entries jsonb[] := '{}';
    work_rows int := 0;
BEGIN
    IF latest > after THEN
        through := greatest(after, horizon(latest));
        FOR entry IN
            SELECT j.pos, j.notices, j.totals, (
                SELECT coalesce(jsonb_agg(jsonb_build_array(target, shard, p.pos, items)), '[]')
                FROM pending p WHERE p.pos + 0 >= j.pos AND p.pos + 0 < j.pos + stride
            ) AS work
            FROM journal j WHERE j.pos > after AND j.pos <= through ORDER BY j.pos LIMIT most
        LOOP
            entries := entries || jsonb_build_array(entry.pos, entry.notices, entry.totals, entry.work);
            work_rows := work_rows + 1 + jsonb_array_length(entry.work);
            IF work_rows >= most THEN
                through := entry.pos;
                EXIT;
            END IF;
        END LOOP;
    END IF;
    RETURN jsonb_build_object(
        'latest', latest, 'through', through, 'entries', to_jsonb(entries),
        'is_trimmed', latest > after AND mark('trimmed_through') > after
    );
END $$;

CREATE FUNCTION totals_in(after bigint, through bigint) RETURNS SETOF total LANGUAGE sql STABLE AS $$
    SELECT name, amount::bigint
    FROM journal, jsonb_array_elements(totals) AS step (changes), jsonb_each(changes) AS t (name, amount)
    WHERE pos > after AND pos <= through
$$;

-- Where a node that has just joined starts from.
CREATE FUNCTION journal_start() RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    through bigint := horizon(latest_position());
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'through', greatest(through, folded),
            'catalog_version', mark('catalog_version'),
            'totals', (
                SELECT coalesce(jsonb_object_agg(name, amount), '{}') FROM (
                    SELECT name, sum(amount) AS amount
                    FROM (TABLE total UNION ALL SELECT * FROM totals_in(folded, through)) AS parts
                    GROUP BY name
                ) AS sums
            )
        )
        FROM mark('folded_through') AS folded
    );
END $$;

CREATE FUNCTION summed(parts tally[]) RETURNS SETOF tally LANGUAGE sql IMMUTABLE AS $$
    SELECT target, shard, sum(delivered)::bigint, sum(retried)::bigint, sum(dead_lettered)::bigint,
        sum(dropped)::bigint, sum(backlog)::bigint, sum(dead)::bigint
    FROM unnest(parts) GROUP BY target, shard
$$;

-- Today's counts for the named targets, or with NULL for all.
CREATE FUNCTION tallies(names text[]) RETURNS SETOF tally LANGUAGE plpgsql STABLE AS $$
DECLARE
    folded bigint := mark('folded_through');
BEGIN
    RETURN QUERY SELECT * FROM summed(ARRAY(
        SELECT t FROM tally t WHERE names IS NULL
        UNION ALL SELECT t FROM tally t WHERE target = ANY (names)
        UNION ALL SELECT t::tally FROM journal, unnest(tallies) t
            WHERE pos > folded AND (names IS NULL OR target IN (SELECT unnest(names)))
    )) AS s
    WHERE (delivered, retried, dead_lettered, dropped, backlog, dead) <> (0, 0, 0, 0, 0, 0);
END $$;

-- Commits only append their counts, so that no row is written by all of them. This adds them up.
CREATE FUNCTION fold(step jsonb) RETURNS effect LANGUAGE plpgsql AS $$
DECLARE
    folded bigint := mark('folded_through');
    through bigint := (step->'through')::bigint;
    trimmed bigint := mark('trimmed_through');
    sums tally;
    entry record;
    old bigint := trimmed;
BEGIN
    FOR sums IN
        INSERT INTO tally AS t
        SELECT * FROM summed(ARRAY(
            SELECT unnest(tallies) FROM journal WHERE pos > folded AND pos <= through
        ))
        ON CONFLICT (target, shard) DO UPDATE SET
            delivered = t.delivered + excluded.delivered,
            retried = t.retried + excluded.retried,
            dead_lettered = t.dead_lettered + excluded.dead_lettered,
            dropped = t.dropped + excluded.dropped,
            backlog = t.backlog + excluded.backlog,
            dead = t.dead + excluded.dead
        RETURNING *
    LOOP
        IF sums = change(sums.target, sums.shard) THEN
            DELETE FROM tally WHERE target = sums.target AND shard = sums.shard;
        END IF;
    END LOOP;
    INSERT INTO total SELECT name, sum(amount) FROM totals_in(folded, through) GROUP BY name
    ON CONFLICT (name) DO UPDATE SET amount = total.amount + excluded.amount;
    PERFORM raise_mark('folded_through', through);

    FOR entry IN
        SELECT pos, at FROM journal WHERE pos > trimmed AND pos <= folded ORDER BY pos LIMIT 4096
    LOOP
        EXIT WHEN entry.at > clock_timestamp() - (step->>'keep')::interval;
        old := entry.pos;
    END LOOP;
    DELETE FROM journal WHERE pos > trimmed AND pos <= old;
    PERFORM raise_mark('trimmed_through', old);
    RETURN NULL;
END $$;
