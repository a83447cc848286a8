"""The control socket: the HTTP API with no token, and health and metrics."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from eventd.api.monitor import Monitor
from eventd.api.rest.call import Reload
from eventd.api.rest.front import Front, is_for_the_api
from eventd.service.services import Services

MAX_LINE_BYTES = 1024**2  # A query may hold any pattern that a command line can.


@asynccontextmanager
async def serve_control(
    listener: socket.socket, services: Services, reload: Reload
) -> AsyncIterator[None]:
    monitor, api = Monitor(services), Front(services, reload, is_local=True)

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        is_page = not is_for_the_api(request) and request.path in monitor.pages
        return await (monitor if is_page else api).handle(request)

    server = web.Server(
        handle,
        access_log=None,
        auto_decompress=False,
        handler_cancellation=True,
        keepalive_timeout=75,
        max_line_size=MAX_LINE_BYTES,
    )
    runner = web.ServerRunner(server, shutdown_timeout=0.1)
    await runner.setup()
    try:
        # A copy, since the loop closes what it is given and systemd may own the original.
        await web.SockSite(runner, listener.dup()).start()
        yield
    finally:
        await runner.cleanup()
