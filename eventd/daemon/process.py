"""The process: its lock, its signals, and the order in which it starts and stops."""

import asyncio
import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anyio
import anyio.to_thread
import structlog

from eventd.api.control_socket import serve_control
from eventd.api.events_socket import EventsSocket
from eventd.api.listeners import ListenError
from eventd.config import paths
from eventd.config.load import Config, load_config
from eventd.config.values import ConfigError
from eventd.core.errors import ControlError, StorageFull, StoreError
from eventd.daemon import migration
from eventd.daemon.engine import run_engine
from eventd.daemon.listening import TcpListeners, unix_listeners
from eventd.daemon.lock import locked
from eventd.daemon.reading import ConfigReader, log_stacks, outputs_of
from eventd.daemon.reloading import Reloader
from eventd.daemon.stores import store_for
from eventd.daemon.systemd import Systemd, is_stdout_the_journal
from eventd.daemon.tuning import keep_what_is_loaded, tune_process
from eventd.runtime import log as logging
from eventd.runtime.budgets import Descriptors

DRAIN_S = 5.0
ANY_LOOPBACK_PORT = "127.0.0.1:0"
_EXPLAINED = (ConfigError, ControlError, ListenError, StoreError, StorageFull)

log = structlog.get_logger()


@dataclass(frozen=True)
class Options:
    """The flags of `eventd run`, which beat the file."""

    config: Path | None = None
    data_dir: Path | None = None
    socket: Path | None = None
    http: str | None = None
    manual_clock: bool = False
    store: str | None = field(default=None, repr=False)
    template: Path | None = None
    parameters: dict[str, str] = field(default_factory=dict, repr=False)
    watch: bool = False
    # For the pytest fixture, which swaps the targets and learns the ports and outputs.
    load: Callable[[Path], Config] = load_config
    on_listening: Callable[[dict[str, str]], object] = lambda _: None
    on_outputs: Callable[[dict[str, dict[str, str]]], object] = lambda _: None


def run(options: Options) -> int:
    """Serve until told to stop, and return the exit status."""
    _claim_signals()
    tune_process()
    writer = None
    try:
        daemon = _Daemon(options)
        writer = logging.configure(daemon.config.daemon.log_level)
        with locked(daemon.data_dir):
            daemon.check_data_dir()
            anyio.run(daemon.serve, backend_options={"use_uvloop": True})
    except Exception as error:
        cause = _first_cause(error)
        if writer is not None:
            explained = isinstance(cause, _EXPLAINED)
            log.critical("stopped", error=str(cause), exc_info=None if explained else cause)
            writer.close()
        if writer is None or not (os.isatty(1) or is_stdout_the_journal()):
            print(f"eventd: {cause}", file=sys.stderr, flush=True)
        # Without the usual clean-up, which would have SQLite write to a file it cannot trust.
        os._exit(1)
    log.info("stopped")
    writer.close()
    os._exit(0)  # A thread stuck on a hung target must not hold the exit up.


class _Daemon:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._systemd = Systemd()
        self._reader = ConfigReader(
            options.config, options.load, options.template, options.parameters
        )
        self.config = self._reader.read()
        self.data_dir = options.data_dir or self.config.daemon.data_dir or paths.default_data_dir()
        url = options.store
        if url is None and self.config.daemon.store is not None:
            url = self.config.daemon.store.value
        self._is_node = url is not None
        self._open_store = store_for(url, manual_clock=options.manual_clock)
        self._broken: asyncio.Future[None]

    def check_data_dir(self) -> None:
        if not self._is_node:
            migration.refuse_if_migrated(self.data_dir)
        elif migration.has_unmigrated_work(self.data_dir):
            log.warning(
                "the data directory has waiting work, which a cluster does not see; to bring it "
                "along, stop this node and run eventd migrate into a new database",
                data_dir=str(self.data_dir),
            )

    async def serve(self) -> None:
        loop = asyncio.get_running_loop()
        self._broken = loop.create_future()
        loop.set_exception_handler(self._on_unhandled)
        settings = self.config.daemon
        async with AsyncExitStack() as stack:
            signals = stack.enter_context(
                anyio.open_signal_receiver(signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
            )
            http = self._options.http or settings.http
            if http is None and self._options.template is not None:
                http = ANY_LOOPBACK_PORT
            ports = {"http": http, "metrics": settings.metrics, "webhooks": settings.webhooks}
            descriptors = Descriptors(
                resource.getrlimit(resource.RLIMIT_NOFILE)[0],
                sum(address is not None for address in ports.values()),
            )
            engine = await stack.enter_async_context(
                run_engine(
                    self.data_dir,
                    self.config,
                    descriptors,
                    manual_clock=self._options.manual_clock,
                    open_store=self._open_store,
                    will_listen=ports["http"] is not None,
                )
            )
            services = engine.services
            tcp = TcpListeners()
            reloader = Reloader(self._reader, self.config, services, tcp, self._systemd)
            addresses = await tcp.serve(ports, services, reloader.reload, stack)
            self._options.on_listening(addresses)
            self._options.on_outputs(outputs_of(self.config, tcp.endpoint))
            sockets = stack.enter_context(ExitStack())
            events, control = unix_listeners(
                self._options.socket, settings, self._systemd.sockets, sockets
            )
            await stack.enter_async_context(serve_control(control, services, reloader.reload))
            server = EventsSocket(events, services, settings.max_connections, descriptors)
            async with anyio.create_task_group() as tasks:
                for task in (server.run, self._systemd.feed_watchdog, self._crash_if_broken):
                    tasks.start_soon(task)
                if self._options.watch:
                    tasks.start_soon(reloader.file_watcher(self.data_dir).run)
                log_stacks(self.config, None, tcp.endpoint)
                keep_what_is_loaded()
                await reloader.warn(self.config)
                log.info(
                    "ready",
                    socket=events.getsockname(),
                    data_dir=str(self.data_dir),
                    rules=len(services.catalog.rules),
                    targets=len(self.config.targets),
                    **addresses,
                )
                self._systemd.notify("READY=1", "STATUS=Routing events")
                async for number in signals:
                    if number != signal.SIGHUP:
                        break
                    tasks.start_soon(reloader.reload_quietly)
                self._systemd.notify("STOPPING=1")
                log.info("stopping")
                with anyio.move_on_after(DRAIN_S / 2):
                    await server.drain()
                with anyio.move_on_after(DRAIN_S):
                    await engine.drain()
                tasks.cancel_scope.cancel()

    def _on_unhandled(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """A callback that raised has left its work half done, so the process must start afresh."""
        error = context.get("exception")
        if "handle" in context and error and not isinstance(error, OSError):
            if not self._broken.done():
                self._broken.set_exception(error)
        else:
            log.warning(context.get("message") or "unhandled error", error=repr(error))

    async def _crash_if_broken(self) -> None:
        await self._broken


def _claim_signals() -> None:
    """Ignored and blocked signals are inherited from whatever launched the daemon."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # A reload during the start must not kill it.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If ignored, a failed command reads as exit 0.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _first_cause(error: BaseException) -> BaseException:
    """Of several tasks that failed together, prefer one that says why."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    causes = [_first_cause(inner) for inner in error.exceptions]
    return next((cause for cause in causes if isinstance(cause, _EXPLAINED)), causes[0])
