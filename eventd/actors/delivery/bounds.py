"""Dropping a target's oldest deliveries and dead letters, once it has more than it may keep.

An endpoint's are bounded in bytes too, by a share of the room that is still free. So each dead
customer leaves less for the next, and together they never fill the store.
"""

import asyncio
from dataclasses import dataclass, field
from time import monotonic

from eventd.actors.context import Context
from eventd.actors.delivery.health import TargetHealth
from eventd.actors.delivery.messages import Settled
from eventd.actors.delivery.result_buffer import ResultBuffer
from eventd.actors.delivery.work_buffer import PAGE_DELIVERIES, WorkBuffer
from eventd.config.targets import EndpointTarget, Target
from eventd.core.dead_letters import DeadLetter, DeadLetterFilter
from eventd.runtime.budgets import Claim
from eventd.store.deliveries import DROPPED_REASON, Excess, TargetCounts
from eventd.store.interface import Store
from eventd.store.storage import NEW_SHARE, RESERVED_BYTES

PAGE_BYTES = 1024**2
PAST_MAX_LETTERS = "dropped as the oldest past max_dead_letters"
PAST_SHARE = "dropped as the oldest past the endpoint's share of max_storage"
ROOM_LASTS_S = 0.05
TRIM_TO = 0.9  # Of the share, so that the next event does not call for another weighing.


class FreeRoom:
    """What is left of max_storage, with history as free since it gives way. Actors share one."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._reading = asyncio.Lock()
        self._read_s = -ROOM_LASTS_S
        self._free_bytes = self._max_bytes = 0

    async def share_bytes(self, *, is_working: bool) -> int:
        """One that works has a least share, lest it lose events for others' filling the store."""
        async with self._reading:
            if monotonic() - self._read_s >= ROOM_LASTS_S:
                usage = await self._store.usage()
                most = min(usage.max_bytes, int(usage.max_bytes * NEW_SHARE) - usage.reserved_bytes)
                self._free_bytes = most - max(0, usage.used_bytes - usage.history_bytes)
                self._max_bytes, self._read_s = usage.max_bytes, monotonic()
        if is_working:
            return max(self._free_bytes // 2, self._max_bytes // 20)
        return max(self._free_bytes // 8, self._max_bytes // 10_000)


@dataclass(slots=True)
class _Tally:
    """Weighing reads every row, so it waits until what came since could have used up the share."""

    weight_bytes: int = 0
    mean_bytes: int = 0
    added: int | None = None  # How many there had ever been, at the last weighing.
    excess_bytes: int = 0

    def could_exceed(self, share_bytes: int, count: int, added: int, largest_bytes: int) -> bool:
        if self.excess_bytes > 0 or count * largest_bytes <= share_bytes:
            return False
        if self.added is None:
            return True
        return self.weight_bytes + (added - self.added) * largest_bytes > share_bytes

    def note_weight(self, share_bytes: int, count: int, added: int, events_bytes: int) -> None:
        self.weight_bytes, self.added = events_bytes + count * RESERVED_BYTES, added
        self.mean_bytes = self.weight_bytes // count
        if self.weight_bytes > share_bytes:
            self.excess_bytes = self.weight_bytes - int(share_bytes * TRIM_TO)

    def cut(self, sizes: list[int]) -> int:
        """How many of these, the oldest, are to go. It errs towards too few, and weighs again."""
        count = 0
        while count < len(sizes) and self.excess_bytes > 0:
            self.excess_bytes -= max(sizes[count] + RESERVED_BYTES, self.mean_bytes)
            count += 1
        self.added = None
        if not sizes:
            self.excess_bytes = 0
        return count


@dataclass(slots=True)
class Tallies:
    backlog: _Tally = field(default_factory=_Tally)
    letters: _Tally = field(default_factory=_Tally)


class Bounds:
    """It does one page of each a turn."""

    def __init__(
        self,
        context: Context,
        name: str,
        settings: Target,
        health: TargetHealth,
        work: WorkBuffer,
        results: ResultBuffer,
        room: FreeRoom,
    ) -> None:
        self.tallies = Tallies()
        self._context = context
        self._name = name
        self._max_backlog = settings.max_backlog if settings.when_full == "drop-oldest" else None
        self._max_letters = settings.max_dead_letters
        self._health = health
        self._work = work
        self._results = results
        self._room = room if isinstance(settings, EndpointTarget) else None
        self._safe_backlog = self._max_backlog or 0  # Up to this, arrivals call for no look.
        self._may_have_excess = self._max_backlog is not None
        self._may_have_old_letters = self._max_letters is not None

    @property
    def watch_arrivals(self) -> bool:
        return self._max_backlog is not None

    def note_arrivals(self, backlog: int) -> None:
        self._may_have_excess |= self._max_backlog is not None and backlog > self._safe_backlog

    def note_rows(self) -> None:
        self._may_have_excess = self._max_backlog is not None

    def note_settled(self, settled: Settled) -> None:
        if settled.were_keyed or settled.retries:  # They were out when the oldest was looked for.
            self.note_rows()
        self._may_have_old_letters |= settled.are_dead and self._max_letters is not None

    async def enforce(self, claim: Claim, in_flight: int) -> bool:
        """Says whether letters may be left to drop. Storing dropped deliveries wakes the actor."""
        if not (self._may_have_excess or self._may_have_old_letters):
            return False
        counts = None
        if self._room is not None or self._may_have_old_letters:
            found = (await self._context.store.targets([self._name])).get(self._name)
            counts = found.counts if found else TargetCounts()
            if self._room is not None:
                await self._weigh(self._room, counts)
        if self._may_have_excess:
            await self._drop_deliveries(claim, in_flight, counts)
        if self._may_have_old_letters and counts is not None:
            self._may_have_old_letters = await self._drop_letters(counts.dead)
        return self._may_have_old_letters

    async def _weigh(self, room: FreeRoom, counts: TargetCounts) -> None:
        state, tallies = self._health.state, self.tallies
        largest_bytes = self._context.catalog.config.daemon.max_event_bytes + RESERVED_BYTES
        share_bytes = least_bytes = await room.share_bytes(is_working=False)
        if not (state.needs_probes or self._health.policy.is_paused):
            share_bytes = await room.share_bytes(is_working=True)
        self._safe_backlog = min(self._max_backlog or 0, least_bytes // largest_bytes)
        added = counts.backlog + counts.delivered + counts.dead_lettered + counts.dropped
        backlog = (share_bytes, counts.backlog, added)
        letters = (least_bytes, counts.dead, counts.dead_lettered)
        # Until they are stored, those just dropped would be weighed, and as many dropped again.
        weighs_backlog = not self._results.is_dropping and tallies.backlog.could_exceed(
            *backlog, largest_bytes
        )
        weighs_letters = tallies.letters.could_exceed(*letters, largest_bytes)
        if weighs_backlog or weighs_letters:
            weight = await self._context.store.weigh(self._name)
            if weighs_backlog:
                tallies.backlog.note_weight(*backlog, weight.backlog_bytes)
            if weighs_letters:
                tallies.letters.note_weight(*letters, weight.dead_bytes)
        self._may_have_excess |= tallies.backlog.excess_bytes > 0
        self._may_have_old_letters |= tallies.letters.excess_bytes > 0

    async def _drop_deliveries(
        self, claim: Claim, in_flight: int, counts: TargetCounts | None
    ) -> None:
        """Those in flight cannot be dropped, so counting them would drop newer ones instead."""
        assert self._max_backlog is not None
        tally, results = self.tallies.backlog, self._results
        is_heavy = tally.excess_bytes > 0
        if counts is not None and counts.backlog <= self._max_backlog and not is_heavy:
            self._may_have_excess = results.is_dropping
            return
        self._work.unload()
        unsettled = results.unsettled
        keep = (1 if is_heavy else self._max_backlog) + unsettled + in_flight
        limit = self._work.limit(claim, PAGE_DELIVERIES, PAGE_BYTES)
        if limit is None or (work := await self._work.take(Excess(keep), limit)) is None:
            return
        oldest = work.deliveries
        self._may_have_excess = bool(oldest or unsettled)
        if is_heavy:
            count = tally.cut([len(delivery.event) for delivery in oldest])
            self._work.release(oldest[count:])
            oldest = oldest[:count]
        if oldest:
            results.dropped(oldest, PAST_SHARE if is_heavy else DROPPED_REASON)

    async def _drop_letters(self, count: int) -> bool:
        """Says whether it dropped any."""
        assert self._max_letters is not None
        store, tally = self._context.store, self.tallies.letters
        is_heavy = count <= self._max_letters and tally.excess_bytes > 0
        most = min(PAGE_DELIVERIES, count - (1 if is_heavy else self._max_letters))
        oldest: list[DeadLetter] = []
        if most > 0:
            oldest, _ = await store.list_dead(DeadLetterFilter(target=self._name), None, most)
        if tally.excess_bytes > 0:
            too_heavy = tally.cut([len(letter.delivery.event) for letter in oldest])
            oldest = oldest[:too_heavy] if is_heavy else oldest
        if oldest:
            reason = PAST_SHARE if is_heavy else PAST_MAX_LETTERS
            await store.purge(oldest, self._context.clock.now_ms(), reason)
            self._results.log_dropped([letter.delivery for letter in oldest], reason)
        return bool(oldest)
