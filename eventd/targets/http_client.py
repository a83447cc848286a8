"""One target's HTTP connections: kept alive, verified, and bounded in time and bytes."""

import asyncio
import math
import socket
import ssl
import zlib
from collections.abc import Mapping
from functools import lru_cache, partial
from pathlib import Path

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.http import HttpProcessingError
from yarl import URL

from eventd.targets.address_guard import AddressGuard, AddressRefused
from eventd.targets.http_answers import Answer, CaFileUnreadable
from eventd.targets.workers import Workers

MAX_ANSWER_BYTES = 64 * 1024
NETWORK_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError)
_SUCCESS = Answer(200)


class HttpClient:
    """Follows no redirect, keeps no cookie and uses no proxy."""

    def __init__(
        self,
        name: str,
        timeout_ms: int,
        *,
        ca_file: Path | None = None,
        guard: AddressGuard | None = None,
    ) -> None:
        self._timeout_s = timeout_ms / 1000
        self._ca_file = ca_file
        self._guard = guard
        self._workers = Workers(name, 2)
        self._session: aiohttp.ClientSession | None = None

    async def request(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: bytes | None,
        *,
        need_body: bool = False,
        timeout_s: float | None = None,
    ) -> Answer:
        """Raises one of NETWORK_ERRORS only if no status arrived."""
        session = self._session or await self._open()
        timeout = session.timeout if timeout_s is None else _total_timeout(timeout_s)
        response = await session.request(
            method, url, headers=headers, data=body, allow_redirects=False, timeout=timeout
        )
        try:
            if 200 <= response.status < 300 and not need_body and response.content.is_eof():
                return _SUCCESS
            # Even an unwanted body is read, since only then can the connection be used again.
            return await _read_answer(response)
        finally:
            response.release()

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()
        await self._workers.close()

    async def _open(self) -> aiohttp.ClientSession:
        tls: ssl.SSLContext | bool = True  # aiohttp's one shared context, with the system's CAs.
        if self._ca_file is not None:
            async with asyncio.timeout(self._timeout_s):
                tls = await self._workers.run(partial(_trusting, self._ca_file))
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    limit=0,  # The target's concurrency is the limit.
                    ssl=tls,
                    resolver=_Resolver(self._workers, self._guard),
                    socket_factory=partial(_guarded_socket, self._guard) if self._guard else None,
                ),
                timeout=_total_timeout(self._timeout_s),
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                read_bufsize=MAX_ANSWER_BYTES,
            )
            # Otherwise a PUT, GET or DELETE that is cut off goes out twice in one attempt.
            self._session._retry_connection = False
        return self._session


def _total_timeout(timeout_s: float) -> aiohttp.ClientTimeout:
    # By default aiohttp rounds a longer timeout up to a whole second.
    return aiohttp.ClientTimeout(total=timeout_s, ceil_threshold=math.inf)


def _guarded_socket(guard: AddressGuard, address: aiohttp.AddrInfoType) -> socket.socket:
    """Every connection starts here, even to an IP literal, which skips the resolver."""
    family, kind, protocol, _, (host, *_) = address
    if not guard.permits(str(host)):
        raise AddressRefused
    return socket.socket(family, kind, protocol)


async def _read_answer(response: aiohttp.ClientResponse) -> Answer:
    body = bytearray()
    whole = False
    try:
        while not whole and len(body) < MAX_ANSWER_BYTES:
            body += await response.content.read(MAX_ANSWER_BYTES - len(body))
            whole = response.content.at_eof()
    except NETWORK_ERRORS:
        pass  # The status has spoken.
    data = bytes(body)
    if response.headers.get("Content-Encoding", "").lower() in ("gzip", "deflate"):
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # Either header.
        try:
            data = inflater.decompress(data, MAX_ANSWER_BYTES)
        except zlib.error:
            data = b""
        whole = inflater.eof
    retry_after = response.headers.get("Retry-After", "")
    return Answer(response.status, response.reason or "", retry_after, data, whole)


def _trusting(ca_file: Path) -> ssl.SSLContext:
    try:
        return _shared_context(ca_file, ca_file.stat().st_mtime_ns)
    except OSError as error:
        raise CaFileUnreadable from error


@lru_cache(maxsize=64)
def _shared_context(ca_file: Path, _modified_ns: int) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)


class _Resolver(AbstractResolver):
    """The loop's look-ups share a few threads, which one dead name server would fill."""

    def __init__(self, workers: Workers, guard: AddressGuard | None) -> None:
        self._workers = workers
        self._guard = guard

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        look_up = partial(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        try:
            found = await self._workers.run(look_up)
        except UnicodeError:
            raise socket.gaierror(socket.EAI_NONAME, "not a valid name") from None
        if self._guard is not None:
            # So that a permitted address being down is not reported as another one's refusal.
            found = [info for info in found if self._guard.permits(str(info[4][0]))] or found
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

    async def close(self) -> None:
        """The threads are the client's to end."""
