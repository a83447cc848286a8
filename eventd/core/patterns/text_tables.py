"""The tables for operators on strings."""

from eventd.core.patterns.model import Wildcard, address_number
from eventd.core.patterns.tables import Found, SizedTable, Table


class PrefixTable(SizedTable):
    def find(self, leaf: str, found: Found) -> None:
        for size in self.sizes:
            if size > len(leaf):
                break
            if bucket := self.buckets.get(leaf[:size]):
                found |= bucket


class SuffixTable(SizedTable):
    def find(self, leaf: str, found: Found) -> None:
        for size in self.sizes:
            if size > len(leaf):
                break
            if bucket := self.buckets.get(leaf[len(leaf) - size :]):
                found |= bucket


class InfixTable(SizedTable):
    def find(self, leaf: str, found: Found) -> None:
        buckets = self.buckets
        # Searching for one key costs about as much as one slice, plus one per 100 characters.
        if len(buckets) * (1 + len(leaf) // 100) <= len(self.sizes) * len(leaf):
            keys = {key for key in buckets if key in leaf}
        else:
            keys = {
                key
                for size in self.sizes
                for start in range(len(leaf) - size + 1)
                if (key := leaf[start : start + size]) in buckets
            }
        for key in keys:
            found |= buckets[key]


class FoldedExactTable(Table):
    def find(self, leaf: str, found: Found) -> None:
        if bucket := self.buckets.get(leaf.casefold()):
            found |= bucket


class FoldedPrefixTable(PrefixTable):
    def find(self, leaf: str, found: Found) -> None:
        super().find(leaf.casefold(), found)


class FoldedSuffixTable(SuffixTable):
    def find(self, leaf: str, found: Found) -> None:
        super().find(leaf.casefold(), found)


class WildcardTable(Table):
    """Files each wildcard under one literal piece of it, and tries those whose piece is there."""

    CROWD = 4
    MAX_INFIX_CHARS = 12  # Bounds the sizes of slice that a leaf is cut into.

    def __init__(self) -> None:
        super().__init__()
        self._pieces: dict[type[Table], Table] = {}
        self._filed: dict[Wildcard, tuple[type[Table], str]] = {}

    def _key_added(self, key: Wildcard) -> None:
        ends: list[tuple[type[Table], str]] = [(PrefixTable, key.head)]
        ends.append((SuffixTable, key.tail or ""))
        size = self.MAX_INFIX_CHARS
        middles: list[tuple[type[Table], str]] = [
            (InfixTable, middle[max(0, min(start, len(middle) - size)) :][:size])
            for middle in key.middles
            for start in range(0, min(len(middle), 20 * size), size)
        ]
        options = [option for option in (*ends, *middles) if option[1]] or ends
        kind, piece = self._filed[key] = min(options, key=self._cost)
        self._pieces.setdefault(kind, kind()).add(piece, key)

    def _cost(self, option: tuple[type[Table], str]) -> tuple[int, bool, int]:
        kind, piece = option
        sharing = len(self._pieces[kind].buckets.get(piece, ())) if kind in self._pieces else 0
        return sharing // self.CROWD, kind is InfixTable, -len(piece)

    def _key_removed(self, key: Wildcard) -> None:
        kind, piece = self._filed.pop(key)
        self._pieces[kind].remove(piece, key)
        if not self._pieces[kind]:
            del self._pieces[kind]

    def find(self, leaf: str, found: Found) -> None:
        wildcards: set[Wildcard] = set()
        for table in self._pieces.values():
            table.find(leaf, wildcards)
        for wildcard in wildcards:
            if wildcard.accepts(leaf):
                found |= self.buckets[wildcard]


class CidrTable(SizedTable):
    """Keyed by (host bits, network)."""

    def _size(self, key: tuple[int, int]) -> float:
        return key[0]

    def find(self, leaf: str, found: Found) -> None:
        if (address := address_number(leaf)) is not None:
            for host_bits in self.sizes:
                if bucket := self.buckets.get((host_bits, address >> host_bits)):
                    found |= bucket
