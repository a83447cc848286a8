"""Opening the daemon's TCP ports and Unix sockets."""

import os
import socket
from collections.abc import Iterable
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from eventd.api.listeners import ListenError, unix_listener
from eventd.api.monitor import serve_metrics
from eventd.api.rest.call import Reload
from eventd.api.webhooks import WebhookListener
from eventd.config import paths
from eventd.config.daemon import DaemonSettings
from eventd.config.load import Config
from eventd.config.values import parse_address
from eventd.service.services import Services

if TYPE_CHECKING:
    from eventd.api.http_listener import HttpListener


class TcpListeners:
    def __init__(self) -> None:
        self.endpoint: str | None = None  # The URL of the `http` listener.
        self._http: HttpListener | None = None
        self._webhooks: WebhookListener | None = None

    async def serve(
        self,
        ports: dict[str, str | None],
        services: Services,
        reload: Reload,
        stack: AsyncExitStack,
    ) -> dict[str, str]:
        """Listen until `stack` closes. Returns the HOST:PORT that each listener got."""
        addresses = {}
        for name, text in ports.items():
            if text is None:
                continue
            if name == "http":
                from eventd.api.http_listener import HttpListener  # botocore is slow to import.

                self._http = HttpListener(reload)
                listening = self._http.serve
            elif name == "webhooks":
                self._webhooks = WebhookListener()
                listening = self._webhooks.serve
            else:
                listening = serve_metrics
            try:
                addresses[name] = await stack.enter_async_context(
                    listening(parse_address(text), services)
                )
            except (OSError, ValueError) as error:
                raise ListenError(f"cannot listen on {text}: {error}") from None
        if "http" in addresses:
            scheme = "https" if services.catalog.config.api.tls_cert else "http"
            self.endpoint = f"{scheme}://{addresses['http']}"
        return addresses

    def check(self, config: Config) -> None:
        """Raises ConfigError if a new configuration is unsafe on the open ports."""
        if self._http is not None:
            self._http.check(config.api)

    def renew_certificates(self, config: Config) -> None:
        if self._http is not None:
            self._http.renew_certificate(config.api)
        if self._webhooks is not None:
            self._webhooks.renew_certificate(config.daemon)


def unix_listeners(
    flag: Path | None,
    settings: DaemonSettings,
    from_systemd: Iterable[socket.socket],
    stack: ExitStack,
) -> tuple[socket.socket, socket.socket]:
    """The events and control sockets. Those that systemd passed are used as they are."""
    passed = {
        Path(os.fsdecode(given.getsockname())).name == paths.CONTROL_NAME: given
        for given in from_systemd
        if given.family == socket.AF_UNIX
    }
    events = passed.get(False)
    if events is None:
        path = flag or settings.socket or paths.default_socket()
        mode = int(settings.socket_mode, 8)
    else:
        path = Path(os.fsdecode(events.getsockname()))
    control = passed.get(True) or stack.enter_context(
        unix_listener(paths.control_socket(path), 0o600)
    )
    return events or stack.enter_context(unix_listener(path, mode, settings.socket_group)), control
