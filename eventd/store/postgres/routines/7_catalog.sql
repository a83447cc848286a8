-- Resources, replays and schedules.

CREATE FUNCTION schedule_bytes(document bytea) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN 100 + length(document);

CREATE FUNCTION schedules_changed(due jsonb[], added_bytes bigint, OUT done effect)
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF due <> '{}' THEN
        done.notices := jsonb_build_array(jsonb_build_array('ScheduleNews', to_jsonb(due)));
        done.totals := jsonb_build_object('schedule_bytes', added_bytes);
    END IF;
END $$;

-- The result is how many it deleted.
CREATE FUNCTION edit_schedules(step jsonb, data bytea) RETURNS effect LANGUAGE plpgsql AS $$
DECLARE
    one record;
    old record;
    due jsonb[] := '{}';
    added_bytes bigint := 0;
    is_held boolean := step->>'hold_file';
    deleted int := 0;
    done effect;
BEGIN
    IF step ? 'new' THEN
        WITH added AS (
            INSERT INTO schedule (group_name, name, from_file, occurrence_ms, due_ms, version, document)
            SELECT group_name, name, from_file, occurrence_ms, due_ms, 0, part(data, document)
            FROM jsonb_to_recordset(step->'new') AS (
                group_name text, name text, from_file boolean, occurrence_ms bigint, due_ms bigint,
                document jsonb
            )
            ON CONFLICT (group_name, name) DO NOTHING
            RETURNING id, due_ms, schedule_bytes(document) AS bytes
        )
        SELECT array_agg(jsonb_build_array(id, due_ms)), sum(bytes) INTO due, added_bytes FROM added;
        IF cardinality(due) IS DISTINCT FROM jsonb_array_length(step->'new') THEN
            RETURN stale();
        END IF;
    END IF;
    FOR one IN
        SELECT * FROM jsonb_to_recordset(step->'updated')
            AS (id bigint, version bigint, occurrence_ms bigint, due_ms bigint, document jsonb)
    LOOP
        SELECT version, length(document) AS bytes INTO old FROM schedule WHERE id = one.id;
        IF old.version IS DISTINCT FROM one.version THEN
            RETURN stale();
        END IF;
        UPDATE schedule SET document = part(data, one.document), occurrence_ms = one.occurrence_ms,
            due_ms = one.due_ms, version = version + 1
        WHERE id = one.id;
        due := due || jsonb_build_array(one.id, one.due_ms);
        added_bytes := added_bytes + (one.document->1)::int - old.bytes;
    END LOOP;
    FOR one IN SELECT value->>0 AS group_name, value->>1 AS name FROM jsonb_array_elements(step->'delete')
    LOOP
        DELETE FROM schedule WHERE group_name = one.group_name AND name = one.name
        RETURNING id, schedule_bytes(document) AS bytes INTO old;
        CONTINUE WHEN NOT FOUND;
        deleted := deleted + 1;
        due := due || jsonb_build_array(old.id, NULL);
        added_bytes := added_bytes - old.bytes;
    END LOOP;
    IF is_held IS NOT NULL THEN
        FOR one IN
            UPDATE schedule SET due_ms = CASE WHEN NOT is_held THEN occurrence_ms END, version = version + 1
            WHERE from_file AND id + 0 > 0 AND occurrence_ms IS NOT NULL AND (due_ms IS NULL) <> is_held
            RETURNING id, due_ms
        LOOP
            due := due || jsonb_build_array(one.id, one.due_ms);
        END LOOP;
    END IF;
    done := schedules_changed(due, added_bytes);
    done.result := deleted;
    RETURN done;
END $$;

CREATE FUNCTION record_firings(step jsonb, OUT done effect) LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[] := numbers(step->'ids');
    moved record;
    freed_bytes bigint;
BEGIN
    -- An id is never used again and its version only rises, so any change shows in the totals.
    IF (SELECT (count(*), sum(version)) <> (cardinality(ids), (step->'versions')::numeric)
        FROM schedule WHERE id = ANY (ids)) THEN
        done := refusal('"ScheduleChanged"');
        RETURN;
    END IF;
    FOR moved IN
        SELECT * FROM jsonb_to_recordset(step->'moved')
            AS (ids bigint[], occurrence_ms bigint, due_ms bigint)
    LOOP
        UPDATE schedule
        SET occurrence_ms = moved.occurrence_ms, due_ms = moved.due_ms, version = version + 1
        WHERE id = ANY (moved.ids);
    END LOOP;
    ids := numbers(step->'deleted');
    WITH gone AS (DELETE FROM schedule WHERE id = ANY (ids) RETURNING schedule_bytes(document) AS bytes)
    SELECT coalesce(sum(bytes), 0) INTO freed_bytes FROM gone;
    done.totals := jsonb_build_object('schedule_bytes', -freed_bytes);
END $$;

-- Says whether the replay was still running, and had got just as far as the node believed.
CREATE FUNCTION advance_replay(step jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF NOT step ? 'scanned' THEN
        INSERT INTO replay VALUES (step->'replay'->>'name', step->'replay')
        ON CONFLICT (name) DO UPDATE SET document = excluded.document;
    ELSE
        UPDATE replay SET document = step->'replay'
        WHERE name = step->'replay'->>'name' AND NOT document ? 'state'
            AND coalesce(document->'scanned', '0') = step->'scanned';
    END IF;
    RETURN FOUND;
END $$;

-- A running replay's document has no `state`. Whoever ends one may not know how far it has got.
CREATE FUNCTION save_replay(given jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO replay AS r VALUES (given->>'name', given)
    ON CONFLICT (name) DO UPDATE SET document = r.document || jsonb_strip_nulls(jsonb_build_object(
        'state', given->'state', 'reason', given->'reason', 'ended_ms', given->'ended_ms'
    ))
    WHERE NOT r.document ? 'state';
END $$;

-- Says whether this node may change the catalog now. A quick node would always beat a slow one, so
-- those that have lost twice go first, in order. One that does not come back soon loses its place.
CREATE FUNCTION takes_turn(is_current boolean) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    me int := pg_backend_pid();
BEGIN
    DELETE FROM contender WHERE pid > 0 AND pid <> me AND expires < clock_timestamp();
    IF is_current AND me = coalesce(
        (SELECT pid FROM contender WHERE pid > 0 AND losses > 1 ORDER BY since LIMIT 1), me
    ) THEN
        DELETE FROM contender WHERE pid = me;
        RETURN true;
    END IF;
    INSERT INTO contender AS c VALUES (me, 1, clock_timestamp(), clock_timestamp() + '2 seconds')
    ON CONFLICT (pid) DO UPDATE SET losses = c.losses + 1, expires = excluded.expires;
    RETURN false;
END $$;

-- A stream of edits could outdate a node's events each time that it matched them again. So they
-- queue for a turn too, under a number that is apart from that of the node's own edits.
CREATE FUNCTION hold_edits(is_waiting boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    me int := pg_backend_pid() + (1 << 30);
BEGIN
    IF is_waiting THEN
        INSERT INTO contender VALUES (me, 2, clock_timestamp(), clock_timestamp() + '2 seconds')
        ON CONFLICT (pid) DO UPDATE SET expires = excluded.expires;
    ELSE
        DELETE FROM contender WHERE pid = me;
    END IF;
END $$;

-- The result is the catalog's version.
CREATE FUNCTION change_catalog(step jsonb, data bytea, OUT done effect) LANGUAGE plpgsql AS $$
DECLARE
    latest bigint := mark('catalog_version');
    wanted text;
BEGIN
    IF step ? 'if_version' THEN
        IF NOT takes_turn(latest = (step->'if_version')::bigint) THEN
            done := refusal(jsonb_build_object('version', latest));
            RETURN;
        END IF;
    END IF;
    FOREACH wanted IN ARRAY texts(step->'if_drained') LOOP
        IF has_backlog(wanted) THEN
            done := refusal(jsonb_build_object('backlog', wanted));
            RETURN;
        END IF;
    END LOOP;
    IF EXISTS (SELECT FROM replay WHERE name = ANY (texts(step->'new_replays'))) THEN
        done := refusal('{}');
        RETURN;
    END IF;
    IF step ? 'schedules' THEN
        done := edit_schedules(step->'schedules', data);
    END IF;
    IF step ? 'if_version' THEN
        latest := latest + 1;
        PERFORM raise_mark('catalog_version', latest);
        DELETE FROM resource WHERE document IS NULL AND version <= latest - (step->'kept_versions')::int;
    END IF;
    INSERT INTO resource
    SELECT kind, key, latest, part(data, document)
    FROM jsonb_to_recordset(step->'resources') AS (kind text, key text, document jsonb)
    ON CONFLICT (kind, key) DO UPDATE SET version = latest, document = excluded.document;
    DELETE FROM replay WHERE name = ANY (texts(step->'deleted_replays'));
    PERFORM save_replay(value) FROM jsonb_array_elements(step->'replays');
    done.result := latest;
END $$;
