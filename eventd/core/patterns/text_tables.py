"""The tables for operators on strings."""

from collections import Counter
from functools import lru_cache
from typing import Any

from eventd.core.patterns.codegen import FunctionBuilder
from eventd.core.patterns.effort import Overrun
from eventd.core.patterns.model import Wildcard, address_number
from eventd.core.patterns.tables import MAX_SCANNED_CHARS, Items, SizedTable, Table

MAX_SLICED_CHARS = 16_384  # A leaf this short is quick to cut up, however many keys there are.

Piece = tuple[type[Table], Any]  # Of a wildcard, with the kind of table that finds it.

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


class SegmentTable(SizedTable):
    """Keyed by (separator, the text between two of them), as "/logs/" is by ("/", "logs").

    Splitting a leaf finds these far sooner than cutting it at every place would.
    """

    SEPARATORS = "/.:-_ "

    def _split(self, key: tuple[str, str]) -> tuple[float, Any]:
        return ord(key[0]), key[1]

    def _cut(self, size: int) -> str:
        return chr(size)

    def find(self, leaf: str, found: Items) -> int:
        work = 0
        for separator, buckets in self.shelves:
            if len(leaf) <= MAX_SLICED_CHARS:
                segments = leaf.split(separator)
                work += 2 + len(segments) // 4 + len(leaf) // 100
            else:  # It could have a million segments, and `WildcardTable` allows it few keys.
                segments = [key for key in buckets if f"{separator}{key}{separator}" in leaf]
                work += len(buckets) * len(leaf) // 200
            for segment in buckets.keys() & segments:
                found += buckets[segment]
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

    CROWD = 3
    MAX_INFIX_CHARS = 12  # Bounds the sizes of slice that a leaf is cut into.
    MAX_MIDDLES = 16  # Considered as the piece to file under.
    MAX_MIDDLE_CHARS = 96

    def __init__(self) -> None:
        super().__init__()
        self._pieces: dict[type[Table], Table] = {}
        self._filed: dict[Wildcard, Piece] = {}
        self._mentions: Counter[Piece] = Counter()  # How many wildcards could be filed under each.

    def add(self, key: Wildcard, item: Any) -> None:
        super().add(key, item)
        if key in self._filed:
            return
        options = self._options(key)
        self._mentions.update(options)
        self._file(key, options)
        for kind, piece in options:
            # The first to have a piece took it for its own, which may have been a poor choice.
            if self._mentions[kind, piece] == self.CROWD and kind in self._pieces:
                for other in tuple(self._pieces[kind].items_of(piece)):
                    self._unfile(other)
                    self._file(other, self._options(other))

    def remove(self, key: Wildcard, item: Any) -> None:
        super().remove(key, item)
        if key not in self.buckets:
            self._unfile(key)
            for option in self._options(key):
                self._mentions[option] -= 1
                if not self._mentions[option]:
                    del self._mentions[option]

    def _file(self, wildcard: Wildcard, options: list[Piece]) -> None:
        kind, key = self._filed[wildcard] = min(options, key=self._crowding)
        if kind not in self._pieces:
            self._pieces[kind] = kind()
        self._pieces[kind].add(key, wildcard)

    def _unfile(self, wildcard: Wildcard) -> None:
        kind, key = self._filed.pop(wildcard)
        self._pieces[kind].remove(key, wildcard)
        if not self._pieces[kind]:
            del self._pieces[kind]

    def _options(self, wildcard: Wildcard) -> list[Piece]:
        """Those that are quickest to find come first."""
        ends: list[Piece] = [(PrefixTable, wildcard.head), (SuffixTable, wildcard.tail or "")]
        options = sorted((end for end in ends if end[1]), key=lambda end: -len(end[1]))
        middles = [text[: self.MAX_MIDDLE_CHARS] for text in wildcard.middles[: self.MAX_MIDDLES]]
        segments = [
            (separator, segment)
            for middle in middles
            for separator in SegmentTable.SEPARATORS
            for segment in middle.split(separator)[1:-1]
            if segment
        ]
        segments.sort(key=lambda key: -len(key[1]))
        options += [(SegmentTable, key) for key in segments[: self.MAX_MIDDLES]]
        size = self.MAX_INFIX_CHARS
        infixes = [
            middle[:end][-size:]
            for middle in middles
            for end in range(size, len(middle) + size, size)
        ]
        options += [(InfixTable, text) for text in sorted(infixes, key=len, reverse=True)]
        return list(dict.fromkeys(options)) or ends[:1]

    def _crowding(self, option: Piece) -> int:
        return self._mentions[option] // self.CROWD

    def find(self, leaf: str, found: Items) -> int:
        chars, work = len(leaf), 4
        if chars > MAX_SLICED_CHARS and chars * len(self.buckets) > MAX_SCANNED_CHARS:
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

    def write_find(self, code: FunctionBuilder, leaf: str) -> None:
        with code.block(f"if (address := {code.bind(address_number)}({leaf})) is not None"):
            for host_bits, buckets in self.each_shelf(code):
                with code.block(f"if (network := address >> {host_bits}) in {buckets}"):
                    code.line(f"found += {buckets}[network]")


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
