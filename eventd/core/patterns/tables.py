"""Look-up tables: given a leaf, each finds the items filed under the operators that accept it.

Filing or withdrawing an item leaves the others as they are.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from eventd.core.patterns import effort
from eventd.core.patterns.codegen import FunctionBuilder
from eventd.core.patterns.effort import Overrun, tries
from eventd.core.patterns.model import LEAF_TYPES, exact_key

Items = list[Any]
Buckets = dict[Any, tuple[Any, ...] | Items]
MAX_TUPLE_ITEMS = 16  # A tuple is one fetch from memory fewer than a list, but is copied to grow.
MAX_UNROLLED_SHELVES = 3
MAX_SCANNED_CHARS = 2**21  # In one look-up, counted again for each key that reads them.


def _new_buckets() -> Buckets:
    """Once it has had a key that is not a string, CPython keeps each key's hash in the table.

    A look-up that misses, as most do, then fetches no key from memory.
    """
    buckets: Buckets = {None: ()}
    del buckets[None]
    return buckets


def _put(buckets: Buckets, key: Any, item: Any) -> None:
    bucket = buckets.get(key, ())
    if isinstance(bucket, list):
        bucket.append(item)
    else:
        buckets[key] = (*bucket, item) if len(bucket) < MAX_TUPLE_ITEMS else [*bucket, item]


def _take(buckets: Buckets, key: Any, item: Any) -> None:
    bucket = buckets[key]
    rest = bucket if isinstance(bucket, list) else list(bucket)
    rest.remove(item)
    if rest:
        buckets[key] = rest if len(rest) > MAX_TUPLE_ITEMS else tuple(rest)
    else:
        del buckets[key]


class Table(ABC):
    """Items by key. An empty table is false."""

    leaf_types: ClassVar[frozenset[type]] = frozenset({str})  # All that `find` may be given.

    def __init__(self) -> None:
        self.buckets = _new_buckets()

    def __bool__(self) -> bool:
        return bool(self.buckets)

    def add(self, key: Any, item: Any) -> None:
        _put(self.buckets, key, item)

    def remove(self, key: Any, item: Any) -> None:
        _take(self.buckets, key, item)

    def items_of(self, key: Any) -> Sequence[Any]:
        return self.buckets.get(key, ())

    @abstractmethod
    def find(self, leaf: Any, found: Items) -> int | None:
        """Append the items of every key that accepts `leaf`.

        A table that tries keys one by one returns the work that took.
        """

    def find_work(self) -> int:
        """The work of a `find`, apart from what it appends and returns."""
        return 2

    def start_work(self) -> int:
        """The work of a `find_each` that it does not take from its room."""
        return 0

    def find_each(self, leaves: list[Any], found: set[Any], room: int) -> int:
        """Add the items that any of the leaves finds, and return the room left."""
        work = self.find_work()
        for leaf in leaves:
            items: Items = []
            room -= work + (self.find(leaf, items) or 0) + len(items) // 4
            if room < 0:
                raise Overrun
            found.update(items)
        return room

    def write_find(self, code: FunctionBuilder, leaf: str) -> None:
        """`find` as generated code, for a string or number. Short ones are written out in full."""
        code.line(f"{code.bind(self.find)}({leaf}, found)")

    def shape(self) -> object:
        """Whatever `write_find` depends on. When this changes, the code is written again."""
        return None


class ExactTable(Table):
    leaf_types = LEAF_TYPES

    def find(self, leaf: Any, found: Items) -> None:
        found += self.buckets.get(exact_key(leaf), ())

    def write_find(self, code: FunctionBuilder, leaf: str) -> None:
        buckets = code.bind(self.buckets)
        code.line(f"if {leaf} in {buckets}: found += {buckets}[{leaf}]")


class ScanTable(Table):
    """Tries every operator. It holds those that accept most leaves, so little is wasted."""

    leaf_types = LEAF_TYPES

    def __init__(self) -> None:
        super().__init__()
        self._tries = 0  # Of every key together.

    def add(self, key: Any, item: Any) -> None:
        if key not in self.buckets:
            self._tries += tries((key,))
        super().add(key, item)

    def remove(self, key: Any, item: Any) -> None:
        super().remove(key, item)
        if key not in self.buckets:
            self._tries -= tries((key,))

    def find(self, leaf: Any, found: Items) -> None:
        if self._tries > len(self.buckets) and self._is_slow(leaf):
            raise Overrun
        for operator, bucket in self.buckets.items():
            if operator.accepts(leaf):
                found += bucket

    def find_each(self, leaves: list[Any], found: set[Any], room: int) -> int:
        if self._tries > len(self.buckets) and any(map(self._is_slow, leaves)):
            raise Overrun
        waiting = list(self.buckets)
        for number, leaf in enumerate(leaves):
            # The first leaf is free, as it is outside an array, and leaves few operators waiting.
            room -= tries(tuple(waiting)) if number else 0
            if room < 0:
                raise Overrun
            refusing = []
            for operator in waiting:
                if operator.accepts(leaf):
                    found.update(self.buckets[operator])
                else:
                    refusing.append(operator)
            if not (waiting := refusing):
                break
        return room

    def start_work(self) -> int:
        return self._tries

    def _is_slow(self, leaf: Any) -> bool:
        """Whether the operators inside `anything-but` are too many for this leaf."""
        inner, chars = self._tries - len(self.buckets), len(leaf) if type(leaf) is str else 0
        return inner > effort.STEP_WORK or inner * chars > MAX_SCANNED_CHARS


class SizedTable(Table):
    """Keys come in a few sizes, and a look-up cuts the leaf to each size in turn."""

    def __init__(self) -> None:
        super().__init__()
        self._sizes: list[float] = []
        # For each size: the cut, and buckets by piece.
        self.shelves: list[tuple[Any, Buckets]] = []

    def find_work(self) -> int:
        return 2 + len(self.shelves)

    def shape(self) -> object:
        return self._sizes[: MAX_UNROLLED_SHELVES + 1]

    def each_shelf(self, code: FunctionBuilder) -> Iterator[tuple[str, str]]:
        """Names for a cut and its buckets, for each time that a look-up is to be written out."""
        if len(self.shelves) <= MAX_UNROLLED_SHELVES:
            yield from ((code.bind(cut), code.bind(buckets)) for cut, buckets in self.shelves)
        else:
            with code.block(f"for cut, buckets in {code.bind(self.shelves)}"):
                yield "cut", "buckets"

    def _split(self, key: Any) -> tuple[float, Any]:
        """A key's size, and the piece of a leaf that finds it. By default it is that pair."""
        size, piece = key
        return size, piece

    def _cut(self, size: Any) -> Any:
        return size

    def __bool__(self) -> bool:
        return bool(self.shelves)

    def _shelf(self, size: float) -> int | None:
        place = bisect_left(self._sizes, size)
        return place if self._sizes[place : place + 1] == [size] else None

    def add(self, key: Any, item: Any) -> None:
        size, piece = self._split(key)
        if (place := self._shelf(size)) is None:
            place = bisect_left(self._sizes, size)
            self._sizes.insert(place, size)
            self.shelves.insert(place, (self._cut(size), _new_buckets()))
        _put(self.shelves[place][1], piece, item)

    def remove(self, key: Any, item: Any) -> None:
        size, piece = self._split(key)
        place = bisect_left(self._sizes, size)
        _take(self.shelves[place][1], piece, item)
        if not self.shelves[place][1]:
            del self._sizes[place], self.shelves[place]

    def items_of(self, key: Any) -> Sequence[Any]:
        size, piece = self._split(key)
        place = self._shelf(size)
        return () if place is None else self.shelves[place][1].get(piece, ())
