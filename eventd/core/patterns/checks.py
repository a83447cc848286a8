"""Quick checks of what the index has not already shown about a clause.

Conditions depend on one another only through an array that lies on the paths of several.
So a check first looks at each *fork*, a path that two or more of the clause's conditions share.
If none is an array, each remaining condition is tested by itself, and what the index found stands.
"""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self
from weakref import WeakValueDictionary

from eventd.core.patterns.codegen import FunctionBuilder
from eventd.core.patterns.effort import Overrun, Room, fits, max_text_chars, room_of, tries
from eventd.core.patterns.leaves import elements, holds_alone, spellings, steps_along
from eventd.core.patterns.model import Clause, Condition, Path, exact_key
from eventd.core.patterns.reference import holds

# Larger clauses are left to a survey, since compiling or running them would be slow.
MAX_GENERATED_CONDITIONS = 64
MAX_GENERATED_DEPTH = 12
MAX_GENERATED_KEYS = 256  # In all the paths together.
MAX_GENERATED_TRIES = 1024
MAX_UNCOUNTED_CONDITIONS = 6  # Compiling for more in the middle of a match takes all its room.
COMPILE_WORK = 300  # For each key of each path, if no rule had that shape before.
MAX_COMPARED_STRINGS = 3  # Comparing with this many is quicker than hashing.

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


_tests: WeakValueDictionary[tuple[Clause, tuple[Path, ...]], Test] = WeakValueDictionary()


def _test_for(clause: Clause, proven: Clause) -> Test:
    depths = [len(condition.path) for condition in clause]
    if (
        len(depths) > MAX_GENERATED_CONDITIONS
        or max(depths, default=0) > MAX_GENERATED_DEPTH
        or sum(depths) > MAX_GENERATED_KEYS
    ):
        return _too_large
    passing = Counter(c.path[:end] for c in clause for end in range(1, len(c.path) + 1))
    forks = tuple(sorted(path for path, count in passing.items() if count > 1))
    remaining = tuple(sorted((c for c in clause if c not in proven), key=lambda c: c.path))
    test = _tests.get((remaining, forks))
    if test is None:
        if sum([tries(condition.operators) for condition in remaining]) > MAX_GENERATED_TRIES:
            return _too_large
        test = _tests[remaining, forks] = _compile(remaining, forks)
    return test


def _too_large(event: Any, check: Check, room: Room) -> bool:
    raise Overrun


def _compile(conditions: Clause, forks: tuple[Path, ...]) -> Test:
    code = FunctionBuilder("event", "check", "room")
    objects: dict[Path, str] = {(): "event"}  # The variable that holds the object at each path.
    for fork in forks:
        if dotted := [
            code.has_any(objects[fork[:depth]], [".".join(fork[depth:])])
            for depth in range(len(fork) - 1)
        ]:
            code.line(f"if {' or '.join(dotted)}: return check.by_reference(event, room)")
        value = objects[fork] = code.assign(f"{objects[fork[:-1]]}.get({code.bind(fork[-1])})")
        with code.block(f"if not isinstance({value}, dict)"):
            with code.block(f"if type({value}) is list"):
                code.line(f"return check.with_array(event, {code.bind_rare(fork)}, {value}, room)")
            code.line(f"{value} = NOTHING")
    for condition in conditions:
        _write_condition(code, condition, objects, len(conditions))
    code.line("return True")
    return code.build()


def _write_condition(
    code: FunctionBuilder, condition: Condition, objects: dict[Path, str], sharing: int
) -> None:
    path = condition.path
    start = max(depth for depth in range(len(path)) if path[:depth] in objects)
    holders = [objects[path[:depth]] for depth in range(start + 1)]
    value = code.assign(f"{holders[-1]}.get({code.bind(path[start])}, NOTHING)")
    for key in path[start + 1 :]:
        holders.append(value)
        # An array on the way is passed along, to be noticed below.
        value = code.assign(
            f"{value}.get({code.bind(key)}, NOTHING) if isinstance({value}, dict) "
            f"else {value} if type({value}) is list else NOTHING"
        )

    # One accepted leaf settles it. Otherwise an array or a dotted key may hold another.
    elsewhere = [f"type({value}) is list"]
    for depth, holder in enumerate(holders[:-1]):
        has_dotted = code.has_any(holder, spellings(path[depth:])[max(1, start - depth) :])
        elsewhere.append(
            has_dotted if depth <= start else f"isinstance({holder}, dict) and ({has_dotted})"
        )
    if (max_chars := max_text_chars(condition)) is not None:
        code.line(f"if type({value}) is str and len({value}) > {max_chars}: raise Overrun")
    with code.block(f"if not ({_accepted(code, condition, value)})"):
        with code.block(f"if {' or '.join(elsewhere)}"):
            cost = sharing + tries(condition.operators)
            alone = partial(holds_alone, condition, steps_along(path), cost, max_chars)
            code.line(f"if not {code.bind_rare(alone)}(event, room): return False")
        with code.block(f"elif not isinstance({value}, dict)" if condition.or_absent else "else"):
            code.line("return False")


def _accepted(code: FunctionBuilder, condition: Condition, value: str) -> str:
    """An expression for whether `value` is a leaf that the condition accepts."""
    values, operators = condition.values, condition.operators
    if not operators and all(type(key) is str for key in values):
        if len(values) <= MAX_COMPARED_STRINGS:
            return f"{value} in {code.bind(tuple(sorted(values)))}"
        return f"type({value}) is str and {value} in {code.bind(values)}"
    if not operators and values in ({exact_key(True)}, {exact_key(False)}):
        return f"{value} is {code.bind(exact_key(True) in values)}"
    judge = code.bind(operators[0] if not values and len(operators) == 1 else condition)
    return f"type({value}) in LEAF_TYPES and {judge}.accepts({value})"
