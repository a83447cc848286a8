"""Applying the configuration again, and warning of what it says."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

import anyio.to_thread
import structlog

from eventd.config.load import Config
from eventd.config.values import ConfigError
from eventd.core.errors import ControlError, StorageFull, Unavailable
from eventd.daemon.listening import TcpListeners
from eventd.daemon.reading import ConfigReader, log_stacks
from eventd.daemon.systemd import Systemd
from eventd.service.services import Services
from eventd.targets.aws import forget_credentials

if TYPE_CHECKING:
    from eventd.daemon.watching import Watcher

MAX_WARNINGS = 20
_FIXED_AT_START = (
    *("data_dir", "store", "socket", "socket_mode", "socket_group"),
    *("http", "metrics", "webhooks", "max_connections", "log_level"),
)

log = structlog.get_logger()


class Reloader:
    def __init__(
        self,
        reader: ConfigReader,
        first: Config,
        services: Services,
        tcp: TcpListeners,
        systemd: Systemd,
    ) -> None:
        self._reader = reader
        self._first = self._latest = first
        self._services = services
        self._tcp = tcp
        self._systemd = systemd
        self._reloading = asyncio.Lock()

    async def reload(self) -> list[str]:
        """All of the file takes effect or none of it does. Returns its warnings."""
        services = self._services
        async with self._reloading:
            self._systemd.reloading()
            try:
                config = await anyio.to_thread.run_sync(self._reader.read, abandon_on_cancel=True)
                self._tcp.check(config)
                warnings = await services.resources.apply_config(config)
            except (ConfigError, ControlError, StorageFull) as error:
                log.error("reload failed: nothing changed", error=str(error))
                raise ControlError(f"nothing changed: {error}") from None
            finally:
                self._systemd.notify("READY=1")
        forget_credentials()
        log_stacks(config, self._latest, self._tcp.endpoint)
        self._latest = config
        self._tcp.renew_certificates(config)
        warnings = await self.warn(config, *warnings)
        log.info("reloaded", rules=len(services.catalog.rules), targets=len(config.targets))
        return warnings

    async def reload_quietly(self) -> None:
        try:
            async with self._services.cluster.request():
                await self.reload()
        except Unavailable as error:
            log.error("reload failed", error=str(error))
        except (ControlError, StorageFull):
            return  # `reload` has logged the error, and there is nobody else to tell.

    def file_watcher(self, data_dir: Path) -> "Watcher":
        from eventd.daemon.watching import Places, Watcher  # Few daemons need watchfiles.

        def places() -> Places:
            return Places.of(self._latest, self._reader.files, data_dir)

        return Watcher(places, self.reload_quietly)

    async def warn(self, config: Config, *found: str) -> list[str]:
        services = self._services
        warnings = list(found) + [
            f"daemon.{key} changes only at a restart"
            for key in _FIXED_AT_START
            if getattr(config.daemon, key) != getattr(self._first.daemon, key)
        ]
        if config.stacks and self._tcp.endpoint is None:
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
