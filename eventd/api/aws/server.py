"""The AWS API's listener, and where it may bind."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from eventd.api.aws import tls
from eventd.api.aws.access import is_loopback
from eventd.api.aws.front import Front
from eventd.api.http_server import resolve, serve_http
from eventd.config.daemon import ApiSettings
from eventd.config.values import Address
from eventd.service.services import Services


class AwsListener:
    def __init__(self) -> None:
        self._context: ssl.SSLContext | None = None

    @asynccontextmanager
    async def serve(self, address: Address, services: Services) -> AsyncIterator[str]:
        """Yields its HOST:PORT. Raises ValueError or OSError if it must not or cannot listen."""
        settings, hosts = services.catalog.config.api, await resolve(address)
        local = all(map(is_loopback, hosts))
        if not local and not settings.keys:
            raise ValueError(
                "anyone who can reach that address could use the API; "
                'add [api.keys.NAME] with a secret, or listen on "127.0.0.1"'
            )
        context = self._context = tls.open_context(settings)
        front = Front(services, local=local)
        async with serve_http(front.handle, front.note_refusal, address, hosts, context) as place:
            yield place

    def renew_certificate(self, settings: ApiSettings) -> None:
        tls.renew(self._context, settings)
