"""Reading a page of one target's deliveries.

Only the lease's holder settles them, and never one that it has not taken. So only `unkeyed` needs
a snapshot: in a batch that landed between its two reads, fresh deliveries would overtake rows.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple

from eventd.core.model import Delivery
from eventd.store.deliveries import (
    DELIVERY_BYTES,
    DueRows,
    Excess,
    ForProbe,
    Lane,
    Oldest,
    PageLimit,
    Taken,
    Unkeyed,
    Work,
)
from eventd.store.sqlite.arrivals import Arrivals, PendingRow
from eventd.store.sqlite.batches import READ_BYTES, BatchCache, decode_items
from eventd.store.sqlite.database import Database
from eventd.store.sqlite.schema import LANE
from eventd.store.sqlite.settle import UNKEYED

_PENDING_ROWS = 16  # To a query.
_NO_END = 2**62
_position = attrgetter("batch", "item")
_age = attrgetter("age_start_ms", "batch", "item")


class _Row(NamedTuple):
    batch: int
    item: int
    attempts: int
    age_start_ms: int
    order_key: bytes | None
    error: str


class PageReader:
    def __init__(
        self, database: Database, cache: BatchCache, target: str, taken: Taken, limit: PageLimit
    ) -> None:
        self._database = database
        self._cache = cache
        self._target = target
        self._taken = taken
        self._limit = limit

    def to_send(self, arrivals: Arrivals, announced_seq: int) -> Work:
        """A batch is visible just before it is announced and cached, but costs more to read."""
        through, others = self._taken
        rows = arrivals.pop(self._target, through)
        work = self._fresh(self._query(announced_seq) if rows is None else rows, is_last_read=True)
        # One that is held may be in a batch not yet announced, and be settled before the next read.
        if not (work.has_more or others):
            arrivals.follow(self._target, work.fresh_through)
        return work

    def due_rows(self, want: DueRows) -> Work:
        lane, now_ms, busy_keys = int(want.lane), want.now_ms, want.busy_keys
        count = self._limit.deliveries + len(busy_keys) + 1
        rows = self._rows(
            "retry_by_due", f"{LANE} = ? AND due_ms <= ?", "due_ms", count, lane, now_ms
        )
        free = [row for row in rows if row.order_key not in busy_keys]
        page = self._load(free)
        if len(page) < len(free):
            return _work(page, has_more=True, next_ms=now_ms)
        return _work(page, next_ms=self._next_due_ms(want.lane, now_ms))

    def unkeyed(self, want: Unkeyed) -> Work:
        count = self._limit.deliveries + 1
        rows = self._rows("retry_by_key", "order_key = ?", "batch, item", count, UNKEYED)
        page = self._load(rows)
        fresh = self._fresh(self._query()) if want.with_fresh else Work()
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

    def for_probe(self, want: ForProbe) -> Work:
        if want.with_fresh:
            for seq, items in self._untaken(self._query(newest_first=want.newest)):
                return _work(self._cache.deliveries(seq, items[-1:] if want.newest else items[:1]))
        where = f"{LANE} = ? AND due_ms IS NOT NULL AND hold_ms <= ?"
        order = "due_ms DESC, batch DESC, item DESC" if want.newest else "due_ms"
        for lane in [Lane.UNTRIED] if want.newest else [Lane.UNTRIED, Lane.RETRY]:
            if rows := self._rows("retry_by_due", where, order, 1, int(lane), want.now_ms):
                return _work(self._load(rows))
        return Work(next_ms=self._next_due_ms(Lane.RETRY, want.now_ms))

    def oldest(self, want: Oldest) -> Work:
        rows = self._oldest_rows((False,), 1)
        starts_ms = [row.age_start_ms for row in rows]
        if starts_ms and starts_ms[0] <= want.through_ms:
            rows = self._oldest_rows((False,), self._limit.deliveries)
            page = self._load([row for row in rows if row.age_start_ms <= want.through_ms])
            return _work(page, has_more=True)
        if (fresh_ms := self._first_fresh_ms()) is not None:
            if fresh_ms <= want.through_ms:
                fresh = self._fresh(self._query()).deliveries
                page = list(takewhile(lambda d: d.age_start_ms <= want.through_ms, fresh))
                return _work(page, has_more=True)
            starts_ms.append(fresh_ms)
        return Work(next_ms=min(starts_ms, default=None))

    def excess(self, want: Excess) -> Work:
        excess = self._database.counts.backlog(self._target) - want.keep
        if excess <= 0:
            return Work()
        self._limit = self._limit._replace(deliveries=min(excess, self._limit.deliveries))
        rows = self._oldest_rows((False, True), self._limit.deliveries + 1)
        page, fresh = self._load(rows), self._fresh(self._query())
        ends = [_age(page[-1])] if len(page) < len(rows) else []
        if fresh.has_more:
            ends.append(_age(fresh.deliveries[-1]))
        page = sorted(page + fresh.deliveries, key=_age)
        self._cut_to_limit(page)
        if ends:
            del page[bisect_right(page, min(ends), key=_age) :]
        return _work(page, has_more=0 < len(page) < excess)

    def oldest_age_start_ms(self) -> int | None:
        starts_ms = [row.age_start_ms for row in self._oldest_rows((False, True), 1)]
        if (fresh_ms := self._first_fresh_ms()) is not None:
            starts_ms.append(fresh_ms)
        return min(starts_ms, default=None)

    def _fresh(self, rows: Iterable[PendingRow], *, is_last_read: bool = False) -> Work:
        page: list[Delivery] = []
        cache, through = self._cache, self._taken.fresh_through
        count, left_bytes = self._limit
        last_read_bytes = cache.read_bytes + READ_BYTES
        has_more = False
        for seq, items in self._untaken(rows):
            if has_more := bool(page) and (
                len(page) >= count or cache.read_bytes > last_read_bytes
            ):
                break
            found = cache.deliveries(seq, items[: count - len(page)])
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

    def _first_fresh_ms(self) -> int | None:
        for seq, _ in self._untaken(self._query()):
            for (at_ms,) in self._database.read(
                "SELECT at_ms FROM batch WHERE first_seq = ?", (seq,)
            ):
                return int(at_ms)
        return None

    def _query(
        self, last_seq: int = _NO_END, *, newest_first: bool = False
    ) -> Iterator[PendingRow]:
        low, high = self._taken.fresh_through[0], last_seq
        sql = "SELECT batch, items FROM pending WHERE target = ? AND batch BETWEEN ? AND ? "
        sql += "ORDER BY batch DESC LIMIT ?" if newest_first else "ORDER BY batch LIMIT ?"
        while True:
            rows = self._database.read(sql, (self._target, low, high, _PENDING_ROWS))
            yield from rows
            if len(rows) < _PENDING_ROWS:
                return
            low, high = (low, rows[-1][0] - 1) if newest_first else (rows[-1][0] + 1, high)

    def _untaken(self, rows: Iterable[PendingRow]) -> Iterator[tuple[int, list[int]]]:
        through, others = self._taken
        for seq, packed in rows:
            try:
                items = decode_items(packed)
            except (ValueError, TypeError) as error:
                self._database.fail(error)
            if seq == through[0]:
                items = items[bisect_right(items, through[1]) :]
            if others:
                items = [item for item in items if (seq, item) not in others]
            if items:
                yield seq, items

    def _oldest_rows(self, policies: tuple[bool, ...], count: int) -> list[_Row]:
        rows = [
            row
            for own_policy in policies
            for row in self._rows("retry_by_age", "own_policy = ?", "born_ms", count, own_policy)
        ]
        return sorted(rows, key=_age)[:count]

    def _rows(self, index: str, where: str, order: str, count: int, *values: object) -> list[_Row]:
        others = self._taken.others
        rows = self._database.read(
            "SELECT batch, item, attempts, born_ms, order_key, error "
            f"FROM retry INDEXED BY {index} WHERE target = ? AND {where} ORDER BY {order} LIMIT ?",
            (self._target, *values, count + len(others)),
        )
        return [_Row._make(row) for row in rows if row[:2] not in others][:count]

    def _load(self, rows: list[_Row]) -> list[Delivery]:
        """Rows are scattered, and each batch that they are in must be read whole."""
        page: list[Delivery] = []
        cache, (count, left_bytes) = self._cache, self._limit
        last_read_bytes = cache.read_bytes + READ_BYTES
        for row in rows[:count]:
            (delivery,) = cache.deliveries(row.batch, (row.item,))
            left_bytes -= len(delivery.event)
            if left_bytes < 0 and page:
                break
            delivery.attempts, delivery.age_start_ms = row.attempts, row.age_start_ms
            delivery.order_key, delivery.last_error = row.order_key, row.error
            delivery.has_own_row = True
            page.append(delivery)
            if cache.read_bytes > last_read_bytes:
                break
        return page

    def _next_due_ms(self, lane: Lane, after_ms: int) -> int | None:
        due_ms: int | None = self._database.read(
            "SELECT min(due_ms) FROM retry INDEXED BY retry_by_due "
            f"WHERE target = ? AND {LANE} = ? AND due_ms > ?",
            (self._target, int(lane), after_ms),
        )[0][0]
        return due_ms


def _work(
    page: list[Delivery],
    *,
    has_more: bool = False,
    has_more_rows: bool = False,
    next_ms: int | None = None,
) -> Work:
    size_bytes = sum([len(delivery.event) + DELIVERY_BYTES for delivery in page])
    return Work(page, size_bytes, has_more, has_more_rows, next_ms=next_ms)
