"""What a page of due schedules comes to: their events, and the change to their rows."""

import hashlib
import random
import uuid
from collections.abc import Sequence
from functools import lru_cache

from eventd.actors.context import Context
from eventd.core import timetable
from eventd.core.model import Event, Origin, Route
from eventd.core.regions import MARK
from eventd.core.resources import Schedule
from eventd.core.timetable import StoredSchedule
from eventd.core.units import format_time
from eventd.store.cluster import TAKEOVER_MS
from eventd.store.events import Fired

_format_time = lru_cache(64)(format_time)  # A page's schedules mostly share their time.


def fire(
    context: Context, rows: Sequence[StoredSchedule], now_ms: int, awake_since_ms: int
) -> tuple[list[Event], list[Fired]]:
    events, fired, cluster = [], [], context.store.cluster
    grace_ms = -1 if cluster is None else TAKEOVER_MS
    for row in rows:
        number, schedule, version = row.id, row.schedule, row.version
        occurrence_ms, due_ms = row.timing
        if schedule.delayed_bus:
            event_id = schedule.name.rpartition(" ")[0]
            events.append(
                Event(event_id, schedule.event, schedule.delayed_bus, origin=Origin.DELAYED)
            )
            fired.append(Fired(number, version, None, has_event=True))
            continue
        assert occurrence_ms is not None
        assert due_ms is not None
        chosen_ms, skipped, following = timetable.fire(
            schedule, occurrence_ms, due_ms, now_ms, awake_since_ms, random.random(), grace_ms
        )
        if chosen_ms is not None:
            events.append(event_of(context, schedule, chosen_ms))
            if cluster is not None:  # A failover can undo a firing that a target has already seen.
                _name_after(events[-1], f"{cluster.id} {number} {chosen_ms}")
        is_deleted = following.due_ms is None and _is_removable(schedule)
        fired.append(
            Fired(
                number, version, None if is_deleted else following, chosen_ms is not None, skipped
            )
        )
    return events, fired


def event_of(context: Context, schedule: Schedule, occurrence_ms: int) -> Event:
    event = context.envelopes.read_afresh(schedule.event, _format_time(occurrence_ms))
    assert isinstance(event, Event), f"schedule {schedule.key} was stored with a bad event"
    if schedule.rule:
        event.routes, event.origin = (), Origin.DIRECT
        if rule := context.catalog.rules.get(schedule.rule):
            event.bus = rule.bus
            event.routes = rule.routes or (Route(target="", rule=rule.name, bus=rule.bus),)
    elif schedule.routes:
        event.routes, event.origin = schedule.routes, Origin.DIRECT
        if MARK in schedule.group:
            event.bus = schedule.routes[0].bus  # So that a trace shows its region.
    return event


def frees_its_room(schedule: Schedule) -> bool:
    """Whether firing merely moves its event, from the schedules to a batch."""
    return bool(schedule.delayed_bus) or (
        _is_removable(schedule) and schedule.expression.startswith("at(")
    )


def _name_after(event: Event, text: str) -> None:
    digest = hashlib.blake2b(text.encode(), digest_size=16).digest()
    event_id = str(uuid.UUID(bytes=digest, version=4))
    event.id, event.body = event_id, event.body.replace(event.id.encode(), event_id.encode(), 1)


def _is_removable(schedule: Schedule) -> bool:
    # One from the file stays, finished, or the next start would make it anew.
    return schedule.delete_after_completion and schedule.owner != "file"
