"""A consistent copy of a database that is in use."""

import os
import secrets
import sqlite3
from collections.abc import AsyncGenerator
from contextlib import closing
from pathlib import Path

import anyio
import anyio.to_thread

from eventd.core.errors import StorageFull
from eventd.store.sqlite.database import Database
from eventd.store.sqlite.schema import open_for_reading
from eventd.store.sqlite.space import Space

COPY_PREFIX = "backup-in-progress-"
CHUNK_BYTES = 1024**2


async def stream(database: Database, space: Space) -> AsyncGenerator[int | bytes]:
    await database.flush()
    database.measure_space()
    if space.disk_free_bytes < space.used_bytes * 1.2:
        raise StorageFull(
            "the data directory's disk has no room for a temporary copy; "
            "stop the daemon and copy the directory instead"
        )
    copy = database.path.with_name(COPY_PREFIX + secrets.token_hex(4))
    try:
        await anyio.to_thread.run_sync(copy_database, database.path, copy)
        async with await anyio.open_file(copy, "rb") as file:
            yield copy.stat().st_size
            while chunk := await file.read(CHUNK_BYTES):
                yield chunk
    finally:
        copy.unlink(missing_ok=True)  # Not awaited, so that a cancellation cannot skip it.


def copy_database(source: Path, destination: os.PathLike[str]) -> None:
    """Blocks. It reads one snapshot, so writers carry on and none of them restarts it."""
    Path(destination).touch(mode=0o600)
    try:
        with closing(open_for_reading(source)) as reader:
            reader.execute("VACUUM INTO ?", (os.fspath(destination),))
    except sqlite3.Error as error:
        raise OSError(f"cannot copy the database: {error}") from error


def remove_unfinished_copies(directory: Path) -> None:
    for path in directory.glob(f"{COPY_PREFIX}*"):
        path.unlink()
