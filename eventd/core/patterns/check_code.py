"""Writes the function that checks a clause's conditions.

Conditions depend on one another only through an array that lies on the paths of several.
So the function first looks at each *fork*, a path that two or more of the clause's conditions
share. If none is an array, each condition is tested by itself, and what the index found stands.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from eventd.core.patterns import effort
from eventd.core.patterns.codegen import FunctionBuilder
from eventd.core.patterns.effort import max_text_chars, tries
from eventd.core.patterns.leaves import LoneCondition, spellings
from eventd.core.patterns.model import (
    AnythingBut,
    Clause,
    Condition,
    Exists,
    Numeric,
    Operator,
    Path,
    Prefix,
    Suffix,
    Wildcard,
    exact_key,
)

MAX_COMPARED_STRINGS = 3  # Comparing with this many is quicker than hashing.

Objects = dict[Path, str]  # The variable that holds the object at each path.


class Forks(NamedTuple):
    every: tuple[Path, ...]  # Each comes after those above it.
    flat: tuple[Path, ...]  # All their conditions are on their own members, and still to be tested.


def forks_of(tested: tuple[Path, ...], proven: tuple[Path, ...]) -> Forks:
    """Given the paths of a clause's conditions."""
    passing = Counter(path[:end] for path in tested + proven for end in range(1, len(path) + 1))
    members = Counter(path[:-1] for path in tested)
    every = tuple(sorted(path for path, count in passing.items() if count > 1))
    return Forks(every, tuple(fork for fork in every if members[fork] == passing[fork]))


def compile_check(conditions: Clause, forks: Forks) -> Callable[..., Any]:
    code = FunctionBuilder("event", "check", "room")
    sharing = len(conditions)
    groups = {}  # The conditions of each fork whose array is searched in place.
    for fork in forks.flat:
        group = [condition for condition in conditions if condition.path[:-1] == fork]
        if not any(condition.or_absent or max_text_chars(condition) for condition in group):
            groups[fork] = group
    objects: Objects = {(): "event"}
    for fork in forks.every:
        if fork not in groups:
            value = _write_fork(code, fork, objects)
            with code.block(f"if not isinstance({value}, dict)"):
                code.line(f"if type({value}) is list: {_hand_over(code, fork, value)}")
                code.line(f"{value} = NOTHING")
    for condition in conditions:
        if condition.path[:-1] not in groups:
            _write_condition(code, condition, objects, sharing)
    for fork, group in groups.items():
        value = _write_fork(code, fork, objects)
        with code.block(f"if type({value}) is list"):
            _write_search(code, fork, group, objects, sharing)
        with code.block("else"):
            code.line(f"if not isinstance({value}, dict): {value} = NOTHING")
            for condition in group:
                _write_condition(code, condition, objects, sharing)
    code.line("return True")
    return code.build()


def _write_fork(code: FunctionBuilder, fork: Path, objects: Objects) -> str:
    if dotted := [
        code.has_any(objects[fork[:depth]], [".".join(fork[depth:])])
        for depth in range(len(fork) - 1)
    ]:
        code.line(f"if {' or '.join(dotted)}: return check.by_reference(event, room)")
    member = f"{objects[fork[:-1]]}.get({code.bind(fork[-1])})"
    objects[fork] = code.assign(f"fork{len(objects)}", member)
    return objects[fork]


def _hand_over(code: FunctionBuilder, fork: Path, array: str) -> str:
    return f"return check.with_array(event, {code.bind_rare(fork)}, {array}, room)"


def _write_search(
    code: FunctionBuilder, fork: Path, group: list[Condition], objects: Objects, sharing: int
) -> None:
    """Look in a short array of plain objects for one that meets the whole group."""
    array = objects[fork]
    hand_over = _hand_over(code, fork, array)
    longest = effort.OWN_ROOM // (sharing + sum(tries(c.operators) for c in group))
    code.line(f"if len({array}) > {code.bind(longest)} or type(room) is int: {hand_over}")
    with code.block(f"for element in {array}"):
        code.line(f"if not isinstance(element, dict): {hand_over}")
        for condition in group:
            value = code.assign("value0", f"element.get({code.bind(condition.path[-1])}, NOTHING)")
            with code.block(f"if not ({_accepted(code, condition, value)})"):
                code.line(f"if type({value}) is list: {hand_over}")
                code.line("continue")
        code.line("break")
    with code.block("else"):
        dotted = [
            code.has_any(
                objects[fork[:depth]], [".".join(c.path[depth:]) for c in group], rare=True
            )
            for depth in range(len(fork))
        ]
        code.line(f"if {' or '.join(dotted)}: {hand_over}")
        code.line("return False")


def _write_condition(
    code: FunctionBuilder, condition: Condition, objects: Objects, sharing: int
) -> None:
    path = condition.path
    start = max(depth for depth in range(len(path)) if path[:depth] in objects)
    holders = [objects[path[:depth]] for depth in range(start + 1)]
    value = code.assign("value0", f"{holders[-1]}.get({code.bind(path[start])}, NOTHING)")
    for number, key in enumerate(path[start + 1 :], 1):
        holders.append(value)
        member = f"{value}.get({code.bind(key)}, NOTHING) if isinstance({value}, dict) else NOTHING"
        value = code.assign(f"value{number}", member)

    # One accepted leaf settles it. Otherwise an array or a dotted key on the way may hold another.
    elsewhere = [f"type({holder}) is list" for holder in holders[start + 1 :]]
    for depth, holder in enumerate(holders[:-1]):
        has_dotted = code.has_any(
            holder, spellings(path[depth:])[max(1, start - depth) :], rare=True
        )
        elsewhere.append(
            has_dotted if depth <= start else f"isinstance({holder}, dict) and ({has_dotted})"
        )
    lone = LoneCondition(condition, sharing)
    if lone.max_chars is not None:
        code.line(f"if type({value}) is str and len({value}) > {lone.max_chars}: raise Overrun")
    with code.block(f"if not ({_accepted(code, condition, value)})"):
        name = code.bind_rare(lone)
        if elsewhere:
            with code.block(f"if {' or '.join(elsewhere)}"):
                code.line(f"if not {name}.holds(event, room): return False")
        with code.block(f"{'elif' if elsewhere else 'if'} type({value}) is list"):
            code.line(f"if not {name}.holds_in({value}, event, room): return False")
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
    if not values and len(operators) == 1:
        return _passed(code, operators[0], value)
    return f"type({value}) in LEAF_TYPES and {code.bind(condition)}.accepts({value})"


def _passed(code: FunctionBuilder, operator: Operator, value: str) -> str:
    """`operator.accepts`, written out where that is short."""
    is_leaf, is_text = f"type({value}) in LEAF_TYPES", f"type({value}) is str"
    match operator:
        case Numeric(low, high):
            return f"type({value}) in NUMBERS and {code.bind(low)} <= {value} <= {code.bind(high)}"
        case Prefix(text):
            return f"{is_text} and {value}.startswith({code.bind(text)})"
        case Suffix(text):
            return f"{is_text} and {value}.endswith({code.bind(text)})"
        case Exists():
            return is_leaf
        case AnythingBut(values, ()) if type(next(iter(values))) is str:
            return f"{is_leaf} and {value} not in {code.bind(values)}"
        case Wildcard(_, middles) if middles:
            has_middle = f"{code.bind(max(middles, key=len))} in {value}"
            return f"{is_text} and {has_middle} and {code.bind_rare(operator)}.accepts({value})"
    return f"{is_leaf} and {code.bind(operator)}.accepts({value})"
