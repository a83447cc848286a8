"""Operations on the daemon as a whole."""

from collections.abc import AsyncGenerator
from typing import Annotated, cast

import anyio
from msgspec import Meta

from eventd.api.rest.call import Arguments, Call, Duration, Name, duration_ms
from eventd.api.rest.targets import NameOrGlob, Problems, filter_for
from eventd.client import answers
from eventd.core.units import format_time


class Targets(Arguments, frozen=True):
    target: NameOrGlob | None = None
    problems: Problems = False


class Wait(Arguments, frozen=True):
    drained: Annotated[bool, Meta(description="Until no target has any backlog.")] = False
    target: Annotated[Name, Meta(description="Until this target has none.")] | None = None
    timeout: Duration | None = None


class Advance(Arguments, frozen=True):
    duration: Duration


async def status(call: Call, given: Targets) -> answers.Status:
    """Show how the daemon and its targets are doing."""
    wanted = await filter_for(call, given.target, given.problems)
    return cast(answers.Status, await call.services.status.snapshot(wanted, flush=True))


async def routes(call: Call, _: Arguments) -> answers.Routes:
    """List sources, buses, rules, targets, queues and the file's schedules, with their links."""
    depths = await call.services.status.queues(list(call.services.catalog.queues.values()))
    found = call.services.overview.routes()
    for queue in found["queues"]:
        queue |= depths.get(queue["name"], {})
    return cast(answers.Routes, found)


async def wait(call: Call, given: Wait) -> answers.Waited:
    """Answer once nothing is in flight or due. `idle` is false if the timeout came first."""
    waiting, target = call.services.waiting, await call.known_target(given.target)
    timeout_s = None if given.timeout is None else duration_ms("timeout", given.timeout) / 1000
    with anyio.move_on_after(timeout_s) as timeout:
        await (waiting.wait_until_drained(target) if given.drained or target else waiting.wait())
    return {"idle": not timeout.cancelled_caught}


async def now(call: Call, _: Arguments) -> answers.Clock:
    """Read the daemon's clock, which may be the manual one."""
    now_ms = call.services.clock.now_ms()
    return {"time": format_time(now_ms, milliseconds=True), "time_ms": now_ms}


async def advance(call: Call, given: Advance) -> answers.Clock:
    """Move the manual clock on, through every due time on the way."""
    await call.services.waiting.advance_clock(duration_ms("duration", given.duration))
    return await now(call, given)


async def reload(call: Call, _: Arguments) -> answers.Reloaded:
    """Read the configuration file again. All of it takes effect, or none."""
    return {"warnings": await call.reload()}


def backup(call: Call, _: Arguments) -> AsyncGenerator[int | bytes]:
    """Download a consistent copy of the SQLite database. It is only on the control socket."""
    return call.services.history.backup()
