"""Finds which of many leaves a condition accepts, without trying each.

Sorted in the right way, the leaves that an operator accepts lie together: by value for a number,
by text for a prefix, by reversed text for a suffix. Each order is made once, on first use.
"""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import cached_property
from itertools import accumulate, compress
from typing import Any

from eventd.core.patterns.bits import BITS_PER_WORK, bits_at
from eventd.core.patterns.effort import Work
from eventd.core.patterns.model import (
    NUMBERS,
    AnythingBut,
    Cidr,
    Condition,
    Exists,
    IgnoreCase,
    Numeric,
    Operator,
    Prefix,
    Suffix,
    Wildcard,
    address_number,
    exact_key,
)

STRIDE = 64  # An order keeps the set of its first 64 leaves, of its first 128, and so on.
LOOK_UP_WORK = 40
CHARS_PER_WORK = 100
MAX_COUNTED_MIDDLES = 4
SEARCH_WORK = 8  # Of finding a string by a piece of it, where trying it is one.
TRIED_KEYS = 512  # Between two reports of work.

View = Callable[[Any], Any]  # What a leaf is sorted by, or None to leave it out.


def _number(leaf: Any) -> Any:
    return leaf if type(leaf) in NUMBERS and leaf == leaf else None  # NaN has no place in an order.


def _text(leaf: Any) -> str | None:
    return leaf if type(leaf) is str else None


def _backwards(leaf: Any) -> str | None:
    return leaf[::-1] if type(leaf) is str else None


def _folded(leaf: Any) -> str | None:
    return leaf.casefold() if type(leaf) is str else None


def _folded_backwards(leaf: Any) -> str | None:
    return leaf.casefold()[::-1] if type(leaf) is str else None


def _length(leaf: Any) -> int | None:
    return len(leaf) if type(leaf) is str else None


def _address(leaf: Any) -> int | None:
    return address_number(leaf) if type(leaf) is str else None


def _constant(leaf: Any) -> str | None:
    return repr(leaf) if leaf is None or type(leaf) is bool else None


class _Order:
    def __init__(self, view: View, leaves: list[Any], places: list[int]) -> None:
        keys = list(map(view, leaves))
        ranked = [number for number, key in enumerate(keys) if key is not None]
        ranked.sort(key=keys.__getitem__)
        self.keys = [keys[number] for number in ranked]
        self.places = [places[number] for number in ranked]
        self.width = places[-1] + 1

    def between(self, low: Any, high: Any) -> int:
        return self.bits(bisect_left(self.keys, low), bisect_right(self.keys, high))

    def starting_with(self, text: str) -> tuple[int, int]:
        start, size = bisect_left(self.keys, text), len(text)
        if start == len(self.keys) or not self.keys[start].startswith(text):
            return start, start
        return start, bisect_right(self.keys, text, start, key=lambda key: key[:size])

    def bits(self, start: int, end: int) -> int:
        if end - start <= 2 * STRIDE:
            return bits_at(self.places[start:end], self.width) if start < end else 0
        ragged = self.places[start - start % STRIDE : start] + self.places[end - end % STRIDE : end]
        whole = self._firsts[start // STRIDE] ^ self._firsts[end // STRIDE]
        return whole ^ bits_at(ragged, self.width)

    @cached_property
    def _firsts(self) -> list[int]:
        firsts = [0]
        for start in range(0, len(self.places), STRIDE):
            firsts.append(firsts[-1] | bits_at(self.places[start : start + STRIDE], self.width))
        return firsts

    @cached_property
    def joined(self) -> tuple[str, list[int]]:
        """The keys as one text to search, and where each starts in it."""
        return "".join(self.keys), list(accumulate(map(len, self.keys), initial=0))


class SortedLeaves:
    """As many leaves as can be sorted in one step. Answers are bits, counted from `first`."""

    def __init__(self, leaves: list[Any], places: list[int], bits: int) -> None:
        self.first = first = places[0]
        self._leaves = leaves
        self._places = [place - first for place in places] if first else places
        self._all = bits >> first & (2 << self._places[-1]) - 1
        self._look_up_work = LOOK_UP_WORK + 8 * self._places[-1] // BITS_PER_WORK
        self._orders: dict[View, _Order] = {}

    def accepted(self, choice: Condition | AnythingBut) -> Work[int]:
        """The leaves that equal one of the values or pass one of the operators."""
        bits = 0
        if len(choice.values) * LOOK_UP_WORK > len(self._leaves):
            pairs = zip(self._leaves, self._places, strict=True)
            places = [place for leaf, place in pairs if exact_key(leaf) in choice.values]
            bits = bits_at(places, self._places[-1])
            yield len(self._leaves)
        else:
            for value in choice.values:
                bits |= yield from self._equal_to(value)
        for operator in choice.operators:
            if bits == self._all:
                break
            bits |= yield from self._passing(operator)
        return bits

    def _order(self, view: View) -> Work[_Order]:
        if view not in self._orders:
            self._orders[view] = _Order(view, self._leaves, self._places)
            yield 4 * len(self._leaves)
        yield self._look_up_work
        return self._orders[view]

    def _equal_to(self, value: Any) -> Work[int]:
        leaf = value[0] if type(value) is tuple else value
        view = _text if type(leaf) is str else _number if type(leaf) in NUMBERS else _constant
        return (yield from self._order(view)).between(view(leaf), view(leaf))

    def _starting_with(self, view: View, text: str) -> Work[int]:
        order = yield from self._order(view)
        return order.bits(*order.starting_with(text))

    def _passing(self, operator: Operator) -> Work[int]:
        match operator:
            case Numeric(low, high):
                return (yield from self._order(_number)).between(low, high)
            case AnythingBut():
                return self._all ^ (yield from self.accepted(operator))
            case Exists():
                return self._all
            case Prefix(text):
                return (yield from self._starting_with(_text, text))
            case Suffix(text):
                return (yield from self._starting_with(_backwards, text[::-1]))
            case IgnoreCase(Prefix(text)):
                return (yield from self._starting_with(_folded, text))
            case IgnoreCase(Suffix(text)):
                return (yield from self._starting_with(_folded_backwards, text[::-1]))
            case IgnoreCase(inner):
                return (yield from self._order(_folded)).between(inner.text, inner.text)
            case Cidr(host_bits, network):
                order = yield from self._order(_address)
                return order.between(network << host_bits, (network + 1 << host_bits) - 1)
            case _:
                return (yield from self._fitting(operator))

    def _fitting(self, wildcard: Wildcard) -> Work[int]:
        head, tail = wildcard.head, wildcard.tail
        if tail is None:
            return (yield from self._equal_to(head))
        bits = yield from self._starting_with(_text, head)
        if bits and tail:
            bits &= yield from self._starting_with(_backwards, tail[::-1])
        if bits and wildcard.middles:
            return (yield from self._search(wildcard))
        if bits and head and tail:  # The two may not overlap.
            bits &= (yield from self._order(_length)).between(len(head + tail), float("inf"))
        return bits

    def _search(self, wildcard: Wildcard) -> Work[int]:
        """Try each different string that has the wildcard's head and its rarest middle."""
        order = yield from self._order(_text)
        text, starts = order.joined
        first, last = order.starting_with(wildcard.head)
        start, end = starts[first], starts[last]
        middles = heapq.nlargest(MAX_COUNTED_MIDDLES, wildcard.middles, key=len)
        hits, rarest = min((text.count(middle, start, end), middle) for middle in middles)
        yield len(wildcard.middles) + 2 * len(middles) * (end - start) // CHARS_PER_WORK
        places: list[int] = []
        if hits * SEARCH_WORK > last - first:
            for low in range(first, last, TRIED_KEYS):
                some = slice(low, min(low + TRIED_KEYS, last))
                places += compress(order.places[some], map(wildcard.accepts, order.keys[some]))
                yield (some.stop - low) * (4 + min(len(wildcard.middles), 64))
            return bits_at(places, order.width)
        while hits and (hit := text.find(rarest, start, end)) >= 0:
            first = bisect_right(starts, hit) - 1
            key = order.keys[first]
            last = bisect_right(order.keys, key, first)
            if wildcard.accepts(key):
                places += order.places[bisect_left(order.keys, key, 0, first) : last]
            start = starts[last]
            yield 2 * SEARCH_WORK + last - first + min(len(key), len(wildcard.middles))
        return bits_at(places, order.width)
