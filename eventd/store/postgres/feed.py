"""Following the journal, from which a node learns of every commit, its own included.

A NOTIFY only says that there is more to read. Each heartbeat says so too, so a lost one costs a
second. A commit of this node's that comes next in the journal needs no read at all.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec import Struct

from eventd.store.postgres.database import Database
from eventd.store.postgres.journal import CatalogNews, Entry
from eventd.store.postgres.schema import STRIDE
from eventd.store.postgres.session import Session, SessionEnded

PAGE_ROWS = 2_000
MAX_HELD = 100_000
FIRST_PAUSE_S = 0.001  # While a commit under way holds the horizon back.
LONGEST_PAUSE_S = 0.1


class Start(Struct):
    through: int
    catalog_version: int
    totals: dict[str, int]


class _Page(Struct):
    latest: int
    through: int
    entries: list[Entry]
    is_trimmed: bool


_decode_page = msgspec.json.Decoder(_Page).decode


class Feed:
    """`on_read` gets each entry at once, and `on_announce` once its catalog has been applied."""

    def __init__(self, database: Database) -> None:
        self.horizon = 0  # The position that has been read to.
        self.announced = 0
        self.on_read: Callable[[Entry], None]
        self.on_announce: Callable[[list[Entry]], None]
        self.on_catalog_caught_up: Callable[[], None]
        self._database = database
        self._latest = 0  # The highest position heard of.
        self._applied_version: int | None = None
        self._joined_version = 0
        self._held: deque[tuple[int, Entry]] = deque()  # Each with the version that it needs.
        self._version = 0
        self._is_behind = asyncio.Event()
        self._waiting: list[asyncio.Future[None]] = []

    @property
    def last_seq(self) -> int:
        """Every event and letter up to this number has committed, or never will."""
        return self.horizon + STRIDE - 1

    @property
    def announced_seq(self) -> int:
        return self.announced + STRIDE - 1

    @property
    def has_catalog_of_join(self) -> bool:
        """Until then, the node may go by settings that were replaced long ago, in its absence."""
        return self._applied_version is None or self._applied_version >= self._joined_version

    async def start(self, session: Session) -> Start:
        start = msgspec.json.decode(await session.feed.value("SELECT journal_start()"), type=Start)
        self.horizon = self._latest = start.through
        self._version = self._joined_version = start.catalog_version
        self.announced = 0
        self._held.clear()
        self._advance(start.through)
        return start

    def note_position(self, pos: int) -> None:
        self._latest = max(self._latest, pos)
        if pos > self.horizon:
            self._is_behind.set()

    def note_applied(self, version: int) -> None:
        had_catalog, self._applied_version = self.has_catalog_of_join, version
        self._announce()
        if self.has_catalog_of_join and not had_catalog:
            self.on_catalog_caught_up()

    def add_own(self, entry: Entry) -> None:
        if entry.pos == self.horizon + STRIDE:
            self._add(entry)
            self._advance(entry.pos)
        else:
            self.note_position(entry.pos)

    async def catch_up(self, *, with_catalog: bool = False) -> None:
        """Wait for every commit that had begun by now."""
        latest = await self._database.value("SELECT latest_position()")
        await self.reach(latest, with_catalog=with_catalog)

    async def reach(self, pos: int, *, with_catalog: bool) -> None:
        self.note_position(pos)
        while (self.announced if with_catalog else self.horizon) < pos:
            await self._moved()

    async def wait_for_catalog_of_join(self) -> None:
        while not self.has_catalog_of_join:
            await self._moved()

    async def run(self, session: Session) -> None:
        """Raises SessionEnded."""
        pause_s = FIRST_PAUSE_S
        while True:
            if self._latest <= self.horizon:
                self._is_behind.clear()
                await self._is_behind.wait()
                continue
            self._is_behind.clear()
            sql, before = "SELECT read_journal($1, $2, $3)", self.horizon
            page = _decode_page(await session.feed.value(sql, before, STRIDE, PAGE_ROWS))
            if page.is_trimmed or len(self._held) > MAX_HELD:
                session.end("has moved on too far for this node to follow")
                raise SessionEnded
            for entry in page.entries:
                if entry.pos > self.horizon:
                    self._add(entry)
            self._advance(page.through)
            if self.horizon > before:
                pause_s = FIRST_PAUSE_S
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause_s):
                        await self._is_behind.wait()
                pause_s = min(2 * pause_s, LONGEST_PAUSE_S)

    def _moved(self) -> asyncio.Future[None]:
        self._waiting.append(moved := asyncio.get_running_loop().create_future())
        return moved

    def _add(self, entry: Entry) -> None:
        for step in entry.news:
            for news in step:
                if type(news) is CatalogNews:
                    self._version = max(self._version, news.version)
        self._held.append((self._version, entry))
        self.on_read(entry)

    def _advance(self, through: int) -> None:
        self.horizon = max(self.horizon, through)
        if not self._held or self._held[-1][1].pos < self.horizon:
            self._held.append((self._version, Entry(self.horizon, [], [], [])))
        self._announce()

    def _announce(self) -> None:
        held, applied, ready = self._held, self._applied_version, []
        while held and (applied is None or held[0][0] <= applied):
            ready.append(held.popleft()[1])
        if ready:
            self.announced = ready[-1].pos
            self.on_announce(ready)
        waiting, self._waiting = self._waiting, []
        for moved in waiting:
            if not moved.done():
                moved.set_result(None)
