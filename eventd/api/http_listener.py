"""The `http` listener, which serves eventd's own API and AWS's, and where it may bind."""

import ssl
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager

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

_LOOPBACK = Address("127.0.0.1", 0)


def _url_from_here(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _ends_with_caller(request: web.BaseRequest) -> bool:
    return is_for_the_api(request) or is_a_receive(request)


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

        lambdas = LambdaFront(services, aws, local=self._is_loopback)

        def handle_aws(request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
            return (lambdas if is_for_lambda(request) else aws).handle(request)

        def handle(request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
            return api.handle(request) if is_for_the_api(request) else handle_aws(request)

        async with AsyncExitStack() as stack:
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
