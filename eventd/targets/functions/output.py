"""What workers print, on its way to the log."""

import asyncio
import os
from collections import Counter

import structlog

from eventd.runtime.log import MAX_SUMMARY_TARGETS, WINDOW_S
from eventd.targets.failures import one_line
from eventd.targets.functions.invocation import Invocation
from eventd.targets.functions.launch import Launch
from eventd.targets.processes import LARGEST_PIPE_BYTES, READ_BYTES, end_of

MAX_LINE_BYTES = 8192
# In each window. A line counts as its length and the fields around it.
FUNCTION_BYTES = 256 * 1024
NODE_BYTES = 2 * 1024**2
QUIET_BYTES = 8 * 1024  # A function that has had less may use the second half of the node's.
FIELDS_BYTES = 200
DISCARDED_BYTES_PER_S = 32 * 1024**2  # By all workers. Past it they wait, as at any slow reader.
TAIL_BYTES = 4096
LAST_WORDS_CHARS = 300

log = structlog.get_logger()


class OutputLimit:
    """Shares the log among functions, so that a flood from some leaves room for the others."""

    def __init__(self) -> None:
        self._used: Counter[str] = Counter()
        self._total = 0
        self._dropped: Counter[str] = Counter()
        self._window: asyncio.TimerHandle | None = None
        self._discarded_until_s = 0.0

    def has_room(self, name: str) -> bool:
        used = self._used[name]
        shared = NODE_BYTES if used < QUIET_BYTES else NODE_BYTES // 2
        return used < FUNCTION_BYTES and self._total < shared

    def charge(self, name: str, size: int) -> None:
        self._used[name] += size + FIELDS_BYTES
        self._total += size + FIELDS_BYTES
        self._open_window()

    def drop(self, name: str, size: int) -> None:
        self._dropped[name] += size
        self._open_window()

    def pause_after(self, size: int) -> float:
        """How long a reader rests after discarding so much, so that floods cost little time."""
        now_s = asyncio.get_running_loop().time()
        self._discarded_until_s = max(self._discarded_until_s, now_s) + size / DISCARDED_BYTES_PER_S
        return self._discarded_until_s - now_s

    def summarise(self) -> None:
        if self._dropped:
            by = dict(self._dropped.most_common(MAX_SUMMARY_TARGETS))
            log.warning("function output was dropped", bytes=self._dropped.total(), by=by)
        self._used.clear()
        self._dropped.clear()
        self._total, self._window = 0, None

    def _open_window(self) -> None:
        if self._window is None:
            self._window = asyncio.get_running_loop().call_later(WINDOW_S, self.summarise)


class Output:
    """One worker's standard output and error, which share a pipe and so keep their order."""

    def __init__(self, launch: Launch, limit: OutputLimit) -> None:
        self._name, self._redactor = launch.name, launch.redactor
        self._limit = limit
        self._loop = asyncio.get_running_loop()
        self._pipe: int | None = None
        self._ids: dict[str, str] = {}  # The last invocation's, which may have left work running.
        self._line = b""
        self._is_skipping = False  # The rest of a line whose start has been logged or dropped.
        self._tail = b""
        self._tail_bytes = TAIL_BYTES + 4 * self._redactor.longest_chars

    def attach(self, pipe: int) -> None:
        self._pipe = pipe
        os.set_blocking(pipe, False)
        self._resume()

    def begin(self, invocation: Invocation) -> None:
        self._ids, self._tail = ids_of(invocation), b""

    def flush(self) -> None:
        """Take in all that has been written so far."""
        for _ in range(LARGEST_PIPE_BYTES // READ_BYTES):
            if self._read() < READ_BYTES:
                break
        if self._line:
            self._take(b"\n")
        self._is_skipping = False

    def close(self) -> None:
        if self._pipe is not None:
            self._loop.remove_reader(self._pipe)
            os.close(self._pipe)
            self._pipe = None

    @property
    def tail(self) -> str:
        """The end of this invocation's output, with secrets hidden."""
        text = self._redactor.hide_in_beginning(self._tail.decode(errors="replace"))
        is_cut = len(self._tail) == self._tail_bytes  # If so, it may begin inside a secret.
        return text[self._redactor.longest_chars :] if is_cut else text

    @property
    def last_words(self) -> str:
        return end_of(one_line(self.tail), LAST_WORDS_CHARS)

    def _resume(self) -> None:
        if self._pipe is not None:
            self._loop.add_reader(self._pipe, self._on_readable)

    def _on_readable(self) -> None:
        size = self._read()
        is_discarding = self._is_skipping or not self._limit.has_room(self._name)
        if is_discarding and self._pipe is not None:
            self._loop.remove_reader(self._pipe)
            self._loop.call_later(self._limit.pause_after(max(size, READ_BYTES // 4)), self._resume)

    def _read(self) -> int:
        if self._pipe is None:
            return 0
        try:
            data = os.read(self._pipe, READ_BYTES)
        except BlockingIOError:
            return 0
        if not data:
            self.close()
            return 0
        self._tail = (self._tail + data[-self._tail_bytes :])[-self._tail_bytes :]
        self._take(data)
        return len(data)

    def _take(self, data: bytes) -> None:
        data, self._line, start = self._line + data, b"", 0
        while start < len(data):
            if not self._limit.has_room(self._name):
                self._limit.drop(self._name, len(data) - start)
                self._is_skipping = not data.endswith(b"\n")
                return
            end = data.find(b"\n", start)
            line = data[start:] if end < 0 else data[start:end]
            if self._is_skipping:
                self._limit.drop(self._name, len(line))
            elif end < 0 and len(line) <= MAX_LINE_BYTES:
                self._line = line
                return
            else:
                self._log(line)
            self._is_skipping = end < 0
            start += len(line) + 1

    def _log(self, line: bytes) -> None:
        text = line[:MAX_LINE_BYTES].decode(errors="replace").rstrip()
        self._limit.charge(self._name, min(len(line), MAX_LINE_BYTES))
        if len(line) > MAX_LINE_BYTES:
            self._limit.drop(self._name, len(line) - MAX_LINE_BYTES)
            text = self._redactor.hide_in_beginning(text) + "…"
        else:
            text = self._redactor.hide(text)
        if text:
            log.info("function output", target=self._name, **self._ids, line=text)


def ids_of(invocation: Invocation) -> dict[str, str]:
    """How the log names it."""
    event = {"id": invocation.event_id} if invocation.event_id else {}
    return event | {"request_id": invocation.request_id}
