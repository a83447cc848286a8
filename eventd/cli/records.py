"""Cut files and pipes into JSON records without parsing them, so numbers keep their spelling.

A record is a line, a value printed over several lines, or an element of an array or of
`{"Entries": […]}`. A broken one costs only itself: reading goes on with the next. A command that
takes CSV too supplies the way from rows to records.
"""

import codecs
import io
import os
import re
import select
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Raw

from eventd.cli import tables
from eventd.cli.output import Failure
from eventd.core.rawjson import skim

STANDARD_INPUT = Path("-")
MAX_VALUE_BYTES = 256 * 1024**2
READ_BYTES = 256 * 1024
MAX_HEADER_LINE = 50  # Titles and blank rows may come before it.
NOT_UTF8 = "not valid UTF-8; save the file as UTF-8"

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_LIST_START = re.compile(rb'\s*(?:\[|\{\s*"Entries"\s*:)')
_starts_objects = re.compile(rb"\s*(?:\{|\[\s*(?:\{|$))").match  # Not a title like "[Draft]".
_decode_list = msgspec.json.Decoder(list[Raw]).decode


class _Request(msgspec.Struct, rename="pascal", forbid_unknown_fields=True):
    entries: list[Raw]
    endpoint_id: str = ""


class Record(NamedTuple):
    file: str
    line: int
    text: bytes
    problem: str | None = None  # Why it is not JSON, in which case `text` is empty.
    row: int = 0  # In CSV, its number in a spreadsheet.

    @property
    def place(self) -> str:
        if self.row:
            line = "" if self.line == self.row else f" (line {self.line})"
            return f"{self.file}, row {self.row}{line}"
        return f"{self.file}, line {self.line}" if self.line else self.file


class TableFormat(NamedTuple):
    required: tuple[str, ...]  # The columns by which a header is known.
    records: Callable[[str, tables.Header, Iterator[str]], Iterator[Record]]


class RecordReader:
    def __init__(self, files: Sequence[Path] | None, table: TableFormat | None = None) -> None:
        """A file that cannot be opened is found now, before any record is acted on."""
        self._files = files or [STANDARD_INPUT]
        self._table = table
        self.read_bytes = 0
        found = [os.fstat(0) if path == STANDARD_INPUT else path.stat() for path in self._files]
        regular = [stat.S_ISREG(status.st_mode) for status in found]
        self.total_bytes = sum(status.st_size for status in found) if all(regular) else None
        for path, status, is_regular in zip(self._files, found, regular, strict=True):
            if path != STANDARD_INPUT and (is_regular or stat.S_ISDIR(status.st_mode)):
                path.open("rb").close()

    def batches(self, size: int) -> Iterator[list[Record]]:
        """Up to `size` records at a time. An empty batch comes before any wait for more input."""
        for path in self._files:
            with ExitStack() as stack:
                yield []
                if path == STANDARD_INPUT:
                    name, descriptor = "standard input", 0
                else:
                    name, descriptor = str(path), stack.enter_context(path.open("rb")).fileno()
                for records in self._records(name, self._lines(name, descriptor), size):
                    for start in range(0, len(records), size):
                        yield records[start : start + size]
                    if not select.select([descriptor], [], [], 0)[0]:
                        yield []

    def _records(
        self, name: str, reads: Iterator[list[bytes]], size: int
    ) -> Iterator[list[Record]]:
        instead = "give JSON, with one event on each line"
        if self._table is not None:
            header, first_lines = _find_header(reads, self._table.required)
            reads = chain([first_lines], reads)
            if header is not None:
                lines = map(_text, islice(chain.from_iterable(reads), header.line, None))
                records = self._table.records(name, header, lines)
                yield from iter(lambda: list(islice(records, size)), [])
                return
            instead = f"it needs a header with the columns {' and '.join(self._table.required)}"
        splitter = _Splitter(name, f"this looks like CSV; {instead}")
        yield from map(splitter.feed, reads)
        yield splitter.finish()

    def _lines(self, name: str, descriptor: int) -> Iterator[list[bytes]]:
        """The whole lines of each read. Bytes that are not UTF-8 pass through."""
        utf8 = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        decoder = io.IncrementalNewlineDecoder(utf8, translate=True)
        partial, is_first = bytearray(), True
        while data := _read(name, descriptor):
            if is_first and b"\0" in data[:4]:
                raise Failure(f"{name}: this is UTF-16 or binary data; save the file as UTF-8")
            is_first = False
            self.read_bytes += len(data)
            *lines, rest = decoder.decode(data).encode(errors="surrogateescape").split(b"\n")
            if lines:
                lines[0], partial = bytes(partial) + lines[0], bytearray()
            partial += rest
            if len(partial) > MAX_VALUE_BYTES:
                raise _too_large(name)
            yield lines
        yield [bytes(partial) + decoder.decode(b"", final=True).encode(errors="surrogateescape")]


class _Splitter:
    def __init__(self, file: str, if_csv: str) -> None:
        self._file = file
        self._if_csv = if_csv
        self._is_csv = self._has_json = False
        self._number = 0
        self._value = bytearray()  # The lines so far of a value whose brackets are still open.
        self._first_number = self._depth = 0
        self._last_line = b""
        self._is_laid_out = False  # Whether it is surely meant to span lines.
        self._is_json_lines = False

    def feed(self, lines: list[bytes]) -> list[Record]:
        records: list[Record] = []
        for line in lines:
            self._number += 1
            line = line.removeprefix(codecs.BOM_UTF8).rstrip()
            if not self._has_json:
                self._has_json = _starts_json(line)
                if not self._has_json and (self._is_csv or tables.looks_like_a_row(_text(line))):
                    if not self._is_csv:
                        records += (
                            *self.finish(),
                            Record(self._file, self._number, b"", self._if_csv),
                        )
                    self._is_csv = True  # Said once. Any JSON further down is still read.
                    continue
            if self._value and self._is_cut_off_by(line):
                records += self.finish()
            if self._value or (line and not _is_whole_event(line)):
                records += self._gather(line)
            elif line:
                records.append(Record(self._file, self._number, line))
                self._is_json_lines = True
        return records

    def finish(self) -> list[Record]:
        text, self._value, self._depth = bytes(self._value).rstrip(), bytearray(), 0
        return _records_of(self._file, self._first_number, text) if text else []

    def _gather(self, line: bytes) -> list[Record]:
        if not self._value:
            self._first_number = self._number
            opens = line.strip() == b"{" or _LIST_START.match(line)
            self._is_laid_out = bool(opens) and not self._is_json_lines
        self._value += line + b"\n"
        if len(self._value) > MAX_VALUE_BYTES:
            raise _too_large(f"{self._file}, line {self._first_number}")
        self._last_line = line or self._last_line
        bare = _STRING.sub(b"", line)
        self._depth += bare.count(b"{") + bare.count(b"[") - bare.count(b"}") - bare.count(b"]")
        return self.finish() if self._depth <= 0 else []

    def _is_cut_off_by(self, line: bytes) -> bool:
        """Whether `line` starts a new record, which leaves the open one broken."""
        if not line.startswith(b"{"):
            return False
        if not self._last_line.endswith((b"[", b",", b":")):
            return True
        return not self._is_laid_out and _is_whole_event(line)


def _find_header(
    reads: Iterator[list[bytes]], required: Sequence[str]
) -> tuple[tables.Header | None, list[bytes]]:
    """The header if the file is CSV, and every line that was read to find out."""
    lines: list[bytes] = []
    texts: list[str] = []
    for more in reads:
        lines += more
        for line in more:
            if _starts_objects(line.removeprefix(codecs.BOM_UTF8)) or len(texts) == MAX_HEADER_LINE:
                return None, lines
            texts.append(_text(line))
            if header := tables.header_ending(texts, required):
                return header, lines
    return None, lines


def _starts_json(line: bytes) -> bool:
    return line.lstrip().startswith((b"{", b"["))


def _text(line: bytes) -> str:
    return line.decode("utf-8-sig", "surrogateescape")


def _read(name: str, descriptor: int) -> bytes:
    try:
        # An inherited pipe may be non-blocking. A Ctrl-C just before a wait is seen after it.
        while not select.select([descriptor], [], [], 0.5)[0]:
            pass
        return os.read(descriptor, READ_BYTES)
    except OSError as error:
        raise Failure(f"{name}: {error.strerror}") from None


def _too_large(place: str) -> Failure:
    return Failure(f"{place}: one value is larger than the limit of 256MiB; use JSON Lines")


def _is_whole_event(line: bytes) -> bool:
    if not line.startswith(b"{") or b'"Entries"' in line:
        return False
    try:
        skim(line)
    except (ValueError, RecursionError):
        return False
    return True


def _records_of(file: str, number: int, text: bytes) -> list[Record]:
    try:
        elements = _elements(text)
    except RecursionError:
        return [Record(file, number, b"", "the JSON is nested too deeply")]
    except ValueError as error:
        lines_in, problem = _fault(text, error)
        if more := text.count(b"\n"):
            problem += f"; all of lines {number} to {number + more} is left out"
        return [Record(file, number + lines_in, b"", problem)]
    records, end = [], 0
    for element in map(bytes, elements):
        start = text.index(element, end)
        number += text.count(b"\n", end, start)
        records.append(Record(file, number, element))
        number, end = number + element.count(b"\n"), start + len(element)
    return records


def _elements(text: bytes) -> list[Raw]:
    if text.lstrip().startswith(b"["):
        return _decode_list(text)
    whole = skim(text)
    try:
        return msgspec.json.decode(text, type=_Request).entries
    except msgspec.ValidationError:
        return [whole]


def _fault(text: bytes, error: ValueError) -> tuple[int, str]:
    """How many lines in it is, and what. orjson is the parser that says where."""
    import orjson

    try:
        orjson.loads(text.decode())
    except UnicodeDecodeError as found:
        return text.count(b"\n", 0, found.start), NOT_UTF8
    except orjson.JSONDecodeError as found:
        near = found.doc[found.pos : found.pos + 20].partition("\n")[0]
        where = f" at column {found.colno}, near {near!r}" if near else ""
        return found.lineno - 1, f"not valid JSON: {found.msg}{where}"
    return 0, str(error)
