"""Following live events. A reader that falls behind loses events, is told so, and slows nobody."""

import asyncio
from collections import deque
from typing import Any

import anyio.lowlevel
import orjson
from msgspec import Raw

from eventd.api.control.operation import Arguments, Lines, known_target
from eventd.core.batch import Batch
from eventd.core.packing import NewBatch
from eventd.core.patterns import PatternError, RuleSet
from eventd.daemon.engine import Engine
from eventd.service.errors import ControlError, LimitExceeded, NotFound

MAX_BUFFERED_BYTES = 4 * 1024**2
MAX_READERS = 16


class Filters(Arguments, frozen=True):
    pattern: str | None = None
    bus: str | None = None
    target: str | None = None


class _Buffer:
    def __init__(self) -> None:
        self.entries: deque[Batch | int] = deque()  # A number is a gap of that many events.
        self.size_bytes = 0
        self.filled = asyncio.Event()

    def __call__(self, new: NewBatch) -> None:
        if self.size_bytes < MAX_BUFFERED_BYTES:
            self.entries.append(new.batch)
            self.size_bytes += new.batch.size_bytes
        elif isinstance(gap := self.entries[-1], int):
            self.entries[-1] = gap + len(new.ids)
        else:
            self.entries.append(len(new.ids))
        self.filled.set()


async def tail(engine: Engine, filters: Filters) -> Lines:
    """`{"following": true}` once, then events, and `{"missed": n}` (before filtering) for a gap."""
    pattern = RuleSet()
    try:
        if filters.pattern is not None:
            pattern.add("wanted", filters.pattern)
    except PatternError as error:
        raise ControlError(f"pattern: {error}") from None
    if filters.bus is not None and filters.bus not in engine.catalog.buses:
        raise NotFound(f"there is no bus {filters.bus!r}")
    target = None if filters.target is None else known_target(engine, filters.target)
    listeners, buffer = engine.matcher.listeners, _Buffer()
    if sum(isinstance(listener, _Buffer) for listener in listeners) >= MAX_READERS:
        raise LimitExceeded(f"{MAX_READERS} readers are following already, which is the limit")
    listeners.append(buffer)
    try:
        yield {"following": True}
        while True:
            await buffer.filled.wait()
            buffer.filled.clear()
            while buffer.entries:
                entry = buffer.entries.popleft()
                if isinstance(entry, int):
                    yield {"missed": entry}
                else:
                    buffer.size_bytes -= entry.size_bytes
                    yield _wanted(entry, pattern, filters.bus, target)
                await anyio.lowlevel.checkpoint()
    finally:
        listeners.remove(buffer)


def _wanted(
    batch: Batch, pattern: RuleSet, wanted_bus: str | None, target: str | None
) -> list[dict[str, Any]]:
    return [
        {
            "event": Raw(body),
            "bus": bus,
            "rules": list(dict.fromkeys(route.rule for route in routes)),
            "targets": list(dict.fromkeys(route.target for route in routes if route.target)),
        }
        for body, bus, routes in zip(
            batch.bodies, batch.buses, batch.routes_by_offset(), strict=True
        )
        if wanted_bus in (None, bus)
        and (target is None or any(route.target == target for route in routes))
        and (not len(pattern) or pattern.match(orjson.loads(body)))
    ]
