"""Starting and cancelling replays. In a cluster any node may, and the leader runs them."""

import asyncio
from collections.abc import Iterable
from typing import Any

import structlog
from anyio.abc import TaskGroup
from msgspec.structs import replace

from eventd.actors.context import Context
from eventd.core.errors import Conflict, ControlError, LimitExceeded, NotFound
from eventd.core.patterns import PatternError, parse_pattern
from eventd.core.resources import Replay, Resource
from eventd.jobs.replay import ReplayJob, query_of
from eventd.runtime.mailbox import Mailbox
from eventd.store.catalog import Edit
from eventd.store.cluster import ReplayChanged
from eventd.store.notices import Rebalanced, ReplaysChanged

MAX_RUNNING_REPLAYS = 10
KEPT_REPLAYS = 1_000

log = structlog.get_logger()


class ReplayService:
    def __init__(self, context: Context, tasks: TaskGroup) -> None:
        self._context = context
        self._tasks = tasks
        self._ended: dict[str, Replay] = {}
        self._jobs: dict[str, ReplayJob] = {}
        self._starting = asyncio.Lock()
        self._inbox: Mailbox[Any] | None = None  # Set in a cluster.

    async def by_name(self) -> dict[str, Replay]:
        if (cluster := self._context.store.cluster) is not None:
            return {replay.name: replay for replay in await cluster.replays()}
        return self._ended | {name: job.replay for name, job in self._jobs.items()}

    async def get(self, name: str) -> Replay:
        if (replay := (await self.by_name()).get(name)) is None:
            raise NotFound(f"there is no replay {name!r}")
        return replay

    def resume(self, stored: Iterable[Resource]) -> None:
        for replay in stored:
            if isinstance(replay, Replay) and replay.state == "running":
                self._begin(replay)
            elif isinstance(replay, Replay):
                self._ended[replay.name] = replay

    async def follow(self) -> None:
        """In a cluster, in place of `resume`."""
        inbox = self._inbox = Mailbox[Any](1, self._context.idle)
        with self._context.store.watch(inbox, Rebalanced, ReplaysChanged):
            while True:
                stored = await self.by_name() if self._context.is_leader else {}
                running = {name for name, replay in stored.items() if replay.state == "running"}
                for name in self._jobs.keys() - running:
                    self._jobs[name].leave()
                for name in running - self._jobs.keys():
                    self._begin(stored[name])
                await inbox.receive()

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
        if (replay := await self.get(name)).state != "running":
            raise Conflict(f"the replay {name} is already {replay.state}")
        if self._context.store.cluster is not None:
            ended = replace(replay, state="cancelled", ended_ms=self._context.clock.now_ms())
            await self._context.store.change_catalog(Edit(save=[ended]), None)
            log.info("replay cancelled", replay=name, sent=replay.sent)
            return await self.get(name)
        job = self._jobs[name]
        await job.cancel()
        return job.replay

    async def _start(self, replay: Replay) -> Replay:
        async with self._starting:
            others, taken = await self.by_name(), f"there is already a replay named {replay.name}"
            if replay.name in others:
                raise Conflict(taken)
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
            ended = [other for other in others.values() if other.state != "running"]
            forgotten = sorted(ended, key=lambda other: other.started_ms)[:-KEPT_REPLAYS]
            try:
                await self._context.store.change_catalog(
                    Edit(save=[started], delete=forgotten), None
                )
            except ReplayChanged:
                raise Conflict(taken) from None
            for other in forgotten:
                self._ended.pop(other.name, None)
            if self._context.store.cluster is None:
                self._begin(started)
            return started

    def _begin(self, replay: Replay) -> None:
        job = self._jobs[replay.name] = ReplayJob(self._context, replay)
        self._tasks.start_soon(self._run, job)

    async def _run(self, job: ReplayJob) -> None:
        await job.run()
        del self._jobs[job.replay.name]
        if self._inbox is None:
            self._ended[job.replay.name] = job.replay
        else:  # It may only have lost its place, and still be running.
            self._inbox.merge(ReplaysChanged())
