"""Finds the values at a path of an event, through arrays and dotted keys alike."""

from collections.abc import Iterator
from typing import Any

from eventd.core.patterns.model import Condition, Path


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


def holds_alone(condition: Condition, event: Any) -> bool:
    """Whether the event would match a pattern of this one condition."""
    leaves = leaves_at(event, condition.path)
    return any(map(condition.accepts, leaves)) if leaves else condition.or_absent
