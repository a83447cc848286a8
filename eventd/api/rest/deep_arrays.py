"""Splitting an array that is too deep for the decoder, which recurses even to skip a value."""

import re

from eventd.core.errors import ControlError
from eventd.runtime.turns import Slices

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_next_bracket = re.compile(rb'(?:%s|[^"\[\]{}]++)*+(.)' % _STRING, re.DOTALL).match
_next_bracket_or_comma = re.compile(rb'(?:%s|[^"\[\]{},]++)*+(.)' % _STRING, re.DOTALL).match


async def split(array: bytes, most: int) -> list[bytes]:
    """The text of its first items, unchecked. Raises ControlError unless its brackets balance."""
    items: list[bytes] = []
    start, place, depth, slices = 1, 1, 0, Slices()
    while len(items) < most:
        found = (_next_bracket if depth else _next_bracket_or_comma)(array, place)
        if found is None or (mark := found[1]) == b'"':
            break
        place = found.end()
        if mark in b"[{":
            depth += 1
        elif depth:
            depth -= 1
        else:
            items.append(array[start : place - 1].strip())
            if mark == b"]" and place == len(array):
                return items
            if mark != b",":
                break
            start = place
        await slices.pause()
    else:
        return items
    raise ControlError("the body is nested too deeply, and is not a whole array")
