"""Finds the values at a path of an event, through arrays and dotted keys alike."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from eventd.core.patterns import effort
from eventd.core.patterns.effort import Overrun, Room, room_of
from eventd.core.patterns.model import Condition, Path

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


def holds_alone(
    condition: Condition, steps: Steps, cost: int, max_chars: int | None, event: Any, room: Room
) -> bool:
    """Whether the event would match a pattern of this one condition. A value takes `cost` room."""
    leaf_depth, absent = len(steps) - 1, True
    places = [(event, 0)]  # It grows as it is read, which is quicker than `leaves_at`.
    for value, depth in places:
        if type(value) is list:
            work = (len(places) + len(value)) * cost
            # An entry always has its own room, so a short array is spared the call.
            if (work > effort.OWN_ROOM or type(room) is int) and work > room_of(room):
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


@lru_cache(maxsize=256)
def steps_along(path: Path) -> Steps:
    return [
        [(key, end) for end, key in enumerate(spellings(path[depth:]), depth + 1)]
        for depth in range(len(path) + 1)
    ]
