"""A spreadsheet's rows, as the lines of JSON that `schedule import` sends."""

import difflib
import re
from collections.abc import Callable, Iterator
from itertools import chain, zip_longest
from typing import Any

import msgspec
from msgspec import Raw

from eventd.cli import tables
from eventd.cli.records import NOT_UTF8, Record, TableFormat
from eventd.core.rawjson import skim
from eventd.core.units import shorten

# A spreadsheet saves TRUE and FALSE in its own language.
_TRUE = "true yes y 1 wahr vrai verdadero verdadeiro vero waar sant sann sand prawda"
_FALSE = "false no n 0 falsch faux falso onwaar falskt usann falsk fałsz"
_BOOLEANS = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)
_REQUIRED = ("name", "expression")
_EVENT_PARTS = ("source", "detail-type", "detail")


def _boolean(cell: str) -> bool:
    if cell.lower() not in _BOOLEANS:
        raise ValueError(f"write TRUE or FALSE, not {shorten(cell)!r}")
    return _BOOLEANS[cell.lower()]


def _json(cell: str) -> Raw:
    try:
        return skim(cell)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{shorten(cell)!r} is not valid JSON: {error}") from None


def _targets(cell: str) -> Raw | list[str]:
    return _json(cell) if cell.startswith("[") else re.findall(r"[^\s,;|]+", cell)


_COLUMNS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("name", "expression", "group", "timezone", "start", "end", "bus"), str),
    **dict.fromkeys(("window", "max_late", "source", "detail-type"), str),
    **dict.fromkeys(("missed", "state"), str.lower),
    **dict.fromkeys(("enabled", "delete_after_completion"), _boolean),
    **dict.fromkeys(("event", "detail", "routes", "aws"), _json),
    "targets": _targets,
}
_BY_HEADING = {tables.column_key(key): key for key in _COLUMNS} | {"target": "targets"}
_NOTES = "#"
_BY_HEADING |= {
    word + plural: _NOTES
    for word in ("note", "comment", "remark", "description", "next", "owner", "zonerule")
    for plural in ("", "s")
}


def _records(file: str, header: tables.Header, lines: Iterator[str]) -> Iterator[Record]:
    keys: list[str] = []
    first = tables.Row(header.line, header.row, header.cells)
    for row in chain([first], tables.rows(header, lines)):
        if tables.is_header(row.cells, _REQUIRED):  # Files may be joined, each with its own.
            try:
                keys = _keys(row.cells)
            except ValueError as error:
                yield Record(file, row.line, b"", f"{error}; no row below was read", row.number)
                return
            continue
        text, problem = b"", row.problem
        try:
            text = b"" if problem else _line(keys, row.cells)
        except UnicodeError:
            problem = f'{NOT_UTF8} (in Excel, "CSV UTF-8")'
        except ValueError as error:
            problem = str(error)
        yield Record(file, row.line, text, problem, row.number)


def _keys(headings: list[str]) -> list[str]:
    """A misspelt heading would change every schedule, so an unknown one refuses the file."""
    keys: list[str] = []
    for heading in headings:
        if not heading or heading.startswith(_NOTES):
            keys.append(heading[:1])
            continue
        spelling = tables.column_key(heading[:256])
        if (key := _BY_HEADING.get(spelling)) is None:
            close = difflib.get_close_matches(spelling, _COLUMNS, n=1, cutoff=0.75)
            fix = f"write {close[0]}" if close else "remove it"
            raise ValueError(
                f"unknown column {shorten(heading)!r}; {fix}, or put {_NOTES} before its heading"
            )
        if key in keys and key != _NOTES:
            raise ValueError(f"there are two columns for {key}")
        keys.append(key)
    return keys


def _line(keys: list[str], cells: list[str]) -> bytes:
    for number, (key, cell) in enumerate(zip_longest(keys, cells), start=1):
        if cell and not key:
            raise ValueError(
                f"cell {number}, {shorten(cell)!r}, has no heading; "
                "a cell that holds the separator needs double quotes around it"
            )
    table: dict[str, Any] = {}
    for key, cell in zip(keys, cells, strict=False):
        if not cell or key == _NOTES:
            continue
        cell.encode()  # Bytes that are not UTF-8 have come through as surrogates.
        try:
            table[key] = _COLUMNS[key](cell)
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None
    if parts := {key: table.pop(key) for key in _EVENT_PARTS if key in table}:
        if "event" in table:
            raise ValueError("give event, or source and detail-type, not both")
        table["event"] = parts | {"detail": parts.get("detail", {})}
    return msgspec.json.encode(table)


SCHEDULE_TABLE = TableFormat(_REQUIRED, _records)
