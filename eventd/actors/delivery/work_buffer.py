"""The few of a target's deliveries that are in memory. Losing them loses nothing."""

from collections import deque
from collections.abc import Iterable, Sequence
from enum import StrEnum

from eventd.core.dead_letters import queue_message
from eventd.core.model import Delivery, Position, Retry
from eventd.runtime.budgets import SMALL_BYTES, Account, Claim
from eventd.store.deliveries import (
    DELIVERY_BYTES,
    AnyRows,
    DueRows,
    Fresh,
    Lane,
    Lease,
    Letters,
    PageLimit,
    Taken,
    Want,
    Work,
)
from eventd.store.interface import Store

PAGE_DELIVERIES = 256
_PAGES_IN_ROOM = 8  # Pages shrink as the budget fills, so that more targets get one.
_FRESH = Fresh()
_ONE_IF_SMALL = PageLimit(1, 0)
_NO_PAGE = PageLimit(0, 0)


class Line(StrEnum):
    """Where deliveries wait, besides the lanes of rows."""

    FRESH = "fresh"
    LETTERS = "letters"


Source = Line | Lane


class WorkBuffer:
    """Hands out each delivery once, and counts it against the budget until it is released.

    Fresh deliveries are read behind a cursor. All others stay visible in the store while they are
    out, so they are remembered as held.
    """

    def __init__(self, store: Store, lease: Lease, account: Account) -> None:
        self.queues: dict[Source, deque[Delivery]] = {each: deque() for each in (*Line, *Lane)}
        self.has_fresh = True  # In the store, perhaps.
        self.due_ms: dict[Lane, int | None] = dict.fromkeys(Lane, 0)  # When a read is worthwhile.
        self.queue_arns: dict[str, None] = {}  # Dead-letter queues that may have letters to take.
        self._store = store
        self._lease = lease
        self._account = account
        self._fresh_through: Position = (0, 0)
        self._letters_through: dict[str, int] = {}
        self._held: dict[Position, Delivery] = {}

    @property
    def has_loaded(self) -> bool:
        return any(self.queues.values())

    @property
    def may_unload(self) -> bool:
        return self.has_loaded and any(q for s, q in self.queues.items() if s is not Line.LETTERS)

    def may_have(self, source: Source, now_ms: int) -> bool:
        """Whether it is worth asking the store for more."""
        if source is Line.FRESH:
            return self.has_fresh
        if source is Line.LETTERS:
            return bool(self.queue_arns)
        due_ms = self.due_ms[source]
        return due_ms is not None and due_ms <= now_ms

    def limit(self, claim: Claim, deliveries: int, size_bytes: int) -> PageLimit | None:
        """The page that the budget allows, if any."""
        if not self._account.admit(claim):
            return _ONE_IF_SMALL if self._account.has_small_room(claim) else None
        room_bytes = self._account.budget.room(claim) // _PAGES_IN_ROOM
        deliveries = max(1, min(deliveries, room_bytes // DELIVERY_BYTES))
        return PageLimit(deliveries, min(size_bytes, room_bytes))

    async def look_for_rows(self) -> bool:
        """Says whether there are any. Most targets have none, which spares a read of each lane."""
        work = await self._store.take(self._lease, AnyRows(), Taken(), _NO_PAGE)
        if not work.has_more_rows:
            self.due_ms = dict.fromkeys(Lane)
        return work.has_more_rows

    async def load(self, source: Source, limit: PageLimit, now_ms: int) -> bool:
        """Says whether there was room."""
        if source is Line.LETTERS:
            return await self._load_letters(limit)
        if source is Line.FRESH:
            if (work := await self._read(_FRESH, limit)) is None:
                return False
            self.has_fresh, self._fresh_through = work.has_more, work.fresh_through
        else:
            keys = {d.order_key for d in self._held.values() if d.order_key}
            if (work := await self.take(DueRows(source, now_ms, keys), limit)) is None:
                return False
            self.due_ms[source] = work.next_ms
        self.queues[source] += work.deliveries
        return True

    async def take(self, want: Want, limit: PageLimit) -> Work | None:
        """Read deliveries for the caller to keep, if there is room. It sees none in `queues`."""
        work = await self._read(want, limit)
        for delivery in work.deliveries if work else ():
            self._held[delivery.position] = delivery
        return work

    def release(self, deliveries: Sequence[Delivery]) -> None:
        """They have been settled, or are to be read again."""
        self._account.give_back(size_in_memory(deliveries))
        if held := self._held:
            for delivery in deliveries:
                # A fresh one that failed may already have been read again, as a row.
                if held.get(delivery.position) is delivery:
                    del held[delivery.position]
                    if delivery.order_key:  # The next with its key is due now.
                        self.look_again()

    def note_retries(self, retries: Iterable[Retry]) -> None:
        for delivery, attempts, _, due_ms, _, _ in retries:
            lane = Lane.OWN_POLICY if delivery.route.has_own_policy else Lane(attempts > 0)
            known_ms = self.due_ms[lane]
            self.due_ms[lane] = due_ms if known_ms is None else min(known_ms, due_ms)

    def look_again(self) -> None:
        self.due_ms = dict.fromkeys(Lane, 0)

    def unload(self) -> None:
        """Leave what is waiting here to the store. Letters, of which few are loaded, stay."""
        for source, queue in self.queues.items():
            if not queue or source is Line.LETTERS:
                continue
            if source is Line.FRESH:
                self.has_fresh, self._fresh_through = True, (queue[0].batch, queue[0].item - 1)
            else:
                self.due_ms[source] = 0
            self.release(list(queue))
            queue.clear()

    async def _read(self, want: Want, limit: PageLimit) -> Work | None:
        taken = Taken(self._fresh_through, self._held)
        work = await self._store.take(self._lease, want, taken, limit)
        if limit is _ONE_IF_SMALL and work.size_bytes > SMALL_BYTES:
            return None
        self._account.charge(work.size_bytes)
        return work

    async def _load_letters(self, limit: PageLimit) -> bool:
        arn = next(iter(self.queue_arns))
        work = await self._read(Letters(arn, self._letters_through.get(arn, 0)), limit)
        if work is None:
            return False
        del self.queue_arns[arn]
        if work.has_more:
            self.queue_arns[arn] = None
        for letter in work.letters:
            self._letters_through[arn] = letter.number
            self.queues[Line.LETTERS].append(queue_message(letter, arn))
        return True


def size_in_memory(deliveries: Sequence[Delivery]) -> int:
    return sum([len(delivery.event) for delivery in deliveries]) + DELIVERY_BYTES * len(deliveries)
