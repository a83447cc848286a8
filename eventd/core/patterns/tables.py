"""Look-up tables: given a leaf, each finds the items filed under the operators that accept it.

Filing or withdrawing an item leaves the others as they are.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import Counter
from typing import Any, ClassVar

from eventd.core.patterns.model import exact_key

Found = set[Any]
LEAF_TYPES: frozenset[type] = frozenset({str, int, float, bool, type(None)})


class Table(ABC):
    """Sets of items by key. An empty table is false."""

    leaf_types: ClassVar[frozenset[type]] = frozenset({str})  # All that `find` may be given.

    def __init__(self) -> None:
        self.buckets: dict[Any, Found] = {}

    def __bool__(self) -> bool:
        return bool(self.buckets)

    def add(self, key: Any, item: Any) -> None:
        if key not in self.buckets:
            self.buckets[key] = set()
            self._key_added(key)
        self.buckets[key].add(item)

    def remove(self, key: Any, item: Any) -> None:
        self.buckets[key].remove(item)
        if not self.buckets[key]:
            del self.buckets[key]
            self._key_removed(key)

    @abstractmethod
    def find(self, leaf: Any, found: Found) -> None: ...

    def find_each(self, leaves: list[Any], found: Found) -> None:
        for leaf in leaves:
            self.find(leaf, found)

    def _key_added(self, key: Any) -> None:  # noqa: B027 (optional)
        pass

    def _key_removed(self, key: Any) -> None:  # noqa: B027 (optional)
        pass


class ExactTable(Table):
    leaf_types = LEAF_TYPES

    def find(self, leaf: Any, found: Found) -> None:
        if bucket := self.buckets.get(exact_key(leaf)):
            found |= bucket


class ScanTable(Table):
    """Tries every operator. It holds those that accept most leaves, so little is wasted."""

    leaf_types = LEAF_TYPES

    def find(self, leaf: Any, found: Found) -> None:
        for operator, bucket in self.buckets.items():
            if operator.accepts(leaf):
                found |= bucket

    def find_each(self, leaves: list[Any], found: Found) -> None:
        for operator, bucket in self.buckets.items():
            if any(map(operator.accepts, leaves)):
                found |= bucket


class SizedTable(Table):
    """Keys come in a few sizes, and a look-up cuts the leaf to each size in turn."""

    def __init__(self) -> None:
        super().__init__()
        self._keys_by_size: Counter[float] = Counter()
        self.sizes: list[Any] = []

    def _size(self, key: Any) -> float:
        return len(key)

    def _key_added(self, key: Any) -> None:
        size = self._size(key)
        self._keys_by_size[size] += 1
        if self._keys_by_size[size] == 1:
            self.sizes.insert(bisect_left(self.sizes, size), size)

    def _key_removed(self, key: Any) -> None:
        size = self._size(key)
        self._keys_by_size[size] -= 1
        if not self._keys_by_size[size]:
            del self._keys_by_size[size], self.sizes[bisect_left(self.sizes, size)]
