"""The `file` target: appends one payload a line, many lines to a write."""

import asyncio
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from eventd.config.targets import FileTarget
from eventd.core.model import DELIVERED, Delivery, Outcome, Verdict
from eventd.targets.appender import appender_for
from eventd.targets.failures import failure, os_reason, timed_out
from eventd.targets.payloads import as_line
from eventd.targets.sink import Sink
from eventd.targets.workers import Workers


class FileSink(Sink):
    batch_count = 10_000
    batch_bytes = 4 * 1024 * 1024
    gather_s = 0.1  # A sync costs as much as routing dozens of events. After a lull none waits.

    def __init__(self, name: str, target: FileTarget, state_dir: Path) -> None:
        self._target = target
        self._appender = appender_for(target.path, state_dir)
        self._workers = Workers(name, 1)
        self._used = False

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        # An envelope is one line already.
        lines = [d.payload if d.payload is d.event else as_line(d.payload) for d in deliveries]
        data = b"\n".join([*lines, b""])
        self._used = True
        try:
            async with asyncio.timeout(self._target.timeout_ms / 1000):
                await self._workers.run(partial(self._appender.append, data))
            outcome = DELIVERED
        except TimeoutError:
            outcome = timed_out(self._target.timeout_ms)
        except OSError as error:
            reason = f"{os_reason(error)} ({self._target.path})"
            outcome = failure(Verdict.RETRY, reason, "ERROR_FROM_TARGET")
        return [outcome] * len(deliveries)

    async def close(self) -> None:
        await self._workers.close(self._appender.close if self._used else None)
