"""A hierarchical timing wheel, driven by the caller's clock.

Read a time as digits, one for each level. A timer waits at the level of the highest digit in
which its deadline differs from now, in the slot that digit names. With ten slots a level:

    now 120   set a=123, b=157, c=412   a: units slot 3, b: tens slot 5, c: hundreds slot 4
    now 123   units slot 3 begins       a expires
    now 150   tens slot 5 begins        b moves down to units slot 7
    now 157   units slot 7 begins       b expires
    now 415   hundreds slot 4 began     c is already due, so it expires without moving

Nothing looks at c between 120 and 400, however many timers wait beside it. Slots at a lower
level always begin sooner, so the lowest set bit of one bitmap finds the next slot and empty
ones cost nothing. The price is a wake-up that expires nothing, such as the one at 150.
"""

from collections.abc import Hashable
from operator import itemgetter
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)

# 1,024 slots a level, each 1 ms, 1 s, 17 min, 12 days or 35 years wide. Empty slots take no
# room, so wide levels are cheap and a timer a day ahead moves at most twice. Wider ones would
# put hours of timers in one slot, and a slot moves in one go.
SLOT_BITS = 10

_OVERDUE = 0  # A slot's digit is above now's, so the first slot is free for this use.


class Wheel(Generic[K]):
    """Timers by key, each set, replaced or cancelled in constant time."""

    __slots__ = ("_due_ms", "_now_ms", "_occupied", "_slot_bits", "_slots", "touches")

    def __init__(self, now_ms: int, *, slot_bits: int = SLOT_BITS) -> None:
        assert now_ms >= 0, f"time starts at 0, not {now_ms}"
        self._now_ms = now_ms
        self._slot_bits = slot_bits
        self._due_ms: dict[K, int] = {}
        self._slots: dict[int, dict[K, int]] = {}  # Numbered through all levels, lowest first.
        self._occupied = 0  # Bit n is set while slot n holds a timer.
        self.touches = 0  # Timers that `advance` has moved or expired.

    def __len__(self) -> int:
        return len(self._due_ms)

    def __contains__(self, key: object) -> bool:
        return key in self._due_ms

    def set(self, key: K, due_ms: int) -> None:
        """Start or replace the timer for `key`. A past time is due at the next advance."""
        if key in self._due_ms:
            self.cancel(key)
        self._due_ms[key] = due_ms
        self._place(key, due_ms)

    def cancel(self, key: K) -> None:
        """Forget the timer for `key`, if there is one."""
        due_ms = self._due_ms.pop(key, None)
        if due_ms is None:
            return
        number = self._slot_number(due_ms)
        slot = self._slots[number]
        del slot[key]
        if not slot:
            self._take(number)

    def advance(self, now_ms: int) -> list[K]:
        """Remove and return the keys due by `now_ms`: earliest first, ties in the order set."""
        assert now_ms >= self._now_ms, f"time went back from {self._now_ms} to {now_ms}"
        begun = []
        while self._occupied:
            number, start_ms = self._first_slot()
            if start_ms > now_ms:
                break
            begun.append(self._take(number))
        self._now_ms = now_ms
        expired = []
        for slot in begun:
            self.touches += len(slot)
            for timer in slot.items():
                key, due_ms = timer
                if due_ms <= now_ms:
                    del self._due_ms[key]
                    expired.append(timer)
                else:
                    self._place(key, due_ms)
        expired.sort(key=itemgetter(1))
        return [key for key, _ in expired]

    def next_due_ms(self) -> int | None:
        """When to advance next, or None with no timers.

        That is the earliest deadline or sooner, but never before the wheel's own time.
        """
        return self._first_slot()[1] if self._occupied else None

    def earliest_ms(self) -> int | None:
        """The earliest deadline itself, which takes a look through the first slot."""
        return min(self._slots[self._first_slot()[0]].values()) if self._occupied else None

    def deadlines(self) -> list[tuple[K, int]]:
        return list(self._due_ms.items())

    def _slot_number(self, due_ms: int) -> int:
        # The answer holds until the slot begins, so timers need not remember where they are.
        if due_ms <= self._now_ms:
            return _OVERDUE
        bits = self._slot_bits
        level = ((due_ms ^ self._now_ms).bit_length() - 1) // bits
        return (level << bits) + (due_ms >> level * bits) % (1 << bits)

    def _first_slot(self) -> tuple[int, int]:
        """The number of the first occupied slot, and when it begins."""
        number = (self._occupied & -self._occupied).bit_length() - 1
        if number == _OVERDUE:
            return number, self._now_ms
        bits = self._slot_bits
        level, digit = divmod(number, 1 << bits)
        higher_digits = self._now_ms >> (level + 1) * bits
        return number, ((higher_digits << bits) + digit) << level * bits

    def _place(self, key: K, due_ms: int) -> None:
        number = self._slot_number(due_ms)
        slot = self._slots.get(number)
        if slot is None:
            slot = self._slots[number] = {}
            self._occupied |= 1 << number
        slot[key] = due_ms

    def _take(self, number: int) -> dict[K, int]:
        self._occupied ^= 1 << number
        return self._slots.pop(number)
