"""The `exec` target: one process for each event, with the payload on its standard input."""

import asyncio
import os
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import IO

from eventd.config.targets import ExecTarget
from eventd.core.model import ANSWER_CHARS, DELIVERED, Delivery, Outcome, Verdict
from eventd.targets.failures import answered, failure, one_line, timed_out
from eventd.targets.processes import (
    LARGEST_PIPE_BYTES,
    READ_BYTES,
    describe_status,
    end_of,
    inherited_environment,
    kill_group,
    not_started,
    spawn,
)
from eventd.targets.redaction import Redactor, secret_values
from eventd.targets.sink import Sink
from eventd.targets.workers import Workers

KEPT_BYTES = 4096  # Of the start and the end of each output.
QUOTED_CHARS = 400  # Of both together.
_discarding: list[subprocess.Popen[bytes]] = []  # Kept so that they are reaped.


class ExecSink(Sink):
    may_be_cut_short = False  # Half a deploy is worse than a late one.
    descriptors = 8  # While the process starts: both ends of four pipes.

    def __init__(self, name: str, target: ExecTarget) -> None:
        self._target = target
        self._workers = Workers(name, target.concurrency)
        self._redactor = Redactor(secret_values(target.env.values()))
        self._environment = (
            inherited_environment()
            | {key: secret.value for key, secret in target.env.items()}
            | {"EVENTD_TARGET": name}
        )

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        (delivery,) = deliveries
        target = self._target
        child = _Child(delivery.payload, KEPT_BYTES + 4 * self._redactor.longest_chars)
        try:
            async with asyncio.timeout(target.timeout_ms / 1000):
                status = await self._workers.run(partial(child.run, partial(self._spawn, delivery)))
        except TimeoutError:
            status = None
        except (OSError, MemoryError) as error:
            return [not_started(error)]
        finally:
            child.end()
        if status == 0:
            start = (child.stdout.start or child.stderr.start).decode(errors="replace")
            return [answered(DELIVERED, 0, self._redactor.hide_in_beginning(start))]
        if status is None:
            cause, code = timed_out(target.timeout_ms).error, "TIMEOUT"
        else:
            cause, code = describe_status(status), "ERROR_FROM_TARGET"
        last_words = self._last_words(child)
        outcome = failure(Verdict.RETRY, f"{cause}: {last_words}" if last_words else cause, code)
        if status is None:
            return [outcome]
        # The reason for a failure is at the end of the output. Signals are numbered as in a shell.
        last_words = end_of(last_words, ANSWER_CHARS - 1)
        return [answered(outcome, status if status > 0 else 128 - status, last_words)]

    async def close(self) -> None:
        await self._workers.close()

    def _spawn(self, delivery: Delivery) -> subprocess.Popen[bytes]:
        environment = self._environment | {
            "EVENTD_EVENT_ID": delivery.id.replace("\0", "%00"),
            "EVENTD_RULE": delivery.route.rule,
            "EVENTD_ATTEMPT": str(delivery.attempts + 1),
        }
        return spawn(
            self._target.command,
            self._target.directory,
            environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )

    def _last_words(self, child: "_Child") -> str:
        stderr, stdout = self._readable(child.stderr), self._readable(child.stdout)
        if not (stderr and stdout):
            return end_of(stderr or stdout, QUOTED_CHARS)
        stderr = end_of(stderr, max(QUOTED_CHARS * 3 // 4, QUOTED_CHARS - len(stdout)))
        return f"{stderr}; stdout: {end_of(stdout, QUOTED_CHARS - len(stderr))}"

    def _readable(self, output: "_Output") -> str:
        text = self._redactor.hide_in_beginning(output.end.decode(errors="replace"))
        if len(output.end) == output.kept_bytes:
            text = text[self._redactor.longest_chars :]  # It may begin inside a secret.
        return one_line(text)


@dataclass
class _Output:
    kept_bytes: int
    start: bytes = b""
    end: bytes = b""


class _Child:
    """A thread starts the process and waits for it; the event loop serves its pipes.

    The attempt ends when the process does, not when its pipes close: a grandchild may hold them.
    """

    def __init__(self, payload: bytes, kept_bytes: int) -> None:
        self.stdout, self.stderr = _Output(kept_bytes), _Output(kept_bytes)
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
        kill_group(process)
        assert process.stdin
        self._close(process.stdin)
        for pipe, output in self._outputs(process):
            for _ in range(2):  # The second read meets the end, unless a grandchild holds the pipe.
                if not pipe.closed:
                    self._read(pipe, output, LARGEST_PIPE_BYTES)
            if output is self.stdout and not pipe.closed and process.returncode is not None:
                _discard_the_rest(pipe)
            self._close(pipe)

    def _outputs(self, process: subprocess.Popen[bytes]) -> list[tuple[IO[bytes], _Output]]:
        assert process.stdout
        assert process.stderr
        return [(process.stdout, self.stdout), (process.stderr, self.stderr)]

    def _attach(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process
        assert process.stdin
        os.set_blocking(process.stdin.fileno(), False)
        for pipe, output in self._outputs(process):
            os.set_blocking(pipe.fileno(), False)
            self._loop.add_reader(pipe.fileno(), self._read, pipe, output, READ_BYTES)
        if self._ended:
            self.end()
            return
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

    def _read(self, pipe: IO[bytes], output: _Output, limit_bytes: int) -> None:
        data: bytes | None = pipe.read(limit_bytes)
        if data:
            output.start += data[: output.kept_bytes - len(output.start)]
            output.end = (output.end + data[-output.kept_bytes :])[-output.kept_bytes :]
        elif data is not None:
            self._close(pipe)

    def _close(self, pipe: IO[bytes]) -> None:
        if not pipe.closed:
            self._loop.remove_reader(pipe.fileno())
            self._loop.remove_writer(pipe.fileno())
            pipe.close()


def _discard_the_rest(pipe: IO[bytes]) -> None:
    """A job left in the background would die of SIGPIPE at its next line of output."""
    os.set_blocking(pipe.fileno(), True)
    with suppress(OSError):
        reader = subprocess.Popen(
            ["cat"], stdin=pipe, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env={}
        )
        _discarding[:] = [each for each in _discarding if each.poll() is None] + [reader]
