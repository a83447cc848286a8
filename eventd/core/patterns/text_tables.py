"""The tables for operators on strings."""

from functools import lru_cache
from typing import Any

from eventd.core.patterns.codegen import FunctionBuilder
from eventd.core.patterns.effort import Overrun
from eventd.core.patterns.model import Wildcard, address_number
from eventd.core.patterns.tables import MAX_SCANNED_CHARS, Items, SizedTable, Table

_slice = lru_cache(maxsize=256)(slice)  # Shared by all tables, so seldom fetched from memory.


class PrefixTable(SizedTable):
    def _split(self, key: str) -> tuple[float, Any]:
        return len(key), key

    def _cut(self, size: int) -> slice:
        return _slice(None, size)

    def find(self, leaf: str, found: Items) -> None:
        for cut, buckets in self.shelves:
            if (piece := leaf[cut]) in buckets:
                found += buckets[piece]

    def write_find(self, code: FunctionBuilder, leaf: str) -> None:
        for cut, buckets in self.each_shelf(code):
            code.line(f"if (piece := {leaf}[{cut}]) in {buckets}: found += {buckets}[piece]")


class SuffixTable(PrefixTable):
    def _cut(self, size: int) -> slice:
        return _slice(-size, None) if size else _slice(0, 0)


class InfixTable(SizedTable):
    def _split(self, key: str) -> tuple[float, Any]:
        return len(key), key

    def find(self, leaf: str, found: Items) -> int:
        work = 0
        for size, buckets in self.shelves:
            # Searching for a key costs about a third of a slice, and more in a long leaf.
            if (searching := len(buckets) * (1 + len(leaf) // 50)) <= 3 * len(leaf):
                work += searching // 4
                for piece in buckets:
                    if piece in leaf:
                        found += buckets[piece]
            else:
                work += len(leaf)
                starts = range(len(leaf) - size + 1)
                pieces = {p for start in starts if (p := leaf[start : start + size]) in buckets}
                for piece in pieces:
                    found += buckets[piece]
        return work


class FoldedExactTable(Table):
    def find(self, leaf: str, found: Items) -> None:
        found += self.buckets.get(leaf.casefold(), ())

    def write_find(self, code: FunctionBuilder, leaf: str) -> None:
        buckets = code.bind(self.buckets)
        code.line(f"if (folded := {leaf}.casefold()) in {buckets}: found += {buckets}[folded]")


class FoldedPrefixTable(PrefixTable):
    def find(self, leaf: str, found: Items) -> None:
        super().find(leaf.casefold(), found)

    def write_find(self, code: FunctionBuilder, leaf: str) -> None:
        super().write_find(code, code.assign("folded", f"{leaf}.casefold()"))


class FoldedSuffixTable(FoldedPrefixTable, SuffixTable):
    pass


class WildcardTable(Table):
    """Files each wildcard under one literal piece of it, and tries those whose piece is there."""

    CROWD = 2
    MAX_INFIX_CHARS = 12  # Bounds the sizes of slice that a leaf is cut into.
    MAX_MIDDLES = 16  # Considered as the piece to file under.
    MAX_MIDDLE_CHARS = 96
    MAX_SLICED_CHARS = 16_384  # A leaf this short is quick to cut up, however many keys there are.

    def __init__(self) -> None:
        super().__init__()
        self._pieces: dict[type[Table], Table] = {}
        self._filed: dict[Wildcard, tuple[type[Table], str]] = {}

    def add(self, key: Wildcard, item: Any) -> None:
        super().add(key, item)
        if key not in self._filed:
            kind, piece = self._filed[key] = min(self._options(key), key=self._cost)
            self._pieces.setdefault(kind, kind()).add(piece, key)

    def remove(self, key: Wildcard, item: Any) -> None:
        super().remove(key, item)
        if key not in self.buckets:
            kind, piece = self._filed.pop(key)
            self._pieces[kind].remove(piece, key)
            if not self._pieces[kind]:
                del self._pieces[kind]

    def _options(self, wildcard: Wildcard) -> list[tuple[type[Table], str]]:
        options: list[tuple[type[Table], str]] = [
            (PrefixTable, wildcard.head),
            (SuffixTable, wildcard.tail or ""),
        ]
        size = self.MAX_INFIX_CHARS
        for middle in wildcard.middles[: self.MAX_MIDDLES]:
            ends = range(size, min(len(middle), self.MAX_MIDDLE_CHARS) + size, size)
            options += [
                (InfixTable, middle[max(0, min(end, len(middle)) - size) : end]) for end in ends
            ]
        return [option for option in options if option[1]] or options

    def _cost(self, option: tuple[type[Table], str]) -> tuple[int, bool, int]:
        kind, piece = option
        sharing = self._pieces[kind].count(piece) if kind in self._pieces else 0
        return sharing // self.CROWD, kind is InfixTable, -len(piece)

    def find(self, leaf: str, found: Items) -> int:
        chars, work = len(leaf), 4
        if chars > self.MAX_SLICED_CHARS and chars * len(self.buckets) > MAX_SCANNED_CHARS:
            raise Overrun
        wildcards: list[Wildcard] = []
        for table in self._pieces.values():
            work += table.find(leaf, wildcards) or 2
        if wildcards:
            if chars * len(wildcards) > MAX_SCANNED_CHARS:
                raise Overrun
            work += len(wildcards) * (3 + chars // 100)
            for wildcard in wildcards:
                if wildcard.accepts(leaf):
                    found += self.buckets[wildcard]
        return work


class CidrTable(SizedTable):
    """Keyed by (host bits, network)."""

    def find(self, leaf: str, found: Items) -> None:
        if (address := address_number(leaf)) is not None:
            for host_bits, buckets in self.shelves:
                if (network := address >> host_bits) in buckets:
                    found += buckets[network]


class OctetsTable(SizedTable):
    """IPv4 blocks of whole octets, keyed by (host octets, the text before them).

    An IPv4 address has only one spelling, so a leaf is parsed only once its text is found.
    """

    def find(self, leaf: str, found: Items) -> None:
        for octets, buckets in self.shelves:
            if (stem := leaf.rsplit(".", octets)[0]) in buckets and _is_ipv4(leaf):
                found += buckets[stem]

    def write_find(self, code: FunctionBuilder, leaf: str) -> None:
        for octets, buckets in self.each_shelf(code):
            with code.block(f"if (stem := {leaf}.rsplit('.', {octets})[0]) in {buckets}"):
                code.line(f"if {code.bind_rare(_is_ipv4)}({leaf}): found += {buckets}[stem]")


def _is_ipv4(text: str) -> bool:
    return ":" not in text and address_number(text) is not None
