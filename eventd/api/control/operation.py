"""What the operations have in common."""

from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any

import msgspec

from eventd.config.values import suggestion
from eventd.core.units import LAST_MS, format_time
from eventd.daemon.engine import Engine
from eventd.service.errors import NotFound

Lines = AsyncIterator[dict[str, Any] | list[dict[str, Any]] | bytes]
"""A line of the reply, a page of lines, or bytes to send as they are."""

Operation = Callable[[Engine, Any], Lines]
Rate = Annotated[float, msgspec.Meta(ge=0.0001, le=1e9)]
Milliseconds = Annotated[int, msgspec.Meta(ge=0, le=LAST_MS)]


class Arguments(msgspec.Struct, frozen=True, kw_only=True):
    pass


def time_or_none(ms: int | None) -> str | None:
    return None if ms is None else format_time(min(ms, LAST_MS), milliseconds=True)


def known_target(engine: Engine, name: str) -> str:
    """The queue that a name from the user refers to."""
    catalog = engine.catalog
    name = catalog.target_for(name)
    routed = (route.target for rule in catalog.rules.values() for route in rule.routes)
    if name in catalog.config.targets or name in engine.database.tally.targets or name in routed:
        return name
    raise NotFound(f"there is no target {name!r}{suggestion(name, catalog.config.targets)}")
