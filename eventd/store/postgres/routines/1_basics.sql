-- What every step is given, and what it gives back.

CREATE TYPE this_commit AS (pos bigint, node uuid, history_from bigint);

CREATE TYPE effect AS (
    result jsonb,
    notices jsonb,
    totals jsonb,
    tallies tally[],
    is_refused boolean,  -- The step has written nothing, and `result` says why.
    is_stale boolean     -- The node worked it out from rows that have changed since.
);

CREATE FUNCTION refusal(why jsonb) RETURNS effect LANGUAGE sql IMMUTABLE
RETURN (why, NULL, NULL, NULL, true, false)::effect;

CREATE FUNCTION stale() RETURNS effect LANGUAGE sql IMMUTABLE
RETURN (NULL, NULL, NULL, NULL, false, true)::effect;

CREATE FUNCTION change(
    target text,
    shard int,
    delivered bigint = 0,
    retried bigint = 0,
    dead_lettered bigint = 0,
    dropped bigint = 0,
    backlog bigint = 0,
    dead bigint = 0
) RETURNS tally LANGUAGE sql IMMUTABLE
RETURN (target, shard, delivered, retried, dead_lettered, dropped, backlog, dead)::tally;

-- A step's bytes travel beside its JSON, which has each part's offset and length.
CREATE FUNCTION part(data bytea, place jsonb) RETURNS bytea LANGUAGE sql IMMUTABLE
RETURN substring(data FROM (place->0)::int + 1 FOR (place->1)::int);

CREATE FUNCTION texts(list jsonb) RETURNS text[] LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN ARRAY(SELECT jsonb_array_elements_text(list));
END $$;

CREATE FUNCTION numbers(list jsonb) RETURNS bigint[] LANGUAGE sql STABLE
RETURN translate(list::text, '[]', '{}')::bigint[];

CREATE FUNCTION mark(wanted text) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT value FROM mark WHERE name = wanted ORDER BY value DESC LIMIT 1);
END $$;

CREATE FUNCTION raise_mark(wanted text, higher bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    before bigint := mark(wanted);
BEGIN
    IF higher > before THEN
        UPDATE mark SET value = higher WHERE name = wanted AND value = before;
    END IF;
END $$;

-- For every commit that changes rows that another node might change too. Few do.
CREATE FUNCTION lock_shared_rows() RETURNS void LANGUAGE sql
RETURN pg_advisory_xact_lock(1702261860, 1);
