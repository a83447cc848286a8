"""Making a page of one shard's deliveries out of what a store's queries find.

Only the lease's holder settles them, and never one that it has not taken. So only `Unkeyed` needs
its queries to agree: in a batch that landed between the two, fresh deliveries would overtake rows.
"""

from bisect import bisect_right
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple, Protocol

from eventd.core.model import Delivery
from eventd.store import deliveries
from eventd.store.arrivals import Arrivals, PendingRow
from eventd.store.batches import READ_BYTES, BatchCache
from eventd.store.deliveries import DELIVERY_BYTES, Lane, PageLimit, Shard, Taken, Work

_FIRST_PENDING_ROWS = 16  # Each further query for one page asks for four times as many.
_NO_END = 2**62
_position = attrgetter("batch", "item")
_age = attrgetter("age_start_ms", "batch", "item")


class Row(NamedTuple):
    batch: int
    item: int
    attempts: int
    age_start_ms: int
    order_key: bytes | None
    error: str


class Backlog(Protocol):
    """The queries on one shard's deliveries."""

    async def pending(self, low: int, high: int, count: int, *, newest: bool) -> list[PendingRow]:
        """Fresh deliveries of the batches from `low` to `high`, oldest or newest first."""

    async def has_rows(self) -> bool: ...

    async def due(self, lane: Lane, now_ms: int, count: int) -> list[Row]: ...

    async def next_due_ms(self, lane: Lane, after_ms: int) -> int | None: ...

    async def unkeyed(self, count: int) -> list[Row]:
        """In order of acceptance."""

    async def unheld(self, lane: Lane, now_ms: int, count: int, *, newest: bool) -> list[Row]:
        """By due time, those that have one and that no Retry-After holds back."""

    async def oldest(self, own_policy: bool, count: int) -> list[Row]: ...

    async def accepted_ms(self, seq: int) -> int | None: ...

    async def size(self) -> int: ...


class _Untaken:
    """The fresh deliveries that the holder does not have, a batch at a time."""

    __slots__ = ("_backlog", "_count", "_high", "_low", "_newest", "_taken", "rows")

    def __init__(
        self,
        backlog: Backlog,
        taken: Taken,
        count: int = _FIRST_PENDING_ROWS,
        *,
        newest: bool = False,
        known: list[PendingRow] | None = None,
    ) -> None:
        self.rows = [] if known is None else known[::-1]  # The next is last.
        self._backlog, self._taken, self._newest = backlog, taken, newest
        self._count = count if known is None else 0
        self._low, self._high = taken.fresh_through[0], _NO_END

    async def next(self) -> PendingRow | None:
        through, others = self._taken
        while self.rows or (self._count and await self._query()):
            seq, items = self.rows.pop()
            if seq == through[0]:
                items = items[bisect_right(items, through[1]) :]
            if others:
                items = [item for item in items if (seq, item) not in others]
            if items:
                return seq, items
        return None

    async def _query(self) -> bool:
        rows = await self._backlog.pending(self._low, self._high, self._count, newest=self._newest)
        self._count = 0 if len(rows) < self._count else min(4 * self._count, 256)
        if rows and self._newest:
            self._high = rows[-1][0] - 1
        elif rows:
            self._low = rows[-1][0] + 1
        self.rows = rows[::-1]
        return bool(rows)


class PageReader:
    def __init__(self, backlog: Backlog, cache: BatchCache, taken: Taken, limit: PageLimit) -> None:
        self._backlog = backlog
        self._cache = cache
        self._taken = taken
        self._limit = limit

    async def read(self, want: deliveries.FromBacklog, shard: Shard, arrivals: Arrivals) -> Work:
        if type(want) is not deliveries.Fresh:
            arrivals.forget(shard)  # This read may take some of the arrivals.
        match want:
            case deliveries.Fresh():
                return await self._to_send(shard, arrivals)
            case deliveries.AnyRows():
                return Work(has_more_rows=await self._backlog.has_rows())
            case deliveries.DueRows():
                return await self._due_rows(want)
            case deliveries.Unkeyed():
                return await self._unkeyed(want)
            case deliveries.ForProbe():
                return await self._for_probe(want)
            case deliveries.Oldest():
                return await self._oldest(want)
            case deliveries.Excess():
                return await self._excess(want)

    async def oldest_age_start_ms(self) -> int | None:
        starts_ms = [row.age_start_ms for row in await self._oldest_rows((False, True), 1)]
        if (fresh_ms := await self._first_fresh_ms()) is not None:
            starts_ms.append(fresh_ms)
        return min(starts_ms, default=None)

    async def _to_send(self, shard: Shard, arrivals: Arrivals) -> Work:
        through, others = self._taken
        work = await self._fresh(arrivals.begin_read(shard, through), is_last_read=True)
        # One that is held may be in a batch not yet announced, and be settled before the next read.
        if work.has_more or others:
            arrivals.forget(shard)
        else:
            arrivals.end_read(shard, work.fresh_through)
        return work

    async def _due_rows(self, want: deliveries.DueRows) -> Work:
        lane, now_ms, busy_keys = want.lane, want.now_ms, want.busy_keys
        count = self._limit.deliveries + len(busy_keys) + 1
        rows = self._free(await self._backlog.due(lane, now_ms, self._with_held(count)), count)
        free = [row for row in rows if row.order_key not in busy_keys]
        page = await self._load(free)
        if len(page) < len(free):
            return _work(page, has_more=True, next_ms=now_ms)
        return _work(page, next_ms=await self._backlog.next_due_ms(lane, now_ms))

    async def _unkeyed(self, want: deliveries.Unkeyed) -> Work:
        count = self._limit.deliveries + 1
        rows = self._free(await self._backlog.unkeyed(self._with_held(count)), count)
        page = await self._load(rows)
        fresh = await self._fresh() if want.with_fresh else Work()
        # Neither kind may be keyed past the point that the other has been read to.
        ends = [page[-1].position] if len(page) < len(rows) else []
        if fresh.has_more:
            ends.append(fresh.deliveries[-1].position)
        page = sorted(page + fresh.deliveries, key=_position)
        if ends:
            del page[bisect_right(page, min(ends), key=_position) :]
        has_more = self._cut_to_limit(page) or bool(ends)
        has_more_rows = sum([delivery.has_own_row for delivery in page]) < len(rows)
        return _work(page, has_more=has_more, has_more_rows=has_more_rows)

    async def _for_probe(self, want: deliveries.ForProbe) -> Work:
        backlog, newest, now_ms = self._backlog, want.newest, want.now_ms
        if want.with_fresh:
            if found := await _Untaken(backlog, self._taken, 1, newest=newest).next():
                seq, items = found
                return _work(await self._cache.deliveries(seq, items[-1:] if newest else items[:1]))
        for lane in [Lane.UNTRIED] if newest else [Lane.UNTRIED, Lane.RETRY]:
            rows = await backlog.unheld(lane, now_ms, self._with_held(1), newest=newest)
            if rows := self._free(rows, 1):
                return _work(await self._load(rows))
        return Work(next_ms=await backlog.next_due_ms(Lane.RETRY, now_ms))

    async def _oldest(self, want: deliveries.Oldest) -> Work:
        rows = await self._oldest_rows((False,), 1)
        starts_ms = [row.age_start_ms for row in rows]
        if starts_ms and starts_ms[0] <= want.through_ms:
            rows = await self._oldest_rows((False,), self._limit.deliveries)
            page = await self._load([row for row in rows if row.age_start_ms <= want.through_ms])
            return _work(page, has_more=True)
        if (fresh_ms := await self._first_fresh_ms()) is not None:
            if fresh_ms <= want.through_ms:
                fresh = (await self._fresh()).deliveries
                page = list(takewhile(lambda d: d.age_start_ms <= want.through_ms, fresh))
                return _work(page, has_more=True)
            starts_ms.append(fresh_ms)
        return Work(next_ms=min(starts_ms, default=None))

    async def _excess(self, want: deliveries.Excess) -> Work:
        excess = await self._backlog.size() - want.keep
        if excess <= 0:
            return Work()
        self._limit = self._limit._replace(deliveries=min(excess, self._limit.deliveries))
        rows = await self._oldest_rows((False, True), self._limit.deliveries + 1)
        page, fresh = await self._load(rows), await self._fresh()
        ends = [_age(page[-1])] if len(page) < len(rows) else []
        if fresh.has_more:
            ends.append(_age(fresh.deliveries[-1]))
        page = sorted(page + fresh.deliveries, key=_age)
        self._cut_to_limit(page)
        if ends:
            del page[bisect_right(page, min(ends), key=_age) :]
        return _work(page, has_more=0 < len(page) < excess)

    async def _fresh(
        self, known: list[PendingRow] | None = None, *, is_last_read: bool = False
    ) -> Work:
        page: list[Delivery] = []
        cache, through = self._cache, self._taken.fresh_through
        untaken = _Untaken(self._backlog, self._taken, known=known)
        count, left_bytes = self._limit
        last_read_bytes = cache.read_bytes + READ_BYTES
        has_more = False
        while row := await untaken.next():
            if has_more := bool(page) and (
                len(page) >= count or cache.read_bytes > last_read_bytes
            ):
                break
            seq, items = row
            following = () if seq in cache else untaken.rows[::-1]
            found = await cache.deliveries(seq, items[: count - len(page)], following)
            size_bytes = sum([len(delivery.event) for delivery in found])
            while size_bytes > left_bytes and len(found) > (not page):
                size_bytes -= len(found.pop().event)
            if is_last_read:
                cache.note_taken(seq, len(found))
            page += found
            left_bytes -= size_bytes
            if has_more := len(found) < len(items):
                through = page[-1].position
                break
            through = (seq + 1, -1)
        size_bytes = self._limit.size_bytes - left_bytes + DELIVERY_BYTES * len(page)
        return Work(page, size_bytes, has_more, fresh_through=through)

    def _cut_to_limit(self, page: list[Delivery]) -> bool:
        """For a page made of two. Says whether anything was cut."""
        count, left_bytes = self._limit
        for number, delivery in enumerate(page):
            left_bytes -= len(delivery.event)
            if number and (number >= count or left_bytes < 0):
                del page[number:]
                return True
        return False

    async def _first_fresh_ms(self) -> int | None:
        found = await _Untaken(self._backlog, self._taken, 1).next()
        return found and await self._backlog.accepted_ms(found[0])

    async def _oldest_rows(self, policies: tuple[bool, ...], count: int) -> list[Row]:
        rows = []
        for own_policy in policies:
            rows += await self._backlog.oldest(own_policy, self._with_held(count))
        return self._free(sorted(rows, key=_age), count)

    def _with_held(self, count: int) -> int:
        return count + len(self._taken.others)

    def _free(self, rows: list[Row], count: int) -> list[Row]:
        others = self._taken.others
        return [row for row in rows if row[:2] not in others][:count]

    async def _load(self, rows: list[Row]) -> list[Delivery]:
        count, size_bytes = self._limit
        page = await self._cache.scattered([row[:2] for row in rows[:count]], size_bytes)
        for delivery, row in zip(page, rows, strict=False):
            delivery.attempts, delivery.age_start_ms = row.attempts, row.age_start_ms
            delivery.order_key, delivery.last_error = row.order_key, row.error
            delivery.has_own_row = True
        return page


def _work(
    page: list[Delivery],
    *,
    has_more: bool = False,
    has_more_rows: bool = False,
    next_ms: int | None = None,
) -> Work:
    size_bytes = sum([len(delivery.event) + DELIVERY_BYTES for delivery in page])
    return Work(page, size_bytes, has_more, has_more_rows, next_ms=next_ms)
