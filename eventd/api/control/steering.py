"""Pausing targets, waiting, moving the clock and taking a backup."""

import os
import secrets
from contextlib import suppress

import anyio
import anyio.to_thread

from eventd.api.control.operation import (
    Arguments,
    Lines,
    Milliseconds,
    Rate,
    known_target,
    time_or_none,
)
from eventd.core.units import LAST_MS
from eventd.daemon.engine import Engine
from eventd.service.errors import ControlError
from eventd.store.sqlite.backup import COPY_PREFIX, copy_database

CHUNK_BYTES = 1024**2


class ByTarget(Arguments, frozen=True):
    name: str
    rate: Rate | None = None


class Advance(Arguments, frozen=True):
    duration_ms: Milliseconds


async def pause(engine: Engine, given: ByTarget) -> Lines:
    actor = engine.fleet.actor(known_target(engine, given.name))
    actor.pause()
    await engine.database.flush()
    yield {"target": actor.queue.target, "state": "paused", "backlog": actor.queue.backlog}


async def resume(engine: Engine, given: ByTarget) -> Lines:
    actor = engine.fleet.actor(known_target(engine, given.name))
    backlog = actor.queue.backlog
    actor.resume(given.rate)
    await engine.database.flush()
    yield {"target": actor.queue.target, "state": "resumed", "backlog": backlog}


async def wait(engine: Engine, _: Arguments) -> Lines:
    await engine.tick.settle()
    yield {"idle": True}


async def now(engine: Engine, _: Arguments) -> Lines:
    now_ms = engine.clock.now_ms()
    yield {"time": time_or_none(now_ms), "time_ms": now_ms}


async def advance(engine: Engine, given: Advance) -> Lines:
    if engine.clock.now_ms() + given.duration_ms > LAST_MS:
        raise ControlError("the clock cannot go past the year 9998")
    await engine.advance_clock(given.duration_ms)
    yield {"time": time_or_none(engine.clock.now_ms())}


async def backup(engine: Engine, _: Arguments) -> Lines:
    """`{"bytes": n}`, then that many bytes: a sandboxed daemon cannot write elsewhere."""
    database = engine.database
    await database.flush()
    database.measure_space()
    if database.space.disk_free_bytes < database.space.used_bytes * 1.2:
        raise ControlError(
            "the data directory's disk has no room for a temporary copy; "
            "stop the daemon and copy the directory instead"
        )
    copy = anyio.Path(engine.directory, COPY_PREFIX + secrets.token_hex(4))
    try:
        await anyio.to_thread.run_sync(copy_database, database.path, copy)
        async with await copy.open("rb") as file:
            yield {"bytes": (await copy.stat()).st_size}
            while chunk := await file.read(CHUNK_BYTES):
                yield chunk
    finally:
        with suppress(FileNotFoundError):
            os.unlink(copy)  # noqa: PTH108 - an await here could be cancelled
