"""Serves the operations on the control socket."""

import socket
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from typing import cast, get_type_hints

import msgspec
from aiohttp import web

from eventd.api.control import dlq, events, replays, schedules, steering, tail
from eventd.api.control.monitor import Monitor
from eventd.api.control.operation import Arguments, Lines, Operation
from eventd.core.errors import ControlError, StoreError, TryLater
from eventd.service.services import Services

MAX_REQUEST_BYTES = 64 * 1024**2

OPERATIONS: dict[str, Operation] = {
    "status": steering.status,
    "trace": events.trace,
    "explain": events.explain,
    "routes": events.routes,
    "tail": tail.tail,
    "dlq/list": dlq.list_letters,
    "dlq/redrive": dlq.redrive,
    "dlq/purge": dlq.purge,
    "target/pause": steering.pause,
    "target/resume": steering.resume,
    "wait": steering.wait,
    "clock/now": steering.now,
    "clock/advance": steering.advance,
    "backup": steering.backup,
    "replay/start": replays.start,
    "replay/show": replays.show,
    "replay/list": replays.list_replays,
    "replay/cancel": replays.cancel,
    "schedule/import": schedules.import_lines,
    "schedule/list": schedules.list_schedules,
    "schedule/count": schedules.count,
    "schedule/show": schedules.show,
    "schedule/run": schedules.run,
    "schedule/delete": schedules.delete,
    "schedule/delete-matching": schedules.delete_matching,
}

_encode_lines = msgspec.json.Encoder().encode_lines


@asynccontextmanager
async def serve_control(
    listener: socket.socket, services: Services, reload: Callable[[], Awaitable[list[str]]]
) -> AsyncIterator[None]:
    async def reload_file(_services: Services, _given: Arguments) -> Lines:
        yield {"warnings": await reload()}

    application, monitor = web.Application(client_max_size=MAX_REQUEST_BYTES), Monitor(services)
    application.add_routes([web.get(path, monitor.handle) for path in monitor.pages])
    for name, operation in (OPERATIONS | {"reload": reload_file}).items():
        application.router.add_post(f"/v1/{name}", _handler(services, operation))
    runner = web.AppRunner(
        application,
        access_log=None,
        handler_cancellation=True,
        keepalive_timeout=75,
        shutdown_timeout=0.1,
    )
    await runner.setup()
    try:
        # A copy, since the loop closes what it is given and systemd may own the original.
        await web.SockSite(runner, listener.dup()).start()
        yield
    finally:
        await runner.cleanup()


def _handler(
    services: Services, operation: Operation
) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
    """A reply ends with `{"done": true}` or `{"error": text}`, so one cut short is noticed."""
    _, arguments_type, _ = get_type_hints(operation).values()
    decode = msgspec.json.Decoder(arguments_type).decode

    async def handle(request: web.Request) -> web.StreamResponse:
        body = await request.read()
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        await response.prepare(request)
        ending: dict[str, object] = {"done": True}
        try:
            lines = operation(services, decode(body or b"{}"))
            async with services.cluster.request(), aclosing(cast(AsyncGenerator[object], lines)):
                async for part in lines:
                    page = [part] if isinstance(part, dict) else part
                    await response.write(page if isinstance(page, bytes) else _encode_lines(page))
        except ConnectionError:
            return response
        except (ControlError, TryLater, StoreError, OSError, msgspec.DecodeError) as error:
            ending = {"error": str(error)}
        except OverflowError:
            ending = {"error": "a number is too large"}
        await response.write_eof(_encode_lines([ending]))
        return response

    return handle
