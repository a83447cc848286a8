"""Following live events."""

from typing import Any

import anyio.lowlevel
import orjson
from msgspec import Raw

from eventd.api.control.operation import Arguments, Lines
from eventd.core.batch import Batch
from eventd.core.errors import ControlError, NotFound
from eventd.core.patterns import PatternError, RuleSet
from eventd.service.services import Services


class Filters(Arguments, frozen=True):
    pattern: str | None = None
    bus: str | None = None
    target: str | None = None


async def tail(services: Services, filters: Filters) -> Lines:
    """`{"following": true}` once, then events, and `{"missed": n}` (before filtering) for a gap."""
    pattern = RuleSet()
    try:
        if filters.pattern is not None:
            pattern.add("wanted", filters.pattern)
    except PatternError as error:
        raise ControlError(f"pattern: {error}") from None
    if filters.bus is not None and filters.bus not in services.catalog.buses:
        raise NotFound(f"there is no bus {filters.bus!r}")
    target = None if filters.target is None else await services.targets.known(filters.target)
    with services.history.follow() as follower:
        yield {"following": True}
        while True:
            if isinstance(entry := await follower.next(), int):
                yield {"missed": entry}
            else:
                yield _wanted(entry, pattern, filters.bus, target)
            await anyio.lowlevel.checkpoint()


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
