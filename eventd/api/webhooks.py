"""The `webhooks` listener, which serves POST /in/NAME to strangers, and nothing else."""

import asyncio
import math
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import anyio.to_thread
import msgspec
from aiohttp import web

from eventd.api import tls
from eventd.api.bodies import Bodies, BodyRefused
from eventd.api.gathering import Gatherer
from eventd.api.http_server import resolve, serve_http
from eventd.api.short_answer import json_answer
from eventd.config.daemon import DaemonSettings
from eventd.config.http import is_header_value
from eventd.config.sources import Source
from eventd.config.values import Address
from eventd.core.envelope import too_large
from eventd.core.model import Accepted, Event, Refused, Reply
from eventd.core.units import shorten
from eventd.core.webhooks.pace import Pace
from eventd.core.webhooks.reading import BadBody, Reading
from eventd.core.webhooks.verifying import NotVerified
from eventd.runtime.clock import Clock
from eventd.service.services import Services

PATH = "/in/"
MAX_HELD_BYTES = 64 * 1024**2
FREE_BYTES = 64 * 1024  # Of each body, so that large ones which never end shut no small one out.
TURN_S = 2.0  # After this a large body gives way, so that forged ones cannot sit on the room.
THREAD_BYTES = 256 * 1024  # A larger body is verified and read off the loop.
REFUSALS_PER_S = 1_000  # Past this they are answered late, which leaves the loop to others.
REFUSAL_BYTES = 32 * 1024  # This much of a refused body counts as one refusal more.
LONGEST_DELAY_S = 2.0
RETRY_AFTER_S = 5

_TLS_KEYS = "daemon.webhooks_tls"
_STATUSES = {"EventTooLarge": 413, "InvalidEvent": 400, "MalformedJson": 400}  # Else 503.
_ERRORS = {401: "NotVerified", 404: "NotFound", 413: "TooLarge", 503: "Unavailable"}
_JSON = {"Content-Type": "application/json"}
_TEXT = {"Content-Type": "text/plain; charset=utf-8", "X-Content-Type-Options": "nosniff"}
_real_now_ms = Clock().now_ms  # Senders sign by real time, whatever the daemon's clock says.
_encode = msgspec.json.Encoder().encode


class _TryLater(Exception):
    status = 503

    def __init__(self, message: str, after_s: float = RETRY_AFTER_S) -> None:
        super().__init__(message)
        self.after_s = after_s


class WebhookListener:
    def __init__(self) -> None:
        self._context: ssl.SSLContext | None = None

    @asynccontextmanager
    async def serve(self, address: Address, services: Services) -> AsyncIterator[str]:
        """Yields its HOST:PORT. Raises ValueError or OSError if it cannot listen."""
        self._context = tls.open_context(_certificate(services.catalog.config.daemon), _TLS_KEYS)
        front, hosts = _Front(services), await resolve(address)
        async with serve_http(
            front.handle, front.note, address, hosts, self._context, is_public=True
        ) as place:
            yield place

    def renew_certificate(self, settings: DaemonSettings) -> None:
        tls.renew(self._context, _certificate(settings), _TLS_KEYS)


def _certificate(settings: DaemonSettings) -> tls.Certificate:
    return tls.Certificate(settings.webhooks_tls_cert, settings.webhooks_tls_key)


class _Front:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._bodies = Bodies(MAX_HELD_BYTES, FREE_BYTES, TURN_S)
        self._gatherer = Gatherer(services.publisher)
        self._paces: dict[str, Pace] = {}
        self._refusals = Pace(REFUSALS_PER_S)

    def note(self, error: str, **facts: object) -> None:
        """For what belongs to no source."""
        if (lines := self._services.stats.webhook_lines).has_room(1, error):
            lines.line(error=error, **facts)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path, sources = request.path, self._services.catalog.config.sources
        name = path[len(PATH) :]
        source = sources.get(name) if path.startswith(PATH) else None
        if source is not None and request.method == "OPTIONS" and source.reader.is_cloudevents:
            await self._slow_down(request)
            return _allow_origin(request, source)
        if source is None or request.method != "POST":
            self.note("NotFound", method=request.method, path=shorten(request.rel_url.raw_path))
            await self._slow_down(request)
            return _refusal(404, "there is nothing here; webhooks are POSTed to /in/NAME")
        try:
            return await self._receive(request, name, source)
        except NotVerified as error:
            # An error from a thread is in a cycle with its frames, and they hold the body.
            status, message = 401, str(error.with_traceback(None))
            is_basic = source.settings.verify == "basic"
            headers = {"WWW-Authenticate": 'Basic realm="eventd"'} if is_basic else {}
        except (BadBody, BodyRefused, _TryLater) as error:
            status, message = error.status, str(error.with_traceback(None))
            after_s = error.after_s if isinstance(error, _TryLater) else RETRY_AFTER_S
            headers = {"Retry-After": str(math.ceil(after_s))} if status == 503 else {}
        self._count_refusal(name, status, message, request.remote)
        await self._slow_down(request)
        return _refusal(status, message, headers)

    async def _receive(
        self, request: web.BaseRequest, name: str, source: Source
    ) -> web.StreamResponse:
        """This runs for every webhook, so it makes few calls."""
        headers, verifier, read = request.headers, source.verifier, source.reader.read
        try:
            claim = None if verifier is None else verifier.read(headers.get)
        except NotVerified:
            if source.reader.preset.is_slack and await self._is_probe(request, source):
                await self._slow_down(request)
                return web.Response()
            raise
        body = await self._bodies.read(request, source.max_body_bytes)
        try:
            now_ms, is_small = _real_now_ms(), len(body) <= THREAD_BYTES
            if verifier is not None and claim is not None:
                if is_small:
                    verifier.check(claim, body, now_ms)
                else:
                    await anyio.to_thread.run_sync(verifier.check, claim, body, now_ms)
            if source.settings.rate is not None:
                self._keep_to_rate(name, source.settings.rate)
            given = headers.get, headers.items, body, claim.id if claim else None
            reading = read(*given) if is_small else await anyio.to_thread.run_sync(read, *given)
            events = self._complete(source, reading)
            if len(events) == 1:
                replies = [await self._gatherer.put(events[0])]
            else:
                replies = await self._services.publisher.put_whole(events) if events else []
        finally:
            self._bodies.release(body)
        if replies and type(replies[0]) is Refused:
            raise _as_error(replies[0])
        counts = self._services.stats.sources[name]
        counts.accepted_ms, counts.is_refusing = now_ms, False
        if replies and _is_repeat(replies[0]) and all(map(_is_repeat, replies)):
            counts.duplicates += 1
        else:
            counts.accepted += 1
        if reading.challenge is not None:
            return web.Response(body=reading.challenge.encode(), headers=_TEXT)
        if source.reader.preset.is_slack:
            return web.Response()
        answer = {"results": replies} if reading.is_list else replies[0]
        return json_answer(request, _encode(answer))

    async def _is_probe(self, request: web.BaseRequest, source: Source) -> bool:
        if not 0 < (request.content_length or 0) <= min(1024, source.max_body_bytes):
            return False
        self._bodies.release(body := await self._bodies.read(request, source.max_body_bytes))
        return source.reader.is_probe(body)

    def _keep_to_rate(self, name: str, rate: float) -> None:
        """Only verified requests get here, so forged ones use none of the allowance."""
        if (pace := self._paces.get(name)) is None or pace.rate != rate:
            pace = self._paces[name] = Pace(rate)
        if wait_s := pace.wait_s(now_s := time.monotonic()):
            raise _TryLater(f"requests come faster than its rate of {rate:g} a second", wait_s)
        pace.take(now_s)

    def _complete(self, source: Source, reading: Reading) -> list[Event]:
        services, settings = self._services, source.settings
        limit_bytes = services.catalog.config.daemon.max_event_bytes
        for envelope in reading.envelopes:
            if len(envelope.detail) > limit_bytes:  # A form, or bytes, grow as JSON.
                raise _as_error(too_large(limit_bytes))
        events = []
        for place, event in enumerate(services.envelopes.complete([*reading.envelopes])):
            if type(event) is Refused:
                raise _as_error(event)
            event.bus = settings.bus
            if settings.dedup_window_ms:
                event.dedup_key, event.key_kept_ms = reading.keys[place], settings.dedup_window_ms
            events.append(event)
        return events

    def _count_refusal(self, name: str, status: int, message: str, peer: str | None) -> None:
        stats = self._services.stats
        counts = stats.sources[name]
        counts.refused += 1
        counts.refused_ms, counts.is_refusing = _real_now_ms(), True
        counts.last_refusal = f"{status}: {shorten(message, 200)}"
        if stats.webhook_lines.has_room(1, name):
            stats.webhook_lines.line(source=name, status=status, message=message, peer=peer)

    async def _slow_down(self, request: web.BaseRequest) -> None:
        """A connection's next request is not looked at until this one has been answered."""
        wait_s = self._refusals.wait_s(now_s := time.monotonic())
        if wait_s < LONGEST_DELAY_S:
            self._refusals.take(now_s, 1 + request.content.total_bytes / REFUSAL_BYTES)
        if wait_s:
            await asyncio.sleep(min(wait_s, LONGEST_DELAY_S))


def _is_repeat(reply: Reply) -> bool:
    return type(reply) is Accepted and reply.duplicate


def _as_error(refused: Refused) -> Exception:
    status = _STATUSES.get(refused.error)
    return _TryLater(refused.message) if status is None else BadBody(refused.message, status)


def _refusal(status: int, message: str, headers: Mapping[str, str] = {}) -> web.Response:
    body = _encode({"error": _ERRORS.get(status, "InvalidRequest"), "message": message})
    return web.Response(status=status, body=body, headers={**_JSON, **headers})


def _allow_origin(request: web.BaseRequest, source: Source) -> web.Response:
    """CloudEvents' handshake. It grants nothing: each request is still verified."""
    headers, rate = {"Allow": "POST, OPTIONS"}, source.settings.rate
    if (origin := request.headers.get("WebHook-Request-Origin")) and is_header_value(origin):
        headers["WebHook-Allowed-Origin"] = origin
        headers["WebHook-Allowed-Rate"] = "*" if rate is None else str(max(1, int(rate * 60)))
    return web.Response(headers=headers)
