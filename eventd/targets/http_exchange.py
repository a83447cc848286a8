"""One request and its answer, on aiohttp's connector, writer and parser but with no session.

A session's redirects, cookies, proxies and repeats are all unwanted, and with its objects and its
task for each body it doubles the cost of a request. aiohttp does not document this lower layer, so
only this file touches it.
"""

import asyncio
import zlib
from collections.abc import Mapping

import aiohttp
from aiohttp import hdrs
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage, StreamWriter
from yarl import URL

from eventd.targets.error_chain import drop_tracebacks
from eventd.targets.http_answers import Answer

MAX_HEADER_BYTES = 32 * 1024  # Of an answer. Past either limit, even a 200 is a failure.
MAX_HEADERS = 512
READ_AHEAD_BYTES = 64 * 1024
PIECE_BYTES = 256 * 1024
NETWORK_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError, MemoryError)

_NO_TIMEOUT = aiohttp.ClientTimeout()  # One deadline covers the whole exchange.


class PreparedRequest:
    """All that requests to one URL have in common. Any number may be sent at once."""

    def __init__(self, method: str, url: URL, headers: Mapping[str, str] | None) -> None:
        self.method, self.url = method, url
        self._loop = asyncio.get_running_loop()
        self._request = aiohttp.ClientRequest(
            method, url, headers=headers, data=b"", loop=self._loop
        )
        self._line = f"{self._request.method} {url.raw_path_qs} HTTP/1.1"

    async def send(
        self,
        connector: aiohttp.BaseConnector,
        headers: Mapping[str, str],
        body: bytes,
        timeout_s: float,
        most_bytes: int,
    ) -> Answer:
        """Raises one of NETWORK_ERRORS only if no status arrived."""
        deadline_s = self._loop.time() + timeout_s
        connection, upload, is_answered = None, None, False
        try:
            async with asyncio.timeout_at(deadline_s):
                connection = await connector.connect(self._request, [], _NO_TIMEOUT)
                protocol = connection.protocol
                assert protocol is not None
                protocol.set_response_params(
                    skip_payload=self._request.method == "HEAD",
                    read_until_eof=True,
                    auto_decompress=False,
                    read_bufsize=READ_AHEAD_BYTES,
                    max_line_size=MAX_HEADER_BYTES,
                    max_field_size=MAX_HEADER_BYTES,
                    max_headers=MAX_HEADERS,
                )
                upload = await self._write(StreamWriter(protocol, self._loop), headers, body)
                head, content = await protocol.read()
                while 100 <= head.code < 200 and head.code != 101:  # The real answer is to come.
                    head, content = await protocol.read()
            if 200 <= head.code < 300 and content.at_eof():
                answer = Answer(head.code)
            else:
                answer = await _read_answer(head, content, deadline_s, most_bytes)
            is_answered = content.is_eof()
            return answer
        finally:
            was_cut_short = upload is not None and upload.cancel()
            if connection is not None:
                _let_go(connection, is_done=is_answered and not was_cut_short)

    async def _write(
        self, writer: StreamWriter, headers: Mapping[str, str], body: bytes
    ) -> asyncio.Task[None] | None:
        """A large body is left to a task, since the peer may answer without reading it."""
        all_headers = self._request.headers.copy()
        all_headers.update(headers)
        all_headers[hdrs.CONTENT_LENGTH] = str(len(body))
        await writer.write_headers(self._line, all_headers)
        if len(body) > PIECE_BYTES:
            return self._loop.create_task(_write_in_pieces(writer, body))
        await writer.write(body, drain=False)
        return None


async def _write_in_pieces(writer: StreamWriter, body: bytes) -> None:
    """Written whole, a body is copied once to join it to its headers, and again to encrypt it."""
    try:
        for start in range(0, len(body), PIECE_BYTES):
            await writer.write(memoryview(body)[start : start + PIECE_BYTES])
    except NETWORK_ERRORS as error:
        drop_tracebacks(error)
        if writer.transport is not None:
            writer.transport.abort()  # So whoever waits for the answer hears of it.


async def _read_answer(
    head: RawResponseMessage, content: aiohttp.StreamReader, deadline_s: float, most_bytes: int
) -> Answer:
    body = bytearray()
    whole = False
    try:
        async with asyncio.timeout_at(deadline_s):
            while not whole and len(body) < most_bytes:
                body += await content.read(most_bytes - len(body))
                whole = content.at_eof()
    except NETWORK_ERRORS as error:
        drop_tracebacks(error)  # The status has spoken.
    data = bytes(body)
    if head.headers.get("Content-Encoding", "").lower() in ("gzip", "deflate"):
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # Either header.
        try:
            data = inflater.decompress(data, most_bytes)
        except zlib.error:
            data = b""
        whole = inflater.eof
    return Answer(head.code, head.reason, head.headers.get("Retry-After", ""), data, whole)


def _let_go(connection: Connection, *, is_done: bool) -> None:
    """Keep the connection for the next request, or else abort it.

    A polite close waits for the peer to read the rest of the request, and to answer TLS's
    goodbye. A peer that hangs would so keep a socket and a payload for each failed attempt.
    """
    if (transport := connection.transport) is None:
        connection.close()
    elif is_done and not transport.get_write_buffer_size():
        connection.release()
    else:
        transport.abort()
        connection.close()
