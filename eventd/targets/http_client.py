"""One target's HTTP connections: kept alive, verified, and bounded in time and bytes."""

import asyncio
import errno
import math
import ssl
import zlib
from collections.abc import AsyncIterator, Mapping
from functools import lru_cache, partial
from pathlib import Path

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from eventd.targets.address_guard import AddressGuard
from eventd.targets.error_chain import drop_tracebacks
from eventd.targets.http_answers import Answer, CaFileUnreadable
from eventd.targets.http_connections import Dialling, Resolver, Response, dialling, open_socket
from eventd.targets.workers import Workers

MAX_ANSWER_BYTES = 64 * 1024
MAX_HEADER_BYTES = 32 * 1024  # Of an answer. Past either limit, even a 200 is a failure.
MAX_HEADERS = 512
PIECE_BYTES = 256 * 1024
NETWORK_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError, MemoryError)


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
        self._session: aiohttp.ClientSession | None = None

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
        session = self._session or await self._open()
        timeout = session.timeout if timeout_s is None else _total_timeout(timeout_s)
        data: bytes | AsyncIterator[memoryview] = body
        if len(body) > PIECE_BYTES:
            data, headers = _pieces(body), {**headers, "Content-Length": str(len(body))}
        dialling.set(dialled := Dialling())
        try:
            response = await session.request(
                method, url, headers=headers, data=data, allow_redirects=False, timeout=timeout
            )
        except aiohttp.ClientConnectorError as error:
            if dialled.ran_short:  # The address that went untried might have answered.
                raise OSError(errno.EMFILE, "an address could not be tried") from error
            raise
        try:
            if 200 <= response.status < 300 and response.content.at_eof():
                return Answer(response.status)
            return await _read_answer(response, most_bytes)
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
                    resolver=Resolver(self._workers, self._guard),
                    socket_factory=partial(open_socket, self._guard),
                ),
                headers=self._headers,
                response_class=Response,
                timeout=_total_timeout(self._timeout_s),
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                read_bufsize=MAX_ANSWER_BYTES,
                max_line_size=MAX_HEADER_BYTES,
                max_field_size=MAX_HEADER_BYTES,
                max_headers=MAX_HEADERS,
            )
            # Otherwise a PUT, GET or DELETE that is cut off goes out twice in one attempt.
            self._session._retry_connection = False
        return self._session


def _total_timeout(timeout_s: float) -> aiohttp.ClientTimeout:
    # By default aiohttp rounds a longer timeout up to a whole second.
    return aiohttp.ClientTimeout(total=timeout_s, ceil_threshold=math.inf)


async def _pieces(body: bytes) -> AsyncIterator[memoryview]:
    """Written whole, a body is copied once to join it to its headers, and again to encrypt it."""
    for start in range(0, len(body), PIECE_BYTES):
        yield memoryview(body)[start : start + PIECE_BYTES]


async def _read_answer(response: aiohttp.ClientResponse, most_bytes: int) -> Answer:
    body = bytearray()
    whole = False
    try:
        while not whole and len(body) < most_bytes:
            body += await response.content.read(most_bytes - len(body))
            whole = response.content.at_eof()
    except NETWORK_ERRORS as error:
        drop_tracebacks(error)  # The status has spoken.
    if not whole:
        response.close()
    data = bytes(body)
    if response.headers.get("Content-Encoding", "").lower() in ("gzip", "deflate"):
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # Either header.
        try:
            data = inflater.decompress(data, most_bytes)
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
    context = ssl.create_default_context(cafile=ca_file)
    # Python 3.13 changed the defaults, and refuses a CA made by a plain `openssl req -x509`.
    context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
