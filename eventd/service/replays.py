"""Starting and cancelling replays."""

import asyncio

from eventd.actors.replayer import Replayer
from eventd.core.patterns import PatternError, parse_pattern
from eventd.core.resources import Replay
from eventd.service.catalog import Catalog
from eventd.service.errors import Conflict, ControlError, LimitExceeded, NotFound

MAX_RUNNING_REPLAYS = 10


class ReplayControl:
    def __init__(self, replayer: Replayer, catalog: Catalog) -> None:
        self.replays = replayer.replays
        self._replayer = replayer
        self._catalog = catalog
        self._starting = asyncio.Lock()

    def get(self, name: str) -> Replay:
        if name not in self.replays:
            raise NotFound(f"there is no replay {name!r}")
        return self.replays[name]

    async def start(self, replay: Replay) -> Replay:
        if replay.since_ms > replay.until_ms:
            raise ControlError("the start of the time range is after its end")
        if replay.bus is not None and replay.bus not in self._catalog.buses:
            raise NotFound(f"there is no bus {replay.bus!r}")
        try:
            if replay.pattern is not None:
                parse_pattern(replay.pattern)
        except PatternError as error:
            raise ControlError(f"pattern: {error}") from None
        async with self._starting:
            if replay.name in self.replays:
                raise Conflict(f"there is already a replay named {replay.name}")
            if sum(r.state == "running" for r in self.replays.values()) >= MAX_RUNNING_REPLAYS:
                raise LimitExceeded(
                    f"{MAX_RUNNING_REPLAYS} replays are running, which is the limit"
                )
            return await self._replayer.start(replay)

    async def cancel(self, name: str) -> Replay:
        if (state := self.get(name).state) != "running":
            raise Conflict(f"the replay {name} is already {state}")
        return await self._replayer.cancel(name)
