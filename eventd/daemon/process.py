"""The process: its lock, listeners, signals and shutdown order."""

import asyncio
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
import anyio.to_thread
import structlog

from eventd.api.control_socket import serve_control
from eventd.api.events_socket import EventsSocket
from eventd.api.listeners import ListenError, unix_listener
from eventd.api.monitor import serve_metrics
from eventd.api.webhooks import WebhookListener
from eventd.config import paths
from eventd.config.load import Config, load_config
from eventd.config.values import ConfigError, parse_address
from eventd.core.errors import ControlError, StorageFull, StoreError, Unavailable
from eventd.daemon import migration
from eventd.daemon.engine import run_engine
from eventd.daemon.lock import locked
from eventd.daemon.reading import ConfigReader, log_stacks, outputs_of
from eventd.daemon.stores import store_for
from eventd.daemon.systemd import Systemd, is_stdout_the_journal
from eventd.daemon.tuning import keep_what_is_loaded, tune_process
from eventd.runtime import log as logging
from eventd.runtime.budgets import Descriptors
from eventd.service.services import Services
from eventd.targets.aws import forget_credentials

if TYPE_CHECKING:
    from eventd.api.http_listener import HttpListener
    from eventd.daemon.watching import Watcher

DRAIN_S = 5.0
MAX_WARNINGS = 20
ANY_LOOPBACK_PORT = "127.0.0.1:0"
_FIXED_AT_START = (
    *("data_dir", "store", "socket", "socket_mode", "socket_group"),
    *("http", "metrics", "webhooks", "max_connections", "log_level"),
)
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
    load: Callable[[Path], Config] = load_config  # The pytest fixture swaps the targets.
    on_listening: Callable[[dict[str, str]], object] = lambda _: None  # And learns the ports.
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
        self.config = self._latest = self._reader.read()
        self._endpoint: str | None = None
        self.data_dir = options.data_dir or self.config.daemon.data_dir or paths.default_data_dir()
        url = options.store
        if url is None and self.config.daemon.store is not None:
            url = self.config.daemon.store.value
        self._is_node = url is not None
        self._open_store = store_for(url, manual_clock=options.manual_clock)
        self._reloading = asyncio.Lock()
        self._listener: HttpListener | None = None
        self._webhooks = WebhookListener()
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
            addresses = await self._serve_tcp(ports, services, stack)
            if "http" in addresses:
                scheme = "https" if self.config.api.tls_cert else "http"
                self._endpoint = f"{scheme}://{addresses['http']}"
            self._options.on_listening(addresses)
            self._options.on_outputs(outputs_of(self.config, self._endpoint))
            events, control = self._unix_listeners(stack.enter_context(ExitStack()))
            await stack.enter_async_context(
                serve_control(control, services, lambda: self._reload(services))
            )
            server = EventsSocket(events, services, settings.max_connections, descriptors)
            async with anyio.create_task_group() as tasks:
                for task in (server.run, self._systemd.feed_watchdog, self._watch):
                    tasks.start_soon(task)
                if self._options.watch:
                    tasks.start_soon(self._file_watcher(services).run)
                log_stacks(self.config, None, self._endpoint)
                keep_what_is_loaded()
                await self._warn(self.config, services)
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
                    tasks.start_soon(self._reload_quietly, services)
                self._systemd.notify("STOPPING=1")
                log.info("stopping")
                with anyio.move_on_after(DRAIN_S / 2):
                    await server.drain()
                with anyio.move_on_after(DRAIN_S):
                    await engine.drain()
                tasks.cancel_scope.cancel()

    async def _serve_tcp(
        self, ports: dict[str, str | None], services: Services, stack: AsyncExitStack
    ) -> dict[str, str]:
        addresses = {}
        for name, text in ports.items():
            if text is None:
                continue
            serve = self._webhooks.serve if name == "webhooks" else serve_metrics
            if name == "http":
                from eventd.api.http_listener import HttpListener  # botocore is slow to import.

                self._listener = HttpListener(lambda: self._reload(services))
                serve = self._listener.serve
            try:
                addresses[name] = await stack.enter_async_context(
                    serve(parse_address(text), services)
                )
            except (OSError, ValueError) as error:
                raise ListenError(f"cannot listen on {text}: {error}") from None
        return addresses

    def _unix_listeners(self, stack: ExitStack) -> tuple[socket.socket, socket.socket]:
        """The events and control sockets. Those that systemd passed are used as they are."""
        settings = self.config.daemon
        passed = {
            Path(os.fsdecode(given.getsockname())).name == paths.CONTROL_NAME: given
            for given in self._systemd.sockets
            if given.family == socket.AF_UNIX
        }
        events = passed.get(False)
        if events is None:
            path = self._options.socket or settings.socket or paths.default_socket()
            mode = int(settings.socket_mode, 8)
        else:
            path = Path(os.fsdecode(events.getsockname()))
        control = passed.get(True) or stack.enter_context(
            unix_listener(paths.control_socket(path), 0o600)
        )
        return events or stack.enter_context(
            unix_listener(path, mode, settings.socket_group)
        ), control

    def _file_watcher(self, services: Services) -> "Watcher":
        from eventd.daemon.watching import Places, Watcher  # Few daemons need watchfiles.

        def places() -> Places:
            return Places.of(self._latest, self._reader.files, self.data_dir)

        return Watcher(places, partial(self._reload_quietly, services))

    async def _reload_quietly(self, services: Services) -> None:
        try:
            async with services.cluster.request():
                await self._reload(services)
        except Unavailable as error:
            log.error("reload failed", error=str(error))
        except (ControlError, StorageFull):
            return  # It has been logged, and there is nobody else to tell.

    async def _reload(self, services: Services) -> list[str]:
        """All of the file takes effect or none of it does. Returns its warnings."""
        async with self._reloading:
            self._systemd.reloading()
            try:
                config = await anyio.to_thread.run_sync(self._reader.read, abandon_on_cancel=True)
                if self._listener is not None:
                    self._listener.check(config.api)
                warnings = await services.resources.apply_config(config)
            except (ConfigError, ControlError, StorageFull) as error:
                log.error("reload failed: nothing changed", error=str(error))
                raise ControlError(f"nothing changed: {error}") from None
            finally:
                self._systemd.notify("READY=1")
        forget_credentials()
        log_stacks(config, self._latest, self._endpoint)
        self._latest = config
        if self._listener is not None:
            self._listener.renew_certificate(config.api)
        if self.config.daemon.webhooks is not None:
            self._webhooks.renew_certificate(config.daemon)
        warnings = await self._warn(config, services, *warnings)
        log.info("reloaded", rules=len(services.catalog.rules), targets=len(config.targets))
        return warnings

    async def _warn(self, config: Config, services: Services, *found: str) -> list[str]:
        warnings = list(found) + [
            f"daemon.{key} changes only at a restart"
            for key in _FIXED_AT_START
            if getattr(config.daemon, key) != getattr(self.config.daemon, key)
        ]
        if config.stacks and self._endpoint is None:
            warnings.append("with no daemon.http, a template's functions cannot call eventd")
        warnings += await services.status.warnings()
        warnings += await anyio.to_thread.run_sync(config.warnings, services.clock.now_ms())
        if len(warnings) > MAX_WARNINGS:
            warnings[MAX_WARNINGS:] = [
                f"and {len(warnings) - MAX_WARNINGS:,} more; see eventd check"
            ]
        for warning in warnings:
            log.warning("configuration", warning=warning)
        return warnings

    def _on_unhandled(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """A callback that raised has left its work half done, so the process must start afresh."""
        error = context.get("exception")
        if "handle" in context and error and not isinstance(error, OSError):
            if not self._broken.done():
                self._broken.set_exception(error)
        else:
            log.warning(context["message"], error=repr(error))

    async def _watch(self) -> None:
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
