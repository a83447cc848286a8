"""How much room is left, within `max_storage` and on the disk."""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path

DISK_RESERVE_BYTES = 128 * 1024**2
BALLAST_BYTES = 8 * 1024**2
TIGHT_SHARE = 0.9


class Space:
    """Room is *tight* before it is *full*: history goes first, and only then are events refused."""

    def __init__(self, directory: Path, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.used_bytes = 0
        self.reusable_bytes = 0  # Free pages inside the database file.
        self.disk_free_bytes = 0
        self._reserve_bytes = 0
        self._directory = directory
        self._ballast = directory / "reserve"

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
        return self.disk_free_bytes + self.reusable_bytes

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
        disk = os.statvfs(self._directory)
        self.disk_free_bytes = disk.f_bavail * disk.f_frsize
        self._reserve_bytes = min(DISK_RESERVE_BYTES, disk.f_blocks * disk.f_frsize // 8)

    def lay_ballast(self) -> None:
        """Hold some disk, to give up when something else fills it: sweeping needs room to write."""
        if self.disk_free_bytes > self._reserve_bytes and not self._ballast.exists():
            size_bytes = min(BALLAST_BYTES, self.max_bytes // 16, self._reserve_bytes // 2)
            with suppress(OSError), self._ballast.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, size_bytes)

    def drop_ballast(self) -> None:
        self._ballast.unlink(missing_ok=True)
