"""All that is coming due: timers, and the earliest schedules, on one timing wheel.

The store is the wheel's outermost level. Every schedule up to the *horizon* is held here, by its id
alone; as those fire, the next are cascaded in and the horizon moves on. With room for two:

    stored   a=10 b=20 c=30 d=40    held a b    horizon 20
    at 10    a fires, next at 70    held b      a is past the horizon, so only the store has it
    load                            held b c    horizon 30

Callers speak UTC, as the store does. The wheel runs on the monotonic clock, `offset_ms` behind.
"""

from collections.abc import Hashable, Iterable, Sequence
from itertools import islice

from eventd.core.wheel import Wheel

HELD_SCHEDULES = 10_000
_NOTHING_LOADED = (-(2**63), 0)
_ALL_LOADED = (2**63, 0)


class Agenda:
    def __init__(self, monotonic_ms: int, offset_ms: int, capacity: int = HELD_SCHEDULES) -> None:
        self.offset_ms = offset_ms
        self.horizon = _NOTHING_LOADED  # A due time and an id.
        self.schedule_touches = 0  # Each time that one enters the wheel, or leaves a slot.
        self._capacity = capacity
        self._wheel = Wheel[Hashable](monotonic_ms)  # A schedule's key is its id.
        self._held: dict[int, int] = {}
        self._due: dict[int, None] = {}  # Those held that have left the wheel, earliest first.

    @property
    def schedules_held(self) -> int:
        return len(self._held)

    @property
    def has_due_schedules(self) -> bool:
        return bool(self._due)

    @property
    def room_to_load(self) -> int:
        """How many schedules past the horizon are wanted. It waits until a page is worthwhile."""
        room = self._capacity - len(self._held)
        return room if self.horizon != _ALL_LOADED and room >= self._capacity // 10 else 0

    def load(self, upcoming: Sequence[tuple[int, int]], asked: int) -> None:
        self.horizon = upcoming[-1] if len(upcoming) == asked else _ALL_LOADED
        self.update([(number, due_ms) for due_ms, number in upcoming])

    def update(self, schedules: Iterable[tuple[int, int | None]]) -> None:
        """Take note of ids' new due times."""
        held, wheel = self._held, self._wheel
        for number, due_ms in schedules:
            if held.pop(number, None) is not None:
                wheel.cancel(number)
                self._due.pop(number, None)
            if due_ms is not None and (due_ms, number) <= self.horizon:
                held[number] = due_ms
                wheel.set(number, due_ms - self.offset_ms)
                self.schedule_touches += 1
                if len(held) > 2 * self._capacity:
                    self._pull_horizon_in()

    def put_back(self, schedules: Iterable[tuple[int, int | None]]) -> None:
        """As `update`, but what has been heard of them since they were taken stands."""
        self.update([each for each in schedules if each[0] not in self._held])

    def forget_schedules(self) -> None:
        self.update([(number, None) for number in self._held])
        self.horizon = _NOTHING_LOADED

    def first_due(self, count: int) -> list[int]:
        return list(islice(self._due, count))

    def take(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            del self._due[number], self._held[number]

    def set_timer(self, key: Hashable, due_ms: int | None) -> None:
        assert type(key) is not int
        if due_ms is None:
            self._wheel.cancel(key)
        else:
            self._wheel.set(key, due_ms - self.offset_ms)

    def timers(self) -> list[Hashable]:
        return [key for key, _ in self._wheel.deadlines() if type(key) is not int]

    def advance(self, monotonic_ms: int) -> list[Hashable]:
        """Returns the timers that have expired. Schedules wait to be taken."""
        timers, touches = [], self._wheel.touches
        for key in self._wheel.advance(monotonic_ms):
            if type(key) is int:
                self._due[key] = None
            else:
                timers.append(key)
        self.schedule_touches += self._wheel.touches - touches - len(timers)
        return timers

    def shift(self, step_ms: int) -> None:
        """UTC has moved against the monotonic clock."""
        self.offset_ms += step_ms
        for key, monotonic_ms in self._wheel.deadlines():
            self._wheel.set(key, monotonic_ms - step_ms)

    def next_advance_ms(self) -> int | None:
        """On the monotonic clock."""
        return self._wheel.next_due_ms()

    def earliest_ms(self) -> int | None:
        monotonic_ms = self._wheel.earliest_ms()
        return None if monotonic_ms is None else monotonic_ms + self.offset_ms

    def _pull_horizon_in(self) -> None:
        in_order = sorted([(due_ms, number) for number, due_ms in self._held.items()])
        self.horizon = in_order[self._capacity - 1]
        self.update([(number, None) for _, number in in_order[self._capacity :]])
