"""Says in words why an event missed a pattern."""

import heapq
from bisect import bisect_left
from dataclasses import dataclass
from functools import cache, partial
from itertools import filterfalse
from typing import Any, assert_never

from eventd.core.patterns.effort import finish
from eventd.core.patterns.leaves import leaves_at, values_at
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
    common_conditions,
)
from eventd.core.patterns.survey import Survey
from eventd.core.patterns.wording import MAX_SHOWN_ITEMS, show, show_path

MAX_SHOWN_BRANCHES = 3
MAX_EXAMINED_CONDITIONS = 4096  # In looking for branches that miss for different reasons.


@dataclass(frozen=True, slots=True)
class Miss:
    path: str  # Spelt detail.total.
    reason: str  # A short printable sentence that names the field.


def first_miss(pattern: Pattern, event: Any) -> Miss | None:
    """The first field, in the pattern's order, that keeps the event from matching, if any does."""
    if not isinstance(event, dict):
        return Miss("", f"the event is {_describe(event)}, not an object")
    inquiry, clauses = _Inquiry(event), pattern.clauses
    if finish(inquiry.survey.any_holds(clauses)):
        return None
    if len(clauses) > 1:
        required = tuple(c for c in common_conditions(clauses) if not c.or_absent)
        if not inquiry.holds(required):
            return inquiry.clause_miss(required)
    misses: dict[Miss, None] = {}
    examined, cut_short = 0, False
    for clause in clauses:
        miss = inquiry.clause_miss(clause)
        too_many = miss not in misses and len(misses) == MAX_SHOWN_BRANCHES
        if cut_short := too_many or examined > MAX_EXAMINED_CONDITIONS:
            break
        misses[miss] = None
        examined += len(clause)
    leading = next(iter(misses))
    if len(misses) == 1 and not cut_short:
        return leading
    reasons = [f"({number}) {miss.reason}" for number, miss in enumerate(misses, 1)]
    if cut_short:
        reasons.append("and so on")
    return Miss(leading.path, "no branch of $or matches: " + "; ".join(reasons))


class _Inquiry:
    """Questions about one event. Clauses repeat one another, so the answers are kept."""

    def __init__(self, event: dict[str, Any]) -> None:
        self.survey = Survey(event)
        self._field_miss = cache(partial(_field_miss, event=event))
        self._has_array = cache(lambda path: list in map(type, values_at(event, path)))
        self._holds_alone = cache(lambda condition: self.holds((condition,)))

    def holds(self, clause: Clause) -> bool:
        return finish(self.survey.holds(clause))

    def clause_miss(self, clause: Clause) -> Miss:
        passing = tuple(filter(self._holds_alone, clause))
        failing = tuple(filterfalse(self._holds_alone, clause))
        for condition in failing:
            # A field present somewhere may yet be absent from the element that the others pick.
            if not (condition.or_absent and self._sharing_an_array(condition, passing)):
                return self._field_miss(condition)

        # Each could hold by itself, so find the first that cannot hold with those before it.
        ordered = passing + failing
        ends = range(1, len(ordered) + 1)
        place = bisect_left(ends, True, key=lambda end: not self.holds(ordered[:end]))
        culprit = ordered[place]
        beside = self._sharing_an_array(culprit, ordered[:place])
        if not beside:
            return self._field_miss(culprit)
        array = show_path(self._outermost_array(culprit.path))
        shown = [show_path(other.path) for other in beside[:MAX_SHOWN_ITEMS]]
        names = _listed(shown, len(beside), "and")
        problem = "is present in" if culprit.or_absent else "matches, but not in"
        return Miss(
            ".".join(culprit.path),
            f"{show_path(culprit.path)} {problem} the same element of {array} as {names}; "
            f"the rule wants {_wanted(culprit)} in that element",
        )

    def _outermost_array(self, path: Path) -> Path:
        return next(filter(self._has_array, (path[: end + 1] for end in range(len(path)))), ())

    def _sharing_an_array(self, condition: Condition, others: Clause) -> Clause:
        array = self._outermost_array(condition.path)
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
