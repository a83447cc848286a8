"""The `http` listener, for eventd's API, its console and AWS's API, and where it may bind."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

import anyio.to_thread
from aiohttp import web

from eventd.api import tls
from eventd.api.aws.access import is_loopback
from eventd.api.aws.front import Front as AwsFront
from eventd.api.aws.front import is_a_receive
from eventd.api.aws.invoke import LambdaFront, is_for_lambda
from eventd.api.http_server import resolve, serve_http
from eventd.api.rest.call import Reload
from eventd.api.rest.front import Front, is_for_the_api
from eventd.config.daemon import ApiSettings
from eventd.config.values import Address, ConfigError, parse_address
from eventd.service.services import Services

if TYPE_CHECKING:
    from eventd.api.console.front import Console

_LOOPBACK = Address("127.0.0.1", 0)


def _url_from_here(host: str, port: int, scheme: str = "http") -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def _is_for_the_console(request: web.BaseRequest) -> bool:
    path = request.raw_path
    return path.startswith("/console") and path[8:9] in "/?"


def _ends_with_caller(request: web.BaseRequest) -> bool:
    return is_for_the_api(request) or is_a_receive(request) or _is_for_the_console(request)


class _LazyConsole:
    """A daemon that nobody looks at imports and compiles none of it."""

    def __init__(self, services: Services, reload: Reload, api: Front) -> None:
        self._parts = services, reload, api
        self._loading = asyncio.Lock()
        self._console: Console | None = None

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        async with self._loading:
            if self._console is None:
                self._console = await anyio.to_thread.run_sync(self._load)
        return await self._console.handle(request)

    def close(self) -> None:
        if self._console is not None:
            self._console.close()

    def _load(self) -> "Console":
        from eventd.api.console.front import Console
        from eventd.api.console.visit import Gateway

        return Console(Gateway(*self._parts))


class HttpListener:
    def __init__(self, reload: Reload) -> None:
        self._reload = reload
        self._context: ssl.SSLContext | None = None
        self._is_loopback = True

    @asynccontextmanager
    async def serve(self, address: Address, services: Services) -> AsyncIterator[str]:
        """Yields its HOST:PORT. Raises ValueError or OSError if it must not or cannot listen."""
        settings, hosts = services.catalog.config.api, await resolve(address)
        self._is_loopback = all(map(is_loopback, hosts))
        if not (self._is_loopback or settings.keys or settings.tokens):
            raise ValueError(
                "anyone who can reach that address could use the API; "
                'add [api.keys.NAME] or [api.tokens.NAME] with a secret, or listen on "127.0.0.1"'
            )
        context = self._context = tls.open_context(settings)
        self.check(settings)
        aws = AwsFront(services, local=self._is_loopback)
        api = Front(services, self._reload, is_local=False)
        console = _LazyConsole(services, self._reload, api)
        lambdas = LambdaFront(services, aws, local=self._is_loopback)

        def handle_aws(request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
            return (lambdas if is_for_lambda(request) else aws).handle(request)

        def handle(request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
            if is_for_the_api(request):
                return api.handle(request)
            return console.handle(request) if _is_for_the_console(request) else handle_aws(request)

        async with AsyncExitStack() as stack:
            stack.callback(console.close)
            place = await stack.enter_async_context(
                serve_http(handle, aws.note_refusal, address, hosts, context, _ends_with_caller)
            )

            async def open_for_workers() -> str:
                if context is None:
                    return _url_from_here(hosts[0], parse_address(place).port)
                # The certificate need not name loopback, nor be one that workers trust.
                plain = serve_http(
                    handle_aws, aws.note_refusal, _LOOPBACK, [_LOOPBACK.host], None, is_a_receive
                )
                return f"http://{await stack.enter_async_context(plain)}"

            scheme = "https" if context else "http"
            services.logins.url = _url_from_here(*parse_address(place), scheme)
            services.functions.set_endpoint(open_for_workers)
            yield place

    def check(self, settings: ApiSettings) -> None:
        """Raises ConfigError. Unlike a signature, a token serves anyone who overhears it."""
        if settings.tokens and not (self._is_loopback or self._context or settings.behind_proxy):
            raise ConfigError(
                "api.tokens would cross the network in the clear; start with api.tls_cert and "
                "api.tls_key, or set api.behind_proxy = true if a proxy in front does the TLS"
            )

    def renew_certificate(self, settings: ApiSettings) -> None:
        tls.renew(self._context, settings)
