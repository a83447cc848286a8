"""Finds the values at a path of an event, through arrays and dotted keys alike."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from eventd.core.patterns import effort
from eventd.core.patterns.effort import Overrun, Room, max_text_chars, room_of, tries
from eventd.core.patterns.model import LEAF_TYPES, Condition, Path

# For each depth along a path, the keys that lead on, and the depth that each reaches.
Steps = list[list[tuple[str, int]]]


def elements(value: Any) -> Iterator[Any]:
    """What an array holds at any depth, in order; anything else stands for itself."""
    open_arrays = [iter((value,))]  # Not recursive: arrays may be nested a thousand deep.
    while open_arrays:
        for item in open_arrays[-1]:
            if type(item) is list:
                open_arrays.append(iter(item))
                break
            yield item
        else:
            open_arrays.pop()


def spellings(path: Path) -> list[str]:
    """The keys by which an object can lead along `path`: a, a.b and a.b.c."""
    return [".".join(path[:end]) for end in range(1, len(path) + 1)]


def values_at(start: Any, path: Path) -> list[Any]:
    """Every leaf, object and array that `path` leads to."""
    reached: list[list[Any]] = [[start], *([] for _ in path)]
    for depth in range(len(path)):
        if objects := [item for item in elements(reached[depth]) if isinstance(item, dict)]:
            for end, key in enumerate(spellings(path[depth:]), depth + 1):
                reached[end] += [item[key] for item in objects if key in item]
    return reached[-1]


def leaves_at(start: Any, path: Path) -> list[Any]:
    return [item for item in elements(values_at(start, path)) if not isinstance(item, dict)]


class LoneCondition:
    """Whether an event would match a pattern of this one condition."""

    __slots__ = ("_condition", "_cost", "_steps", "max_chars")

    def __init__(self, condition: Condition, sharing: int) -> None:
        """`sharing` conditions have one room between them."""
        self._condition = condition
        self._steps = _steps_along(condition.path)
        self._cost = sharing + tries(condition.operators)  # The room that a value takes.
        self.max_chars = max_text_chars(condition)

    def holds(self, event: Any, room: Room) -> bool:
        condition, steps, max_chars = self._condition, self._steps, self.max_chars
        leaf_depth, absent = len(steps) - 1, True
        places = [(event, 0)]  # It grows as it is read, which is quicker than `leaves_at`.
        for value, depth in places:
            if type(value) is list:
                if (len(places) + len(value)) * self._cost > room_of(room):
                    raise Overrun
                for item in value:
                    places.append((item, depth))
            elif isinstance(value, dict):
                for key, next_depth in steps[depth]:
                    if key in value:
                        places.append((value[key], next_depth))
            elif depth == leaf_depth:
                if max_chars is not None and type(value) is str and len(value) > max_chars:
                    raise Overrun
                if condition.accepts(value):
                    return True
                absent = False
        return absent and condition.or_absent

    def holds_in(self, array: list[Any], event: Any, room: Room) -> bool:
        """The same, given that `array` is all that the event has at the condition's path."""
        # An entry always has its own room, unlike a check on one element of an array.
        if len(array) * self._cost > effort.OWN_ROOM or type(room) is int or self.max_chars:
            return self.holds(event, room)
        condition = self._condition
        for item in array:
            if type(item) not in LEAF_TYPES:
                return self.holds(event, room)
            if condition.accepts(item):
                return True
        return condition.or_absent and not array


@lru_cache(maxsize=256)
def _steps_along(path: Path) -> Steps:
    return [
        [(key, end) for end, key in enumerate(spellings(path[depth:]), depth + 1)]
        for depth in range(len(path) + 1)
    ]
