"""Operations on single events: where one went, and why."""

from typing import Any

from msgspec import Raw

from eventd.api.control.operation import Arguments, Lines
from eventd.core.envelope import parse_body
from eventd.core.errors import ControlError
from eventd.core.explain import Explanation
from eventd.core.model import Origin, Refused
from eventd.core.topology import describe_routes
from eventd.core.units import time_or_none
from eventd.runtime.turns import Slices
from eventd.service.history import EventTrace
from eventd.service.services import Services

_COPIES = (Origin.FORWARDED, Origin.REPLAYED)
_WAITING = ("pending", "retrying")


class ById(Arguments, frozen=True):
    id: str


class EventOrId(Arguments, frozen=True):
    id: str | None = None
    event: str | None = None  # JSON text, as the events socket takes it.


async def trace(services: Services, given: ById) -> Lines:
    """A line for each time the id was published, oldest first, with its forwards and replays."""
    copies = await services.history.trace(given.id)
    records: list[dict[str, Any]] = []
    for copy in reversed([copy for copy in copies if copy.accepted_ms is not None]):
        record = await _record(services, copy)
        if records and copy.origin in _COPIES:
            records[-1]["rules"] = list(dict.fromkeys(records[-1]["rules"] + record["rules"]))
            records[-1]["deliveries"] += record["deliveries"]
        else:
            records.append(record)
    yield records + [
        await _record(services, copy) | {"deliver_at": time_or_none(copy.deliver_at_ms)}
        for copy in copies
        if copy.accepted_ms is None
    ]


async def explain(services: Services, given: EventOrId) -> Lines:
    if given.event is not None:
        event = services.envelopes.read(given.event.encode())
        if isinstance(event, Refused):
            raise ControlError(event.message)
        if isinstance(fields := parse_body(event.body), Refused):
            raise ControlError(fields.message)
        explanation = Explanation(event.body, event.bus, services.clock.now_ms())
    else:
        explanation = await _explanation_of_stored(services, given.id or "")
    slices = Slices()
    for rule in list(services.catalog.rules.values()):
        explanation.add(rule)
        await slices.pause()
    yield explanation.as_json()


async def routes(services: Services, _: Arguments) -> Lines:
    catalog = services.catalog
    yield describe_routes(
        catalog.buses,
        catalog.rules.values(),
        catalog.config.schedules.values(),
        catalog.config.targets,
        catalog.target_for,
        lambda name: catalog.settings_for(name).summary,
    )


async def _explanation_of_stored(services: Services, event_id: str) -> Explanation:
    copies = await services.history.trace(event_id)
    routed = [copy for copy in copies if copy.accepted_ms is not None]
    originals = [copy for copy in routed if copy.origin not in _COPIES]
    found = (originals or routed[::-1] or copies)[0]
    return Explanation(found.body, found.bus, found.accepted_ms or services.clock.now_ms())


async def _record(services: Services, copy: EventTrace) -> dict[str, Any]:
    accepted_at, hold_up = time_or_none(copy.accepted_ms), services.targets.hold_up
    return {
        "event": Raw(copy.body),
        "bus": copy.bus,
        "accepted_at": accepted_at,
        "rules": list(copy.rules),
        "deliveries": [
            {
                "rule": found.rule,
                "target": found.target,
                "state": found.state,
                "attempts": found.attempts,
                "last_error": found.last_error,
                "bus": copy.bus,
                "origin": Origin(copy.origin).name.lower(),
                "queued_at": accepted_at,
                "last_attempt_at": time_or_none(found.last_ms),
                "next_attempt_at": time_or_none(found.next_ms if found.attempts else None),
                "held_because": await hold_up(found.target) if found.state in _WAITING else None,
            }
            for found in copy.deliveries
        ],
    }
