"""Operations on dead letters."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any

import anyio.lowlevel
from msgspec import Meta

from eventd.api.rest.call import (
    Arguments,
    Call,
    MaxAge,
    Moment,
    Name,
    Pattern,
    Rate,
    as_stored,
    pattern_text,
)
from eventd.api.rest.paging import (
    Cursor,
    Paged,
    cursor_at,
    page_of,
    places_after,
    resume_timed,
    timed,
)
from eventd.client import answers
from eventd.core.dead_letters import DeadLetter, DeadLetterFilter, ReasonCount
from eventd.core.payload import render_payload
from eventd.core.transform import RenderError
from eventd.core.units import format_time, time_or_none
from eventd.service.dead_letters import LetterCursor, Walk

GROUPED_LETTERS = 4_000  # For one page, shared among its targets.
MAX_GROUPS = 20  # Of one target.

Group = Annotated[str, Meta(description="One of the `groups` that a target's letters are in.")]
Numbers = Annotated[
    list[Annotated[int, Meta(ge=1, le=2**62)]],
    Meta(min_length=1, max_length=1000, description="Only the letters with these numbers."),
]


class Grouping(Arguments, frozen=True, kw_only=True):
    target: Name | None = None
    max_age: MaxAge | None = None
    cursor: Cursor | None = None
    limit: Annotated[int, Meta(ge=1, le=40)] = 20


class Listing(Paged, frozen=True, kw_only=True):
    id: Name | None = None
    target: Name | None = None
    since: Moment | None = None
    until: Moment | None = None
    pattern: Pattern | None = None
    group: Group | None = None
    with_payload: Annotated[bool, Meta(description="Add what a redrive would send.")] = False


class Selection(Arguments, frozen=True, kw_only=True):
    id: Name | None = None
    target: Name | None = None
    since: Moment | None = None
    until: Moment | None = None
    pattern: Pattern | dict[str, Any] | None = None
    group: Group | None = None
    numbers: Numbers | None = None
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


async def groups(call: Call, given: Grouping) -> answers.Page[answers.LetterGroups]:
    """Count dead letters by target, most first, and group each target's latest by their reason.

    A group is a reason without the ids and numbers in the receiver's words. A page groups 4,000
    letters, however many there are; ask for one target to give it them all.
    """
    if (target := await _holder(call, given.target)) is None:
        reading = await call.reading(given.max_age)
        places = places_after(reading.in_order("dead"), given.cursor)
    else:
        places = [(-(await call.services.targets.counts(target)).dead, target)]
    places = [place for place in places[: given.limit + 1] if place[0]]
    page, left, items = places[: given.limit], GROUPED_LETTERS, []
    for sharers, (rank, name) in reversed(list(enumerate(page, 1))):  # The small leave their share.
        left -= min(share := left // sharers, -rank)
        found = await call.services.dead_letters.groups(name, share)
        items.append(_describe_groups(name, -rank, found))
        await anyio.lowlevel.checkpoint()
    return {"items": items[::-1], "next": cursor_at(page[-1] if places[given.limit :] else None)}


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
    numbers = given.numbers if isinstance(given, Selection) else None
    wanted = DeadLetterFilter(
        target=await _holder(call, given.target),
        group=given.group,
        numbers=None if numbers is None else frozenset(numbers),
        id=given.id,
        since_ms=call.moment_ms("since", given.since),
        until_ms=call.moment_ms("until", given.until),
    )
    cursor = None if place is None else LetterCursor(*place)
    return Walk(wanted, pattern_text(given.pattern), cursor, given.limit)


async def _holder(call: Call, target: str | None) -> str | None:
    """An ARN keeps its letters, even once a configured target serves it."""
    known = await call.known_target(target)
    return target if (target or "").startswith("arn:") else known


def _describe_groups(target: str, count: int, found: list[ReasonCount]) -> answers.LetterGroups:
    count = max(count, sum([each.letters for each in found]))  # `count` was read earlier.
    return {
        "target": target,
        "count": count,
        "groups": [
            {
                "group": each.reason,
                "count": each.letters,
                "first_at": format_time(each.first_ms, milliseconds=True),
                "last_at": format_time(each.last_ms, milliseconds=True),
            }
            for each in found[:MAX_GROUPS]
        ],
        "ungrouped": count - sum([each.letters for each in found[:MAX_GROUPS]]),
    }


def _describe(call: Call, letter: DeadLetter, with_payload: bool) -> answers.DeadLetter:
    delivery = letter.delivery
    line: answers.DeadLetter = {
        "number": letter.number,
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
