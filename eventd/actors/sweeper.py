"""Keeps storage within its limits, a few milliseconds at a time."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import structlog

from eventd.config.daemon import DaemonSettings
from eventd.core.resources import Archive
from eventd.runtime.clock import Clock, Timers
from eventd.runtime.idle import Activity, Bell
from eventd.runtime.mailbox import Announce
from eventd.store.sqlite import archives, sweep
from eventd.store.sqlite.archives import Archives
from eventd.store.sqlite.batches import Batches
from eventd.store.sqlite.database import Database, StorageFull, Transaction

MEASURE_EVERY_S = 0.1
REVIEW_EVERY_S = 10.0
SHORTEST_REST_MS = 1_000
SLACK_BYTES = 32 * 1024**2  # Free pages kept for reuse before the file is shrunk.

log = structlog.get_logger()


class Sweeper:
    def __init__(
        self,
        settings: DaemonSettings,
        database: Database,
        batches: Batches,
        list_archives: Callable[[], Iterable[Archive]],
        announce: Announce,
        timers: Timers,
        clock: Clock,
        activity: Activity,
    ) -> None:
        self._settings = settings
        self._database = database
        self._batches = batches
        self._list_archives = list_archives
        self._announce = announce
        self._timers = timers
        self._clock = clock
        self._bell = Bell(activity)
        self._measured_s = self._reviewed_s = 0.0
        self._measured_history_bytes = 0
        self._history_has_timer = False
        self._empty_archives: set[str] = set()  # With a retention, but nothing yet to time.
        self._warned = self._refusing = False

    def configure(self, settings: DaemonSettings) -> None:
        self._settings = settings
        self._database.space.max_bytes = settings.max_storage_bytes
        self.wake()

    def wake(self) -> None:
        self._bell.ring()

    def after_commit(self) -> None:
        """Runs at every commit, so it mostly compares numbers it already has."""
        space, tally, now_s = self._database.space, self._database.tally, time.monotonic()
        history_bytes = tally.counters.history_bytes
        growth_bytes = abs(history_bytes - self._measured_history_bytes)
        if now_s - self._measured_s > MEASURE_EVERY_S or growth_bytes > space.room_bytes // 32:
            self._measure()
        if (
            tally.has_loose
            or history_bytes > self._settings.history_bytes
            or (history_bytes and (space.is_tight or not self._history_has_timer))
            or now_s - self._reviewed_s > REVIEW_EVERY_S
        ):
            self.wake()

    def after_archiving(self, archive: str) -> None:
        if archive in self._empty_archives:
            self.wake()

    async def make_room(self) -> str | None:
        """Give up history for new events if need be. Returns why there is still no room, if so."""
        space = self._database.space
        if space.is_full or time.monotonic() - self._measured_s > MEASURE_EVERY_S:
            self._measure()
            with suppress(StorageFull):  # No room even to sweep: senders are told, not kept.
                while space.is_full and self._could_free_space():
                    if not await self._sweep_history(refusable=True):
                        break
        if space.is_full != self._refusing:
            self._refusing = space.is_full
            if space.is_full:
                log.error("storage is full: refusing events", reason=space.why_full())
            else:
                log.info("storage has room again: accepting events")
        return space.why_full() if space.is_full else None

    async def run(self) -> None:
        self.wake()
        while True:
            await self._bell.wait()
            self._reviewed_s = time.monotonic()
            while self._history_is_due() and await self._sweep_history():
                pass
            while self._others_are_due() and await self._database.write(self._expire_others):
                pass
            await self._shrink_file()
            self._warn_if_tight()
            self._set_timer()

    def _measure(self) -> None:
        self._database.measure_space()
        self._measured_s = time.monotonic()
        self._measured_history_bytes = self._database.tally.counters.history_bytes

    def _could_free_space(self) -> bool:
        tally = self._database.tally
        return tally.has_loose or tally.counters.history_bytes > 0

    def _limits(self) -> sweep.HistoryLimits:
        settings, space = self._settings, self._database.space
        history_bytes = self._database.tally.counters.history_bytes
        max_bytes: int = settings.history_bytes
        if space.is_tight or history_bytes > max_bytes:
            # Going a little further saves sweeping again at the very next commit.
            extra_bytes = min(sweep.CHUNK_BYTES, space.max_bytes // 50, max_bytes // 50)
            max_bytes = max(0, min(max_bytes, history_bytes) - extra_bytes - 1)
        return sweep.HistoryLimits(self._clock.now_ms() - settings.history_ms, max_bytes)

    def _history_is_due(self) -> bool:
        tally, limits = self._database.tally, self._limits()
        start_ms = self._batches.history_start_ms()
        expired = start_ms is not None and start_ms <= limits.until_ms
        return tally.has_loose or expired or tally.counters.history_bytes > limits.max_bytes

    async def _sweep_history(self, *, refusable: bool = False) -> bool:
        database, limits = self._database, self._limits()
        worked = await database.write(
            lambda step: sweep.sweep_chunk(step, database, limits), refusable=refusable
        )
        self._measure()
        return worked

    def _other_expiries_ms(self) -> list[int]:
        stored, times = Archives(self._database), []
        self._empty_archives.clear()
        for archive in self._list_archives():
            if archive.retention_ms:
                if (oldest_ms := stored.oldest_ms(archive.name)) is None:
                    self._empty_archives.add(archive.name)
                else:
                    times.append(oldest_ms + archive.retention_ms)
        key_ms = sweep.next_key_expiry_ms(self._database)
        return times if key_ms is None else [*times, key_ms]

    def _others_are_due(self) -> bool:
        return any(ms <= self._clock.now_ms() for ms in self._other_expiries_ms())

    def _expire_others(self, transaction: Transaction) -> bool:
        now_ms = self._clock.now_ms()
        return sweep.expire_keys(transaction, now_ms) or any(
            archives.expire(transaction, archive.name, now_ms - archive.retention_ms)
            for archive in self._list_archives()
            if archive.retention_ms
        )

    async def _shrink_file(self) -> None:
        space, shrunk = self._database.space, False
        while space.reusable_bytes > max(SLACK_BYTES, space.used_bytes // 2):
            await self._database.write(sweep.shrink_file)
            self._measure()
            shrunk = True
        if shrunk:
            await self._database.checkpoint()

    def _warn_if_tight(self) -> None:
        space = self._database.space
        if not self._warned and space.is_tight and not self._could_free_space():
            self._warned = True
            sizes = {"used_bytes": space.used_bytes, "max_bytes": int(space.max_bytes)}
            sizes["disk_free_bytes"] = space.disk_free_bytes
            log.warning("storage is nearly full, and all history has been given up", **sizes)
            self._announce("Storage Nearly Full", **sizes)
        elif not space.is_tight and space.used_bytes < space.max_bytes * 0.8:
            self._warned = False

    def _set_timer(self) -> None:
        times, start_ms = self._other_expiries_ms(), self._batches.history_start_ms()
        self._history_has_timer = start_ms is not None
        if start_ms is not None:
            times.append(start_ms + self._settings.history_ms)
        soonest_ms = self._clock.now_ms() + SHORTEST_REST_MS
        self._timers.set(self.wake, max(min(times), soonest_ms) if times else None)
