"""Operations on single events: where one went, and why."""

from typing import Any

import anyio.lowlevel
from msgspec import Raw

from eventd.api.control.operation import Arguments, Lines, time_or_none
from eventd.core.batch import SLOT_MASK, Batch
from eventd.core.envelope import parse_body
from eventd.core.explain import Explanation
from eventd.core.model import Origin, Refused
from eventd.core.resources import DELAYED_GROUP
from eventd.core.topology import describe_routes
from eventd.core.units import format_time, shorten
from eventd.daemon.engine import Engine
from eventd.service.errors import ControlError, NotFound
from eventd.store.sqlite.trace import delivery_states

MAX_COPIES = 1000
_RULES_AT_A_TIME = 100
_WAITING = ("pending", "retrying")


class ById(Arguments, frozen=True):
    id: str


class EventOrId(Arguments, frozen=True):
    id: str | None = None
    event: str | None = None  # JSON text, as the events socket takes it.


async def trace(engine: Engine, given: ById) -> Lines:
    """A line for each time the id was published, oldest first, with its forwards and replays."""
    await engine.database.flush()
    waiting = [
        _record(row.schedule.event, row.schedule.delayed_bus, None)
        | {"deliver_at": time_or_none(row.timing.due_ms)}
        for row in engine.stored_schedules.by_name(DELAYED_GROUP, f"{given.id} ", "", MAX_COPIES)
        if row.schedule.name.rpartition(" ")[0] == given.id
    ]
    copies = []
    async for batch, offset in engine.batches.find(given.id):
        copies.append((batch.origins[offset], _copy(engine, batch, offset)))
        if len(copies) == MAX_COPIES:
            break
    records: list[dict[str, Any]] = []
    for origin, copy in reversed(copies):
        if records and origin in (Origin.FORWARDED, Origin.REPLAYED):
            records[-1]["rules"] = list(dict.fromkeys(records[-1]["rules"] + copy["rules"]))
            records[-1]["deliveries"] += copy["deliveries"]
        else:
            records.append(copy)
    if not records and not waiting:
        raise _not_found(engine, given.id)
    yield records + waiting


async def explain(engine: Engine, given: EventOrId) -> Lines:
    if given.event is not None:
        event = engine.read(given.event.encode())
        if isinstance(event, Refused):
            raise ControlError(event.message)
        if isinstance(fields := parse_body(event.body), Refused):
            raise ControlError(fields.message)
        explanation = Explanation(event.body, event.bus, engine.clock.now_ms())
    else:
        explanation = await _explanation_of_stored(engine, given.id or "")
    for count, rule in enumerate(list(engine.catalog.rules.values()), start=1):
        explanation.add(rule)
        if count % _RULES_AT_A_TIME == 0:
            await anyio.lowlevel.checkpoint()
    yield explanation.as_json()


async def routes(engine: Engine, _: Arguments) -> Lines:
    catalog = engine.catalog
    yield describe_routes(
        catalog.buses,
        catalog.rules.values(),
        catalog.config.schedules.values(),
        catalog.config.targets,
        catalog.target_for,
        lambda name: catalog.settings_for(name).summary,
    )


async def _explanation_of_stored(engine: Engine, event_id: str) -> Explanation:
    found = None
    async for batch, offset in engine.batches.find(event_id):
        found = Explanation(batch.bodies[offset], batch.buses[offset], batch.at_ms)
        if batch.origins[offset] not in (Origin.FORWARDED, Origin.REPLAYED):
            break
    for row in engine.stored_schedules.by_name(DELAYED_GROUP, f"{event_id} ", "", 1):
        delayed = row.schedule
        found = found or Explanation(delayed.event, delayed.delayed_bus, engine.clock.now_ms())
    if found is None:
        raise _not_found(engine, event_id)
    return found


def _record(body: bytes, bus: str, accepted_ms: int | None) -> dict[str, Any]:
    accepted_at = time_or_none(accepted_ms)
    return {
        "event": Raw(body),
        "bus": bus,
        "accepted_at": accepted_at,
        "rules": [],
        "deliveries": [],
    }


def _copy(engine: Engine, batch: Batch, offset: int) -> dict[str, Any]:
    bus, origin = batch.buses[offset], Origin(batch.origins[offset]).name.lower()
    matched = (batch.routes[item & SLOT_MASK].rule for item in batch.items_of(offset))
    return _record(batch.bodies[offset], bus, batch.at_ms) | {
        "rules": [rule for rule in dict.fromkeys(matched) if rule],
        "deliveries": [
            {
                "rule": found.rule,
                "target": found.target,
                "state": found.state,
                "attempts": found.attempts,
                "last_error": found.last_error,
                "bus": bus,
                "origin": origin,
                "queued_at": time_or_none(batch.at_ms),
                "last_attempt_at": time_or_none(found.last_ms),
                "next_attempt_at": time_or_none(found.next_ms if found.attempts else None),
                "held_because": _hold_up(engine, found.target) if found.state in _WAITING else None,
            }
            for found in delivery_states(engine.database, batch, offset)
        ],
    }


def _hold_up(engine: Engine, target: str) -> str | None:
    """Why a delivery waits, when the cause is its target's and not its own."""
    if engine.catalog.is_held(target):
        return "there is no configuration file"
    health = engine.fleet.actor(target).health
    if health.state.paused_ms is not None:
        return "the target is paused"
    if health.breaker.is_open:
        return f"the target is down: {health.last_error}"
    return None


def _not_found(engine: Engine, event_id: str) -> NotFound:
    start_ms = engine.batches.history_start_ms()
    extent = (
        "history is empty" if start_ms is None else f"history starts at {format_time(start_ms)}"
    )
    return NotFound(f"no event has the id {shorten(event_id)!r}; {extent}")
