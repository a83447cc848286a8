"""Finding past events, and a target's deliveries."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

from msgspec import Meta

from eventd.api.rest.call import Arguments, Call, Moment, Name, Pattern, as_stored
from eventd.api.rest.deliveries import ORIGINS, Describer
from eventd.api.rest.paging import Paged, page_of, resume_timed, timed
from eventd.client import answers
from eventd.core.model import event_id
from eventd.core.units import format_time
from eventd.service.search import NEWEST, Search, Wanted

Text = Annotated[
    str, Meta(max_length=256, description="Words that must all be in the event, in any case.")
]


class TimeRange(Arguments, frozen=True):
    since: Moment | None = None
    until: Moment | None = None


class Filters(Paged, frozen=True, kw_only=True):
    since: Moment | None = None
    until: Moment | None = None
    pattern: Pattern | None = None
    text: Text | None = None
    bus: Name | None = None
    state: answers.DeliveryState | None = None


class EventFilters(Filters, frozen=True, kw_only=True):
    target: Name | None = None


class OfTarget(Filters, frozen=True, kw_only=True):
    name: Name


async def search(call: Call, given: EventFilters) -> answers.Page[answers.Found]:
    """Find past events, newest first, by when they were accepted.

    With `target` or `state`, one of an event's deliveries must have them.
    """
    before = resume_timed(call, given.cursor) or NEWEST

    async def walk(search: Search) -> AsyncGenerator[tuple[object, answers.Found | None]]:
        at_ms, accepted = None, ""
        async with aclosing(search.events(before)) as events:
            async for place, found in events:
                if found is None:
                    yield timed(call, place), None
                    continue
                if found.accepted_ms != at_ms:
                    accepted = format_time(at_ms := found.accepted_ms, milliseconds=True)
                event, origin = as_stored(found.body), ORIGINS[found.origin]
                yield (
                    timed(call, place),
                    {"event": event, "bus": found.bus, "accepted": accepted, "origin": origin},
                )

    async with call.services.search.search(await _wanted(call, given, given.target)) as search:
        page = await page_of(walk(search), given.limit, in_steps=True)
    page["scanned"] = search.scanned
    return page


async def deliveries(call: Call, given: OfTarget) -> answers.Page[answers.Delivery]:
    """List a target's deliveries, newest first, each with its attempts."""
    before = resume_timed(call, given.cursor) or NEWEST
    describe = Describer(call.services.targets).delivery

    async def walk(search: Search) -> AsyncGenerator[tuple[object, answers.Delivery | None]]:
        async with aclosing(search.deliveries(before)) as deliveries:
            async for place, found in deliveries:
                described = await describe(event_id(found.event.body), *found) if found else None
                yield timed(call, place), described

    async with call.services.search.search(await _wanted(call, given, given.name)) as search:
        page = await page_of(walk(search), given.limit, in_steps=True)
    page["scanned"] = search.scanned
    return page


async def count(call: Call, given: TimeRange) -> answers.Count:
    """Count the events of history, which a search's `scanned` adds up to."""
    return {"count": await call.services.search.count(*call.range_ms(given.since, given.until))}


async def _wanted(call: Call, given: Filters, target: str | None) -> Wanted:
    call.check_bus(given.bus)
    since_ms, until_ms = call.range_ms(given.since, given.until)
    target = await call.known_target(target)
    return Wanted(since_ms, until_ms, given.pattern, given.text, given.bus, target, given.state)
