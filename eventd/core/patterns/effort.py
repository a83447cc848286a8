"""Work, counted so that no event or pattern keeps the caller for long.

The unit is about one value handled in a Python loop. A quick path is given *room*, and raises
Overrun rather than exceed it. A long job is a generator that yields the work it has just done.
"""

from collections.abc import Generator
from typing import Any, TypeVar

from eventd.core.patterns.model import AnythingBut, Cidr, Condition, IgnoreCase, Operator, Wildcard

SHARED_ROOM = 8192  # Divided among the entries that an event has found so far.
OWN_ROOM = 128  # Each has this besides: about what asking a survey would cost.
LONG_TEXT_CHARS = 4096
MAX_QUICK_CHARS = 65_536  # Of one string, counted again for each operator that reads it.
CHUNK_VALUES = 4096  # Handled between two reports of work.
STEP_WORK = 20_000  # A few milliseconds.

Result = TypeVar("Result")
Work = Generator[int, None, Result]
Room = list[Any] | int  # The entries that share the room, or what an outer check has left.


class Overrun(Exception):
    """A quick path has met more than it has room for, so a survey of the event must answer."""


def room_of(room: Room) -> int:
    return room if isinstance(room, int) else SHARED_ROOM // len(room) + OWN_ROOM


def finish(work: Work[Result]) -> Result:
    try:
        while True:
            next(work)
    except StopIteration as stop:
        result: Result = stop.value
        return result


class Pace:
    """Turns reports of work into pauses. Short jobs run through one pace add up."""

    def __init__(self) -> None:
        self._done = 0

    def run(self, work: Work[Result]) -> Generator[None, None, Result]:
        try:
            while True:
                self._done += next(work)
                if self._done >= STEP_WORK:
                    self._done = 0
                    yield
        except StopIteration as stop:
            result: Result = stop.value
            return result


def chunks(count: int) -> list[slice]:
    return [slice(start, start + CHUNK_VALUES) for start in range(0, count, CHUNK_VALUES)]


def tries(operators: tuple[Operator, ...]) -> int:
    """How many tests a leaf may face. Past a chunk's worth, it is only said to be that many."""
    count = len(operators)
    if count < CHUNK_VALUES:
        for operator in operators:
            if type(operator) is AnythingBut:
                count += tries(operator.operators)
            elif type(operator) is Wildcard:
                count += len(operator.middles)
    return count


def max_text_chars(condition: Condition) -> int | None:
    """The longest string that a quick test may take on, or None if length costs nothing."""
    if not any(map(_reads_whole_text, condition.operators)):
        return None
    return min(LONG_TEXT_CHARS, MAX_QUICK_CHARS // tries(condition.operators))


def _reads_whole_text(part: Operator) -> bool:
    if isinstance(part, AnythingBut):
        return any(map(_reads_whole_text, part.operators))
    return bool(part.middles) if isinstance(part, Wildcard) else isinstance(part, IgnoreCase | Cidr)


def fits(value: Any, room: int) -> bool:
    """Whether all of a value, at every depth, is within `room`."""
    pending = [value]
    for item in pending:
        if type(item) is str:
            if len(item) > LONG_TEXT_CHARS:
                return False
        elif type(item) is list or isinstance(item, dict):
            if len(pending) + len(item) > room:
                return False
            pending += item.values() if isinstance(item, dict) else item
    return True
