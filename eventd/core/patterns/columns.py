"""An event turned on its side: for each way down through its keys, all the values there.

    {"v": [{"a": 5}, {"b": 6}, {"a": 7}]}

has a column for `v`, with objects at places 0, 1 and 2, and below it one for `a`, with leaves at
0 and 2. A value keeps the place of the object that holds it, so two fields are in one element
when they have one place. Only a column that has arrays numbers its places afresh.
"""

from collections.abc import Collection
from typing import Any

from eventd.core.patterns import effort
from eventd.core.patterns.bits import BITS_PER_WORK, Runs, bits_in_steps
from eventd.core.patterns.effort import Work, chunks
from eventd.core.patterns.model import Condition
from eventd.core.patterns.sorted_leaves import SortedLeaves

MAX_SORTED_LEAVES = 16_384
COLUMN_WORK = 40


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
        self._members: dict[str, list[Any]] | None = None  # Each key's places and values in turn.
        self._children: dict[str, Column] = {}
        self._sorted: list[SortedLeaves] = []

    @staticmethod
    def of(event: dict[str, Any]) -> "Column":
        root = Column(None)
        root._objects, root._object_places = [event], [0]
        return root

    def keys(self) -> Work[Collection[str]]:
        """Those of all the objects here."""
        if self._members is None:
            members: dict[str, list[Any]] = {}
            count, size = 0, effort.CHUNK_VALUES
            for place, holder in zip(self._object_places, self._objects, strict=True):
                for key, value in holder.items():
                    if key in members:
                        members[key] += place, value
                    else:
                        members[key] = [place, value]
                        if "." in key:
                            self.dotted_keys.append(key)
                    count += 2
                    if count >= size:
                        yield count
                        count = 0
            self._members = members
            yield count
        return self._members

    def child(self, key: str) -> Work["Column"]:
        """The column under one of `keys`."""
        if key not in self._children:
            assert self._members
            column = self._children[key] = Column(self)
            yield from column._fill(self._members[key][::2], self._members[key][1::2])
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

    def _fill(self, places: list[int], values: list[Any]) -> Work[None]:
        yield COLUMN_WORK + len(values) // 4
        if list in map(type, values):
            places, values = yield from _open_arrays(places, values)
            self.runs, self.in_array = Runs((yield from bits_in_steps(places))), True
        for chunk in chunks(len(values)):
            for place, value in zip(places[chunk], values[chunk], strict=True):
                if not isinstance(value, dict):
                    self.leaves.append(value)
                    self._leaf_places.append(place)
                elif value:  # An empty object holds nothing.
                    self._objects.append(value)
                    self._object_places.append(place)
            yield min(len(values), effort.CHUNK_VALUES)
        self.leaf_bits = yield from bits_in_steps(self._leaf_places)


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
