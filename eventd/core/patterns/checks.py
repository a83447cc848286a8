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
from eventd.core.patterns.leaves import elements, holds_alone, spellings
from eventd.core.patterns.model import Clause, Condition, Path, exact_key
from eventd.core.patterns.reference import holds

# Larger clauses go to the reference matcher, since compiling them would be slow.
MAX_GENERATED_CONDITIONS = 64
MAX_GENERATED_DEPTH = 12
MAX_COMPARED_STRINGS = 3  # Comparing with this many is quicker than hashing.

# Given the event, the check itself, and a list for any further checks that the event calls for.
Test = Callable[[Any, "Check", list[Any]], bool | None]


class Check:
    """Whether a clause holds.

    Call it as `check.test(event, check, [])`: checks with the same work to do share one function.
    """

    __slots__ = ("_proven", "_splits", "clause", "test")

    def __init__(self, clause: Clause) -> None:
        self.clause = clause
        self.test: Test = _by_reference
        self._proven: Clause = ()
        self._splits: dict[Path, _Split | None] | None = None

    def compile(self, proven: Clause = ()) -> Self:
        """Make it quick, given that each `proven` condition accepts some leaf of the event."""
        self.test, self._proven, self._splits = _test_for(self.clause, proven), proven, None
        return self

    def by_reference(self, event: Any) -> bool:
        return holds(self.clause, event)

    def with_array(self, event: Any, fork: Path, array: list[Any]) -> bool:
        """The answer when `fork` is an array that only plain objects lead to."""
        if self._splits is None:
            self._splits = {}
        if fork not in self._splits:
            self._splits[fork] = self._split(fork)
        split = self._splits[fork]
        if split is None:
            return holds(self.clause, event)
        outside, inside, bypasses = split
        holder = event
        for key, dotted_keys in bypasses:
            for dotted_key in dotted_keys:
                if dotted_key in holder:
                    return holds(self.clause, event)
            holder = holder[key]
        if outside.test(event, outside, []):
            for element in elements(array) if list in map(type, array) else array:
                if isinstance(element, dict) and inside.test(element, inside, []):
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
    bypasses: list[
        tuple[str, set[str]]
    ]  # Each key to the fork, and dotted ones that reach past it.


@lru_cache(maxsize=1024)
def _within(fork: Path, inside: Clause) -> tuple[Check, list[tuple[str, set[str]]]]:
    tails = {tail for condition in inside for tail in spellings(condition.path)}
    return Check(inside).compile(), [
        (key, {".".join((*fork[depth:], tail)) for tail in tails}) for depth, key in enumerate(fork)
    ]


_tests: WeakValueDictionary[tuple[Clause, tuple[Path, ...]], Test] = WeakValueDictionary()


def _test_for(clause: Clause, proven: Clause) -> Test:
    if len(clause) > MAX_GENERATED_CONDITIONS or any(
        len(condition.path) > MAX_GENERATED_DEPTH for condition in clause
    ):
        return _by_reference
    passing = Counter(c.path[:end] for c in clause for end in range(1, len(c.path) + 1))
    forks = tuple(sorted(path for path, count in passing.items() if count > 1))
    remaining = tuple(sorted((c for c in clause if c not in proven), key=lambda c: c.path))
    test = _tests.get((remaining, forks))
    if test is None:
        test = _tests[remaining, forks] = _compile(remaining, forks)
    return test


def _by_reference(event: Any, check: Check, found: list[Any]) -> bool:
    return holds(check.clause, event)


def _compile(conditions: Clause, forks: tuple[Path, ...]) -> Test:
    code = FunctionBuilder("event", "check", "found")
    objects: dict[Path, str] = {(): "event"}  # The variable that holds the object at each path.
    for fork in forks:
        if dotted := [
            code.has_any(objects[fork[:depth]], [".".join(fork[depth:])])
            for depth in range(len(fork) - 1)
        ]:
            code.line(f"if {' or '.join(dotted)}: return check.by_reference(event)")
        value = objects[fork] = code.assign(f"{objects[fork[:-1]]}.get({code.bind(fork[-1])})")
        with code.block(f"if not isinstance({value}, dict)"):
            with code.block(f"if type({value}) is list"):
                code.line(f"return check.with_array(event, {code.bind_rare(fork)}, {value})")
            code.line(f"{value} = NOTHING")
    for condition in conditions:
        _write_condition(code, condition, objects)
    code.line("return True")
    return code.build()


def _write_condition(code: FunctionBuilder, condition: Condition, objects: dict[Path, str]) -> None:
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
    with code.block(f"if not ({_accepted(code, condition, value)})"):
        with code.block(f"if {' or '.join(elsewhere)}"):
            alone = code.bind_rare(partial(holds_alone, condition))
            code.line(f"if not {alone}(event): return False")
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
