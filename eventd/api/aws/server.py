"""The listener: where it may bind, and how many connections it keeps for how long."""

import asyncio
import logging
import resource
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from aiohttp import web
from aiohttp.http import HttpProcessingError

from eventd.api.aws import tls
from eventd.api.aws.access import is_loopback
from eventd.api.aws.front import Front
from eventd.config.values import Address
from eventd.engine import Engine

MAX_CONNECTIONS = 1024
MAX_HEADERS = 64
MAX_LINE_BYTES = 8190
IDLE_TIMEOUT_S = 120.0  # Longer than the SDKs' own, so that they are the ones to hang up.
HANDSHAKE_TIMEOUT_S = 10.0
SHUTDOWN_S = 0.5


@asynccontextmanager
async def serve_aws(address: Address, engine: Engine) -> AsyncIterator[str]:
    """Yields the HOST:PORT it listens on. Raises ValueError or OSError if it must not or cannot."""
    loop, settings = asyncio.get_running_loop(), engine.catalog.config.api
    found = await loop.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    hosts = sorted({str(place[0]) for *_, place in found})
    local = all(map(is_loopback, hosts))
    if not local and not settings.keys:
        raise ValueError(
            "anyone who can reach that address could use the API; "
            'add [api.keys.NAME] with a secret, or listen on "127.0.0.1"'
        )
    context = tls.open_context(settings)
    engine.control.config_listeners.append(lambda config: tls.renew(context, config.api))
    server = _Server(Front(engine, local=local))
    listener = await loop.create_server(
        server,
        hosts if address.port else hosts[:1],  # Each would be given a different free port.
        address.port,
        backlog=MAX_CONNECTIONS,
        ssl=context,
        ssl_handshake_timeout=HANDSHAKE_TIMEOUT_S if context else None,
    )
    try:
        for bound in listener.sockets:
            # Connections inherit it: the kernel drops a peer that stops reading its answers.
            timeout_ms = int(IDLE_TIMEOUT_S * 1000)
            bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout_ms)
        host = f"[{address.host}]" if ":" in address.host else address.host
        yield f"{host}:{listener.sockets[0].getsockname()[1]}"
    finally:
        listener.close()
        server.pre_shutdown()
        with anyio.CancelScope(shield=True):
            await server.shutdown(SHUTDOWN_S)


class _Server(web.Server):
    """aiohttp's lowest layer: PutEvents pays for no router, middleware or access log."""

    def __init__(self, front: Front) -> None:
        self._front = front
        self._open: set[web.RequestHandler] = set()
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._limit = min(MAX_CONNECTIONS, descriptors // 8)
        logger = logging.Logger("aiohttp.server", logging.WARNING)
        logger.parent = logging.root
        logger.addFilter(self._is_our_fault)
        super().__init__(
            front.handle,
            logger=logger,
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=IDLE_TIMEOUT_S,
            max_headers=MAX_HEADERS,
            max_line_size=MAX_LINE_BYTES,
            max_field_size=MAX_LINE_BYTES,
        )

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        if len(self._open) < self._limit:
            self._open.add(handler)
        else:
            self._front.note_refusal("TooManyConnections", None)
            asyncio.get_running_loop().call_soon(transport.abort)

    def connection_lost(
        self, handler: web.RequestHandler, exc: BaseException | None = None
    ) -> None:
        self._open.discard(handler)
        super().connection_lost(handler, exc)

    def _is_our_fault(self, record: logging.LogRecord) -> bool:
        """aiohttp would log bad HTTP with a traceback that quotes it, credentials and all."""
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, HttpProcessingError | web.RequestPayloadError):
            self._front.note_refusal("MalformedHttp", None)
            return False
        return True
