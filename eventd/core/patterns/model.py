"""What a parsed pattern is made of, and what each part says about one leaf of an event.

A leaf is a string, number, boolean or null. `$or` is multiplied out, so that

    {"a": [1, {"prefix": "x"}], "$or": [{"b": [2]}, {"c": {"d": [3]}}]}

is two clauses, (a, b) and (a, c.d), of two conditions each. All of it is immutable and hashable.
"""

from collections.abc import Sequence
from socket import AF_INET, AF_INET6, inet_pton
from typing import Any

from msgspec import Struct, field

Path = tuple[str, ...]
NUMBERS: frozenset[type] = frozenset({int, float})
LEAF_TYPES: frozenset[type] = frozenset({str, int, float, bool, type(None)})
IPV6_MARK = 1 << 129  # Keeps the two address families apart, even under a /0 mask.

_from_bytes = int.from_bytes  # Looking it up costs as much as calling it.


class PatternError(ValueError):
    """A pattern is not valid. The message names the field and shows the fix."""


def exact_key(leaf: Any) -> Any:
    """A leaf as a member of a set. Booleans are boxed, or `true` would find `1`."""
    return (leaf,) if type(leaf) is bool else leaf


def address_number(text: str) -> int | None:
    """An IP address as a number, or None. `ipaddress` is ten times slower at this."""
    try:
        if ":" in text:
            return _from_bytes(inet_pton(AF_INET6, text)) | IPV6_MARK
        return _from_bytes(inet_pton(AF_INET, text))
    except (OSError, ValueError):
        return None


class Part(Struct, frozen=True, gc=False):
    """Parts form no cycles, so the collector need not visit those of 100,000 rules."""


class Text(Part, frozen=True):
    text: str  # Already case-folded where case is ignored.


class Prefix(Text, frozen=True):
    def accepts(self, leaf: Any) -> bool:
        return type(leaf) is str and leaf.startswith(self.text)


class Suffix(Text, frozen=True):
    def accepts(self, leaf: Any) -> bool:
        return type(leaf) is str and leaf.endswith(self.text)


class Equals(Text, frozen=True):
    def accepts(self, leaf: Any) -> bool:
        return type(leaf) is str and leaf == self.text


class IgnoreCase(Part, frozen=True):
    operator: Prefix | Suffix | Equals
    written: str

    def accepts(self, leaf: Any) -> bool:
        return type(leaf) is str and self.operator.accepts(leaf.casefold())


class Wildcard(Part, frozen=True):
    """`head*middle*middle*tail`, unescaped. With no star at all, `tail` is None."""

    head: str
    middles: tuple[str, ...]
    tail: str | None
    written: str

    def accepts(self, leaf: Any) -> bool:
        if type(leaf) is not str or not leaf.startswith(self.head):
            return False
        start = len(self.head)
        if self.tail is None:
            return start == len(leaf)
        # The earliest place for each middle leaves most room for the rest: no backtracking.
        for middle in self.middles:
            start = leaf.find(middle, start)
            if start < 0:
                return False
            start += len(middle)
        return leaf.endswith(self.tail, start)


class Numeric(Part, frozen=True):
    """Both ends are included: `> 5` starts at the next double after 5."""

    low: float
    high: float
    written: str

    def accepts(self, leaf: Any) -> bool:
        return type(leaf) in NUMBERS and self.low <= leaf <= self.high


class Cidr(Part, frozen=True):
    host_bits: int
    network: int  # An address number without its host bits.
    written: str

    def accepts(self, leaf: Any) -> bool:
        address = address_number(leaf) if type(leaf) is str else None
        return address is not None and address >> self.host_bits == self.network


class Exists(Part, frozen=True):
    def accepts(self, leaf: Any) -> bool:
        return True


class AnythingBut(Part, frozen=True):
    """Strings or numbers, or else operators; never both."""

    values: frozenset[Any] = field(default_factory=frozenset)
    operators: tuple["Operator", ...] = ()

    def accepts(self, leaf: Any) -> bool:
        if not self.operators:
            return type(leaf) is bool or leaf not in self.values
        for operator in self.operators:  # noqa: SIM110 (a generator would double the cost)
            if operator.accepts(leaf):
                return False
        return True


Operator = Prefix | Suffix | IgnoreCase | Wildcard | Numeric | Cidr | Exists | AnythingBut


class Condition(Part, frozen=True, cache_hash=True):
    """One field's list of alternatives."""

    path: Path
    values: frozenset[Any]  # The exact ones, each as its `exact_key`.
    operators: tuple[Operator, ...]
    or_absent: bool  # The list holds {"exists": false}.

    def accepts(self, leaf: Any) -> bool:
        if self.values and exact_key(leaf) in self.values:
            return True
        for operator in self.operators:  # noqa: SIM110 (a generator would double the cost)
            if operator.accepts(leaf):
                return True
        return False


Clause = tuple[Condition, ...]


class Pattern(Part, frozen=True):
    """A valid pattern: it matches when every condition of some clause holds."""

    clauses: tuple[Clause, ...]


def common_conditions(clauses: Sequence[Clause]) -> Clause:
    """Those that every clause has, in the order of the first."""
    common = set(clauses[0]).intersection(*clauses[1:])
    return tuple(condition for condition in clauses[0] if condition in common)


def uses_wildcard(pattern: Pattern) -> bool:
    """Whether `wildcard` appears in the pattern, inside `anything-but` or not."""
    return any(
        isinstance(inner, Wildcard)
        for condition in {condition for clause in pattern.clauses for condition in clause}
        for operator in condition.operators
        for inner in (operator.operators if isinstance(operator, AnythingBut) else (operator,))
    )
