"""One request, from its headers to its answer."""

import inspect
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, nullcontext, suppress
from functools import partial
from typing import Any

import msgspec
import structlog
from aiohttp import web

from eventd.api.bodies import Bodies, BodyRefused
from eventd.api.rest import operations, requests
from eventd.api.rest.call import Arguments, Call, Refusal, Reload
from eventd.api.rest.operations import Operation
from eventd.api.rest.tokens import Tokens
from eventd.client.routes import JSON, JSON_LINES
from eventd.config.values import ConfigError
from eventd.core import errors
from eventd.core.units import shorten
from eventd.runtime.log import Folder
from eventd.service.services import Services

MAX_HELD_BYTES = 128 * 1024**2
_HEADERS = {"Server": "eventd", "Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_STATUSES = {
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.ReadOnly: 409,
    errors.LimitExceeded: 429,
}
_BODY_ERRORS = {400: "InvalidRequest", 408: "Timeout", 413: "TooLarge", 503: "Busy"}
_NEED_NO_CATALOG = ("publish", "openapi")
_NAMING_ARGUMENTS = ("id", "name", "group", "target", "prefix", "dry_run")

_encoder = msgspec.json.Encoder()

log = structlog.get_logger()


def is_for_the_api(request: web.BaseRequest) -> bool:
    return request.raw_path.startswith("/api/")


class Front:
    def __init__(self, services: Services, reload: Reload, *, is_local: bool) -> None:
        """`is_local` is for the control socket, whose permissions stand in for tokens."""
        self._services = services
        self._reload = reload
        self._is_local = is_local
        self._tokens = Tokens()
        self._bodies = Bodies(MAX_HELD_BYTES)
        self._changed_lines: dict[str, Folder] = {}  # So that a flood of one kind hides no other.
        self._refused_lines = Folder("API request refused", logging.WARNING)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._serve(request)
        except Exception as error:
            refusal = refusal_for(error)
        self.note_refusal(request, refusal)
        return _answer(refusal.status, refusal.body, refusal.headers)

    def note_refusal(self, request: web.BaseRequest, refusal: Refusal) -> None:
        if refusal.status in (401, 403) and self._refused_lines.has_room(1, str(refusal.status)):
            self._refused_lines.line(**refusal.body, peer=request.remote)

    async def _serve(self, request: web.BaseRequest) -> web.StreamResponse:
        if not request.raw_path.isascii():
            raise errors.ControlError("the path and the query must be percent-encoded")
        path, _, query = request.raw_path.partition("?")
        operation, in_path = operations.find(request.method, path)
        admit = partial(self._admit, request, operation)
        token, kind = admit(), operation.route.body
        is_lines = request.content_type in (JSON_LINES, "application/jsonl")
        if request.headers.get("Content-Encoding", "identity") != "identity":
            raise Refusal(415, "InvalidRequest", "a body cannot be compressed")
        max_event_bytes = self._services.catalog.config.daemon.max_event_bytes
        body = await self._bodies.read(
            request, requests.body_limit_bytes(operation, is_lines, max_event_bytes)
        )
        try:
            given = requests.read_arguments(operation, in_path, query, body)
            documents = await requests.read_documents(kind, body, is_lines)
            call = Call(self._services, self._reload, self._is_local, documents, token)
            if inspect.iscoroutinefunction(operation.function):
                return _answer(
                    operation.status, await self.perform(operation, call, given, token), {}
                )
            async with self._services.cluster.request():
                return await _stream(request, operation.function(call, given), admit)
        finally:
            self._bodies.release(body)

    async def perform(
        self, operation: Operation, call: Call, given: Arguments, who: str | None
    ) -> Any:
        """For an admitted caller. The log has `who`, if given, with each change."""
        is_plain, is_change = operation.name in _NEED_NO_CATALOG, operation.needs == "manage"
        async with nullcontext() if is_plain else self._services.cluster.request():
            try:
                return await operation.function(call, given)
            except (errors.ControlError, ConfigError):
                is_change = False  # Any other end may have left some of it done.
                raise
            finally:
                if is_change:
                    self._services.overview.note_change()
                    if who is not None:
                        self._note_change(operation, given, who)

    def _admit(self, request: web.BaseRequest, operation: Operation) -> str | None:
        if self._is_local:
            return None
        settings, header = self._services.catalog.config.api, request.headers.get("Authorization")
        return self._tokens.admit(settings, header or "", operation.needs)

    def _note_change(self, operation: Operation, given: Arguments, token: str) -> None:
        if (lines := self._changed_lines.get(operation.name)) is None:
            lines = self._changed_lines[operation.name] = Folder("changed through the API")
        route = f"{operation.route.method} {operation.route.path}"
        if lines.has_room(1, f"{token}: {route}"):
            named = {key: x for key in _NAMING_ARGUMENTS if (x := getattr(given, key, None))}
            named = {key: shorten(x, 300) if isinstance(x, str) else x for key, x in named.items()}
            lines.line(operation=route, token=token, **named)


def _answer(status: int, answer: object, headers: dict[str, str]) -> web.Response:
    body = _encoder.encode(answer) + b"\n"
    return web.Response(status=status, body=body, content_type=JSON, headers=_HEADERS | headers)


async def _stream(
    request: web.BaseRequest, parts: AsyncGenerator[Any], admit: Callable[[], object]
) -> web.StreamResponse:
    """Lists of lines; or a size, and then that many bytes. A revoked token ends it."""
    response = web.StreamResponse(headers=_HEADERS | {"X-Accel-Buffering": "no"})
    async with aclosing(parts):
        first = await anext(parts)  # Until then, a refusal can have a status.
        is_file = isinstance(first, int)
        response.content_type = "application/octet-stream" if is_file else JSON_LINES
        response.content_length = first if is_file else None
        response.force_close()  # One that is cut short must not be waited for.
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write(b"" if is_file else _encoder.encode_lines(first))
            try:
                async for part in parts:
                    admit()
                    await response.write(part if is_file else _encoder.encode_lines(part) or b"\n")
            except ConnectionError:
                raise
            except Exception as error:
                refusal = refusal_for(error)
                await response.write(b"" if is_file else _encoder.encode_lines([refusal.body]))
    return response


def refusal_for(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case BodyRefused(status=status):
            refusal = Refusal(status, _BODY_ERRORS[status], str(error))
        case errors.TryLater():
            refusal = Refusal(503, type(error).__name__, str(error))
        case errors.ControlError() if type(error) in _STATUSES:
            refusal = Refusal(_STATUSES[type(error)], type(error).__name__, str(error))
        case errors.ControlError() | ConfigError():
            refusal = Refusal(400, "InvalidRequest", str(error))
        case UnicodeDecodeError():
            refusal = Refusal(400, "InvalidRequest", "the request is not valid UTF-8")
        case errors.StoreError() | OSError():
            refusal = Refusal(503, "Unavailable", str(error))
        case _:
            log.error("unexpected error in the API", exc_info=error)
            refusal = Refusal(500, "InternalError", "eventd failed; its log says why")
    return refusal
