"""How large the database is, and how much room the disk has."""

import os
import sqlite3
import time
from pathlib import Path

from eventd.runtime import files
from eventd.store.sqlite import wal

DISK_MARGIN_BYTES = 128 * 1024**2  # Left free for draining, and for the rest of the machine.
RESERVE_FILE_BYTES = 2 * wal.LIMIT_BYTES  # Enough to copy the log into the database.
MEASURE_EVERY_S = 0.1
_ROW_BYTES = 1024  # More than a row and its index entries take, leaving out events.


class Space:
    def __init__(self, database: Path, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.used_bytes = 0
        self.reusable_bytes = 0  # Free pages inside the database file.
        self.disk_free_bytes = 0
        self.new_event_bytes = 0  # Written since the last measurement.
        self._margin_bytes = 0
        self._promised_bytes = 0  # What the two files will grow by for what is already stored.
        self._measured_s = 0.0
        self._measured_changes = 0
        self._has_reserve_file = False
        self._database = database
        self._log = wal.path_for(database)
        self._reserve_file = database.with_name("reserve")

    @property
    def disk_room_bytes(self) -> int:
        # The room that the reserve file gave up is for draining, not for new events.
        free_bytes = self.disk_free_bytes if self._has_reserve_file else 0
        return free_bytes + self.reusable_bytes - self._promised_bytes - self._margin_bytes

    @property
    def is_disk_tight(self) -> bool:
        return self.disk_room_bytes < self._margin_bytes

    def measure_if_stale(self, writer: sqlite3.Connection, room_bytes: int) -> None:
        """Measuring takes system calls, so it waits until writes could have used much room."""
        rows = writer.total_changes - self._measured_changes
        growth_bytes = self.new_event_bytes + rows * _ROW_BYTES
        if growth_bytes > room_bytes // 16 or time.monotonic() - self._measured_s > MEASURE_EVERY_S:
            self.measure(writer)

    def measure(self, writer: sqlite3.Connection) -> None:
        page_bytes, pages, free_pages = (
            writer.execute(f"PRAGMA {name}").fetchall()[0][0]
            for name in ("page_size", "page_count", "freelist_count")
        )
        self._measured_s, self._measured_changes = time.monotonic(), writer.total_changes
        self.new_event_bytes = 0
        self.used_bytes = (pages - free_pages) * page_bytes
        self.reusable_bytes = free_pages * page_bytes
        self._promised_bytes = max(0, pages * page_bytes - _size_bytes(self._database))
        self._promised_bytes += max(0, wal.LIMIT_BYTES - _size_bytes(self._log))
        disk = os.statvfs(self._database.parent)
        self.disk_free_bytes = disk.f_bavail * disk.f_frsize
        self._margin_bytes = min(DISK_MARGIN_BYTES, disk.f_blocks * disk.f_frsize // 8)
        if not self._has_reserve_file and self.disk_free_bytes > self._margin_bytes:
            self._make_reserve_file()

    def drop_reserve_file(self) -> bool:
        """Says whether there was any."""
        size_bytes, self._has_reserve_file = _size_bytes(self._reserve_file), False
        self._reserve_file.unlink(missing_ok=True)
        return size_bytes > 0

    def _make_reserve_file(self) -> None:
        """Hold some disk, to give up when something else fills it: sweeping needs room to write.

        Taking twice as much for a moment proves that there is room besides, which statvfs may not.
        """
        size_bytes = min(RESERVE_FILE_BYTES, self.max_bytes, self._margin_bytes // 2)
        self._has_reserve_file = True  # Or does without, where room cannot be set aside.
        if _size_bytes(self._reserve_file):
            return
        try:
            with self._reserve_file.open("wb") as file:
                files.allocate(file.fileno(), 2 * size_bytes)
                file.truncate(size_bytes)
        except OSError as error:
            if error.errno in wal.NO_ROOM:
                self.drop_reserve_file()


def _size_bytes(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
