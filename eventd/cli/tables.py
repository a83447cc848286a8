"""Find a CSV file's header and cut the rest into rows. A broken row costs only itself."""

import csv
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

MAX_ROW_LINES = 1000
MAX_CELL_CHARS = 16 * 1024**2

_DELIMITERS = ",;\t|"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\s]*', re.IGNORECASE)
_JSON_KEY = re.compile(r'(?<!")"\s*:')  # In a CSV cell, the quote would be doubled.


class Header(NamedTuple):
    delimiter: str
    cells: list[str]
    line: int
    row: int  # A spreadsheet hides a `sep=` line, and so does not count it.


class Row(NamedTuple):
    line: int
    number: int
    cells: list[str]
    problem: str | None = None


def column_key(heading: str) -> str:
    """`Detail Type`, `detail-type` and `DETAIL_TYPE` are one column."""
    return re.sub(r"[\W_]+", "", heading).casefold()


def looks_like_a_row(line: str) -> bool:
    if line.lstrip().startswith(("{", "[")) or _JSON_KEY.search(line):
        return False
    return any(mark in line.strip() for mark in _DELIMITERS) or line.lower().startswith("sep=")


def is_header(cells: list[str], required: Collection[str]) -> bool:
    text = "".join(cells).casefold()  # Every row is asked, so the cheap test comes first.
    return all(key in text for key in required) and set(required) <= set(map(column_key, cells))


def header_ending(lines: list[str], required: Collection[str]) -> Header | None:
    """The last of a file's first lines, if it names the required columns."""
    declared = _SEPARATOR_LINE.fullmatch(lines[0])
    for delimiter in (declared[1] if declared else "") + _DELIMITERS:
        try:
            cells = _cells(lines[-1:], delimiter)
        except (csv.Error, ValueError):  # Later Pythons refuse a space or a quote as a delimiter.
            continue
        if is_header(cells, required):
            return Header(delimiter, cells, len(lines), len(lines) - bool(declared))
    return None


def rows(header: Header, lines: Iterator[str]) -> Iterator[Row]:
    """Those that follow the header and are not blank."""
    csv.field_size_limit(MAX_CELL_CHARS)
    unread: deque[str] = deque()
    taken: list[str] = []

    def next_lines() -> Iterator[str]:
        while len(taken) < MAX_ROW_LINES:
            if (text := unread.popleft() if unread else next(lines, None)) is None:
                return
            taken.append(text)
            yield text + "\n"

    line, number = header.line + 1, header.row + 1
    while True:
        try:
            row = Row(line, number, _cells(next_lines(), header.delimiter))
        except csv.Error as error:
            row = Row(line, number, [], _reworded(error))
            unread.extendleft(reversed(taken[1:]))  # An open quote has swallowed the rows below.
            del taken[1:]
        if not taken:
            return
        if row.problem or any(row.cells):
            yield row
        line, number = line + len(taken), number + 1
        taken.clear()


def _cells(lines: Iterable[str], delimiter: str) -> list[str]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    return [cell.strip() for cell in next(reader, [])]


def _reworded(error: csv.Error) -> str:
    if "field limit" in str(error):
        return f"a cell is longer than the limit of {MAX_CELL_CHARS:,} characters"
    return 'a quoted cell does not end at its closing quote; inside one, write each " twice'
