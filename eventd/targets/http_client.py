"""One target's HTTP connections: kept alive, verified, and bounded in time and bytes."""

import asyncio
import errno
import ssl
from collections.abc import Mapping
from functools import lru_cache, partial
from pathlib import Path

import aiohttp
from yarl import URL

from eventd.targets.address_guard import AddressGuard
from eventd.targets.http_answers import Answer, CaFileUnreadable
from eventd.targets.http_connections import Dialling, Resolver, dialling, open_socket
from eventd.targets.http_exchange import PreparedRequest
from eventd.targets.workers import Workers

MAX_ANSWER_BYTES = 64 * 1024


class HttpClient:
    """Follows no redirect, keeps no cookie and uses no proxy."""

    def __init__(
        self,
        name: str,
        timeout_ms: int,
        *,
        headers: Mapping[str, str] | None = None,
        ca_file: Path | None = None,
        guard: AddressGuard | None = None,
    ) -> None:
        """`headers` go with every request, and cost less than the same ones given to each."""
        self._headers = headers
        self._timeout_s = timeout_ms / 1000
        self._ca_file = ca_file
        self._guard = guard
        self._workers = Workers(name, 2, keep_threads=False)
        self._connector: aiohttp.TCPConnector | None = None
        self._latest: PreparedRequest | None = None

    async def request(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: bytes,
        *,
        timeout_s: float | None = None,
        most_bytes: int = MAX_ANSWER_BYTES,
    ) -> Answer:
        """Raises one of NETWORK_ERRORS only if no status arrived."""
        connector, prepared = self._connector or await self._open(), self._latest
        if prepared is None or prepared.url is not url or prepared.method != method:
            prepared = self._latest = PreparedRequest(method, url, self._headers)
        if timeout_s is None:
            timeout_s = self._timeout_s
        dialling.set(dialled := Dialling())
        try:
            return await prepared.send(connector, headers, body, timeout_s, most_bytes)
        except aiohttp.ClientConnectorError as error:
            if dialled.ran_short:  # The address that went untried might have answered.
                raise OSError(errno.EMFILE, "an address could not be tried") from error
            raise

    async def close(self) -> None:
        if self._connector is not None:
            await self._connector.close()
        await self._workers.close()

    async def _open(self) -> aiohttp.TCPConnector:
        tls: ssl.SSLContext | bool = True  # aiohttp's one shared context, with the system's CAs.
        if self._ca_file is not None:
            async with asyncio.timeout(self._timeout_s):
                tls = await self._workers.run(partial(_trusting, self._ca_file))
        if self._connector is None:
            self._connector = aiohttp.TCPConnector(
                limit=0,  # The target's concurrency is the limit.
                ssl=tls,
                resolver=Resolver(self._workers, self._guard),
                socket_factory=partial(open_socket, self._guard),
            )
        return self._connector


def _trusting(ca_file: Path) -> ssl.SSLContext:
    try:
        return _shared_context(ca_file, ca_file.stat().st_mtime_ns)
    except OSError as error:
        raise CaFileUnreadable from error


@lru_cache(maxsize=64)
def _shared_context(ca_file: Path, _modified_ns: int) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_file)
    # Python 3.13 changed the defaults, and refuses a CA made by a plain `openssl req -x509`.
    context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
