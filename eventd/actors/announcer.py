"""eventd's events about itself.

They cannot feed on themselves: nothing that happens to one is announced, and none is sent to the
target it is about.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

from eventd.core.envelope import OWN_SOURCE
from eventd.core.model import DEFAULT_BUS, Event, Origin, Refused
from eventd.core.routing import RoutingTable
from eventd.runtime.idle import Activity, Bell
from eventd.runtime.mailbox import Publish
from eventd.store.sqlite.database import StorageFull

MAX_WAITING = 10_000  # Past it the oldest go; each has had its log line.


class Announcer:
    def __init__(
        self,
        routing: RoutingTable,
        target_for: Callable[[str], str],
        read: Callable[[bytes], Event | Refused],
        publish: Publish,
        activity: Activity,
    ) -> None:
        self._routing = routing
        self._target_for = target_for
        self._read = read
        self._publish = publish
        self._bell = Bell(activity)
        self._waiting: deque[Event] = deque(maxlen=MAX_WAITING)

    def announce(self, detail_type: str, **detail: Any) -> None:
        """See `Announce`."""
        event = self._read(
            orjson.dumps({"source": OWN_SOURCE, "detail-type": detail_type, "detail": detail})
        )
        assert isinstance(event, Event)
        event.origin = Origin.OWN
        event.routes = tuple(
            route
            for route in self._routing.match(DEFAULT_BUS, orjson.loads(event.body))
            if self._target_for(route.target) != detail.get("target")
        )
        if event.routes:
            self._waiting.append(event)
            self._bell.ring()

    async def run(self) -> None:
        while True:
            await self._bell.wait()
            events = list(self._waiting)
            self._waiting.clear()
            with suppress(StorageFull):
                await self._publish(events, even_if_full=True)
