"""The database's format: making a new one, recognising ours, and migrating an older one.

Routines are not part of the format. Each version of them has a schema of its own, so that nodes of
two releases can run side by side.
"""

import hashlib
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

import asyncpg

from eventd.core.errors import StoreError

if TYPE_CHECKING:
    from eventd.store.postgres.connecting import Connection

STRIDE = 2**18  # Between two commits' positions.
_LOCK = "SELECT pg_advisory_xact_lock(1702261860, 0)"  # Nodes that start together take turns.


def _scripts(directory: str) -> list[str]:
    found = sorted((files(__package__) / directory).iterdir(), key=lambda each: each.name)
    return [each.read_text(encoding="utf-8") for each in found]


@cache
def migrations() -> list[str]:
    """Script N turns format N into N + 1. A released script is never edited: add one."""
    return _scripts("formats")


@cache
def _routines() -> tuple[str, str]:
    text = "".join(_scripts("routines"))
    return f"eventd_{hashlib.blake2s(text.encode(), digest_size=6).hexdigest()}", text


def search_path() -> str:
    return f"{_routines()[0]}, eventd"


async def prepare(connection: "Connection", *, may_create: bool = True) -> None:
    """Raises StoreError, having changed nothing, for a database that this release cannot use."""
    try:
        while (version := await _format(connection)) < len(migrations()):
            if not version and not may_create:
                raise StoreError("eventd's tables have gone from the database; restore a backup")
            await _migrate(connection, version)
        name, routines = _routines()
        if not await connection.fetchval("SELECT true FROM pg_namespace WHERE nspname = $1", name):
            with suppress(asyncpg.DuplicateSchemaError, asyncpg.UniqueViolationError):
                await connection.execute(f"{_LOCK}; CREATE SCHEMA {name}; {routines}")
    except asyncpg.InsufficientPrivilegeError as error:
        raise StoreError(
            f"PostgreSQL says: {error.message}; connect as the user that owns the database and "
            "eventd's tables (ALTER DATABASE … OWNER TO …)"
        ) from None


async def _format(connection: "Connection") -> int:
    if not await connection.fetchval("SELECT true FROM pg_namespace WHERE nspname = 'eventd'"):
        return 0
    try:
        version: int | None = await connection.fetchval("SELECT format FROM eventd.cluster")
    except (asyncpg.UndefinedTableError, asyncpg.UndefinedColumnError):
        version = None
    if not version:
        raise StoreError(
            "the database has a schema named eventd that eventd did not make, which was left "
            "untouched; give eventd a database of its own"
        )
    if version > len(migrations()):
        raise StoreError(
            f"the database has format {version}, from a newer eventd; this one reads up to "
            f"format {len(migrations())}. It was left untouched: upgrade eventd"
        )
    return version


async def _migrate(connection: "Connection", version: int) -> None:
    """One message, so one transaction that never waits on this node. Another node may be first."""
    script = f"{migrations()[version]}; UPDATE eventd.cluster SET format = {version + 1}"
    if version:
        is_due = f"(SELECT format FROM eventd.cluster) = {version}"
        script = f"DO $if$ BEGIN IF {is_due} THEN EXECUTE $sql${script}$sql$; END IF; END $if$"
    with suppress(asyncpg.DuplicateSchemaError, asyncpg.UniqueViolationError):
        await connection.execute(f"{_LOCK}; {script}")
