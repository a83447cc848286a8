-- Every write but a heartbeat. It commits by itself, so no lock ever waits on a node.
--
-- Locks are taken in one order: the node's row, rows that are shared, queues, the catalog, dedup keys.
-- The answer has a `pos` if the commit happened. If not, it says what the node had not known.

CREATE PROCEDURE commit_steps(given jsonb, data bytea, INOUT answer jsonb) LANGUAGE plpgsql AS $$
DECLARE
    this this_commit;
    steps jsonb := given->'steps';
    step jsonb;
    done effect;
    keys record;
    latest bigint;
    reserved_bytes bigint;
    results jsonb[] := '{}';
    notices jsonb[] := '{}';
    totals jsonb[] := '{}';
    counts tally[] := '{}';
BEGIN
    SELECT id INTO this.node FROM node WHERE id = (given->>'node')::uuid FOR KEY SHARE;
    IF NOT FOUND THEN
        answer := '{"is_expelled": true}';
        RETURN;
    END IF;
    IF given ? 'changes_shared_rows' THEN
        PERFORM lock_shared_rows();
    END IF;
    IF given ? 'queue_locks' THEN
        PERFORM pg_advisory_xact_lock(1702261861, number::int) FROM unnest(numbers(given->'queue_locks')) AS number;
    END IF;
    IF given ? 'changes_catalog' THEN
        PERFORM pg_advisory_xact_lock(1702261860, 2);
    ELSIF given ? 'catalog_version' THEN
        PERFORM pg_advisory_xact_lock_shared(1702261860, 2);
    END IF;
    IF given ? 'catalog_version' THEN
        latest := mark('catalog_version');
        IF latest <> (given->'catalog_version')::bigint THEN
            answer := jsonb_build_object('catalog_version', latest);
        END IF;
        IF given ? 'is_outrun' THEN
            PERFORM hold_edits(answer IS NOT NULL);
            IF answer IS NOT NULL THEN
                COMMIT;
                RETURN;
            END IF;
        END IF;
    END IF;
    IF answer IS NULL AND given ? 'keys' THEN
        keys := add_keys(given->'keys', (given->'dedup_window_ms')::bigint);
        totals := totals || jsonb_build_object('key_bytes', keys.added_bytes);
        IF keys.known IS NOT NULL THEN
            answer := jsonb_build_object('known_keys', keys.known);
        END IF;
    END IF;
    IF answer IS NOT NULL THEN
        ROLLBACK;
        RETURN;
    END IF;

    this.pos := take_position();
    this.history_from := mark('history_from');
    FOR place IN 0..jsonb_array_length(steps) - 1 LOOP
        step := steps->place;
        done := NULL;
        CASE step->>'do'
            WHEN 'publish' THEN done := publish(this, step, data);
            WHEN 'settle' THEN done := settle(this, step, data);
            WHEN 'add_dead' THEN done := add_dead(this, step);
            WHEN 'move_letters' THEN done := move_letters(this, step);
            WHEN 'lease' THEN done := lease(this, step);
            WHEN 'release' THEN done := release(this, step);
            WHEN 'update_target' THEN done := update_target(step, counts);
            WHEN 'rekey' THEN done := rekey(step);
            WHEN 'change_catalog' THEN done := change_catalog(step, data);
            WHEN 'edit_schedules' THEN done := edit_schedules(step, data);
            WHEN 'send' THEN done := add_messages(this, step->'messages', (step->'window_ms')::bigint, data);
            WHEN 'receive' THEN done := receive(step);
            WHEN 'change_messages' THEN done := change_messages(this, step, data);
            WHEN 'remove_messages' THEN done := remove_messages(step);
            WHEN 'forget_queue' THEN DELETE FROM queue WHERE id = step->>'queue' AND size = 0;
            WHEN 'sweep' THEN done := sweep(this, step, data);
            WHEN 'expire' THEN done := expire(step);
            WHEN 'fold' THEN done := fold(step);
            WHEN 'set_clock' THEN UPDATE cluster SET manual_clock_ms = (step->'now_ms')::bigint;
            WHEN 'tell' THEN NULL;
        END CASE;
        IF done.is_stale THEN
            ROLLBACK;
            answer := '{}';
            RETURN;
        END IF;
        results := results || jsonb_build_array(done.result, done.is_refused IS TRUE);
        CONTINUE WHEN done.is_refused;
        IF step ? 'notices' THEN notices := notices || (step->'notices'); END IF;
        IF step ? 'totals' THEN totals := totals || (step->'totals'); END IF;
        IF done.notices IS NOT NULL THEN notices := notices || done.notices; END IF;
        IF done.totals IS NOT NULL THEN totals := totals || done.totals; END IF;
        counts := counts || done.tallies;
    END LOOP;

    IF current_setting('eventd.has_loosened', true) = 'on' THEN
        notices := notices || '[["LooseNews"]]'::jsonb;
    END IF;
    IF counts <> '{}' THEN
        SELECT sum(backlog * ((given->'reserved_bytes')::int + 4 * length(target)))
        INTO reserved_bytes FROM unnest(counts);
        totals := totals || jsonb_build_object('reserved_bytes', reserved_bytes);
    END IF;
    answer := jsonb_build_object(
        'pos', this.pos, 'results', to_jsonb(results), 'notices', to_jsonb(notices),
        'totals', to_jsonb(totals), 'tallies', cardinality(counts)
    );
    INSERT INTO journal VALUES (
        this.pos, this.node, (given->'number')::bigint, clock_timestamp(),
        answer->'results', answer->'notices', answer->'totals', counts
    );
    COMMIT;

    -- Inside the transaction, this would make all nodes' commits take turns.
    IF given ? 'has_listeners' AND notices <> '{}' THEN
        PERFORM pg_notify('eventd_journal', this.pos::text);
        COMMIT;
    END IF;
END $$;
