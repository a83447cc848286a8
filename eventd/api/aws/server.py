"""The AWS API's listener, and where it may bind."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from eventd.api.aws import tls
from eventd.api.aws.access import is_loopback
from eventd.api.aws.front import Front
from eventd.api.http_server import resolve, serve_http
from eventd.config.values import Address
from eventd.daemon.engine import Engine


@asynccontextmanager
async def serve_aws(address: Address, engine: Engine) -> AsyncIterator[str]:
    """Yields the HOST:PORT it listens on. Raises ValueError or OSError if it must not or cannot."""
    settings, hosts = engine.catalog.config.api, await resolve(address)
    local = all(map(is_loopback, hosts))
    if not local and not settings.keys:
        raise ValueError(
            "anyone who can reach that address could use the API; "
            'add [api.keys.NAME] with a secret, or listen on "127.0.0.1"'
        )
    context = tls.open_context(settings)
    engine.control.config_listeners.append(lambda config: tls.renew(context, config.api))
    front = Front(engine, local=local)
    async with serve_http(front.handle, front.note_refusal, address, hosts, context) as place:
        yield place
