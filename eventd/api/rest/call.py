"""What an operation is given, and the kinds of argument that several take."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, cast

import msgspec
from msgspec import Meta, Raw

from eventd.client import answers
from eventd.core.errors import ControlError, NotFound
from eventd.core.units import LAST_MS, parse_duration_ms, parse_moment_ms, shorten
from eventd.service.overview import Reading
from eventd.service.services import Services

Reload = Callable[[], Awaitable[list[str]]]

Name = Annotated[str, Meta(min_length=1)]
Rate = Annotated[float, Meta(ge=0.0001, le=1e9, description="At most this many a second.")]
Moment = Annotated[str, Meta(description="An RFC 3339 time, or a duration ago.", examples=["2h"])]
Duration = Annotated[str, Meta(description="Such as 90s or 1d12h.", examples=["1s"])]
MaxAge = Annotated[
    str, Meta(description="Counts that were read this long ago will do.", examples=["5s"])
]
Pattern = Annotated[
    str, Meta(description="An event pattern, as JSON text.", examples=['{"source": ["shop"]}'])
]


class Arguments(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A mistyped filter is refused, since ignoring it would widen a purge."""


class Refusal(Exception):
    def __init__(self, status: int, error: str, message: str, **more: object) -> None:
        self.status = status
        self.body = {"error": error, "message": message, **more}
        self.headers = {"Retry-After": "1"} if status in (429, 503) else {}


@dataclass(slots=True)
class Call:
    services: Services
    reload: Reload
    is_local: bool  # It came by the control socket.
    documents: list[bytes] = field(default_factory=list)  # The body's events or schedules.
    token: str | None = None  # The caller's, by name.
    began_ms: int | None = None  # What durations count from. A cursor carries it to later pages.

    def now_ms(self) -> int:
        if self.began_ms is None:
            self.began_ms = self.services.clock.now_ms()
        return self.began_ms

    def moment_ms(self, key: str, text: str | None, *, ahead: bool = False) -> int | None:
        try:
            return None if text is None else parse_moment_ms(text, self.now_ms, ahead=ahead)
        except ValueError as error:
            raise ControlError(f"{key}: {error}") from None

    def range_ms(self, since: str | None, until: str | None) -> tuple[int, int]:
        since_ms, until_ms = self.moment_ms("since", since) or 0, self.moment_ms("until", until)
        if until_ms is not None and since_ms > until_ms:
            raise ControlError("the start of the time range is after its end")
        return since_ms, LAST_MS if until_ms is None else until_ms

    def check_bus(self, bus: str | None) -> None:
        if bus is not None and bus not in self.services.catalog.buses:
            raise NotFound(f"there is no bus {shorten(bus)!r}")

    async def reading(self, max_age: str | None) -> Reading:
        return await self.services.overview.reading(duration_ms("max_age", max_age or "0"))

    async def known_target(self, name: str | None) -> str | None:
        return None if name is None else await self.services.targets.known(name)


def duration_ms(key: str, text: str) -> int:
    try:
        return parse_duration_ms(text)
    except ValueError as error:
        raise ControlError(f"{key}: {error}") from None


def pattern_text(pattern: str | dict[str, Any] | None) -> str | None:
    return msgspec.json.encode(pattern).decode() if isinstance(pattern, dict) else pattern


def as_stored(body: bytes) -> answers.Event:
    """It is copied into the answer as it is, so that its numbers keep their spelling."""
    return cast(answers.Event, Raw(body))
