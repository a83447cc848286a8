"""Operations on dead letters."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any

from msgspec import Meta

from eventd.api.rest.call import (
    Arguments,
    Call,
    Moment,
    Name,
    Pattern,
    Rate,
    as_stored,
    pattern_text,
)
from eventd.api.rest.paging import Cursor, Paged, cursor_at, page_of, resume_timed, timed
from eventd.client import answers
from eventd.core.dead_letters import DeadLetter, DeadLetterFilter
from eventd.core.payload import render_payload
from eventd.core.transform import RenderError
from eventd.core.units import time_or_none
from eventd.service.dead_letters import LetterCursor, Walk


class Listing(Paged, frozen=True, kw_only=True):
    id: Name | None = None
    target: Name | None = None
    since: Moment | None = None
    until: Moment | None = None
    pattern: Pattern | None = None
    with_payload: Annotated[bool, Meta(description="Add what a redrive would send.")] = False


class Selection(Arguments, frozen=True, kw_only=True):
    id: Name | None = None
    target: Name | None = None
    since: Moment | None = None
    until: Moment | None = None
    pattern: Pattern | dict[str, Any] | None = None
    dry_run: bool = False
    cursor: Cursor | None = None
    limit: Annotated[int, Meta(ge=1, le=2**31)] | None = None


class Redrive(Selection, frozen=True, kw_only=True):
    rate: Rate | None = None


async def list_letters(call: Call, given: Listing) -> answers.Page[answers.DeadLetter]:
    """List dead letters, oldest first. The times are of when they died."""

    async def walk() -> AsyncGenerator[tuple[object, answers.DeadLetter | None]]:
        async with aclosing(call.services.dead_letters.pages(await _walk(call, given))) as pages:
            async for page, cursor in pages:
                for letter in page:
                    place = (letter.number, cursor.last if cursor else page[-1].number)
                    described = _describe(call, letter, given.with_payload)
                    yield timed(call, cursor if letter is page[-1] else place), described
                yield timed(call, cursor), None

    return await page_of(walk(), given.limit)


async def redrive(call: Call, given: Redrive) -> answers.Moved:
    """Send dead letters again, each to the target that failed. With no filter, all of them."""
    letters, walk = call.services.dead_letters, await _walk(call, given)
    act = letters.count if given.dry_run else letters.redrive
    count, cursor = await act(walk._replace(rate=given.rate))
    return {"count": count, "next": cursor_at(timed(call, cursor))}


async def purge(call: Call, given: Selection) -> answers.Moved:
    """Delete dead letters for good. With no filter, all of them."""
    letters = call.services.dead_letters
    count, cursor = await (letters.count if given.dry_run else letters.purge)(
        await _walk(call, given)
    )
    return {"count": count, "next": cursor_at(timed(call, cursor))}


async def _walk(call: Call, given: Listing | Selection) -> Walk:
    place = resume_timed(call, given.cursor)
    known = await call.known_target(given.target)
    wanted = DeadLetterFilter(
        # An ARN keeps its letters, even once a configured target serves it.
        target=given.target if (given.target or "").startswith("arn:") else known,
        id=given.id,
        since_ms=call.moment_ms("since", given.since),
        until_ms=call.moment_ms("until", given.until),
    )
    cursor = None if place is None else LetterCursor(*place)
    return Walk(wanted, pattern_text(given.pattern), cursor, given.limit)


def _describe(call: Call, letter: DeadLetter, with_payload: bool) -> answers.DeadLetter:
    delivery = letter.delivery
    line: answers.DeadLetter = {
        "id": delivery.id,
        "target": letter.target,
        "attempts": letter.attempts,
        "reason": letter.reason,
        "code": letter.code,
        "rule": delivery.route.rule,
        "bus": delivery.route.bus,
        "accepted_at": time_or_none(delivery.accepted_ms),
        "dead_at": time_or_none(letter.dead_ms),
        "event": as_stored(delivery.event),
    }
    if with_payload:
        route = call.services.catalog.current_route(delivery.route, redriven=True) or delivery.route
        try:
            line["payload"] = render_payload(route, delivery.event, delivery.accepted_ms).decode()
        except RenderError:
            line["payload"] = None
    return line
