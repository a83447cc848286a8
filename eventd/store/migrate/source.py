"""A stopped data directory's database, in any released format, read without changing it."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from eventd.core.errors import StoreError
from eventd.store.sqlite import schema, wal
from eventd.store.sqlite.counts import Counters

_CHUNK_BYTES = 1024**2
# What a damaged row raises as it is decoded, or encoded again.
_UNREADABLE = (ValueError, TypeError, IndexError, OverflowError, AttributeError)


class Source:
    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path = path
        self.rows = connection.execute
        self.format: int = self.value("PRAGMA user_version")
        listed = self.rows("SELECT name FROM sqlite_schema WHERE type = 'table'")
        self.tables: set[str] = {name for (name,) in listed}
        saved = self.value("SELECT counters FROM meta")
        self.counters = msgspec.json.decode(saved or b"{}", type=Counters)

    def value(self, sql: str, *values: object) -> Any:
        row = self.rows(sql, values).fetchone()
        return row[0] if row else None

    def count(self, table: str) -> int:
        return int(self.value(f"SELECT count(*) FROM {table}"))

    def last_number(self, table: str) -> int:
        """The highest that an AUTOINCREMENT table has given out."""
        return self.value("SELECT seq FROM sqlite_sequence WHERE name = ?", table) or 0

    def fingerprint(self) -> str:
        """It changes if a daemon writes anything."""
        digest = hashlib.sha256()
        for path in filter(Path.exists, (self.path, wal.path_for(self.path))):
            with path.open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    digest.update(chunk)
        return digest.hexdigest()

    def has_waiting_work(self) -> bool:
        """The file's schedules are left out, as any store makes them again."""
        places = ("pending", "retry", "dead", "schedule WHERE NOT from_file")
        return any(self.value(f"SELECT 1 FROM {place} LIMIT 1") for place in places)


@contextmanager
def opened(path: Path) -> Iterator[Source]:
    """Whatever in the block fails to read or decode a row raises StoreError."""
    try:
        schema.recognise(path, len(schema.MIGRATIONS))
        with closing(schema.open_for_reading(path)) as connection:
            yield Source(path, connection)
    except (sqlite3.Error, *_UNREADABLE) as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY):
            raise StoreError(f"cannot read {path}: {error}") from None
        why = str(error).partition("\n")[0][:100]
        raise StoreError(
            f"{path} is corrupt ({why}), and nothing was migrated; restore a backup"
        ) from None
