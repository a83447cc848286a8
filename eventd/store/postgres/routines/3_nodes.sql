-- Joining, heartbeats and leases.
--
-- Every commit holds its node's row against deletion. So once that row has gone, all the node's
-- commits have ended and no more can begin: its leases are free, and a lost answer can be looked up.

-- One that has just ended by itself brings a warning, which would end the caller's session.
CREATE FUNCTION end_connections(name_pattern text, but text) RETURNS void LANGUAGE plpgsql
SET client_min_messages = error AS $$
BEGIN
    PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name LIKE name_pattern AND application_name <> but
        AND datname = current_database() AND usename = current_user;
END $$;

CREATE PROCEDURE join_cluster(given jsonb, INOUT answer jsonb) LANGUAGE plpgsql AS $$
DECLARE
    me uuid := given->>'id';
    own_connections text := (given->>'process') || '%';
    old record;
BEGIN
    IF NOT pg_try_advisory_xact_lock_shared(1702261860, 3) THEN
        RAISE 'eventd migrate is filling it; start this node once that has finished';
    END IF;
    -- Earlier connections may hold locks while they wait for a standby that has gone.
    PERFORM end_connections(own_connections, given->>'connection_name');
    FOR old IN
        SELECT id, connection_name FROM node
        WHERE connection_name LIKE own_connections OR home = given->>'replaces_home'
    LOOP
        PERFORM end_connections(old.connection_name, '');
        DELETE FROM node WHERE id = old.id;
    END LOOP;

    PERFORM lock_shared_rows();
    -- A restarted or promoted server may have lost numbers that a node has seen. None is used again.
    UPDATE cluster SET server_started = pg_postmaster_start_time()
    WHERE server_started <> pg_postmaster_start_time();
    IF FOUND THEN
        PERFORM setval('commit_position', latest_position() + (1::bigint << 42));
        PERFORM setval('schedule_id_seq', nextval('schedule_id_seq') + (1::bigint << 32));
        PERFORM raise_mark('catalog_version', mark('catalog_version') + (1 << 20));
    END IF;
    UPDATE cluster SET server_started = pg_postmaster_start_time() WHERE server_started IS NULL;

    answer := (
        SELECT jsonb_build_object('rival', host) FROM node
        WHERE expires > clock_timestamp() AND (is_alone OR (given->'is_alone')::boolean) LIMIT 1
    );
    IF answer IS NULL THEN
        INSERT INTO node (id, expires, connection_name, home, is_alone, host, version) VALUES (
            me, clock_timestamp() + (given->>'lasts')::interval, given->>'connection_name',
            given->>'home', (given->'is_alone')::boolean, given->>'host', given->>'version'
        );
        answer := (SELECT jsonb_build_object('cluster', id) FROM cluster);
    END IF;
    COMMIT;
END $$;

-- `given` has an offer or a report only if that has changed. The nodes are listed likewise.
CREATE PROCEDURE heartbeat(given jsonb, INOUT answer jsonb) LANGUAGE plpgsql AS $$
DECLARE
    is_member boolean;
    is_news boolean := given ? 'offer';
    gone record;
    roll text;
BEGIN
    UPDATE node SET
        expires = clock_timestamp() + (given->>'lasts')::interval,
        revision = revision + is_news::int,
        offer = CASE WHEN is_news THEN nullif(given->'offer', 'null') ELSE offer END,
        report = coalesce(given->'report', report)
    WHERE id = (given->>'id')::uuid;
    is_member := FOUND;
    FOR gone IN SELECT id, connection_name FROM node WHERE expires < clock_timestamp() LOOP
        PERFORM end_connections(gone.connection_name, '');
        DELETE FROM node WHERE id = (
            SELECT id FROM node WHERE id = gone.id AND expires < clock_timestamp()
            FOR UPDATE SKIP LOCKED
        );
        is_news := is_news OR FOUND;
    END LOOP;
    COMMIT;
    IF is_news THEN
        PERFORM pg_notify('eventd_nodes', given->>'id');
        COMMIT;
    END IF;

    SELECT jsonb_build_object(
        'is_member', is_member,
        'now_ms', floor(extract(epoch FROM clock_timestamp()) * 1000),
        'latest', latest_position(),
        'roll', listed.roll,
        'nodes', CASE WHEN listed.roll IS DISTINCT FROM given->>'roll' THEN (
            SELECT coalesce(jsonb_agg(
                jsonb_build_object('id', id, 'host', host, 'version', version, 'offer', offer)
                ORDER BY rank
            ), '[]')
            FROM node
        ) END
    ) INTO answer
    FROM (SELECT coalesce(string_agg(rank || '.' || revision, ' ' ORDER BY rank), '') FROM node)
        AS listed (roll);
END $$;

-- The result is the shard's record, or nothing while another node has the lease.
CREATE FUNCTION lease(this this_commit, step jsonb, OUT done effect) LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO shard AS s (target, shard, holder, last_holder)
    VALUES (step->>'target', (step->'shard')::int, this.node, this.node)
    ON CONFLICT (target, shard) DO UPDATE SET holder = this.node, last_holder = this.node
    WHERE s.holder = this.node OR NOT EXISTS (SELECT FROM node WHERE id = s.holder)
    RETURNING s.record || coalesce((SELECT record FROM target WHERE name = s.target), '{}')
    INTO done.result;
END $$;

CREATE FUNCTION release(this this_commit, step jsonb) RETURNS effect LANGUAGE plpgsql AS $$
DECLARE
    wanted text := step->>'target';
    number int := step->'shard';
BEGIN
    DELETE FROM shard WHERE target = wanted AND shard = number AND holder = this.node
        AND last_holder IS NULL AND record = '{}';
    UPDATE shard SET holder = NULL WHERE target = wanted AND shard = number AND holder = this.node;
    RETURN NULL;
END $$;
