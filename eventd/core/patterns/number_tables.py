"""The tables for `numeric`."""

import heapq
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any

from eventd.core.patterns.codegen import FunctionBuilder
from eventd.core.patterns.model import NUMBERS, Numeric
from eventd.core.patterns.tables import Items, SizedTable, Table


class RangeTable(SizedTable):
    """Files a range in the one or two cells it touches, on a grid just coarser than it is wide.

    130 to 190 is 60 wide, so its grid has cells of 64, and it touches cell 2 only (128 to 192).
    A look-up of 150 tries one cell of each grid in use: here, 150 // 64.
    """

    leaf_types = NUMBERS
    MAX_BOUND = 1e300  # Keeps widths and cell sizes finite.

    def add(self, key: Numeric, item: Any) -> None:
        for cell in self._cells(key):
            super().add(cell, (key.low, key.high, item))

    def remove(self, key: Numeric, item: Any) -> None:
        for cell in self._cells(key):
            super().remove(cell, (key.low, key.high, item))

    @staticmethod
    def _cells(span: Numeric) -> set[tuple[float, float]]:
        # No finer than 2**-40 of the bounds, so that dividing by the size is exact.
        width = max(span.high - span.low, abs(span.low) * 2.0**-40)
        exponent = math.frexp(width)[1]
        size = 2 ** (exponent + exponent % 2)  # Powers of four: half as many grids.
        return {(size, int(span.low // size)), (size, int(span.high // size))}

    def find(self, leaf: float, found: Items) -> int:
        tried = 0
        try:
            for size, cells in self.shelves:
                if (cell := leaf // size) in cells:
                    tried += len(cells[cell])
                    for low, high, item in cells[cell]:
                        if low <= leaf <= high:
                            found.append(item)
        except OverflowError:
            pass  # An integer too large for a double lies in no range.
        return tried // 2

    def write_find(self, code: FunctionBuilder, leaf: str) -> None:
        with code.block("try"):
            for size, cells in self.each_shelf(code):
                with (
                    code.block(f"if (cell := {leaf} // {size}) in {cells}"),
                    code.block(f"for low, high, item in {cells}[cell]"),
                ):
                    code.line(f"if low <= {leaf} <= high: found.append(item)")
        code.line("except OverflowError: pass")


class AtLeastTable(Table):
    """Keyed by the lowest number accepted."""

    leaf_types = NUMBERS

    def __init__(self) -> None:
        super().__init__()
        self._bounds: list[float] = []

    def add(self, key: float, item: Any) -> None:
        if key not in self.buckets:
            self._bounds.insert(bisect_left(self._bounds, key), key)
        super().add(key, item)

    def remove(self, key: float, item: Any) -> None:
        super().remove(key, item)
        if key not in self.buckets:
            del self._bounds[bisect_left(self._bounds, key)]

    def find(self, leaf: float, found: Items) -> None:
        if leaf >= self._bounds[0]:  # Also false for NaN, which bisection would misplace.
            for bound in self._bounds[: bisect_right(self._bounds, leaf)]:
                found += self.buckets[bound]

    def find_each(self, leaves: list[float], found: set[Any], room: int) -> int:
        return super().find_each(heapq.nlargest(1, _without_nan(leaves)), found, room)


class AtMostTable(AtLeastTable):
    """Keyed by the highest number accepted, negated."""

    def find(self, leaf: float, found: Items) -> None:
        super().find(-leaf, found)

    def find_each(self, leaves: list[float], found: set[Any], room: int) -> int:
        return super().find_each(heapq.nsmallest(1, _without_nan(leaves)), found, room)


def _without_nan(numbers: list[float]) -> Iterator[float]:
    return (number for number in numbers if number == number)
