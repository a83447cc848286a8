"""Finding past events and deliveries, newest first. There is no index: it reads the batches."""

import asyncio
from bisect import bisect_left
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from itertools import islice
from typing import NamedTuple

from eventd.actors.context import Context
from eventd.core.batch import SLOT_BITS, SLOT_MASK, Batch
from eventd.core.errors import LimitExceeded
from eventd.core.model import Origin
from eventd.runtime.turns import Background
from eventd.service.event_filter import EventFilter
from eventd.store.events import AttemptLog, BatchQuery, DeliveryTrace, EventQuery, Routed

MAX_SEARCHES = 32  # They take turns, a page each.
_LOGS_TOGETHER = 128  # Enough for a page of the usual length.

Place = tuple[int, int]
"""An event's sequence number, and a delivery's slot. A search goes on with what is before it."""
NEWEST: Place = (2**62, 0)


class Wanted(NamedTuple):
    since_ms: int
    until_ms: int
    pattern: str | None = None
    text: str | None = None
    bus: str | None = None
    target: str | None = None
    state: str | None = None


class Found(NamedTuple):
    body: bytes
    bus: str
    origin: int
    accepted_ms: int


class FoundDelivery(NamedTuple):
    event: Found
    delivery: DeliveryTrace
    log: AttemptLog


class _Match(NamedTuple):
    seq: int
    event: Found
    scanned: int  # By this search, up to and with this event.
    batch: Batch
    slots: Sequence[int]  # The batch's, newest first. Only those to the target, if one is wanted.

    def routed(self, before: Place) -> Iterator[Routed]:
        """Made on demand, since one batch can hold millions."""
        batch, offset = self.batch, self.seq - self.batch.first_seq
        slots = self.slots
        if self.seq == before[0]:
            slots = [slot for slot in slots if slot < before[1]]
        for slot in slots:
            taken = batch.offsets[slot]
            if (place := bisect_left(taken, offset)) < len(taken) and taken[place] == offset:
                yield Routed(batch.first_seq, offset << SLOT_BITS | slot, batch.routes[slot])


class SearchService:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._turn = asyncio.Lock()
        self._searches = 0

    @asynccontextmanager
    async def search(self, wanted: Wanted) -> AsyncIterator["Search"]:
        """For one page. Raises ControlError."""
        if self._searches >= MAX_SEARCHES:
            raise LimitExceeded(f"{MAX_SEARCHES} searches are under way, which is the limit")
        search = Search(self._context, wanted)
        self._searches += 1
        try:
            async with self._turn:
                yield search
        finally:
            self._searches -= 1

    async def count(self, since_ms: int, until_ms: int) -> int:
        """How many events of history a search would read."""
        return (await self._context.store.extent(EventQuery(since_ms, until_ms))).events


class Search:
    """Each walk gives every result with its place, and after each step of reading a place alone."""

    def __init__(self, context: Context, wanted: Wanted) -> None:
        self.scanned = 0  # Up to the last place given. The next page reads the rest again.
        self._read = 0
        self._store = context.store
        self._catalog = context.catalog
        self._wanted = wanted
        self._background = Background(context.ingest.has_unanswered)
        self._filter = EventFilter(wanted.pattern, wanted.text, self._background)
        self._needs_routes = wanted.target is not None or wanted.state is not None

    async def events(self, before: Place) -> AsyncGenerator[tuple[Place, Found | None]]:
        async for matches, reached_seq in self._matches(before):
            if self._wanted.state is None:
                for match in matches:
                    yield self._reach(match), match.event
                    if self._background.is_over():
                        await self._background.give_way()
            else:
                async for found in self._in_state(matches, before):
                    yield found
            self.scanned = self._read
            yield (reached_seq, 0), None

    async def deliveries(self, before: Place) -> AsyncGenerator[tuple[Place, FoundDelivery | None]]:
        state, most = self._wanted.state, self._store.lookups_together
        if state is None:  # Every one is listed, so a page needs few.
            most = min(most, _LOGS_TOGETHER)
        async for matches, reached_seq in self._matches(before):
            pairs = ((match, routed) for match in matches for routed in match.routed(before))
            async for part in self._states(pairs, most):
                kept = [each for each in part if state in (None, each[2].state)]
                while some := kept[:_LOGS_TOGETHER]:
                    logs = await self._store.attempts([routed for _, routed, _ in some])
                    for (match, routed, found), log in zip(some, logs, strict=True):
                        yield self._reach(match, routed), FoundDelivery(match.event, found, log)
                    if kept := kept[_LOGS_TOGETHER:]:
                        yield self._reach(*some[-1][:2]), None
                yield self._reach(*part[-1][:2]), None
            self.scanned = self._read
            yield (reached_seq, 0), None

    def _reach(self, match: _Match, routed: Routed | None = None) -> Place:
        """The place after an event, or after one of its deliveries."""
        slot = 0 if routed is None else routed.item & SLOT_MASK
        self.scanned = match.scanned - bool(slot)
        return match.seq, slot

    async def _matches(self, before: Place) -> AsyncIterator[tuple[list[_Match], int]]:
        """By all but their state; with the sequence number from which all has been read."""
        wanted, store = self._wanted, self._store
        if before == NEWEST and self._needs_routes:
            await store.flush()
        query = BatchQuery(wanted.since_ms, wanted.until_ms, wanted.state)
        end_seq = before[0] + bool(before[1])
        reached_seq: int | None = end_seq
        while reached_seq is not None:
            seqs, reached_seq = await store.list_batches(query, reached_seq)
            while seqs and (batches := await store.read_batches(seqs)):
                matches = [m for batch in batches for m in await self._matches_in(batch, end_seq)]
                yield matches, batches[-1].first_seq
                del seqs[: seqs.index(batches[-1].first_seq) + 1]
                await self._background.give_way()
            if reached_seq is not None:
                yield [], reached_seq
                await self._background.give_way()

    async def _matches_in(self, batch: Batch, end_seq: int) -> list[_Match]:
        first_seq, bodies, buses = batch.first_seq, batch.bodies, batch.buses
        count = min(len(bodies), end_seq - first_seq)
        self._read += count
        slots = self._slots_in(batch) if self._needs_routes else ()
        routed = set().union(*[batch.offsets[x] for x in slots]) if self._needs_routes else None
        wanted_bus, holds, matches = self._wanted.bus, self._filter.holds, []
        for offset in reversed(range(count)):
            if routed is None:
                if batch.origins[offset] == Origin.RESENT:  # A resend is no new event.
                    continue
            elif offset not in routed:
                continue
            if (body := bodies[offset]) and wanted_bus in (None, buses[offset]):
                if await holds(body):
                    event = Found(body, buses[offset], batch.origins[offset], batch.at_ms)
                    scanned = self._read - offset
                    matches.append(_Match(first_seq + offset, event, scanned, batch, slots))
        return matches

    def _slots_in(self, batch: Batch) -> list[int]:
        target, target_for = self._wanted.target, self._catalog.target_for
        return [
            slot
            for slot in reversed(range(len(batch.routes)))
            if (name := batch.routes[slot].target) and target in (None, name, target_for(name))
        ]

    async def _in_state(
        self, matches: list[_Match], before: Place
    ) -> AsyncIterator[tuple[Place, Found | None]]:
        """A page can end within an event, which may have thousands of deliveries."""
        wanted, found = self._wanted.state, None

        def pairs() -> Iterator[tuple[_Match, Routed]]:
            for match in matches:
                for routed in match.routed(before):
                    if match is found:
                        break
                    yield match, routed

        async for part in self._states(pairs(), self._store.lookups_together):
            for match, _, state in part:
                if state.state == wanted and match is not found:
                    found = match
                    yield self._reach(match), match.event
            match, routed, _ = part[-1]
            yield self._reach(match, None if match is found else routed), None

    async def _states(
        self, pairs: Iterator[tuple[_Match, Routed]], most: int
    ) -> AsyncIterator[list[tuple[_Match, Routed, DeliveryTrace]]]:
        while part := list(islice(pairs, most)):
            states = await self._store.states([routed for _, routed in part])
            yield [(*pair, state) for pair, state in zip(part, states, strict=True)]
            await self._background.give_way()
