"""Every page: its path, its template, and the function that gathers what the template shows."""

import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple
from urllib.parse import unquote

from eventd.api.console.links import ROOT, name_in
from eventd.api.console.pages import events, letters, listings, sandbox
from eventd.api.console.visit import Context
from eventd.core.errors import NotFound


class Page(NamedTuple):
    path: str  # Each * is a name, which the function is given after the visit.
    template: str
    section: str  # Of the navigation.
    gather: Callable[..., Awaitable[Context]]


PAGES = (
    Page("", "overview", "", listings.overview),
    Page("flow", "flow", "flow", listings.flow),
    Page("rules/*/*", "rule", "flow", listings.rule),
    Page("events", "events", "events", events.listing),
    Page("events/*", "event", "events", events.story),
    Page("publish", "publish", "events", events.publishing),
    Page("sources", "sources", "sources", listings.sources),
    Page("endpoints", "endpoints", "targets", listings.endpoints),
    Page("targets", "targets", "targets", listings.targets),
    Page("targets/*", "target", "targets", listings.target),
    Page("dead-letters", "letter_groups", "dead-letters", letters.groups),
    Page("dead-letters/list", "letters", "dead-letters", letters.listing),
    Page("dead-letters/confirm", "letters_confirm", "dead-letters", letters.confirmation),
    Page("schedules", "schedules", "schedules", listings.schedules),
    Page("schedules/preview", "preview", "schedules", sandbox.preview),
    Page("schedules/*/*", "schedule", "schedules", listings.schedule),
    Page("queues", "queues", "queues", listings.queues),
    Page("queues/*", "queue", "queues", listings.queue),
    Page("sandbox", "sandbox", "sandbox", sandbox.trial),
)
_PATTERNS = [(re.compile(ROOT + page.path.replace("*", "([^/]+)")), page) for page in PAGES]


def find(raw_path: str) -> tuple[Page, list[str]]:
    """With the names in its path. Raises NotFound or UnicodeError."""
    for pattern, page in _PATTERNS:
        if found := pattern.fullmatch(raw_path):
            return page, [name_in(unquote(part, errors="strict")) for part in found.groups()]
    raise NotFound("the console has no such page")
