"""Quick checks of what the index has not already shown about a clause."""

from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, Self
from weakref import WeakValueDictionary

from eventd.core.patterns.check_code import Forks, compile_check, forks_of
from eventd.core.patterns.effort import Overrun, Room, fits, room_of, tries
from eventd.core.patterns.leaves import elements, spellings
from eventd.core.patterns.model import Clause, Condition, Path
from eventd.core.patterns.reference import holds

# Larger clauses are left to a survey, since compiling or running them would be slow.
MAX_GENERATED_CONDITIONS = 64
MAX_GENERATED_DEPTH = 12
MAX_GENERATED_KEYS = 256  # In all the paths together.
MAX_GENERATED_TRIES = 1024
MAX_UNCOUNTED_CONDITIONS = 6  # Compiling for more in the middle of a match takes all its room.
COMPILE_WORK = 300  # For each key of each path, if no rule had that shape before.

# Given the event, the check itself, and a list for any further checks that the event calls for.
# Only a probe adds to the list. To other tests it is their Room, and they may raise Overrun.
Test = Callable[[Any, "Check", Any], bool | None]


class Check:
    """Whether a clause holds.

    Call it as `check.test(event, check, room)`: checks with the same work to do share one function.
    """

    __slots__ = ("_proven", "_splits", "clause", "test")

    def __init__(self, clause: Clause) -> None:
        self.clause = clause
        self.test: Test = _too_large
        self._proven: Clause = ()
        self._splits: dict[Path, _Split | None] | None = None

    def compile(self, proven: Clause = ()) -> Self:
        """Make it quick, given that each `proven` condition accepts some leaf of the event."""
        self.test, self._proven, self._splits = _test_for(self.clause, proven), proven, None
        return self

    def compile_work(self) -> int:
        if self.test is _too_large:
            return 10 * len(self.clause)
        return COMPILE_WORK * min(MAX_GENERATED_KEYS, sum([len(c.path) for c in self.clause]))

    def by_reference(self, event: Any, room: Room) -> bool:
        if not fits(event, room_of(room) // (1 + sum(tries(c.operators) for c in self.clause))):
            raise Overrun
        return holds(self.clause, event)

    def with_array(self, event: Any, fork: Path, array: list[Any], room: Room) -> bool:
        """The answer when `fork` is an array that only plain objects lead to."""
        if self._splits is None:
            self._splits = {}
        try:
            split = self._splits[fork]
        except KeyError:
            split = self._splits[fork] = self._split(fork)
            if len(self.clause) > MAX_UNCOUNTED_CONDITIONS:
                raise Overrun from None
        if split is None:
            return self.by_reference(event, room)
        outside, inside, bypasses, cost = split
        holder = event
        for key, dotted_keys in bypasses:
            for dotted_key in dotted_keys:
                if dotted_key in holder:
                    return self.by_reference(event, room)
            holder = holder[key]
        if not array or not outside.test(event, outside, room):
            return False
        share = room_of(room) // len(array)
        if share < cost:
            raise Overrun
        test = inside.test
        for element in array:
            if isinstance(element, dict):
                if test(element, inside, share):
                    return True
            elif type(element) is list and _any_within(element, inside, share // cost):
                return True
        return False

    def _split(self, fork: Path) -> "_Split | None":
        """None unless the clause needs one object of the array."""
        depth = len(fork)
        outside = tuple(c for c in self.clause if c.path[:depth] != fork)
        inside = tuple(
            Condition(c.path[depth:], c.values, c.operators, c.or_absent)
            for c in self.clause
            if c.path[:depth] == fork
        )
        if all(c.or_absent for c in inside) or not all(c.path for c in inside):
            return None
        return _Split(Check(outside).compile(self._proven), *_within(fork, inside))


class _Split(NamedTuple):
    outside: Check  # For the event.
    inside: Check  # For an element.
    bypasses: list[tuple[str, set[str]]]  # Each key to the fork, and dotted ones that pass it.
    cost: int  # The room that an element takes.


def _any_within(array: list[Any], check: Check, room: int) -> bool:
    if not fits(array, room):
        raise Overrun
    return any(isinstance(item, dict) and check.test(item, check, room) for item in elements(array))


@lru_cache(maxsize=1024)
def _within(fork: Path, inside: Clause) -> tuple[Check, list[tuple[str, set[str]]], int]:
    tails = {tail for condition in inside for tail in spellings(condition.path)}
    bypasses = [
        (key, {".".join((*fork[depth:], tail)) for tail in tails}) for depth, key in enumerate(fork)
    ]
    cost = 1 + sum(1 + tries(condition.operators) for condition in inside) // 4
    return Check(inside).compile(), bypasses, cost


_tests: WeakValueDictionary[tuple[Clause, Forks], Test] = WeakValueDictionary()
_path_of = attrgetter("path")


def _test_for(clause: Clause, proven: Clause) -> Test:
    if len(clause) > MAX_GENERATED_CONDITIONS:
        return _too_large
    remaining, proven_paths = [], []
    for condition in clause:
        if condition in proven:
            proven_paths.append(condition.path)
        else:
            remaining.append(condition)
    remaining.sort(key=_path_of)
    forks = _forks_if_small(tuple(map(_path_of, remaining)), tuple(proven_paths))
    if forks is None:
        return _too_large
    key = tuple(remaining), forks
    test = _tests.get(key)
    if test is None:
        if sum([tries(condition.operators) for condition in remaining]) > MAX_GENERATED_TRIES:
            return _too_large
        test = _tests[key] = compile_check(*key)
    return test


@lru_cache(maxsize=1024)
def _forks_if_small(tested: tuple[Path, ...], proven: tuple[Path, ...]) -> Forks | None:
    depths = list(map(len, tested + proven))
    if max(depths, default=0) > MAX_GENERATED_DEPTH or sum(depths) > MAX_GENERATED_KEYS:
        return None
    return forks_of(tested, proven)


def _too_large(event: Any, check: Check, room: Room) -> bool:
    raise Overrun
