"""Users' values and paths as they appear in messages: short, on one line, and printable."""

import json  # orjson cannot show a lone surrogate, NaN or a long integer, nor escape to ASCII.
from decimal import Decimal
from itertools import islice

from eventd.core.patterns.model import Path, PatternError

MAX_SHOWN_CHARS = 60
MAX_SHOWN_PATH_CHARS = 200
MAX_SHOWN_ITEMS = 5


def show(value: object, levels: int = 3) -> str:
    """Any value, as JSON where it is JSON, cut short."""
    if isinstance(value, str):
        return _printable(json.dumps(_shorten(value, MAX_SHOWN_CHARS), ensure_ascii=False))
    if isinstance(value, int) and value.bit_length() > 1024:
        return "a huge number"  # Python refuses to print the largest.
    if type(value) is int or isinstance(value, Decimal):
        return _shorten(str(value), MAX_SHOWN_CHARS)
    if value is None or isinstance(value, int | float):
        return _shorten(json.dumps(value), MAX_SHOWN_CHARS)
    if not isinstance(value, dict | list):
        return f"a Python {type(value).__name__}"
    count = MAX_SHOWN_ITEMS if levels else 0
    if isinstance(value, list):
        items = [show(item, levels - 1) for item in value[:count]]
    else:
        items = [f"{show(k)}: {show(v, levels - 1)}" for k, v in islice(value.items(), count)]
    inside = _shorten(", ".join(items + ["..."] * (len(value) > count)), 2 * MAX_SHOWN_CHARS)
    return f"[{inside}]" if isinstance(value, list) else f"{{{inside}}}"


def show_path(path: Path) -> str:
    return _printable(_shorten(".".join(path), MAX_SHOWN_PATH_CHARS))


def invalid(path: Path, problem: str) -> PatternError:
    return PatternError(f"{show_path(path)}: {problem}" if path else problem)


def _shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "..."


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
