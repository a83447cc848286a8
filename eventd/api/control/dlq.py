"""Operations on dead letters."""

from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from eventd.api.control.operation import Lines, Rate
from eventd.core.dead_letters import DeadLetter, DeadLetterFilter
from eventd.core.payload import render_payload
from eventd.core.transform import RenderError
from eventd.core.units import time_or_none
from eventd.service.services import Services


class Selection(DeadLetterFilter, frozen=True, kw_only=True):
    with_payload: bool = False
    dry_run: bool = False
    rate: Rate | None = None


async def list_letters(services: Services, given: Selection) -> Lines:
    async for page in services.dead_letters.pages(await _checked(services, given)):
        yield [_describe(services, letter, given.with_payload) for letter in page]


async def redrive(services: Services, given: Selection) -> Lines:
    """`{"count": n}` for each page."""
    if given.dry_run:
        async for page in services.dead_letters.pages(await _checked(services, given)):
            yield {"count": len(page)}
    else:
        async for count in services.dead_letters.redrive(
            await _checked(services, given), given.rate
        ):
            yield {"count": count}


async def purge(services: Services, given: Selection) -> Lines:
    """`{"count": n}` for each page."""
    if given.dry_run:
        async for line in redrive(services, given):
            yield line
    else:
        async for count in services.dead_letters.purge(await _checked(services, given)):
            yield {"count": count}


async def _checked(services: Services, given: Selection) -> Selection:
    if given.target is None:
        return given
    known = await services.targets.known(given.target)
    # An ARN keeps its letters, even once a configured target serves it.
    return given if given.target.startswith("arn:") else replace(given, target=known)


def _describe(services: Services, letter: DeadLetter, with_payload: bool) -> dict[str, Any]:
    delivery = letter.delivery
    line: dict[str, Any] = {
        "id": delivery.id,
        "target": letter.target,
        "attempts": letter.attempts,
        "reason": letter.reason,
        "code": letter.code,
        "rule": delivery.route.rule,
        "bus": delivery.route.bus,
        "accepted_at": time_or_none(delivery.accepted_ms),
        "dead_at": time_or_none(letter.dead_ms),
        "event": Raw(delivery.event),
    }
    if with_payload:  # As a redrive would send it now.
        route = services.catalog.current_route(delivery.route, redriven=True) or delivery.route
        try:
            line["payload"] = render_payload(route, delivery.event, delivery.accepted_ms).decode()
        except RenderError:
            line["payload"] = None
    return line
