"""The tables in which a condition is filed."""

import math
from collections.abc import Callable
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
    return _FILINGS.get(type(operator), _scanned)(operator)


def _scanned(operator: Operator) -> Filing:
    return ScanTable, operator


def _wildcard_filing(wildcard: Wildcard) -> Filing:
    return (ExactTable, wildcard.head) if wildcard.tail is None else (WildcardTable, wildcard)


def _cidr_filing(cidr: Cidr) -> Filing:
    if cidr.host_bits in (8, 16, 24) and ":" not in cidr.written:
        octets = cidr.host_bits // 8
        return OctetsTable, (octets, cidr.written.rsplit(".", octets)[0])
    return CidrTable, (cidr.host_bits, cidr.network)


def _numeric_filing(numeric: Numeric) -> Filing:
    low, high = numeric.low, numeric.high
    if low == high:
        return ExactTable, low
    if high == math.inf:
        return AtLeastTable, low
    if low == -math.inf:
        return AtMostTable, -high
    if -RangeTable.MAX_BOUND < low < high < RangeTable.MAX_BOUND:
        return RangeTable, Numeric(low, high, "")
    return _scanned(numeric)


# A `match` would be several times slower, because a Struct has a metaclass.
_FILINGS: dict[type, Callable[[Any], Filing]] = {
    Prefix: lambda prefix: (PrefixTable, prefix.text),
    Suffix: lambda suffix: (SuffixTable, suffix.text),
    IgnoreCase: lambda folded: (_FOLDED[type(folded.operator)], folded.operator.text),
    Wildcard: _wildcard_filing,
    Cidr: _cidr_filing,
    Numeric: _numeric_filing,
}
