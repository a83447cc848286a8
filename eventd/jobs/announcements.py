"""eventd's events about itself.

They cannot feed on themselves: nothing that happens to one is announced, and none is sent to the
target it is about.
"""

from contextlib import suppress
from functools import partial

import orjson

from eventd.actors.context import Context
from eventd.actors.messages import Announce, FindRoutes
from eventd.core.envelope import OWN_SOURCE
from eventd.core.errors import TryLater
from eventd.core.model import Event, Origin
from eventd.store.events import Admission

PAGE_EVENTS = 250


async def publish_announcements(context: Context) -> None:
    while True:
        waiting = await context.announcements.receive()
        for start in range(0, len(waiting), PAGE_EVENTS):
            with suppress(TryLater):  # Each has had its log line.
                await _publish(context, waiting[start : start + PAGE_EVENTS])


async def _publish(context: Context, announcements: list[Announce]) -> None:
    events = [_event(context, announcement) for announcement in announcements]
    found = await context.matcher.ask(partial(FindRoutes, events))
    for announcement, event, routes in zip(announcements, events, found, strict=True):
        about = announcement.detail.get("target")
        event.routes = tuple(r for r in routes if context.catalog.target_for(r.target) != about)
    events = [event for event in events if event.routes]
    while events:
        events = events[await context.ingest.publish(events, Admission.ALERT) :]


def _event(context: Context, announcement: Announce) -> Event:
    fields = {"source": OWN_SOURCE, "detail-type": announcement.detail_type}
    event = context.envelopes.read(orjson.dumps(fields | {"detail": announcement.detail}))
    assert isinstance(event, Event)
    event.origin = Origin.OWN
    return event
