"""When there is disk to give back, and giving it back a chunk at a time."""

import time

from eventd.core.units import END_OF_TIME_MS
from eventd.store.sqlite import archives, sweep
from eventd.store.sqlite.database import Database
from eventd.store.sqlite.room import Room
from eventd.store.sqlite.space import Space
from eventd.store.storage import Expired, Pruned, WholeArchive

REVIEW_EVERY_S = 10.0
SLACK_BYTES = 32 * 1024**2  # Free pages kept for reuse before the file is shrunk.


class Pruner:
    def __init__(self, database: Database, space: Space, room: Room) -> None:
        self._database = database
        self._space = space
        self._room = room
        self._reviewed_s = 0.0
        self._is_asked = False  # A PruneDue notice is out, and `prune` has not been called since.
        self._history_has_timer = False
        self._had_nothing_left = False  # Room was tight and history gone when `prune` last ended.
        self._empty_archives: set[str] = set()  # With a retention, but nothing yet to time.
        self._has_shrunk = False

    def note_archived(self, archive: str) -> None:
        if archive in self._empty_archives:
            self.review_soon()

    def review_soon(self) -> None:
        self._reviewed_s = -REVIEW_EVERY_S

    def has_become_due(self) -> bool:
        """Runs at every commit, so it only compares numbers that it already has."""
        if self._is_asked:
            return False
        counts, room = self._database.counts, self._room
        history_bytes = counts.counters.history_bytes
        self._is_asked = (
            counts.has_loose
            or history_bytes > room.limits.history_bytes
            or (history_bytes > 0 and not self._history_has_timer)
            or (room.is_tight and (history_bytes > 0 or not self._had_nothing_left))
            or time.monotonic() - self._reviewed_s > REVIEW_EVERY_S
        )
        return self._is_asked

    def history_start_ms(self) -> int | None:
        rows = self._database.read(
            "SELECT at_ms FROM batch WHERE first_seq >= ? ORDER BY first_seq LIMIT 1",
            (self._database.counts.counters.history_from_seq,),
        )
        return rows[0][0] if rows else None

    async def prune(self, what: Expired | WholeArchive) -> Pruned:
        database = self._database
        if isinstance(what, WholeArchive):
            name = what.name
            return Pruned(await database.write(lambda t: archives.expire(t, name, END_OF_TIME_MS)))
        self._reviewed_s, self._is_asked = time.monotonic(), True
        try:
            if await self._sweep_history(what.now_ms) or await self._expire(what):
                return Pruned(True)
            if await self._shrink_file():
                return Pruned(True)
        finally:
            self._is_asked = False
        expiries_ms = [*self._archive_expiries_ms(what).values(), self._key_expiry_ms()]
        start_ms = self.history_start_ms()
        self._history_has_timer = start_ms is not None
        self._had_nothing_left = self._room.is_tight and not database.counts.counters.history_bytes
        if start_ms is not None:
            expiries_ms.append(start_ms + self._room.limits.history_ms)
        next_ms = min(expiries_ms)
        return Pruned(database.counts.has_loose, None if next_ms == END_OF_TIME_MS else next_ms)

    async def _sweep_history(self, now_ms: int) -> bool:
        database, limits = self._database, self._room.history_limits(now_ms)
        counts, start_ms = database.counts, self.history_start_ms()
        expired = start_ms is not None and start_ms <= limits.until_ms
        if not (counts.has_loose or expired or counts.counters.history_bytes > limits.max_bytes):
            return False
        worked = await database.write(lambda t: sweep.sweep_chunk(t, database, limits))
        database.measure_space()
        return worked

    async def _expire(self, what: Expired) -> bool:
        database, now_ms = self._database, what.now_ms
        if self._key_expiry_ms() <= now_ms:
            through_ms = self._room.keys_expired_through_ms(database.counts, now_ms)
            await database.write(lambda t: sweep.expire_keys(t, through_ms))
        elif due := [name for name, ms in self._archive_expiries_ms(what).items() if ms <= now_ms]:
            until_ms = now_ms - what.retentions_ms[due[0]]
            await database.write(lambda t: archives.expire(t, due[0], until_ms))
        else:
            return False
        database.measure_space()
        return True

    async def _shrink_file(self) -> bool:
        space = self._space
        if space.reusable_bytes > max(SLACK_BYTES, space.used_bytes // 2):
            await self._database.write(sweep.shrink_file)
            self._database.measure_space()
            self._has_shrunk = True
            return True
        if self._has_shrunk:
            self._has_shrunk = False
            await self._database.checkpoint()
            return True
        return False

    def _key_expiry_ms(self) -> int:
        stored_ms: int | None = self._database.read("SELECT min(expires_ms) FROM dedup")[0][0]
        if stored_ms is None:
            return END_OF_TIME_MS
        return stored_ms - self._room.keys_expired_through_ms(self._database.counts, 0)

    def _archive_expiries_ms(self, what: Expired) -> dict[str, int]:
        oldest = {name: archives.oldest_ms(self._database, name) for name in what.retentions_ms}
        self._empty_archives = {name for name, at_ms in oldest.items() if at_ms is None}
        return {
            name: at_ms + what.retentions_ms[name]
            for name, at_ms in oldest.items()
            if at_ms is not None
        }
