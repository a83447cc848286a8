"""Operations on targets."""

from collections.abc import AsyncGenerator
from itertools import islice
from typing import Annotated, cast

from msgspec import Meta

from eventd.api.rest.call import Arguments, Call, MaxAge, Name, Rate
from eventd.api.rest.deliveries import describe_attempt
from eventd.api.rest.paging import Paged, page_in_order, page_of, places_after
from eventd.client import answers
from eventd.service.overview import Order
from eventd.service.status import TargetFilter

NameOrGlob = Annotated[str, Meta(min_length=1, description="A name, or a glob such as shop-*.")]
Problems = Annotated[bool, Meta(description="Only targets that are not ok, or have dead letters.")]


class Listing(Paged, frozen=True, kw_only=True):
    target: NameOrGlob | None = None
    problems: Problems = False
    order: Annotated[Order, Meta(description="All but `name` put the worst first.")] = "name"
    max_age: MaxAge | None = None


class ByName(Arguments, frozen=True):
    name: Name


class Resumption(ByName, frozen=True):
    rate: Rate | None = None


async def filter_for(call: Call, target: str | None, problems: bool) -> TargetFilter:
    if target is None or not set(target).isdisjoint("*?["):
        return TargetFilter(glob=target, problems=problems)
    return TargetFilter(name=await call.services.targets.known(target), problems=problems)


async def list_targets(call: Call, given: Listing) -> answers.Page[answers.Target]:
    """List targets."""
    wanted = await filter_for(call, given.target, given.problems)
    if wanted.name is not None:
        return await page_in_order(await _targets(call, wanted), lambda x: (0, x["name"]), given)
    reading = await call.reading(given.max_age)
    rest = places_after(reading.in_order(given.order), given.cursor)
    taken = (place for place in rest if wanted.takes(place[1], reading.targets[place[1]]))
    places = list(islice(taken, given.limit + 1))

    async def walk() -> AsyncGenerator[tuple[object, answers.Target]]:
        for place in places:
            target = cast(answers.Target, {"name": place[1]} | reading.targets[place[1]])
            yield None if place is places[-1] else place, target

    return await page_of(walk(), given.limit)


async def show(call: Call, given: ByName) -> answers.Target:
    """Show how one target is doing."""
    (found,) = await _targets(call, TargetFilter(await call.services.targets.known(given.name)))
    return found


async def pause(call: Call, given: ByName) -> answers.Steered:
    """Hold a target's events, without ageing them."""
    target = await call.services.targets.known(given.name)
    backlog = await call.services.targets.pause(target)
    return {"target": target, "state": "paused", "backlog": backlog}


async def resume(call: Call, given: Resumption) -> answers.Steered:
    """Deliver again. A rate holds until the backlog has cleared."""
    target = await call.services.targets.known(given.name)
    backlog = await call.services.targets.resume(target, given.rate)
    return {"target": target, "state": "resumed", "backlog": backlog}


async def test(call: Call, given: ByName) -> answers.Tested:
    """Send a test event now, once, even if the target is paused, and show its answer."""
    target = await call.services.targets.known(given.name)
    event_id, record = await call.services.sending.test(target)
    return {"id": event_id, "target": target, **describe_attempt(1, record)}


async def _targets(call: Call, wanted: TargetFilter) -> list[answers.Target]:
    found = (await call.services.status.snapshot(wanted, flush=True))["targets"]
    return [cast(answers.Target, {"name": name} | facts) for name, facts in found.items()]
