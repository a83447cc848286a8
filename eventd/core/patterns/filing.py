"""The tables in which a condition is filed."""

import math
from typing import Any

from eventd.core.patterns.effort import tries
from eventd.core.patterns.model import (
    Cidr,
    Condition,
    Equals,
    IgnoreCase,
    Numeric,
    Operator,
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
    found = set(map(_filing, condition.operators))
    for value in condition.values:
        found.add((ExactTable, value))
    return found


def is_broad(operator: Operator) -> bool:
    """Whether it is likely to accept most leaves."""
    return _filing(operator)[0] in _BROAD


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
