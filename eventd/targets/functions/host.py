"""All of a node's functions: their pools, and what those share."""

import asyncio
from collections.abc import Callable

import structlog

from eventd.config.catalog import Catalog
from eventd.config.targets import FunctionTarget
from eventd.core.model import DELIVERED, Outcome, Verdict
from eventd.runtime.budgets import Account, Budget
from eventd.runtime.envelopes import random_ids
from eventd.targets.failures import answered, failure
from eventd.targets.functions.errors import FunctionError
from eventd.targets.functions.invocation import Invocation, Result
from eventd.targets.functions.launch import NO_ENDPOINT, Key, Launch
from eventd.targets.functions.output import OutputLimit, ids_of
from eventd.targets.functions.pool import Pool
from eventd.targets.functions.process_group import DESCRIPTORS
from eventd.targets.functions.runtime_api import ANSWER_START_BYTES
from eventd.targets.functions.worker import Worker
from eventd.targets.processes import not_started

MAX_WORKERS = 128
CLOSE_WAIT_S = 1.0

log = structlog.get_logger()


class FunctionHost:
    def __init__(self, catalog: Catalog, descriptors: Budget, *, awaits_endpoint: bool) -> None:
        """With `awaits_endpoint`, no worker starts before `set_endpoint`."""
        self.key = Key.new()
        self.new_request_id = random_ids().__next__
        self._catalog = catalog
        self._endpoint = NO_ENDPOINT
        self._has_endpoint = asyncio.Event()
        if not awaits_endpoint:
            self._has_endpoint.set()
        self._pools: dict[str, Pool] = {}
        self._descriptors = Account(descriptors, lambda: None)
        # Workers get a quarter of the targets' descriptors at most, so they need not ask for them.
        self._workers = Budget(max(4, min(MAX_WORKERS, descriptors.total // (4 * DESCRIPTORS))))
        self._output = OutputLimit()
        catalog.on_configure.append(self._renew)

    def set_endpoint(self, url: str) -> None:
        self._endpoint = url
        self._has_endpoint.set()
        self._renew()

    async def invoke(
        self,
        name: str,
        target: FunctionTarget,
        invocation: Invocation,
        patience_s: float | None = None,
    ) -> tuple[Outcome, bytes]:
        """Gives the answer, or Lambda's form of the error. Raises Busy, once out of patience."""
        await self._has_endpoint.wait()
        pool = self._pools.get(name) or self._open_pool(name, target)
        launch = pool.launch
        try:
            result = await pool.invoke(invocation, patience_s)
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
        self._output.summarise()

    def _failed(self, launch: Launch, invocation: Invocation, result: Result) -> Outcome:
        error = FunctionError.read(result.body, launch.directory, launch.redactor)
        if self._output.has_room(launch.name):
            self._output.charge(launch.name, len(error.message) + sum(map(len, error.stack)))
            fields = ids_of(invocation) | {"error": error.message, "stack": error.stack}
            log.warning("function failed", target=launch.name, **fields)
        return failure(Verdict.RETRY, error.reason, result.error_code)

    def _open_pool(self, name: str, target: FunctionTarget) -> Pool:
        """A caller may still hold the settings from before a reload."""
        launch, limit = self._plan(name, self._current(name) or target)
        pool = self._pools[name] = Pool(launch, limit, self._workers, self._start)
        return pool

    def _current(self, name: str) -> FunctionTarget | None:
        target = self._catalog.config.targets.get(name)
        return target if isinstance(target, FunctionTarget) else None

    def _plan(self, name: str, target: FunctionTarget) -> tuple[Launch, int]:
        launch = Launch(name, target, self._catalog.config.daemon, self._endpoint, self.key)
        return launch, target.concurrency * target.shards  # This node may hold every shard.

    def _start(self, launch: Launch, on_exit: Callable[[Worker], None]) -> Worker:
        def note_exit(worker: Worker) -> None:
            self._descriptors.give_back(DESCRIPTORS)
            on_exit(worker)

        self._descriptors.charge(DESCRIPTORS)
        return Worker(launch, self._output, note_exit)

    def _renew(self) -> None:
        """The code may have changed even where the settings have not."""
        for name, pool in list(self._pools.items()):
            if pool.is_unused:
                del self._pools[name]
            elif target := self._current(name):
                pool.renew(*self._plan(name, target))
            else:
                pool.wind_down()
