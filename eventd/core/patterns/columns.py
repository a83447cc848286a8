"""An event turned on its side: for each way down through its keys, all the values there.

    {"v": [{"a": 5}, {"b": 6}, {"a": 7}]}

has a column for `v`, with objects at places 0, 1 and 2, and below it one for `a`, with leaves at
0 and 2. A value keeps the place of the object that holds it, so two fields are in one element
when they have one place. Only a column that has arrays numbers its places afresh.
"""

from collections import defaultdict
from collections.abc import Collection
from itertools import chain, compress, islice, repeat
from operator import itemgetter
from typing import Any

from eventd.core.patterns import effort
from eventd.core.patterns.bits import BITS_PER_WORK, Runs, bits_in_steps
from eventd.core.patterns.effort import Work, chunks
from eventd.core.patterns.model import LEAF_TYPES, Condition
from eventd.core.patterns.sorted_leaves import SortedLeaves

MAX_SORTED_LEAVES = 16_384
COLUMN_WORK = 40
MAX_COMMON_KEYS = 32  # With no more, a pass over the objects for each key beats grouping them all.


class Column:
    """Each part is worked out when first asked for, and then kept."""

    def __init__(self, parent: "Column | None") -> None:
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.in_array: bool = parent.in_array if parent else False
        self.runs: Runs | None = None  # If it has arrays: the way back to the parent's places.
        self.leaves: list[Any] = []
        self.leaf_bits = 0
        self.dotted_keys: list[str] = []  # Known once `keys` has been called.
        self._leaf_places: list[int] = []
        self._objects: list[dict[str, Any]] = []
        self._object_places: list[int] = []
        self._keys: Collection[str] | None = None
        self._members: dict[
            str, list[Any]
        ] = {}  # If grouped: each key's places and values in turn.
        self._children: dict[str, Column] = {}
        self._sorted: list[SortedLeaves] = []

    @staticmethod
    def of(event: dict[str, Any]) -> "Column":
        root = Column(None)
        root._objects, root._object_places = [event], [0]
        return root

    def keys(self) -> Work[Collection[str]]:
        """Those of all the objects here."""
        if self._keys is None:
            keys: set[str] = set()
            mentions = chain.from_iterable(self._objects)
            while len(keys) <= MAX_COMMON_KEYS and (
                some := list(islice(mentions, effort.CHUNK_VALUES))
            ):
                keys.update(some)
                yield len(some) // 2
            if len(keys) > MAX_COMMON_KEYS:
                yield from self._group_members()
            self._keys = self._members or keys
            distinct = iter(self._keys)
            while some := list(islice(distinct, effort.CHUNK_VALUES)):
                self.dotted_keys += [key for key in some if "." in key]
                yield len(some)
        return self._keys

    def child(self, key: str) -> Work["Column"]:
        """The column under one of `keys`."""
        if key not in self._children:
            if self._members:
                places, values = self._members[key][::2], self._members[key][1::2]
            else:
                places, values = [], []
                for chunk in chunks(len(self._objects)):
                    objects = self._objects[chunk]
                    has_key = list(map(dict.__contains__, objects, repeat(key)))
                    places += compress(self._object_places[chunk], has_key)
                    values += map(itemgetter(key), compress(objects, has_key))
                    yield len(objects)
            column = self._children[key] = Column(self)
            yield from column._fill(places, values)
        return self._children[key]

    def accepted(self, condition: Condition) -> Work[int]:
        """The places of the leaves that a condition accepts."""
        if not self._sorted:
            for start in range(0, len(self.leaves), MAX_SORTED_LEAVES):
                part = slice(start, start + MAX_SORTED_LEAVES)
                leaves = self.leaves[part]
                self._sorted.append(SortedLeaves(leaves, self._leaf_places[part], self.leaf_bits))
                yield len(leaves)
        bits = 0
        for block in self._sorted:
            bits |= (yield from block.accepted(condition)) << block.first
            yield 10 + 2 * block.first // BITS_PER_WORK
        return bits

    def _group_members(self) -> Work[None]:
        members: dict[str, list[Any]] = defaultdict(list)
        count, chunk_size = 0, effort.CHUNK_VALUES
        for place, holder in zip(self._object_places, self._objects, strict=True):
            for key in holder:
                members[key] += place, holder[key]
                count += 3
                if count >= chunk_size:
                    yield count
                    count = 0
        self._members = members
        yield count

    def _fill(self, places: list[int], values: list[Any]) -> Work[None]:
        yield COLUMN_WORK
        for chunk in chunks(len(values)):
            yield min(len(values), effort.CHUNK_VALUES) // 4
            if list in map(type, values[chunk]):
                places, values = yield from _open_arrays(places, values)
                self.runs, self.in_array = Runs((yield from bits_in_steps(places))), True
                break
        for chunk in chunks(len(values)):
            self._sort_out(places[chunk], values[chunk])
            yield min(len(values), effort.CHUNK_VALUES)
        self.leaf_bits = yield from bits_in_steps(self._leaf_places)

    def _sort_out(self, places: list[int], values: list[Any]) -> None:
        types = set(map(type, values))
        if types <= LEAF_TYPES:
            self.leaves += values
            self._leaf_places += places
        elif types == {dict}:  # An empty object holds nothing, so it is left out.
            self._objects += filter(None, values)
            self._object_places += compress(places, values)
        else:
            for place, value in zip(places, values, strict=True):
                if not isinstance(value, dict):
                    self.leaves.append(value)
                    self._leaf_places.append(place)
                elif value:
                    self._objects.append(value)
                    self._object_places.append(place)


def _open_arrays(holders: list[int], values: list[Any]) -> Work[tuple[list[int], list[Any]]]:
    """Every element at any depth, in no fixed order, at the places that `Runs` expects."""
    places: list[int] = []
    items: list[Any] = []
    count, size = 0, effort.CHUNK_VALUES
    for holder, value in zip(holders, values, strict=True):
        arrays = [value if type(value) is list else [value]]
        for array in arrays:
            for start in range(0, len(array) or 1, size):
                part = array[start : start + size]
                count += 8 + len(part)
                if list in map(type, part):
                    arrays += [item for item in part if type(item) is list and item]
                    part = [item for item in part if type(item) is not list]
                first = holder + len(items)
                places += range(first, first + len(part))
                items += part
                if count >= size:
                    yield count
                    count = 0
    yield count
    return places, items
