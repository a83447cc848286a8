"""The few of a target's deliveries that are in memory. Losing them loses nothing."""

from collections import deque
from collections.abc import Callable, Iterable

from eventd.core.batch import SLOT_BITS
from eventd.core.model import Delivery
from eventd.runtime.mailbox import EVERYTHING, Mailbox
from eventd.store.sqlite.queue import Row, TargetQueue

PAGE_ROWS = 256
PAGE_BYTES = 1024**2
PAGE_BATCHES = 16  # Retries are scattered, and each batch they are in must be read whole.


class Window:
    """Hands out each delivery once, until it is released.

    *Fresh* deliveries come from pending batches in commit order, behind a cursor. *Rows* come from
    the retry table, where they stay while they are out, so those are remembered as held.
    """

    def __init__(self, queue: TargetQueue, mailbox: Mailbox) -> None:
        self._queue = queue
        self._mailbox = mailbox
        mailbox.drop_all()  # The last window may have read these from the disk and settled them.
        mailbox.missed_seq = EVERYTHING
        self._cursor = 0
        self._fresh: deque[Delivery] = deque()
        self._rows: deque[Delivery] = deque()
        self._held: set[tuple[int, int]] = set()
        self._held_keys: set[bytes] = set()
        # When it is next worth reading rows, by whether they have their own policy.
        self._rows_due_ms: dict[bool, int | None] = {False: 0, True: 0}

    @property
    def has_more(self) -> bool:
        """Whether the last take left anything behind."""
        return bool(self._fresh or self._rows)

    def has_fresh(self) -> bool:
        mailbox = self._mailbox
        while not self._fresh:
            if self._cursor < mailbox.missed_seq:
                page = self._queue.take_pending(self._cursor)
                if not page:
                    mailbox.missed_seq = self._cursor
                    continue
            elif (hint := mailbox.receive()) is None:
                return False
            elif hint[0].first_seq > self._cursor:
                page = hint[0].deliveries(hint[1])
            else:  # A page from the disk already covered it.
                continue
            self._cursor = page[0].batch
            self._fresh.extend(page)
        return True

    def has_fresh_up_to(self, batch: int) -> bool:
        return self.has_fresh() and self._fresh[0].batch <= batch

    def has_rows(self, now_ms: int, *, own_policy_only: bool) -> bool:
        if not self._rows:
            for own_policy in (True,) if own_policy_only else (True, False):
                due_ms = self._rows_due_ms[own_policy]
                if due_ms is not None and due_ms <= now_ms:
                    self._read_due(own_policy, now_ms)
        return bool(self._rows)

    def next_row_ms(self, *, own_policy_only: bool) -> int | None:
        times = (self._rows_due_ms[True], None if own_policy_only else self._rows_due_ms[False])
        return min((ms for ms in times if ms is not None), default=None)

    def take_rows(self, count: int, size_bytes: int) -> list[Delivery]:
        taken: list[Delivery] = []
        _move(self._rows, taken, count, size_bytes)
        return taken

    def take_fresh(self, count: int, size_bytes: int) -> list[Delivery]:
        taken: list[Delivery] = []
        while len(taken) < count and (size_bytes > 0 or not taken) and self.has_fresh():
            size_bytes = _move(self._fresh, taken, count, size_bytes)
        return taken

    def take_probe_row(self, now_ms: int) -> list[Delivery]:
        rows = self._queue.probe_rows(now_ms, len(self._held) + 1)
        return [self._hold(row) for row in self._free(rows)[:1]]

    def take_unkeyed(self) -> list[Delivery]:
        return self._hold_page(self._free(self._queue.unkeyed_rows(len(self._held) + PAGE_ROWS)))

    def oldest_born_ms(self) -> int | None:
        """Of those that wait for the breaker."""
        times = [row.born_ms for row in self._oldest_rows((False,), 1)]
        if self.has_fresh():
            times.append(self._fresh[0].born_ms)
        return min(times, default=None)

    def take_oldest(
        self, limit: int, wanted: Callable[[int], bool], *, own_policy_too: bool
    ) -> list[Delivery]:
        """Oldest first, for as long as `wanted` says so of their birth."""
        self.put_back_rows()
        limit = min(limit, PAGE_ROWS)
        rows = self._oldest_rows((False, True) if own_policy_too else (False,), limit)
        oldest_fresh_ms = self._fresh[0].born_ms if self.has_fresh() else None
        if older := [
            row
            for row in rows
            if wanted(row.born_ms) and (oldest_fresh_ms is None or row.born_ms <= oldest_fresh_ms)
        ]:
            return self._hold_page(older)
        if oldest_fresh_ms is not None and wanted(oldest_fresh_ms):
            return self.take_fresh(min(limit, len(self._fresh)), PAGE_BYTES)  # One batch, one age.
        return []

    def release(self, deliveries: Iterable[Delivery]) -> None:
        """Their rows have been settled or are to be read again; either way others may be due."""
        for delivery in deliveries:
            if delivery.in_retry_table:
                self._held.discard((delivery.batch, delivery.item))
                self._held_keys.discard(delivery.order_key or b"")
        self._rows_due_ms = {False: 0, True: 0}

    def put_back_rows(self) -> None:
        self.release(self._rows)
        self._rows.clear()

    def _read_due(self, own_policy: bool, now_ms: int) -> None:
        asked = PAGE_ROWS + 2 * len(self._held)
        rows = self._queue.due_rows(own_policy, now_ms, asked)
        free = [row for row in self._free(rows) if row.order_key not in self._held_keys]
        page = self._hold_page(free)
        self._rows.extend(page)
        if len(rows) < asked and len(page) == len(free):
            self._rows_due_ms[own_policy] = self._queue.next_due_ms(own_policy, now_ms)

    def _oldest_rows(self, policies: tuple[bool, ...], limit: int) -> list[Row]:
        asked = limit + len(self._held)
        rows = [row for own in policies for row in self._queue.oldest_rows(own, asked)]
        return sorted(self._free(rows), key=lambda row: (row.born_ms, row[:2]))[:limit]

    def _free(self, rows: list[Row]) -> list[Row]:
        return [row for row in rows if row[:2] not in self._held]

    def _hold_page(self, rows: list[Row]) -> list[Delivery]:
        page: list[Delivery] = []
        batches, size_bytes = set(), 0
        for row in rows[:PAGE_ROWS]:
            batches.add(row.batch)
            # Batches of one event are cheap to read, and a quiet daemon makes nothing else.
            if size_bytes > PAGE_BYTES or (len(batches) > PAGE_BATCHES and row.item >> SLOT_BITS):
                break
            page.append(self._hold(row))
            size_bytes += len(page[-1].event)
        return page

    def _hold(self, row: Row) -> Delivery:
        self._held.add(row[:2])
        if row.order_key:
            self._held_keys.add(row.order_key)
        return self._queue.load(row)


def _move(source: deque[Delivery], taken: list[Delivery], count: int, size_bytes: int) -> int:
    """Fill `taken` up to `count`, with one at least. Returns the bytes left, negative if none."""
    if len(taken) + len(source) <= count:
        left_bytes = size_bytes - sum([len(delivery.event) for delivery in source])
        if left_bytes >= 0:
            taken += source
            source.clear()
            return left_bytes
    for _ in range(min(count - len(taken), len(source))):
        size_bytes -= len(source[0].event)
        if size_bytes < 0 and taken:
            break
        taken.append(source.popleft())
    return size_bytes
