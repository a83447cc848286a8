"""When there is room to give back, and giving it back a chunk at a time.

A batch that leaves history is only marked *loose*. It is looked at once every commit that was under
way has ended, since those could drop a reference to it without marking it again.
"""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import msgspec

from eventd.core.units import END_OF_TIME_MS
from eventd.store.events import Admission
from eventd.store.postgres import attempts, bodies, history
from eventd.store.postgres.commit import Commit, Document, NotInThisCommit, NotYet, Step, result_of
from eventd.store.postgres.database import Database
from eventd.store.postgres.feed import Feed
from eventd.store.postgres.room import Room
from eventd.store.postgres.writer import Writer
from eventd.store.storage import Expired, Pruned, WholeArchive

REVIEW_EVERY_S = 10.0
CHUNK_BATCHES = 512
CHUNK_BYTES = 8 * 1024**2
CHUNK_ROWS = 2_000
FRUITLESS_MS = 1_000  # After finding nothing to give up, a write is refused at once for this long.
_CHUNKS_BEFORE_REFUSING = 32


class _Sparse(NamedTuple):
    """A batch to be rewritten with fewer events."""

    facts: Document
    body: bytes
    packed: list[tuple[str, int, bytes | None]]  # Its rows of the attempt log.

    def document(self, commit: Commit) -> Document:
        packed = [
            (target, item, data and commit.attach(data)) for target, item, data in self.packed
        ]
        return self.facts | {"body": commit.attach(self.body), "packed": packed}


class Pruner:
    def __init__(self, database: Database, feed: Feed, writer: Writer, room: Room) -> None:
        self._database = database
        self._feed = feed
        self._writer = writer
        self._room = room
        self._sweeping = asyncio.Lock()
        self._fruitless_until_ms = 0
        self._after = (0, 0)  # The last loose mark dealt with.
        self._reviewed_s = -REVIEW_EVERY_S
        self._is_asked = False  # A PruneDue notice is out, and `prune` has not been called since.
        self._history_has_timer = False
        self._had_nothing_left = False  # Room was tight and history gone when `prune` last ended.
        self._archive_bytes: int | None = None  # Set while an archive has nothing yet to time.

    def review_soon(self) -> None:
        self._reviewed_s, self._fruitless_until_ms = -REVIEW_EVERY_S, 0

    def admitter(self, admission: Admission, now_ms: int) -> Callable[[Commit], None]:
        """For one write that needs room. If there is none, it first waits for history to go."""
        room, has_waited = self._room, False

        def admit(commit: Commit) -> None:
            nonlocal has_waited
            if commit.added_bytes > room.limits.max_bytes // 16:  # The totals lag by a commit.
                raise NotInThisCommit
            if not (room.has_room(admission) or has_waited):
                if room.totals["history_bytes"] or now_ms >= self._fruitless_until_ms:
                    has_waited = True
                    raise NotYet(partial(self._make_room, admission, now_ms))
            room.admit(admission)

        return admit

    def has_become_due(self) -> bool:
        """Runs at every commit, so it only compares numbers that it already has."""
        if self._is_asked:
            return False
        room, history_bytes = self._room, self._room.totals["history_bytes"]
        self._is_asked = (
            history_bytes > room.limits.history_bytes
            or (history_bytes > 0 and not self._history_has_timer)
            or (room.is_tight and (history_bytes > 0 or not self._had_nothing_left))
            or self._archive_bytes not in (None, room.totals["archive_bytes"])
            or time.monotonic() - self._reviewed_s > REVIEW_EVERY_S
        )
        return self._is_asked

    async def prune(self, what: Expired | WholeArchive) -> Pruned:
        if isinstance(what, WholeArchive):
            return Pruned(await self._expire(END_OF_TIME_MS, archive=what.name))
        self._reviewed_s, self._is_asked = time.monotonic(), True
        archive_bytes = self._room.totals["archive_bytes"]
        try:
            await self._feed.catch_up()
            if await self._sweep(what.now_ms) or await self._expire_due(what):
                return Pruned(True)
            start_ms = await history.start_ms(self._database)
            expiries_ms = await self._expiries_ms(what)
            is_empty = not expiries_ms.keys() >= what.retentions_ms.keys()
            self._archive_bytes = archive_bytes if is_empty else None
        finally:
            self._is_asked = False
        room, times_ms = self._room, list(map(sum, expiries_ms.values()))
        self._history_has_timer = start_ms is not None
        self._had_nothing_left = room.is_tight and not room.totals["history_bytes"]
        if start_ms is not None:
            times_ms.append(start_ms + room.limits.history_ms)
        # A notice that came meanwhile was held back.
        return Pruned(self._reviewed_s < 0, min(times_ms, default=None))

    async def _make_room(self, admission: Admission, now_ms: int) -> None:
        # Behind the commit that was being built, whose steps may free some room or take it.
        await self._writer.write_step({"do": "tell"}, is_shared=False, is_first=True)
        for _ in range(_CHUNKS_BEFORE_REFUSING):
            await self._feed.catch_up()
            if self._room.has_room(admission):
                return
            if not (await self._sweep(now_ms) or await self._expire_due(Expired(now_ms))):
                self._fruitless_until_ms = now_ms + FRUITLESS_MS
                return

    async def _expire_due(self, what: Expired) -> bool:
        for archive, (oldest_ms, kept_ms) in (await self._expiries_ms(what)).items():
            if oldest_ms + kept_ms <= what.now_ms:
                await self._expire(what.now_ms - kept_ms, archive)
                return True
        return False

    async def _expiries_ms(self, what: Expired) -> dict[str | None, tuple[int, int]]:
        """By archive, with None for dedup keys: the oldest time, and how long each is kept."""
        rows = await self._database.read(
            "SELECT NULL, (SELECT at_ms FROM dedup ORDER BY at_ms LIMIT 1) UNION ALL "
            "SELECT name, (SELECT at_ms FROM archived WHERE archive = name ORDER BY at_ms LIMIT 1) "
            "FROM unnest(texts($1)) AS name",
            msgspec.json.encode(list(what.retentions_ms)),
        )
        window_ms = self._room.limits.dedup_window_ms
        return {
            name: (oldest_ms, window_ms if name is None else what.retentions_ms[name])
            for name, oldest_ms in rows
            if oldest_ms is not None
        }

    async def _expire(self, until_ms: int, archive: str | None) -> bool:
        document: Document = {"do": "expire", "until_ms": until_ms, "most": CHUNK_ROWS}
        if archive is not None:
            document |= {"archive": archive, "most_bytes": CHUNK_BYTES}
        return bool(await self._writer.write_step(document, is_first=True))

    async def _sweep(self, now_ms: int) -> bool:
        """Says whether it found anything to do."""
        async with self._sweeping:
            return await self._sweep_alone(now_ms)

    async def _sweep_alone(self, now_ms: int) -> bool:
        start_ms = await history.start_ms(self._database)
        marks = await self._database.read(
            "SELECT marked, pos FROM loose WHERE (marked, pos) > ($1, $2) AND marked <= $3 "
            "ORDER BY marked, pos LIMIT $4",
            *(*self._after, self._feed.horizon, CHUNK_BATCHES),
        )
        until_ms, excess_bytes = (
            now_ms - self._room.limits.history_ms,
            self._excess_bytes(bool(marks)),
        )
        if not marks and (start_ms is None or (start_ms > until_ms and not excess_bytes)):
            return False
        through, unneeded, sparse = await self._look_at(list(map(tuple, marks)))
        document: Document = {
            "do": "sweep",
            "after": self._after,
            "through": through,
            "unneeded": unneeded,
            "last_seq": self._feed.last_seq,
            "until_ms": until_ms,
            "excess_bytes": excess_bytes,
            "most": CHUNK_BATCHES,
            "most_bytes": CHUNK_BYTES,
        }

        async def build(commit: Commit) -> Step[bool]:
            commit.change_shared_rows()
            rows = [each.document(commit) for each in sparse]
            return Step(document | {"sparse": rows}, result_of)

        await self._writer.write(build, is_first=True)
        self._after = through
        return True

    def _excess_bytes(self, has_loose: bool) -> int:
        room, limits = self._room, self._room.limits
        excess_bytes = room.totals["history_bytes"] - limits.history_bytes
        if excess_bytes <= 0 and (has_loose or not room.is_tight):
            return 0
        # Going a little further saves sweeping again at the very next commit.
        extra_bytes = min(CHUNK_BYTES, limits.max_bytes // 50, limits.history_bytes // 50)
        return max(0, excess_bytes) + extra_bytes + 1

    async def _look_at(
        self, marks: list[tuple[int, int]]
    ) -> tuple[tuple[int, int], list[int], list[_Sparse]]:
        """The last mark looked at, the batches to delete, and new bodies for sparse ones."""
        through, sparse, left_bytes = self._after, [], CHUNK_BYTES
        if not marks:
            return through, [], []
        await self._feed.catch_up()
        rows = await self._database.read(
            "SELECT pos, kept, bytes, needed_offsets(pos) FROM batch WHERE pos = ANY (numbers($1))",
            msgspec.json.encode([seq for _, seq in marks]),
            is_slow=True,
        )
        facts = {seq: rest for seq, *rest in rows}
        # A forward's attempt is logged after its commit, and may outlive its batch.
        unneeded = list({seq for _, seq in marks} - facts.keys())
        for through in marks:
            if (seq := through[1]) not in facts:
                continue
            kept, was_bytes, offsets = facts.pop(seq)
            needed = set(msgspec.json.decode(offsets))
            if len(needed) > kept // 2:  # Halving each time keeps all the rewriting linear.
                continue
            if not needed:
                unneeded.append(seq)
            for batch in await bodies.read(self._database, [seq]) if needed else ():
                body, size_bytes = bodies.body_of(batch.keeping(needed))
                row = {"pos": seq, "kept": len(needed), "bytes": size_bytes, "was_bytes": was_bytes}
                packed = await attempts.trimmed(self._database, seq, needed)
                sparse.append(_Sparse(row | {"offsets": list(needed)}, body, packed))
            if (left_bytes := left_bytes - was_bytes) <= 0:
                break
        return through, unneeded, sparse
