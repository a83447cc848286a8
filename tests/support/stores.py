"""Databases with eventd's tables. Making one is slow, so each is emptied and lent again."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import asyncpg

from eventd.store.postgres import schema
from tests.support.postgres import shared_server

REMEMBER_AS_NEW = """
CREATE SCHEMA as_new;
CREATE TABLE as_new.statement (text text);
DO $$
DECLARE
    name text;
    rows jsonb;
BEGIN
    FOR name IN SELECT format('eventd.%I', tablename) FROM pg_tables WHERE schemaname = 'eventd'
    LOOP
        EXECUTE format('SELECT jsonb_agg(t) FROM %s t', name) INTO rows;
        INSERT INTO as_new.statement
        SELECT 'DELETE FROM ' || name || CASE WHEN rows IS NULL THEN ''
            ELSE format('; INSERT INTO %s SELECT * FROM jsonb_populate_recordset(NULL::%1$s, %L)',
                        name, rows) END;
    END LOOP;
END $$;
INSERT INTO as_new.statement
SELECT format('SELECT setval(%L, %s, %L)', 'eventd.' || sequencename,
              coalesce(last_value, start_value), last_value IS NOT NULL)
FROM pg_sequences WHERE schemaname = 'eventd';
"""
MAKE_AS_NEW = """
DO $$
BEGIN
    LOOP  -- A killed node's last statement may still be running.
        PERFORM pg_stat_clear_snapshot(), pg_sleep(0.001);
        PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type = 'client backend'
            AND pid <> pg_backend_pid();
        EXIT WHEN NOT FOUND;
    END LOOP;
    EXECUTE (SELECT string_agg(text, ';') FROM as_new.statement);
    UPDATE eventd.cluster SET id = gen_random_uuid();
END $$
"""

_spare = []


@contextmanager
def fresh_store():
    """The URL of a database as a first node leaves it before it joins. Do not alter its schema."""
    if _spare:
        shared_server().sql(MAKE_AS_NEW, database=(url := _spare.pop()))
    else:
        url = shared_server().create_database()
        with ThreadPoolExecutor(1) as thread:  # The caller's may be running an event loop.
            thread.submit(asyncio.run, _prepare(url)).result()
    try:
        yield url
    finally:
        _spare.append(url)


def drop_spare_stores():
    while _spare:
        shared_server().drop_database(_spare.pop())


async def _prepare(url):
    connection = await asyncpg.connect(url, server_settings={"search_path": schema.search_path()})
    try:
        await schema.prepare(connection)
        await connection.execute(REMEMBER_AS_NEW)
    finally:
        connection.terminate()
