"""Says in words why an event missed a pattern."""

import heapq
from bisect import bisect_left
from dataclasses import dataclass
from typing import Any, assert_never

from eventd.core.patterns.leaves import holds_alone, leaves_at, values_at
from eventd.core.patterns.model import (
    NUMBERS,
    AnythingBut,
    Cidr,
    Clause,
    Condition,
    Equals,
    Exists,
    IgnoreCase,
    Numeric,
    Operator,
    Path,
    Pattern,
    Prefix,
    Suffix,
    Wildcard,
)
from eventd.core.patterns.reference import holds, matches
from eventd.core.patterns.wording import MAX_SHOWN_ITEMS, show, show_path

MAX_SHOWN_BRANCHES = 3


@dataclass(frozen=True, slots=True)
class Miss:
    path: str  # Spelt detail.total.
    reason: str  # A short printable sentence that names the field.


def first_miss(pattern: Pattern, event: Any) -> Miss | None:
    """The first field, in the pattern's order, that keeps the event from matching, if any does."""
    if matches(pattern, event):
        return None
    if not isinstance(event, dict):
        return Miss("", f"the event is {_describe(event)}, not an object")
    first, *others = pattern.clauses
    if others:
        outside_or = set(first).intersection(*others)
        for condition in first:
            required = condition in outside_or and not condition.or_absent
            if required and not holds_alone(condition, event):
                return _field_miss(condition, event)
    misses: dict[Miss, None] = {}
    for clause in pattern.clauses:
        misses[_clause_miss(clause, event)] = None
        if len(misses) > MAX_SHOWN_BRANCHES:
            break
    leading = next(iter(misses))
    if len(misses) == 1:
        return leading
    reasons = [f"({number}) {miss.reason}" for number, miss in enumerate(misses, 1)]
    if len(reasons) > MAX_SHOWN_BRANCHES:
        reasons[-1] = "and so on"
    return Miss(leading.path, "no branch of $or matches: " + "; ".join(reasons))


def _clause_miss(clause: Clause, event: Any) -> Miss:
    alone = {condition: holds_alone(condition, event) for condition in clause}
    passing = tuple(condition for condition in clause if alone[condition])
    for condition in clause:
        if alone[condition]:
            continue
        # A field present somewhere may yet be absent from the element that the others pick.
        beside = _sharing_an_array(condition, passing, event) if condition.or_absent else ()
        if not beside:
            return _field_miss(condition, event)

    # Each could hold by itself, so find the first that cannot hold with those before it.
    ordered = passing + tuple(condition for condition in clause if not alone[condition])
    place = bisect_left(range(len(ordered)), True, key=lambda n: not holds(ordered[: n + 1], event))
    culprit = ordered[place]
    beside = _sharing_an_array(culprit, ordered[:place], event)
    if not beside:
        return _field_miss(culprit, event)
    array = show_path(_outermost_array(culprit.path, event))
    names = _listed([show_path(other.path) for other in beside], len(beside), "and")
    problem = "is present in" if culprit.or_absent else "matches, but not in"
    return Miss(
        ".".join(culprit.path),
        f"{show_path(culprit.path)} {problem} the same element of {array} as {names}; "
        f"the rule wants {_wanted(culprit)} in that element",
    )


def _outermost_array(path: Path, event: Any) -> Path:
    for end in range(1, len(path) + 1):
        if any(type(value) is list for value in values_at(event, path[:end])):
            return path[:end]
    return ()


def _sharing_an_array(condition: Condition, others: Clause, event: Any) -> Clause:
    array = _outermost_array(condition.path, event)
    return tuple(other for other in others if array and other.path[: len(array)] == array)


def _field_miss(condition: Condition, event: Any) -> Miss:
    path, wanted = condition.path, _wanted(condition)
    values, leaves = values_at(event, path), leaves_at(event, path)
    kinds = _kinds_wanted(condition)
    if len(kinds) == 1 and leaves and kinds.isdisjoint({None, *map(_kind, leaves)}):
        wanted = f"a {kinds.pop()}"
    if not values:
        found = "is missing"
    elif len(values) == 1 and not (leaves and type(values[0]) is list):
        found = f"is {_describe(values[0])}"
    else:
        found = f"holds {show(leaves)}" if leaves else "holds only objects or empty arrays"
    if values and not leaves and wanted == "it to be present":
        wanted = "a string, number, boolean or null"
    return Miss(".".join(path), f"{show_path(path)} {found}; the rule wants {wanted}")


def _describe(value: Any) -> str:
    if isinstance(value, dict):
        return "an object"
    if type(value) is list:
        return "an array with no plain value" if value else "an empty array"
    kind = _kind(value)
    return f"the {kind} {show(value)}" if kind in ("string", "number") else show(value)


def _kind(leaf: Any) -> str | None:
    if type(leaf) in NUMBERS:
        return "number"
    return {str: "string", bool: "boolean", tuple: "boolean"}.get(type(leaf))


def _kinds_wanted(condition: Condition) -> set[str | None]:
    """The types that the condition can accept; None stands for any other."""
    kinds = set(map(_kind, condition.values))
    for operator in condition.operators:
        if isinstance(operator, AnythingBut | Exists):
            kinds.add(None)
        else:
            kinds.add("number" if isinstance(operator, Numeric) else "string")
    return kinds | {None} if condition.or_absent else kinds


def _wanted(condition: Condition) -> str:
    alternatives = _alternatives(condition, "or")
    if not condition.or_absent:
        return alternatives
    return f"{alternatives}, or no such field" if alternatives else "it to be absent"


def _alternatives(choice: Condition | AnythingBut, conjunction: str) -> str:
    values = (show(key[0] if type(key) is tuple else key) for key in choice.values)
    phrases = heapq.nsmallest(MAX_SHOWN_ITEMS, values)
    phrases += map(_phrase, choice.operators[:MAX_SHOWN_ITEMS])
    return _listed(phrases, len(choice.values) + len(choice.operators), conjunction)


def _listed(phrases: list[str], total: int, conjunction: str) -> str:
    if total > MAX_SHOWN_ITEMS:
        phrases = [*phrases[:MAX_SHOWN_ITEMS], f"{total - MAX_SHOWN_ITEMS:,} more"]
    if len(phrases) < 2:
        return "".join(phrases)
    return f"{', '.join(phrases[:-1])} {conjunction} {phrases[-1]}"


def _phrase(operator: Operator) -> str:
    match operator:
        case Prefix(text):
            return f"a string starting with {show(text)}"
        case Suffix(text):
            return f"a string ending with {show(text)}"
        case IgnoreCase(inner, written):
            as_written = (
                show(written) if isinstance(inner, Equals) else _phrase(type(inner)(written))
            )
            return f"{as_written} in any case"
        case Wildcard():
            return f"a string matching {show(operator.written)}"
        case Numeric():
            return f"a number {operator.written}"
        case Cidr():
            return f"an IP address in {operator.written}"
        case Exists():
            return "it to be present"
        case AnythingBut():
            return f"anything but {_alternatives(operator, 'or')}"
        case _:
            assert_never(operator)
