"""The plain matcher, which defines what a pattern means. The index is tested against it.

The subtle part is same-element consistency: a match picks at most one element of each array.

    pattern  {"v": {"a": [1], "b": [2]}}
    event    {"v": [{"a": 1}, {"a": 0, "b": 2}]}

The first element offers `a` and the second `b`; neither offers both, so this is no match.
An element can be picked only if it holds an accepted leaf. With none picked, the whole array
stays in sight of `{"exists": false}`.

So each value offers a set of outcomes: the conditions it meets, and those that wanted absence
but saw a leaf. A condition is judged as soon as no other part of the event can speak for it.
That is at once, unless an event spells one path in two ways, as {"a.b": 1, "a": {"b": 2}} does.
"""

import heapq
from functools import cached_property
from typing import Any

from eventd.core.patterns.effort import Work, finish
from eventd.core.patterns.leaves import elements, leaves_at, spellings
from eventd.core.patterns.model import Clause, Condition, Path

# Picking from several arrays at one path is set cover, so only the most promising picks are
# kept. That loses nothing unless the clause has more than five conditions under that path.
MAX_OPEN_OUTCOMES = 256
VALUE_WORK = 20

Outcome = tuple[int, int]  # Met and seen, with one bit for each condition.
PICKED = 1  # In `met`: some leaf was accepted, even if its condition has since been judged.


def holds(clause: Clause, event: dict[str, Any]) -> bool:
    return finish(holds_in_steps(clause, event))


def holds_in_steps(clause: Clause, event: dict[str, Any]) -> Work[bool]:
    scope = Scope((), {2 << place: condition for place, condition in enumerate(clause)})
    return bool((yield from scope.object_outcomes(event, scope.bits)))


class Scope:
    """The conditions of a clause that lie at or under one path, each with its bit."""

    def __init__(self, path: Path, conditions: dict[int, Condition]) -> None:
        self.path = path
        self.conditions = conditions
        self.bits = sum(conditions)
        self.may_be_absent = [(bit, c) for bit, c in conditions.items() if c.or_absent]
        self.absence_bits = sum(bit for bit, _ in self.may_be_absent)
        self.here = [(bit, c) for bit, c in conditions.items() if c.path == path]

    @cached_property
    def _inner(self) -> dict[str, "Scope"]:
        """The scopes further down, by the plain or dotted key that leads to each."""
        groups: dict[str, dict[int, Condition]] = {}
        for bit, condition in self.conditions.items():
            for key in spellings(condition.path[len(self.path) :]):
                groups.setdefault(key, {})[bit] = condition
        return {key: Scope((*self.path, *key.split(".")), group) for key, group in groups.items()}

    def _outcomes(self, value: Any, due: int) -> Work[set[Outcome]]:
        """What `value` offers, given that it alone can satisfy the conditions in `due`."""
        if isinstance(value, dict):
            return (yield from self.object_outcomes(value, due))
        if type(value) is list:
            return (yield from self._array_outcomes(value, due))
        met = seen = 0
        for bit, condition in self.here:
            seen = bit & self.absence_bits
            met = bit | PICKED if condition.accepts(value) else 0
        return self._judge({(met, seen)}, due)

    def _array_outcomes(self, array: list[Any], due: int) -> Work[set[Outcome]]:
        picks: set[Outcome] = set()
        for element in elements(array):
            yield VALUE_WORK + len(self.conditions)
            for met, seen in (yield from self._outcomes(element, due)):
                if met:
                    picks.add((met, seen))
            if picks and due == self.bits:
                return picks
        seen = 0
        for bit, condition in self.may_be_absent:
            seen |= bit if leaves_at(array, condition.path[len(self.path) :]) else 0
            yield len(array)
        return _most_promising(picks) | self._judge({(0, seen)}, due)

    def object_outcomes(self, members: dict[str, Any], due: int) -> Work[set[Outcome]]:
        inner = self._inner
        fewer = inner if len(inner) < len(members) else members
        keys = [key for key in fewer if key in inner and key in members]
        reached = contested = 0
        for key in keys:
            contested |= reached & inner[key].bits
            reached |= inner[key].bits
        outcomes = self._judge({(0, 0)}, due & ~reached)
        for key in sorted(keys) if contested else keys:
            if not outcomes:
                break
            scope = inner[key]
            offered = yield from scope._outcomes(members[key], due & scope.bits & ~contested)
            if contested:
                yield VALUE_WORK + len(outcomes) * len(offered)
            outcomes = {(m | met, s | seen) for m, s in outcomes for met, seen in offered}
            outcomes = _most_promising(outcomes)
        return self._judge(outcomes, due & contested)

    def _judge(self, outcomes: set[Outcome], due: int) -> set[Outcome]:
        """Keep the outcomes that satisfy the `due` conditions, and forget those conditions."""
        if not due:
            return outcomes
        return {
            (met & ~due, seen & ~due)
            for met, seen in outcomes
            if not due & ~(met | self.absence_bits & ~seen)
        }


def _most_promising(outcomes: set[Outcome]) -> set[Outcome]:
    if len(outcomes) <= MAX_OPEN_OUTCOMES:
        return outcomes
    return set(heapq.nlargest(MAX_OPEN_OUTCOMES, outcomes, key=_promise))


def _promise(outcome: Outcome) -> tuple[int, Outcome]:
    met, seen = outcome
    return met.bit_count() - (seen & ~met).bit_count(), outcome
