"""Operations on dead letters."""

from typing import Any

from msgspec import Raw

from eventd.api.control.operation import Lines, Rate, known_target, time_or_none
from eventd.core.payload import render_payload
from eventd.core.transform import RenderError
from eventd.daemon.engine import Engine
from eventd.store.sqlite.dead_letters import DeadLetter, DeadLetterFilter


class Selection(DeadLetterFilter, frozen=True, kw_only=True):
    with_payload: bool = False
    dry_run: bool = False
    rate: Rate | None = None


async def list_letters(engine: Engine, given: Selection) -> Lines:
    async for page in engine.dead_letters.pages(_checked(engine, given)):
        yield [_describe(engine, letter, given.with_payload) for letter in page]


async def redrive(engine: Engine, given: Selection) -> Lines:
    """`{"count": n}` for each page."""
    if given.dry_run:
        async for page in engine.dead_letters.pages(_checked(engine, given)):
            yield {"count": len(page)}
    else:
        async for count in engine.dead_letters.redrive(_checked(engine, given), given.rate):
            yield {"count": count}


async def purge(engine: Engine, given: Selection) -> Lines:
    """`{"count": n}` for each page."""
    if given.dry_run:
        async for line in redrive(engine, given):
            yield line
    else:
        async for count in engine.dead_letters.purge(_checked(engine, given)):
            yield {"count": count}


def _checked(engine: Engine, given: Selection) -> Selection:
    if given.target is not None:
        known_target(engine, given.target)
    return given


def _describe(engine: Engine, letter: DeadLetter, with_payload: bool) -> dict[str, Any]:
    delivery = engine.letters.delivery(letter)
    line: dict[str, Any] = {
        "id": letter.event_id,
        "target": letter.target,
        "attempts": letter.attempts,
        "reason": letter.reason,
        "code": letter.code,
        "rule": delivery.route.rule,
        "accepted_at": time_or_none(delivery.accepted_ms),
        "dead_at": time_or_none(letter.dead_ms),
        "event": Raw(delivery.event),
    }
    if with_payload:  # As a redrive would send it now.
        route = engine.routing.current(delivery.route, redriven=True) or delivery.route
        try:
            line["payload"] = render_payload(route, delivery.event, delivery.accepted_ms).decode()
        except RenderError:
            line["payload"] = None
    return line
