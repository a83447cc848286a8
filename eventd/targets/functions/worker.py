"""One warm process, which runs one invocation at a time."""

import asyncio
import socket
from collections.abc import Callable
from functools import partial

from eventd.core.units import format_duration
from eventd.targets.functions.http_requests import Connection
from eventd.targets.functions.invocation import Invocation, Result
from eventd.targets.functions.launch import Launch
from eventd.targets.functions.output import Output
from eventd.targets.functions.process_group import DESCRIPTORS, Ends, ProcessGroup
from eventd.targets.functions.runtime_api import RuntimeApi
from eventd.targets.functions.sharing import START_TURN_S, Shared
from eventd.targets.processes import describe_status
from eventd.targets.workers import Workers

INIT_MS = 10_000  # To load its code, unless the function's timeout is longer.


class NotTaken(Exception):
    """A warm worker ended before it took the invocation, which another can therefore have."""


class Worker:
    def __init__(
        self,
        launch: Launch,
        shared: Shared,
        on_exit: Callable[["Worker"], None],
        *,
        is_urgent: bool,
    ) -> None:
        """An urgent one does not wait for its turn to start."""
        self.launch = launch
        self.is_alive = True  # Until it is killed or exits. `on_exit` comes once it is reaped.
        self._loop = asyncio.get_running_loop()
        self.started_s = self.used_s = self._loop.time()
        self._shared = shared
        self._on_exit = on_exit
        self._group = ProcessGroup(launch)
        self._output = Output(launch, shared.output)
        self._api = RuntimeApi(self, launch.arn, launch.timeout_ms)
        # Made now, since the start may fail before the first invocation is offered.
        self._result: asyncio.Future[Result | Exception] = self._loop.create_future()
        self._nobody_waits: asyncio.Future[Result | Exception] = self._loop.create_future()
        self._nobody_waits.cancel()
        self._timer: asyncio.TimerHandle | None = None
        self._start_turn: asyncio.TimerHandle | None = None
        self._is_warm = False
        self._serving: asyncio.Task[asyncio.AbstractServer | None] | None = None
        self.life = self._loop.create_task(self._live(is_urgent))

    async def invoke(self, invocation: Invocation) -> Result:
        """Raises NotTaken, or OSError if it cannot start. Cancelled, it kills the process."""
        if self._is_warm:
            if not self.is_alive:
                raise NotTaken
            self._result = self._loop.create_future()
        self._output.begin(invocation)
        self._api.offer(invocation)
        if self._is_warm and not self._api.is_taken:
            self._set_timer(self.launch.timeout_ms, "Init")
        try:
            result = await self._result
        except asyncio.CancelledError:
            self.kill()
            raise
        finally:
            self.used_s = self._loop.time()
            self._result = self._nobody_waits  # Or an idle worker would hold its last answer.
            if self._timer is not None:
                self._timer.cancel()
            if invocation.log_tail is not None:
                invocation.log_tail += self._output.tail.encode()
        if isinstance(result, Exception):
            raise result
        return result

    def kill(self) -> None:
        self.is_alive = False
        self._group.kill()

    def note_taken(self) -> None:
        self._end_start_turn()
        self._set_timer(self.launch.timeout_ms, "Task")

    def note_result(self, result: Result) -> None:
        self._is_warm = True
        self._finish(result)

    def note_init_error(self, result: Result) -> None:
        self.kill()
        self._finish(result)

    def _set_timer(self, limit_ms: int, phase: str) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._loop.call_later(limit_ms / 1000, self._time_out, limit_ms, phase)

    def _time_out(self, limit_ms: int, phase: str) -> None:
        self.kill()
        message = f"{phase} timed out after {format_duration(limit_ms)}"
        self._fail("Sandbox.Timedout", message, "TIMEOUT")

    def _fail(self, kind: str, message: str, code: str) -> None:
        if self._is_warm and not self._api.is_taken:
            self._finish(NotTaken())
            return
        self._output.flush()
        words = self._output.last_words
        self._finish(Result.fault(kind, f"{message}: {words}" if words else message, code))

    def _finish(self, result: Result | Exception) -> None:
        self._output.flush()
        if not self._result.done():
            self._result.set_result(result)

    def _end_start_turn(self) -> None:
        if self._start_turn is not None:
            self._start_turn.cancel()
            self._start_turn = None
            self._shared.starts.release()

    async def _live(self, is_urgent: bool) -> None:
        self._shared.descriptors.charge(DESCRIPTORS)
        try:
            if not is_urgent:
                await self._shared.starts.acquire()
                self._start_turn = self._loop.call_later(START_TURN_S, self._end_start_turn)
            if self.is_alive:
                await self._run()
        finally:
            self.kill()
            self._end_start_turn()
            self._api.close()
            self._output.close()
            self._shared.descriptors.give_back(DESCRIPTORS)
            self._on_exit(self)

    async def _run(self) -> None:
        self.started_s = self._loop.time()
        self._set_timer(max(INIT_MS, self.launch.timeout_ms), "Init")
        thread = Workers(self.launch.name, 1, keep_threads=False)
        try:
            status = await thread.run(partial(self._group.run, self._note_start))
        except (OSError, MemoryError) as error:
            self.is_alive = False
            self._finish(error)
        else:
            self.is_alive = False
            assert self._serving is not None
            if server := await self._serving:
                server.close()
            message = f"Runtime exited without an answer ({describe_status(status)})"
            self._fail("Runtime.ExitError", message, "ERROR_FROM_TARGET")

    def _note_start(self, ends: Ends) -> None:
        self._loop.call_soon_threadsafe(self._attach, ends)

    def _attach(self, ends: Ends) -> None:
        self._output.attach(ends.output)
        self._serving = self._loop.create_task(self._serve(ends.socket))

    async def _serve(self, own: socket.socket) -> asyncio.AbstractServer | None:
        connect = partial(Connection, self._api)
        try:
            if self.launch.needs_port:
                return await self._loop.create_server(connect, sock=own)
            await self._loop.connect_accepted_socket(connect, own)
        except OSError as error:
            own.close()
            self.kill()
            self._finish(error)
        return None
