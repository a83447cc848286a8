"""Where a condition is filed, and which of a clause's conditions to file it under."""

import math
from collections import Counter
from typing import Any

from eventd.core.patterns.effort import tries
from eventd.core.patterns.model import (
    Cidr,
    Clause,
    Condition,
    Equals,
    IgnoreCase,
    Numeric,
    Operator,
    Path,
    Prefix,
    Suffix,
    Wildcard,
)
from eventd.core.patterns.number_tables import AtLeastTable, AtMostTable, RangeTable
from eventd.core.patterns.tables import ExactTable, ScanTable, Table
from eventd.core.patterns.text_tables import (
    CidrTable,
    FoldedExactTable,
    FoldedPrefixTable,
    FoldedSuffixTable,
    OctetsTable,
    PrefixTable,
    SuffixTable,
    WildcardTable,
)

MAX_GROUPING_LEVELS = 3
MAX_FILED_VALUES = 2048  # Of one entry, so that it can be filed or moved in one step.
FILING_WORK = 15  # For each value.

_BROAD = {ScanTable, AtLeastTable, AtMostTable}
_FOLDED: dict[type, type[Table]] = {
    Equals: FoldedExactTable,
    Prefix: FoldedPrefixTable,
    Suffix: FoldedSuffixTable,
}

Filing = tuple[type[Table], Any]


def filed_size(condition: Condition) -> int:
    """The cost of counting and filing a condition, as a number of exact values."""
    size = len(condition.path) + len(condition.values)
    return size + 2 * tries(condition.operators) if condition.operators else size


def filings(condition: Condition) -> set[Filing]:
    """The kinds of table, and the keys in them, that between them find what a condition accepts."""
    return {(ExactTable, value) for value in condition.values} | set(
        map(_filing, condition.operators)
    )


def _filing(operator: Operator) -> Filing:
    match operator:
        case Prefix(text):
            return PrefixTable, text
        case Suffix(text):
            return SuffixTable, text
        case IgnoreCase(inner):
            return _FOLDED[type(inner)], inner.text
        case Wildcard(head, _, tail):
            return (ExactTable, head) if tail is None else (WildcardTable, operator)
        case Cidr(host_bits, network, written) if host_bits in (8, 16, 24) and ":" not in written:
            return OctetsTable, (host_bits // 8, written.rsplit(".", host_bits // 8)[0])
        case Cidr(host_bits, network):
            return CidrTable, (host_bits, network)
        case Numeric(low, high) if low == high:
            return ExactTable, low
        case Numeric(low, math.inf):
            return AtLeastTable, low
        case Numeric(low, high) if low == -math.inf:
            return AtMostTable, -high
        case Numeric(low, high) if -RangeTable.MAX_BOUND < low < high < RangeTable.MAX_BOUND:
            return RangeTable, Numeric(low, high, "")
        case _:
            return ScanTable, operator


class Census:
    """Counts what the rules ask for. A value that few rules name is taken to be rare in events."""

    def __init__(self) -> None:
        self._shared: dict[Condition, Condition] = {}
        self._uses: Counter[Condition] = Counter()
        self._conditions_by_value: Counter[tuple[Path, Any]] = Counter()

    def enter(self, condition: Condition) -> Condition:
        """Count one use, and return the copy that all equal conditions share."""
        condition = self._shared.setdefault(condition, condition)
        self._uses[condition] += 1
        if self._uses[condition] == 1:
            self._conditions_by_value.update(_named_values(condition))
        return condition

    def leave(self, condition: Condition) -> None:
        if _count_down(self._uses, condition):
            del self._shared[condition]
            for value in _named_values(condition):
                _count_down(self._conditions_by_value, value)

    def next_step(self, clause: Clause, taken: Clause) -> Condition | None:
        """The condition to look a clause up by, after those already `taken`."""
        options = [c for c in clause if not c.or_absent and c not in taken]
        if len(taken) < MAX_GROUPING_LEVELS:
            # One value for a top-level field tends to say what kind of event this is. Grouping by
            # those first, in a fixed order, spares an event the fields that other kinds have.
            grouping = [c for c in options if len(c.path) == len(c.values) == 1 and not c.operators]
            if grouping:
                return max(grouping, key=lambda condition: condition.path)
        step = min(options, key=self._commonness, default=None)
        head = step and _head_of_wildcard(step)
        return head if head and head not in taken else step

    def _commonness(self, condition: Condition) -> tuple[bool, int]:
        broad = any(_filing(operator)[0] in _BROAD for operator in condition.operators)
        sharing = sum(map(self._conditions_by_value.__getitem__, _named_values(condition)))
        return broad, sharing * self._uses[condition]


def _head_of_wildcard(condition: Condition) -> Condition | None:
    """The prefix that a lone wildcard implies. Going by that first lets the two share a table."""
    match condition.operators:
        case [Wildcard(head, _, tail)] if head and tail is not None and not condition.values:
            return Condition(condition.path, frozenset(), (Prefix(head),), or_absent=False)
    return None


def _named_values(condition: Condition) -> list[tuple[Path, Any]]:
    return [(condition.path, value) for value in (*condition.values, *condition.operators)]


def _count_down(counts: Counter[Any], key: object) -> bool:
    """Whether that was the last."""
    counts[key] -= 1
    if counts[key]:
        return False
    del counts[key]
    return True
