-- The attempt log: see store/attempt_log.py. Each function returns by how many bytes it grew.

CREATE FUNCTION log_bytes(data bytea) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN 80 + octet_length(data);

CREATE FUNCTION log_attempts(step jsonb, data bytea, OUT grown_bytes bigint) LANGUAGE plpgsql AS $$
DECLARE
    one record;
    latest int;
BEGIN
    WITH added AS (
        INSERT INTO first_success
        SELECT (value->0)::bigint, step->>'target', (value->1)::bigint, part(data, value->2)
        FROM jsonb_array_elements(step->'first_successes')
        ON CONFLICT DO NOTHING
        RETURNING attempts
    )
    SELECT coalesce(sum(log_bytes(attempts)), 0) INTO grown_bytes FROM added;
    IF NOT step ? 'attempts' THEN
        RETURN;
    END IF;
    FOR one IN
        SELECT (value->0)::bigint AS pos, (value->1)::bigint AS item, part(data, value->2) AS record
        FROM jsonb_array_elements(step->'attempts')
    LOOP
        latest := 1 + coalesce((
            SELECT number FROM attempt WHERE pos = one.pos AND item = one.item
            ORDER BY number DESC LIMIT 1
        ), 0);
        INSERT INTO attempt VALUES (one.pos, one.item, latest, one.record) ON CONFLICT DO NOTHING;
        grown_bytes := grown_bytes + FOUND::int * log_bytes(one.record);
        IF latest - (step->'latest_attempts')::int > 1 THEN
            WITH gone AS (
                DELETE FROM attempt WHERE pos = one.pos AND item = one.item
                    AND number = latest - (step->'latest_attempts')::int
                RETURNING record
            )
            SELECT grown_bytes - coalesce(sum(log_bytes(record)), 0) INTO grown_bytes FROM gone;
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION delete_attempts(seqs bigint[], OUT grown_bytes bigint) LANGUAGE plpgsql AS $$
BEGIN
    WITH packed AS (DELETE FROM first_success WHERE pos = ANY (seqs) RETURNING log_bytes(attempts)),
        single AS (DELETE FROM attempt WHERE pos = ANY (seqs) RETURNING log_bytes(record))
    SELECT -coalesce(sum(log_bytes), 0) INTO grown_bytes
    FROM (TABLE packed UNION ALL TABLE single) AS gone;
END $$;

-- Keep only what is about a batch's events at `offsets`. `packed` has its rows as they are to be.
CREATE FUNCTION trim_attempts(seq bigint, offsets bigint[], packed jsonb, data bytea, OUT grown_bytes bigint)
LANGUAGE plpgsql AS $$
DECLARE
    one jsonb;
    was_bytes bigint;
BEGIN
    WITH gone AS (
        DELETE FROM attempt WHERE pos = seq AND item >> 24 NOT IN (SELECT unnest(offsets))
        RETURNING record
    )
    SELECT -coalesce(sum(log_bytes(record)), 0) INTO grown_bytes FROM gone;
    FOR one IN SELECT jsonb_array_elements(packed) LOOP
        DELETE FROM first_success WHERE pos = seq AND target = one->>0 AND item = (one->1)::bigint
        RETURNING log_bytes(attempts) INTO was_bytes;
        CONTINUE WHEN NOT FOUND;
        grown_bytes := grown_bytes - was_bytes;
        IF one->2 <> 'null' THEN
            INSERT INTO first_success VALUES (seq, one->>0, (one->1)::bigint, part(data, one->2));
            grown_bytes := grown_bytes + log_bytes(part(data, one->2));
        END IF;
    END LOOP;
END $$;
