"""The `file` target: appends one payload a line, many lines to a write."""

import asyncio
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

from eventd.config.targets import FileTarget
from eventd.core.model import DELIVERED, Delivery, Outcome, Verdict
from eventd.targets.appender import Appender, appender_for
from eventd.targets.error_chain import drop_tracebacks
from eventd.targets.failures import failure, is_shortage, os_reason, postponed, timed_out
from eventd.targets.payloads import as_line
from eventd.targets.sink import Sink
from eventd.targets.workers import CLOSE_WAIT_S, Workers

# One thread for each path, however many sinks come and go: behind a write that hangs, each new
# thread would hang too, holding its lines.
_writers: WeakKeyDictionary[Appender, Workers] = WeakKeyDictionary()


class FileSink(Sink):
    batch_count = 10_000
    batch_bytes = 4 * 1024 * 1024
    gather_s = 0.1  # A sync costs as much as routing dozens of events. After a lull none waits.
    descriptors = 3  # The file, the note of the latest write, and the directory while it is synced.

    def __init__(
        self, name: str, target: FileTarget, state_dir: Path, is_shared: bool = False
    ) -> None:
        self._target = target
        self._appender = appender_for(target.path, state_dir, is_shared)
        self._writer = _writers.setdefault(self._appender, Workers(name, 1))
        self._used = False
        self.must_stay_open = self._appender.is_stream

    def body_bytes(self, delivery: Delivery) -> int:
        return len(as_line(delivery.payload))

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        self._used = True
        try:
            # An envelope is one line already.
            lines = [d.event if d.payload is d.event else as_line(d.payload) for d in deliveries]
            append = partial(self._appender.append, b"\n".join([*lines, b""]))
            async with asyncio.timeout(self._target.timeout_ms / 1000):
                await self._writer.run(append)
            outcome = DELIVERED
        except (OSError, MemoryError) as error:
            drop_tracebacks(error)
            outcome = self._judge(error)
        finally:
            self.must_stay_open = self._appender.is_stream
        return [outcome] * len(deliveries)

    async def close(self) -> None:
        if not self._used:
            return
        self._used = False
        self._appender.close_after_append()
        try:
            async with asyncio.timeout(CLOSE_WAIT_S):
                await self._writer.run(self._appender.close)
        except TimeoutError:
            pass  # The write that hangs closes the file when it returns.
        except OSError:  # No thread could be started, so no write is running either.
            self._appender.close()
        finally:
            self._writer.end_threads()

    def _judge(self, error: OSError | MemoryError) -> Outcome:
        if isinstance(error, MemoryError) or is_shortage(error):
            return postponed(error)
        if isinstance(error, TimeoutError):
            return timed_out(self._target.timeout_ms)
        reason = f"{os_reason(error)} ({self._target.path})"
        return failure(Verdict.RETRY, reason, "ERROR_FROM_TARGET")
