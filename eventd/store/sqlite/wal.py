"""The write-ahead log, where SQLite's own care of it falls short."""

import os
import sqlite3
from pathlib import Path

LIMIT_BYTES = 8 * 1024**2
OUT_OF_SPACE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
_CHUNK_BYTES = 1024**2


def path_for(database: Path) -> Path:
    return database.with_name(f"{database.name}-wal")


def secure(log: Path) -> None:
    """Put on the disk all that an earlier process left in the log, changing no byte of it.

    SQLite trusts any commit it can read, though a kill may have come before its sync. Syncing is
    not enough: after a failed sync, Linux serves the lost pages from memory and calls them clean.
    The next power cut would leave a hole there, and take every later commit with it.
    """
    if not log.exists():
        return
    with log.open("r+b") as file:
        while chunk := file.read(_CHUNK_BYTES):
            file.seek(-len(chunk), os.SEEK_CUR)
            file.write(chunk)
        file.flush()
        os.fsync(file)


def is_long(log: Path) -> bool:
    """SQLite cuts the file back to the limit each time it starts the log afresh."""
    return log.stat().st_size > LIMIT_BYTES


def checkpoint(connection: sqlite3.Connection) -> None:
    """Copy the log into the database. SQLite's automatic checkpoint would hide a failed sync."""
    try:
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
    except sqlite3.Error as error:
        if error.sqlite_errorcode not in OUT_OF_SPACE:  # Then the log keeps it all for later.
            raise
