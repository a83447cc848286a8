"""An HTTP port that strangers may reach: how many connections it keeps, and for how long."""

import asyncio
import logging
import resource
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio
from aiohttp import web
from aiohttp.http import HttpProcessingError

from eventd.api.connections import Connections, End
from eventd.api.metering import Meter, Metered
from eventd.config.values import Address
from eventd.runtime.budgets import MAX_HTTP_CONNECTIONS, http_connections

MAX_HEADERS = 64
MAX_LINE_BYTES = 8190
IDLE_TIMEOUT_S = 120.0  # Longer than the SDKs' own, so that they are the ones to hang up.
HANDSHAKE_TIMEOUT_S = 10.0
SHUTDOWN_S = 0.5
FIRST_REQUEST_S = 10.0  # For the headers, on a public port.
PUBLIC_HEAD_BYTES = 32 * 1024
HEAD_BYTES = (MAX_HEADERS + 2) * MAX_LINE_BYTES  # More than the parser takes.

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
RequestTest = Callable[[web.BaseRequest], bool]


async def resolve(address: Address) -> list[str]:
    loop = asyncio.get_running_loop()
    found = await loop.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    return sorted({str(place[0]) for *_, place in found})


@asynccontextmanager
async def serve_http(
    handle: Handler,
    note_refusal: Callable[[str], None],
    address: Address,
    hosts: list[str],
    context: ssl.SSLContext | None = None,
    ends_with_caller: RequestTest = lambda _: False,
    *,
    is_public: bool = False,
) -> AsyncIterator[str]:
    """Yields the HOST:PORT it listens on. `hosts` are what the address resolved to.

    The requests that `ends_with_caller` picks are cancelled if their connection is lost.
    On a port that `is_public`, headers must be small and a new connection must soon send some.
    """
    server = _Server(handle, note_refusal, ends_with_caller, is_public)
    listener = await asyncio.get_running_loop().create_server(
        server.new_protocol if context is None else lambda: _BeforeTls(server, context),
        hosts if address.port else hosts[:1],  # Each would be given a different free port.
        address.port,
        backlog=MAX_HTTP_CONNECTIONS,
    )
    try:
        for bound in listener.sockets if hasattr(socket, "TCP_USER_TIMEOUT") else ():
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


def _host_of(transport: asyncio.BaseTransport) -> str:
    """A peer that has already gone has no address."""
    return str((transport.get_extra_info("peername") or ("",))[0])


class _BeforeTls(asyncio.Protocol):
    """The loop's own TLS shows a connection only after its handshake, too late to count it."""

    def __init__(self, server: "_Server", context: ssl.SSLContext) -> None:
        self._server = server
        self._context = context

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        try:
            plain = transport.get_extra_info("socket").dup()
            self._server.start_tls(plain, _host_of(transport), self._context)
        finally:
            transport.close()  # Before it reads anything. The copy keeps the connection open.


class _Server(web.Server):
    """aiohttp's lowest layer: PutEvents pays for no router, middleware or access log."""

    def __init__(
        self,
        handle: Handler,
        note_refusal: Callable[[str], None],
        ends_with_caller: RequestTest,
        is_public: bool,
    ) -> None:
        self._first_request_s = FIRST_REQUEST_S if is_public else IDLE_TIMEOUT_S
        self._meter = Meter(PUBLIC_HEAD_BYTES if is_public else HEAD_BYTES, note_refusal)
        self._silent: dict[web.RequestHandler, asyncio.TimerHandle] = {}
        self._ends_with_caller = ends_with_caller
        self._to_cancel: dict[web.RequestHandler, asyncio.Task[Any]] = {}
        self._answer = handle
        self._note_refusal = note_refusal
        self._open = Connections()
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._limit = http_connections(descriptors)
        logger = logging.Logger("aiohttp.server", logging.WARNING)
        logger.parent = logging.root
        logger.addFilter(self._is_our_fault)
        super().__init__(
            self._handle,
            logger=logger,
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=IDLE_TIMEOUT_S,
            max_headers=MAX_HEADERS,
            max_line_size=MAX_LINE_BYTES,
            max_field_size=MAX_LINE_BYTES,
        )

    def new_protocol(self, handler: web.RequestHandler | None = None) -> asyncio.Protocol:
        return Metered(handler or self(), self._meter)

    def start_tls(self, plain: socket.socket, host: str, context: ssl.SSLContext) -> None:
        loop, handler = asyncio.get_running_loop(), self()
        handshake = loop.create_task(
            loop.connect_accepted_socket(
                lambda: self.new_protocol(handler),
                plain,
                ssl=context,
                ssl_handshake_timeout=HANDSHAKE_TIMEOUT_S,
            )
        )

        def ended(_: object) -> None:
            if handshake.cancelled() or handshake.exception():
                self._open.remove(handler)
                plain.close()

        handshake.add_done_callback(ended)
        self._count_in(handler, host, handshake.cancel)

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._count_in(handler, _host_of(transport), transport.abort)
        loop = asyncio.get_running_loop()
        self._silent[handler] = loop.call_later(self._first_request_s, transport.abort)

    def _count_in(self, handler: web.RequestHandler, host: str, end: End) -> None:
        self._open.remove(handler)
        if len(self._open) >= self._limit:  # Refusing the newcomer would let idlers shut all out.
            self._note_refusal("TooManyConnections")
            self._open.end_one()
        self._open.add(handler, host, end)

    def connection_lost(
        self, handler: web.RequestHandler, exc: BaseException | None = None
    ) -> None:
        self._open.remove(handler)
        if timer := self._silent.pop(handler, None):
            timer.cancel()
        if task := self._to_cancel.pop(handler, None):
            task.cancel()
        super().connection_lost(handler, exc)

    def _handle(self, request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        self._open.note_use(handler := request.protocol)
        if timer := self._silent.pop(handler, None):
            timer.cancel()
        if isinstance(transport := handler.transport, Metered):
            transport.begin(request)
        return (
            self._answer_caller(request)
            if self._ends_with_caller(request)
            else self._answer(request)
        )

    async def _answer_caller(self, request: web.BaseRequest) -> web.StreamResponse:
        task = asyncio.current_task()
        assert task is not None
        self._to_cancel[request.protocol] = task
        try:
            return await self._answer(request)
        finally:
            self._to_cancel.pop(request.protocol, None)

    def _is_our_fault(self, record: logging.LogRecord) -> bool:
        """aiohttp would log bad HTTP with a traceback that quotes it, credentials and all."""
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, HttpProcessingError | web.RequestPayloadError):
            self._note_refusal("MalformedHttp")
            return False
        return True
