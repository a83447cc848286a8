"""Logging that never blocks the daemon and never floods the journal."""

import asyncio
import logging
import os
import queue
import select
import threading
from collections import Counter
from typing import Any

import orjson
import structlog

from eventd.core.terminal import escape_json_controls

MAX_QUEUED_LINES = 10_000
MAX_QUEUED_BYTES = 4 * 1024**2
LINES_PER_WINDOW = 200
WINDOW_S = 5.0
MAX_SUMMARY_TARGETS = 20

log = structlog.get_logger()


class LogWriter:
    """A thread writes the lines. If the reader stalls, they are dropped and counted."""

    def __init__(self, descriptor: int) -> None:
        self.dropped = 0
        self._reported = 0
        self._descriptor = descriptor
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._queued_bytes = self._written_bytes = 0  # One thread adds to each, so no lock.
        self._thread = threading.Thread(target=self._write_forever, name="log", daemon=True)
        self._thread.start()

    def msg(self, line: str) -> None:
        if self._is_backed_up():
            self.dropped += 1
            return
        data = line.encode(errors="backslashreplace") + b"\n"
        self._queued_bytes += len(data)
        self._lines.put(data)

    debug = info = warning = error = critical = msg

    def close(self, timeout_s: float = 1.0) -> None:
        self._lines.put(b"")
        self._thread.join(timeout_s)

    def _is_backed_up(self) -> bool:
        waiting_bytes = self._queued_bytes - self._written_bytes
        return waiting_bytes > MAX_QUEUED_BYTES or self._lines.qsize() >= MAX_QUEUED_LINES

    def _write_forever(self) -> None:
        closing = False
        # The count of dropped lines may be queued behind the empty line that ends the log.
        while not (closing and self._lines.empty()):
            data = self._lines.get()
            closing = closing or not data
            self._write(data)
            self._written_bytes += len(data)
            if self.dropped > self._reported and self._lines.empty():
                count = self.dropped - self._reported
                self._reported += count
                log.warning("log lines were dropped: the reader was too slow", count=count)

    def _write(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:
                select.select([], [self._descriptor], [])
            except OSError:  # The reader has gone; events must still flow.
                return


class _ToStructlog(logging.Handler):
    """Libraries log through the standard module, whose own handlers block."""

    def emit(self, record: logging.LogRecord) -> None:
        level = min(record.levelno, logging.CRITICAL)
        log.log(level, record.getMessage(), logger=record.name, exc_info=record.exc_info)


def _render_json(_logger: object, _method: str, line: structlog.typing.EventDict) -> str:
    line = {"timestamp": None, "level": None, "event": None, **line}  # These come first.
    try:
        text = orjson.dumps(line, default=repr)
    except TypeError:  # A lone surrogate, as in a file name that is not UTF-8.
        text = orjson.dumps({key: ascii(value) for key, value in line.items()})
    return escape_json_controls(text.decode())


def configure(level: str, descriptor: int = 1) -> LogWriter:
    writer = LogWriter(descriptor)
    terminal = os.isatty(descriptor)
    console = structlog.dev.ConsoleRenderer(
        colors="NO_COLOR" not in os.environ, repr_native_str=True, sort_keys=False, pad_event_to=12
    )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%H:%M:%S" if terminal else "iso", utc=not terminal),
            # Plain tracebacks: the decorated ones print local variables, which may be secrets.
            structlog.processors.format_exc_info,
            console if terminal else _render_json,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: writer,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_ToStructlog()], level=logging.WARNING, force=True)
    return writer


class Folder:
    """Gives each thing that happens a line while traffic is low, and summaries under load."""

    def __init__(self, what: str, level: int = logging.INFO) -> None:
        self._what = what
        self._level = level
        self._lines_left = LINES_PER_WINDOW
        self._seen = 0
        self._folded: Counter[str] = Counter()
        self._window: asyncio.TimerHandle | None = None

    def has_room(self, count: int, subject: str) -> bool:
        """Whether to write `count` lines. If not, they are counted under `subject`."""
        if self._window is None:
            self._window = asyncio.get_running_loop().call_later(WINDOW_S, self.summarise)
        self._seen += count
        if count <= self._lines_left:
            self._lines_left -= count
            return True
        self._folded[subject] += count
        return False

    def line(self, **fields: Any) -> None:
        log.log(self._level, self._what, **fields)

    def summarise(self) -> None:
        if self._folded:
            busiest = dict(self._folded.most_common(MAX_SUMMARY_TARGETS))
            log.log(self._level, f"{self._what} (summary)", count=self._folded.total(), by=busiest)
        # Only a quiet window brings single lines back.
        busy = self._seen > LINES_PER_WINDOW
        self._lines_left = 0 if busy else LINES_PER_WINDOW
        self._seen = 0
        self._folded.clear()
        self._window = None
        if busy:
            self._window = asyncio.get_running_loop().call_later(WINDOW_S, self.summarise)
