"""Open HTTP connections so that a request never holds more sockets than it declared."""

import socket
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from ipaddress import ip_address

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from eventd.targets.address_guard import AddressGuard, AddressRefused
from eventd.targets.failures import is_shortage, require_descriptors
from eventd.targets.workers import Workers

RACING_SOCKETS = 2


def sockets_for(url: URL) -> int:
    """The most that one request holds: a name's addresses are raced against each other."""
    try:
        ip_address(url.host or "")
    except ValueError:
        return RACING_SOCKETS
    return 1


class Dialling:
    """What one request did to get a connection."""

    sockets: tuple[socket.socket, ...] = ()
    ran_short = False  # aiohttp reports one address's error, or a mixture with no errno.


dialling: ContextVar[Dialling] = ContextVar("dialling")


def open_socket(guard: AddressGuard | None, address: aiohttp.AddrInfoType) -> socket.socket:
    """Every connection starts here, even to an IP literal, which skips the resolver."""
    family, kind, protocol, _, (host, *_) = address
    if guard is not None and not guard.permits(str(host)):
        raise AddressRefused(guard.refusal)
    request = dialling.get()
    waiting = [earlier for earlier in request.sockets if earlier.fileno() >= 0]
    if len(waiting) >= RACING_SOCKETS:
        # aiohttp would wait on every silent address at once. This fails the oldest connect.
        with suppress(OSError):
            waiting.pop(0).shutdown(socket.SHUT_RDWR)
    try:
        opened = socket.socket(family, kind, protocol)
    except OSError as error:
        request.ran_short |= is_shortage(error)
        raise
    request.sockets = (*waiting, opened)
    return opened


class Resolver(AbstractResolver):
    """The loop's look-ups share a few threads, which one dead name server would fill."""

    def __init__(self, workers: Workers, guard: AddressGuard | None) -> None:
        self._workers = workers
        self._guard = guard

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await self._workers.run(partial(_look_up, host, port, family))
        if self._guard is not None:
            # So that a permitted address being down is not reported as another one's refusal.
            found = [result for result in found if self._guard.permits(result["host"])] or found
        return found

    async def close(self) -> None:
        """The threads are the client's to end."""


def _look_up(host: str, port: int, family: socket.AddressFamily) -> list[ResolveResult]:
    try:
        found = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)
    except UnicodeError:
        raise socket.gaierror(socket.EAI_NONAME, "not a valid name") from None
    except socket.gaierror:
        require_descriptors()  # At once: by the time the loop hears, some may have been freed.
        raise
    return [
        ResolveResult(
            hostname=host,
            host=str(address[0]),
            port=port,
            family=address_family,
            proto=protocol,
            flags=socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
        )
        for address_family, _, protocol, _, address in found
    ]
