"""Starting and cancelling replays."""

import asyncio
from collections.abc import Iterable

from anyio.abc import TaskGroup
from msgspec.structs import replace

from eventd.actors.context import Context
from eventd.core.errors import Conflict, ControlError, LimitExceeded, NotFound
from eventd.core.patterns import PatternError, parse_pattern
from eventd.core.resources import Replay, Resource
from eventd.jobs.replay import ReplayJob, query_of
from eventd.store.catalog import Edit

MAX_RUNNING_REPLAYS = 10
KEPT_REPLAYS = 1_000


class ReplayService:
    def __init__(self, context: Context, tasks: TaskGroup) -> None:
        self._context = context
        self._tasks = tasks
        self._ended: dict[str, Replay] = {}
        self._jobs: dict[str, ReplayJob] = {}
        self._starting = asyncio.Lock()

    @property
    def by_name(self) -> dict[str, Replay]:
        return self._ended | {name: job.replay for name, job in self._jobs.items()}

    def get(self, name: str) -> Replay:
        if (replay := self.by_name.get(name)) is None:
            raise NotFound(f"there is no replay {name!r}")
        return replay

    def resume(self, stored: Iterable[Resource]) -> None:
        for replay in stored:
            if isinstance(replay, Replay) and replay.state == "running":
                self._begin(replay)
            elif isinstance(replay, Replay):
                self._ended[replay.name] = replay

    async def start(self, replay: Replay) -> Replay:
        if replay.since_ms > replay.until_ms:
            raise ControlError("the start of the time range is after its end")
        if replay.bus is not None and replay.bus not in self._context.catalog.buses:
            raise NotFound(f"there is no bus {replay.bus!r}")
        try:
            if replay.pattern is not None:
                parse_pattern(replay.pattern)
        except PatternError as error:
            raise ControlError(f"pattern: {error}") from None
        return await asyncio.shield(self._start(replay))

    async def cancel(self, name: str) -> Replay:
        if (state := self.get(name).state) != "running":
            raise Conflict(f"the replay {name} is already {state}")
        job = self._jobs[name]
        await job.cancel()
        return job.replay

    async def _start(self, replay: Replay) -> Replay:
        async with self._starting:
            others = self.by_name
            if replay.name in others:
                raise Conflict(f"there is already a replay named {replay.name}")
            if sum(other.state == "running" for other in others.values()) >= MAX_RUNNING_REPLAYS:
                raise LimitExceeded(
                    f"{MAX_RUNNING_REPLAYS} replays are running, which is the limit"
                )
            extent = await self._context.store.extent(query_of(replay))
            started = replace(
                replay,
                cursor=extent.start,
                last_seq=extent.last_seq,
                total=extent.events,
                started_ms=self._context.clock.now_ms(),
            )
            forgotten = sorted(self._ended.values(), key=lambda r: r.started_ms)[:-KEPT_REPLAYS]
            await self._context.store.change_catalog(Edit(save=[started], delete=forgotten), None)
            for other in forgotten:
                del self._ended[other.name]
            self._begin(started)
            return started

    def _begin(self, replay: Replay) -> None:
        job = self._jobs[replay.name] = ReplayJob(self._context, replay)
        self._tasks.start_soon(self._run, job)

    async def _run(self, job: ReplayJob) -> None:
        await job.run()
        self._ended[job.replay.name] = self._jobs.pop(job.replay.name).replay
