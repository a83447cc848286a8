"""The `http` listener, which serves eventd's own API and AWS's, and where it may bind."""

import ssl
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager

from aiohttp import web

from eventd.api import tls
from eventd.api.aws.access import is_loopback
from eventd.api.aws.front import Front as AwsFront
from eventd.api.aws.front import is_a_receive
from eventd.api.http_server import resolve, serve_http
from eventd.api.rest.call import Reload
from eventd.api.rest.front import Front, is_for_the_api
from eventd.config.daemon import ApiSettings
from eventd.config.values import Address, ConfigError
from eventd.service.services import Services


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

        def handle(request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
            return (api if is_for_the_api(request) else aws).handle(request)

        async with serve_http(
            handle, aws.note_refusal, address, hosts, context, ends_with_caller=_ends_with_caller
        ) as place:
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
