"""Messages in hand: kept hidden for as long as the work takes, then deleted or let go."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from eventd.actors.context import Context
from eventd.core.model import Verdict
from eventd.core.pipe_items import Item
from eventd.core.resources import MAX_VISIBILITY_MS, Queue
from eventd.service.pipes.results import UNTRIED, Results
from eventd.store.queues import Change

SHORTEST_HOLD_MS = 1_000  # However short the queue's visibility, a renewal must have time.
SHORTEST_REST_MS = 1_000  # And a failure must not come straight back.
OVERHEAD_BYTES = 600  # What Python takes for a message, beyond its record.
_CHANGES_AT_ONCE = 500


class Taken(NamedTuple):
    seq: int
    receives: int
    sent_ms: int
    item: Item

    @property
    def size_bytes(self) -> int:
        """Its record, and the payload that will be made of that."""
        return 2 * len(self.item.json) + OVERHEAD_BYTES


class Source:
    """A pipe's queue."""

    def __init__(self, context: Context, queue: Queue) -> None:
        self.queue = queue
        self.hold_ms = max(queue.visibility_ms, SHORTEST_HOLD_MS)
        self._store = context.store.queues
        self._clock = context.clock

    @contextmanager
    def hidden(self, batch: Sequence[Taken]) -> Iterator[None]:
        """It goes by the real time, since a manual clock waits for work in hand."""
        renewal = _Renewal(partial(self._renew, batch), self.hold_ms / 3000)
        try:
            yield
        finally:
            renewal.timer.cancel()

    async def settle(self, batch: Sequence[Taken], results: Results, began_ms: int) -> None:
        now_ms, changes = self._clock.now_ms(), []
        back_ms = max(began_ms + self.queue.visibility_ms, now_ms + SHORTEST_REST_MS)
        for each in batch:
            outcome = results.kept.get(each.seq)
            if outcome is None:
                changes.append(self._deletion(each, results))
            elif outcome is UNTRIED:
                changes.append(_return_of(each))
            else:
                asked_ms = now_ms + min(outcome.retry_after_ms, MAX_VISIBILITY_MS)
                was_no_attempt = outcome.verdict is Verdict.POSTPONED
                change = Change(each.seq, max(back_ms, asked_ms), each.receives)
                changes.append(change._replace(uncount=was_no_attempt))
        await self._change(changes)

    async def give_back(self, batch: Iterable[Taken]) -> None:
        await self._change(list(map(_return_of, batch)))

    async def delete(self, seqs: Iterable[int]) -> None:
        await self._change(list(map(Change, seqs)))

    def _renew(self, batch: Sequence[Taken]) -> asyncio.Future[Any]:
        until_ms = self._clock.now_ms() + self.hold_ms
        return self._change([Change(each.seq, until_ms, each.receives) for each in batch])

    def _deletion(self, taken: Taken, results: Results) -> Change:
        """On a standard queue it can go even if another has it, which spares a repeat."""
        if_receives = taken.receives if self.queue.is_fifo else None
        return Change(taken.seq, None, if_receives, moved=results.moved.get(taken.seq))

    def _change(self, changes: list[Change]) -> asyncio.Future[Any]:
        parts = (
            self._store.change(self.queue.id, changes[start : start + _CHANGES_AT_ONCE])
            for start in range(0, len(changes), _CHANGES_AT_ONCE)
        )
        return asyncio.shield(asyncio.gather(*parts))


class _Renewal:
    """Cheaper than a task for each batch, most of which end long before they need one."""

    def __init__(self, renew: Callable[[], asyncio.Future[Any]], every_s: float) -> None:
        self._renew = renew
        self._every_s = every_s
        self.timer = asyncio.get_running_loop().call_later(every_s, self._ring, None)

    def _ring(self, latest: asyncio.Future[Any] | None) -> None:
        if latest is None or latest.done():  # They must not pile up while a database is away.
            latest = self._renew()
        self.timer = asyncio.get_running_loop().call_later(self._every_s, self._ring, latest)


def _return_of(taken: Taken) -> Change:
    return Change(taken.seq, taken.sent_ms, taken.receives, uncount=True)
