"""Status, pausing targets, waiting, moving the clock and taking a backup."""

from contextlib import aclosing

from eventd.api.control.operation import Arguments, Lines, Milliseconds, Rate
from eventd.core.units import time_or_none
from eventd.service.services import Services


class ByTarget(Arguments, frozen=True):
    name: str
    rate: Rate | None = None


class Advance(Arguments, frozen=True):
    duration_ms: Milliseconds


async def status(services: Services, _: Arguments) -> Lines:
    yield await services.status.snapshot(flush=True)


async def pause(services: Services, given: ByTarget) -> Lines:
    target = await services.targets.known(given.name)
    yield {"target": target, "state": "paused", "backlog": await services.targets.pause(target)}


async def resume(services: Services, given: ByTarget) -> Lines:
    target = await services.targets.known(given.name)
    backlog = await services.targets.resume(target, given.rate)
    yield {"target": target, "state": "resumed", "backlog": backlog}


async def wait(services: Services, _: Arguments) -> Lines:
    await services.waiting.wait()
    yield {"idle": True}


async def now(services: Services, _: Arguments) -> Lines:
    now_ms = services.clock.now_ms()
    yield {"time": time_or_none(now_ms), "time_ms": now_ms}


async def advance(services: Services, given: Advance) -> Lines:
    await services.waiting.advance_clock(given.duration_ms)
    yield {"time": time_or_none(services.clock.now_ms())}


async def backup(services: Services, _: Arguments) -> Lines:
    """`{"bytes": n}`, then that many bytes: a sandboxed daemon cannot write elsewhere."""
    async with aclosing(services.history.backup()) as parts:
        async for part in parts:
            yield {"bytes": part} if isinstance(part, int) else part
