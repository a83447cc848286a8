"""The `exec` target: one process for each event, with the payload on its standard input."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import IO

from eventd.config.targets import ExecTarget
from eventd.core.model import DELIVERED, Delivery, Outcome, Verdict
from eventd.targets.error_chain import drop_tracebacks
from eventd.targets.failures import (
    Redactor,
    failure,
    is_shortage,
    one_line,
    os_reason,
    postponed,
    secret_values,
    timed_out,
)
from eventd.targets.sink import Sink
from eventd.targets.workers import Workers

# The rest of the daemon's environment holds other targets' secrets, and systemd's sockets.
INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "TZ", "TMPDIR")
STDERR_KEPT_BYTES = 4096
STDERR_QUOTED_CHARS = 400
_LARGEST_PIPE_BYTES = 1024 * 1024
_READ_BYTES = 64 * 1024


class ExecSink(Sink):
    may_be_cut_short = False  # Half a deploy is worse than a late one.
    descriptors = 7  # While the process starts: both ends of three pipes, and /dev/null.

    def __init__(self, name: str, target: ExecTarget) -> None:
        self._target = target
        self._workers = Workers(name, target.concurrency)
        self._redactor = Redactor(secret_values(target.env.values()))
        self._environment = (
            {key: value for key, value in os.environ.items() if _is_inherited(key)}
            | {key: secret.value for key, secret in target.env.items()}
            | {"EVENTD_TARGET": name}
        )

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        (delivery,) = deliveries
        target = self._target
        child = _Child(delivery.payload, STDERR_KEPT_BYTES + 4 * self._redactor.longest_chars)
        try:
            async with asyncio.timeout(target.timeout_ms / 1000):
                status = await self._workers.run(partial(child.run, partial(self._spawn, delivery)))
        except TimeoutError:
            status = None
        except (OSError, MemoryError) as error:
            drop_tracebacks(error)
            if isinstance(error, MemoryError) or is_shortage(error):
                return [postponed(error)]
            place = f" ({os.fsdecode(error.filename)})" if error.filename else ""
            return [
                failure(Verdict.RETRY, f"cannot start: {os_reason(error)}{place}", "NO_RESOURCE")
            ]
        finally:
            child.end()
        if status == 0:
            return [DELIVERED]
        if status is None:
            cause, code = timed_out(target.timeout_ms).error, "TIMEOUT"
        else:
            cause, code = _describe_status(status), "ERROR_FROM_TARGET"
        last_words = self._last_words(child)
        return [failure(Verdict.RETRY, f"{cause}: {last_words}" if last_words else cause, code)]

    async def close(self) -> None:
        await self._workers.close()

    def _spawn(self, delivery: Delivery) -> subprocess.Popen[bytes]:
        """Not the loop's own spawning: uvloop copies the whole daemon, and waits for the exec."""
        environment = self._environment | {
            "EVENTD_EVENT_ID": delivery.id.replace("\0", "%00"),
            "EVENTD_RULE": delivery.route.rule,
            "EVENTD_ATTEMPT": str(delivery.attempts + 1),
        }
        return subprocess.Popen(
            [_encode(word) for word in self._target.command],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            cwd=self._target.directory,
            env={_encode(key): _encode(value) for key, value in environment.items()},
            start_new_session=True,
        )

    def _last_words(self, child: "_Child") -> str:
        text = self._redactor.hide_in_beginning(child.stderr.decode(errors="replace"))
        if len(child.stderr) == child.kept_bytes:
            text = text[self._redactor.longest_chars :]  # It may begin inside a secret.
        text = one_line(text)
        return text if len(text) <= STDERR_QUOTED_CHARS else "…" + text[-STDERR_QUOTED_CHARS:]


class _Child:
    """A thread starts the process and waits for it; the event loop serves its pipes.

    The attempt ends when the process does, not when its pipes close: a grandchild may hold them.
    """

    def __init__(self, payload: bytes, kept_bytes: int) -> None:
        self.stderr = b""
        self.kept_bytes = kept_bytes
        self._unwritten = memoryview(payload)
        self._loop = asyncio.get_running_loop()
        self._process: subprocess.Popen[bytes] | None = None
        self._ended = False

    def run(self, spawn: Callable[[], subprocess.Popen[bytes]]) -> int:
        process = spawn()
        self._loop.call_soon_threadsafe(self._attach, process)
        return process.wait()

    def end(self) -> None:
        """Kill the process group if its leader still runs. Never waits, so it suits a cancel."""
        self._ended = True
        process = self._process
        if process is None:
            return
        if process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        assert process.stdin
        assert process.stderr
        if not process.stderr.closed:
            self._read(process.stderr, _LARGEST_PIPE_BYTES)
        self._close(process.stdin)
        self._close(process.stderr)

    def _attach(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process
        assert process.stdin
        assert process.stderr
        os.set_blocking(process.stdin.fileno(), False)
        os.set_blocking(process.stderr.fileno(), False)
        if self._ended:
            self.end()
            return
        self._loop.add_reader(process.stderr.fileno(), self._read, process.stderr, _READ_BYTES)
        self._write(process.stdin)
        if not process.stdin.closed:
            self._loop.add_writer(process.stdin.fileno(), self._write, process.stdin)

    def _write(self, pipe: IO[bytes]) -> None:
        try:
            self._unwritten = self._unwritten[pipe.write(self._unwritten) or 0 :]
        except BrokenPipeError:  # Not reading is the command's right.
            self._close(pipe)
        if not self._unwritten:
            self._close(pipe)

    def _read(self, pipe: IO[bytes], limit_bytes: int) -> None:
        data: bytes | None = pipe.read(limit_bytes)
        if data:
            self.stderr = (self.stderr + data[-self.kept_bytes :])[-self.kept_bytes :]
        elif data is not None:
            self._close(pipe)

    def _close(self, pipe: IO[bytes]) -> None:
        if not pipe.closed:
            self._loop.remove_reader(pipe.fileno())
            self._loop.remove_writer(pipe.fileno())
            pipe.close()


def _is_inherited(variable: str) -> bool:
    return variable in INHERITED or variable.startswith("LC_")


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")  # UTF-8, whatever the daemon's locale.


def _describe_status(status: int) -> str:
    if status > 0:
        return f"exit {status}"
    return f"killed by signal {-status} ({signal.strsignal(-status)})"
