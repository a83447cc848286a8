"""The migration itself. It is one transaction, so a crash leaves all of it or none."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

import asyncpg

from eventd.core.errors import StoreError
from eventd.store.migrate import derived, tables
from eventd.store.migrate.source import Source
from eventd.store.postgres import schema
from eventd.store.postgres.address import servers_in
from eventd.store.postgres.connecting import Connection, find_primary

Progress = Callable[[float, str], None]
"""Takes the share that is done, and what is being copied."""

_ROWS_BETWEEN_REPORTS = 100
_NOT_DATA = ("cluster", "mark", "node")
_BEGIN = """
    BEGIN;
    SET LOCAL enable_seqscan = on;
    SET LOCAL enable_sort = on;
    SET LOCAL idle_in_transaction_session_timeout = 0;
    SET LOCAL tcp_keepalives_idle = 10;  -- So the lock goes soon if this machine does.
    SET LOCAL tcp_keepalives_interval = 2;
    SET LOCAL lock_timeout = '10s';
    SELECT pg_advisory_xact_lock(1702261860, 3);  -- `join_cluster` turns nodes away meanwhile.
"""


class Moved(NamedTuple):
    server: str
    was_done: bool  # By an earlier run.
    counts: dict[str, int]  # Of what the source holds.


async def transfer(source: Source, url: str, progress: Progress, refusal: str | None) -> Moved:
    """Raises StoreError; with the `refusal`, if one is given and the migration is not done."""
    if unknown := sorted(x for x in source.tables - tables.CARRIED if not x.startswith("sqlite_")):
        raise StoreError(f"{source.path} has a table that cannot be migrated: {unknown[0]}")
    server, connection = await find_primary(servers_in(url), "eventd migrate")
    try:
        await schema.prepare(connection)
        counts, fingerprint = _counts(source), source.fingerprint()
        # First without the lock, which would turn away the nodes of a cluster that is in use.
        if not (was_done := await _is_done(connection, fingerprint)):
            if refusal is not None:
                raise StoreError(refusal)
            await connection.execute(_BEGIN)
            was_done = await _is_done(connection, fingerprint)
        if not was_done:
            await _fill(source, connection, progress)
            # With a new id, a node that was cut off from the empty database cannot rejoin.
            sql = "UPDATE cluster SET id = gen_random_uuid(), migrated_from = $1"
            await connection.execute(sql, fingerprint)
            await connection.execute("COMMIT")
    except asyncpg.LockNotAvailableError:
        raise StoreError(
            "another eventd migrate is filling the database; wait for it, and run this again"
        ) from None
    except (asyncpg.IntegrityConstraintViolationError, asyncpg.DataError) as error:
        raise ValueError(str(error)) from None  # The source is corrupt.
    except (
        asyncpg.PostgresError,
        asyncpg.InterfaceError,
        asyncpg.InternalClientError,
        ConnectionError,
        TimeoutError,
    ) as error:
        why = str(error).partition("\n")[0] or type(error).__name__
        raise StoreError(
            f"PostgreSQL at {server.name} broke off ({why}); once it is well, run this again"
        ) from None
    finally:
        connection.terminate()
    return Moved(server.name, was_done, counts)


def _counts(source: Source) -> dict[str, int]:
    fresh = source.value("SELECT coalesce(sum(count), 0) FROM pending")
    return {
        "events": source.value("SELECT coalesce(sum(kept), 0) FROM batch"),
        "backlog": fresh + source.count("retry"),
        "dead": source.count("dead"),
        "schedules": source.count("schedule"),
        "archived": source.count("archived"),
        "messages": source.count("message") if "message" in source.tables else 0,
    }


async def _is_done(connection: Connection, fingerprint: str) -> bool:
    """Raises StoreError for a database that is in use in any other way."""
    if await connection.fetchval("SELECT migrated_from = $1 FROM cluster", fingerprint):
        return True
    if host := await connection.fetchval("SELECT host FROM node WHERE expires > clock_timestamp()"):
        raise StoreError(
            f"a node on {host} is using the database; migrate into a new one, before any node "
            "starts on it"
        )
    listed = "SELECT tablename FROM pg_tables WHERE schemaname = 'eventd'"
    for (table,) in await connection.fetch(listed):
        if table not in _NOT_DATA and await connection.fetchval(f"SELECT EXISTS (TABLE {table})"):
            raise StoreError(
                "the database already has data of its own, which was left untouched; "
                "migrate into a new one, before any node starts on it"
            )
    return False


async def _fill(source: Source, connection: Connection, progress: Progress) -> None:
    tables.check_references(source)
    await connection.execute("DELETE FROM node")  # So none that has expired can still commit.
    copies = [copy for copy in tables.COPIES if copy.source in source.tables]
    sizes = {copy.source: source.count(copy.source) for copy in copies}
    total, done = sum([sizes[copy.source] for copy in copies]), 0

    async def rows_for(copy: tables.Copy) -> AsyncIterator[tables.Row]:
        nonlocal done
        expected = done + sizes[copy.source]
        for number, row in enumerate(copy.rows(source)):
            if number % _ROWS_BETWEEN_REPORTS == 0:
                progress(done / max(total, 1), copy.source)
                await asyncio.sleep(0)  # For Ctrl-C.
            done += 1
            if row is not None:
                yield row
        if done != expected:
            raise ValueError(f"the table {copy.source} disagrees with its index")

    for copy in copies:
        await connection.copy_records_to_table(
            copy.destination, records=rows_for(copy), columns=copy.columns.split()
        )
    progress(1, "counting")
    await derived.write(source, connection)
