"""All of a node's functions: their pools, and what those share."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from eventd.config.catalog import Catalog
from eventd.config.targets import FunctionTarget
from eventd.core.model import DELIVERED, Outcome, Verdict
from eventd.runtime.budgets import Budget
from eventd.runtime.envelopes import random_ids
from eventd.targets.failures import answered, failure
from eventd.targets.functions.errors import FunctionError
from eventd.targets.functions.invocation import Invocation, Result
from eventd.targets.functions.launch import NO_ENDPOINT, Launch, WorkersKey
from eventd.targets.functions.output import ids_of
from eventd.targets.functions.pool import Pool
from eventd.targets.functions.runtime_api import ANSWER_START_BYTES
from eventd.targets.functions.sharing import Shared
from eventd.targets.processes import not_started

CLOSE_WAIT_S = 1.0

OpenEndpoint = Callable[[], Awaitable[str]]  # Gives the URL of the AWS API.

log = structlog.get_logger()


class FunctionHost:
    def __init__(self, catalog: Catalog, descriptors: Budget, *, awaits_endpoint: bool) -> None:
        """With `awaits_endpoint`, no worker starts before `set_endpoint`."""
        self.key = WorkersKey.new()
        self.new_request_id = random_ids().__next__
        self._catalog = catalog
        self._endpoint = NO_ENDPOINT
        self._awaits_endpoint = awaits_endpoint
        self._open_endpoint: asyncio.Future[OpenEndpoint]
        self._open_endpoint = asyncio.get_running_loop().create_future()
        self._opening = asyncio.Lock()
        self._pools: dict[str, Pool] = {}
        self._shared = Shared(descriptors)
        catalog.on_configure.append(self._renew)

    def set_endpoint(self, open_endpoint: OpenEndpoint) -> None:
        """It is called for the first invocation, so a daemon with no function opens no port."""
        self._open_endpoint.set_result(open_endpoint)

    async def invoke(
        self,
        name: str,
        target: FunctionTarget,
        invocation: Invocation,
        patience_s: float | None = None,
    ) -> tuple[Outcome, bytes]:
        """Gives the answer, or Lambda's form of the error. Raises Busy, once out of patience."""
        try:
            if self._awaits_endpoint:
                await self._find_endpoint()
            pool = self._pools.get(name) or self._open_pool(name, target)
            launch, result = await pool.invoke(invocation, patience_s)
        except (OSError, MemoryError) as error:
            outcome = not_started(error)
            return outcome, Result.fault("Runtime.InvalidEntrypoint", outcome.error).body
        if result.error_code:
            return self._failed(launch, invocation, result), result.body
        if result.body == b"null":
            return DELIVERED, result.body
        start = result.body[:ANSWER_START_BYTES].decode(errors="replace")
        return answered(DELIVERED, None, launch.redactor.hide_in_beginning(start)), result.body

    async def aclose(self) -> None:
        workers = [worker for pool in self._pools.values() for worker in pool.workers]
        for worker in workers:
            worker.kill()
        if workers:
            await asyncio.wait([worker.life for worker in workers], timeout=CLOSE_WAIT_S)
        self._shared.output.summarise()

    async def _find_endpoint(self) -> None:
        async with self._opening:
            if self._awaits_endpoint:
                open_endpoint = await asyncio.shield(self._open_endpoint)
                self._endpoint, self._awaits_endpoint = await open_endpoint(), False

    def _failed(self, launch: Launch, invocation: Invocation, result: Result) -> Outcome:
        error = FunctionError.read(result.body, launch.directory, launch.redactor)
        error = error.with_remedy(launch.handler, launch.command[0])
        if self._shared.output.has_room(launch.name):
            self._shared.output.charge(launch.name, len(error.message) + sum(map(len, error.stack)))
            fields = ids_of(invocation) | {"error": error.message}
            if error.stack:
                fields["stack"] = "\n".join(f"  at {frame}" for frame in error.stack)
            log.warning("function failed", target=launch.name, **fields)
        return failure(Verdict.RETRY, error.reason, result.error_code)

    def _open_pool(self, name: str, target: FunctionTarget) -> Pool:
        """A caller may still hold the settings from before a reload."""
        launch, limit = self._plan(name, self._current(name) or target)
        pool = self._pools[name] = Pool(launch, limit, self._shared)
        return pool

    def _current(self, name: str) -> FunctionTarget | None:
        target = self._catalog.config.targets.get(name)
        return target if isinstance(target, FunctionTarget) else None

    def _plan(self, name: str, target: FunctionTarget) -> tuple[Launch, int]:
        launch = Launch(name, target, self._catalog.config.daemon, self._endpoint, self.key)
        return launch, target.concurrency * target.shards  # This node may hold every shard.

    def _renew(self) -> None:
        """The code may have changed even where the settings have not."""
        for name, pool in list(self._pools.items()):
            if target := self._current(name):
                pool.renew(*self._plan(name, target))
            elif pool.is_unused:
                del self._pools[name]
            else:
                pool.wind_down()
