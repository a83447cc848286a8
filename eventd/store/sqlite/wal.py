"""The write-ahead log, where SQLite's own care of it falls short."""

import errno
import os
import sqlite3
from pathlib import Path
from typing import BinaryIO

from eventd.runtime import files

LIMIT_BYTES = 8 * 1024**2
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_PROBE_BYTES = 64 * 1024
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
        files.sync(file.fileno())


def is_long(log: BinaryIO) -> bool:
    """SQLite cuts the file back to the limit each time it starts the log afresh.

    Not by `stat`: once a file's times have been read, Linux stores new ones at its next write, and
    that slows the sync.
    """
    return log.seek(0, os.SEEK_END) > LIMIT_BYTES


def is_for_want_of_room(error: Exception, log: Path) -> bool:
    """SQLite calls a spent quota a write error, so a write of our own must tell them apart."""
    code = getattr(error, "sqlite_errorcode", None)
    if code != sqlite3.SQLITE_IOERR_WRITE:
        return code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
    try:
        with log.open("r+b", buffering=0) as file:
            end = file.seek(0, os.SEEK_END)
            try:
                while file.tell() < end + _PROBE_BYTES:
                    file.write(bytes(_PROBE_BYTES))  # Zeros are no frame, so a crash here is safe.
            finally:
                file.truncate(end)
    except OSError as failure:
        return failure.errno in NO_ROOM
    return False


def checkpoint(connection: sqlite3.Connection, log: Path) -> None:
    """Copy the log into the database. SQLite's automatic checkpoint would hide a failed sync."""
    try:
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
    except sqlite3.Error as error:
        if not is_for_want_of_room(error, log):  # Then the log keeps it all for later.
            raise
