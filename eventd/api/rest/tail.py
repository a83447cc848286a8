"""Following live events."""

from collections.abc import AsyncGenerator

import anyio
import anyio.lowlevel

from eventd.api.rest.call import Arguments, Call, Name, Pattern, as_stored
from eventd.client.answers import TailLine
from eventd.core.batch import Batch
from eventd.service.event_filter import EventFilter

QUIET_S = 15.0


class Filters(Arguments, frozen=True):
    pattern: Pattern | None = None
    bus: Name | None = None
    target: Name | None = None


async def tail(call: Call, given: Filters) -> AsyncGenerator[list[TailLine]]:
    """Follow events as they are accepted, as JSON Lines.

    `missed` counts events before filtering. A blank line comes after 15 quiet seconds.
    """
    event_filter = EventFilter(given.pattern)
    call.check_bus(given.bus)
    target = await call.known_target(given.target)
    with call.services.history.follow() as follower:
        lines: list[TailLine] = [{"following": True}]
        while True:
            yield lines
            lines = []
            with anyio.move_on_after(QUIET_S) as quiet:
                while not lines:
                    await anyio.lowlevel.checkpoint()
                    entry = await follower.next()
                    quiet.deadline, deadline = float("inf"), quiet.deadline  # Or a batch is lost.
                    if isinstance(entry, int):
                        lines = [{"missed": entry}]
                    else:
                        lines = await _wanted(entry, event_filter, given.bus, target)
                    quiet.deadline = deadline


async def _wanted(
    batch: Batch, event_filter: EventFilter, wanted_bus: str | None, target: str | None
) -> list[TailLine]:
    return [
        {
            "event": as_stored(body),
            "bus": bus,
            "rules": list(dict.fromkeys(route.rule for route in routes)),
            "targets": list(dict.fromkeys(route.target for route in routes if route.target)),
        }
        for body, bus, routes in zip(
            batch.bodies, batch.buses, batch.routes_by_offset(), strict=True
        )
        if wanted_bus in (None, bus)
        and (target is None or any(route.target == target for route in routes))
        and await event_filter.holds(body)
    ]
