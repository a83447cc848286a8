"""Operations on targets."""

from typing import Annotated, cast

from msgspec import Meta

from eventd.api.rest.call import Arguments, Call, Name, Rate
from eventd.api.rest.deliveries import describe_attempt
from eventd.api.rest.paging import Paged, page_in_order
from eventd.client import answers
from eventd.service.status import TargetFilter

NameOrGlob = Annotated[str, Meta(min_length=1, description="A name, or a glob such as shop-*.")]
Problems = Annotated[bool, Meta(description="Only targets that are not ok, or have dead letters.")]


class Listing(Paged, frozen=True, kw_only=True):
    target: NameOrGlob | None = None
    problems: Problems = False


class ByName(Arguments, frozen=True):
    name: Name


class Resumption(ByName, frozen=True):
    rate: Rate | None = None


async def filter_for(call: Call, target: str | None, problems: bool) -> TargetFilter:
    if target is None or not set(target).isdisjoint("*?["):
        return TargetFilter(glob=target, problems=problems)
    return TargetFilter(name=await call.services.targets.known(target), problems=problems)


async def list_targets(call: Call, given: Listing) -> answers.Page[answers.Target]:
    """List targets by name."""
    found = await _targets(call, await filter_for(call, given.target, given.problems))
    return await page_in_order(found, lambda target: (0, target["name"]), given)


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
