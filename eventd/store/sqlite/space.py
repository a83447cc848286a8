"""How much room is left, within `max_storage` and on the disk."""

import errno
import os
import sqlite3
from pathlib import Path

from eventd.store.sqlite import wal

DISK_RESERVE_BYTES = 128 * 1024**2
BALLAST_BYTES = 2 * wal.LIMIT_BYTES  # Enough to copy the log into the database.
TIGHT_SHARE = 0.9


class Space:
    """Room is *tight* before it is *full*: history goes first, and only then are events refused."""

    def __init__(self, database: Path, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.used_bytes = 0
        self.reusable_bytes = 0  # Free pages inside the database file.
        self.disk_free_bytes = 0
        self._reserve_bytes = 0
        self._promised_bytes = 0  # What the two files will grow by for what is already stored.
        self._has_ballast = False
        self._database = database
        self._log = wal.path_for(database)
        self._ballast = database.with_name("reserve")

    @property
    def is_full(self) -> bool:
        return self.used_bytes >= self.max_bytes or self._spare_bytes < self._reserve_bytes

    @property
    def is_tight(self) -> bool:
        return (
            self.used_bytes >= self.max_bytes * TIGHT_SHARE
            or self._spare_bytes < 2 * self._reserve_bytes
        )

    @property
    def room_bytes(self) -> int:
        return min(self.max_bytes - self.used_bytes, self._spare_bytes - self._reserve_bytes)

    @property
    def _spare_bytes(self) -> int:
        # The room that the ballast gave up is for draining, not for new events.
        free_bytes = self.disk_free_bytes if self._has_ballast else 0
        return free_bytes + self.reusable_bytes - self._promised_bytes

    def why_full(self) -> str:
        if self.used_bytes >= self.max_bytes:
            return "max_storage is used up by waiting events, dead letters, schedules and archives"
        return "the disk is nearly full"

    def measure(self, reader: sqlite3.Connection) -> None:
        page_bytes, pages, free_pages = (
            reader.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_size", "page_count", "freelist_count")
        )
        self.used_bytes = (pages - free_pages) * page_bytes
        self.reusable_bytes = free_pages * page_bytes
        self._promised_bytes = max(0, pages * page_bytes - _size_bytes(self._database))
        self._promised_bytes += max(0, wal.LIMIT_BYTES - _size_bytes(self._log))
        disk = os.statvfs(self._database.parent)
        self.disk_free_bytes = disk.f_bavail * disk.f_frsize
        self._reserve_bytes = min(DISK_RESERVE_BYTES, disk.f_blocks * disk.f_frsize // 8)
        if not self._has_ballast and self.disk_free_bytes > self._reserve_bytes:
            self._lay_ballast()

    def drop_ballast(self) -> bool:
        """Says whether there was any."""
        size_bytes, self._has_ballast = _size_bytes(self._ballast), False
        self._ballast.unlink(missing_ok=True)
        return size_bytes > 0

    def _lay_ballast(self) -> None:
        """Hold some disk, to give up when something else fills it: sweeping needs room to write.

        Taking twice as much for a moment proves that there is room besides, which statvfs may not.
        """
        size_bytes = min(BALLAST_BYTES, self.max_bytes, self._reserve_bytes // 2)
        self._has_ballast = True  # Or does without, on a file system that cannot set room aside.
        if _size_bytes(self._ballast):
            return
        try:
            with self._ballast.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, 2 * size_bytes)
                file.truncate(size_bytes)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                self.drop_ballast()


def _size_bytes(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
