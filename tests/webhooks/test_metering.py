"""Costly requests reach aiohttp's parser a little at a time, and yet whole."""

import asyncio
import socket
from contextlib import asynccontextmanager, suppress

import pytest
from aiohttp import web

from eventd.api import metering
from eventd.api.http_server import MAX_HEADERS, PUBLIC_HEAD_BYTES, serve_http
from eventd.config.values import parse_address

START = b"POST / HTTP/1.1\r\nHost: x\r\n"
LAST = START + b"Connection: close\r\n\r\n"


@pytest.fixture
def parsed(monkeypatch):
    """Each piece that the parser is given."""
    pieces, data_received = [], web.RequestHandler.data_received

    def record(handler, data):
        pieces.append(data)
        data_received(handler, data)

    monkeypatch.setattr(web.RequestHandler, "data_received", record)
    return pieces


@asynccontextmanager
async def connected(handle, is_public=True):
    address = parse_address("127.0.0.1:0")
    async with serve_http(handle, print, address, [address.host], is_public=is_public) as place:
        reader, writer = await asyncio.open_connection(
            sock=socket.create_connection(parse_address(place))
        )
        try:
            yield reader, writer
        finally:
            writer.transport.abort()


@pytest.mark.parametrize("is_public", [True, False])
async def test_tiny_chunks_and_large_bodies_arrive_whole_in_small_slices(parsed, is_public):
    bodies, lines = [], b"0123456789\r\n" * 50_000

    async def keep(request):
        bodies.append(await request.read())
        return web.Response()

    chunked = b"Transfer-Encoding: chunked\r\n\r\n" + b"1\r\nx\r\n" * 5_000 + b"0\r\n\r\n"
    sized = [
        b"Content-Length: %d\r\n\r\n%b" % (len(x), x) for x in (lines, *[bytes(20_000)] * 50, b"{}")
    ]
    async with connected(keep, is_public) as (reader, writer):
        writer.write(b"".join(START + each for each in (chunked, *sized)) + LAST)
        assert (await reader.read()).count(b" 200 OK") == 54
    assert bodies == [b"x" * 5_000, lines, *[bytes(20_000)] * 50, b"{}", b""]
    assert max(piece.count(b"\r\n") for piece in parsed) < 2 * metering.SLICE_LINES


async def test_little_is_parsed_ahead_of_a_request_that_waits(parsed):
    ahead = []
    request = START + b"".join(b"X%d: %b\r\n" % (n, b"x" * 8_000) for n in range(3)) + b"\r\n"

    async def linger(_):
        for _ in range(20):
            await asyncio.sleep(0)
        ahead.append(sum(map(len, parsed)) - len(request) * (len(ahead) + 1))
        return web.Response()

    async with connected(linger) as (reader, writer):
        writer.write(request * 30 + LAST)
        assert (await reader.read()).count(b" 200 OK") == 31
    assert 0 < max(ahead) < 2 * PUBLIC_HEAD_BYTES


async def read_all(request):
    await request.read()
    return web.Response()


@pytest.mark.parametrize("at_once", [1, 10])
@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: 9000\r\n\r\n" + bytes(9_000),
        b"Content-Length: 40000\r\n\r\n" + bytes(40_000),
        b"Transfer-Encoding: chunked\r\n\r\n" + b"1\r\nx\r\n" * 1_500 + b"0\r\n\r\n",
        b"X:%bx\r\n" % (b" " * 5_000) * 2 + b"\r\n",
    ],
    ids=["sized", "large", "chunked", "padded"],
)
async def test_a_connection_never_uses_up_its_allowance(rest, at_once):
    async with connected(read_all) as (reader, writer), asyncio.timeout(60):
        for _ in range(20 // at_once):
            writer.write((START + rest) * at_once)
            for _ in range(at_once):
                assert b" 200 OK" in await reader.readuntil(b"\r\n\r\n")


def headers_of(size_bytes):
    return b"".join(b"X%02d: %b\r\n" % (n, b"x" * 3_993) for n in range(size_bytes // 4_000))


@pytest.mark.parametrize(
    ("before", "size_bytes"), [(0, 36_000), (0, 200_000), (3, 100_000)], ids=str
)
async def test_headers_past_the_total_are_refused_after_those_before_are_answered(
    capsys, before, size_bytes
):
    allowed = START + headers_of(32_000) + b"Content-Length: 20000\r\n\r\n" + bytes(20_000)
    async with connected(read_all) as (reader, writer):
        writer.write(allowed * before + START + headers_of(size_bytes) + b"\r\n")
        heads = [await reader.readuntil(b"\r\n\r\n") for _ in range(before + 1)]
        assert [head.split()[1] for head in heads] == [b"200"] * before + [b"431"]
        assert await reader.read(100) == b"the headers are larger than the limit of 32,768 bytes"
        with suppress(ConnectionResetError):
            assert await reader.read() == b""
    assert capsys.readouterr().out == "HeadersTooLarge\n"


async def test_a_port_that_is_not_public_takes_the_largest_headers():
    headers = b"".join(b"X%d: %b\r\n" % (n, b"x" * 8_180) for n in range(MAX_HEADERS - 2))
    async with connected(read_all, is_public=False) as (reader, writer), asyncio.timeout(60):
        writer.write((START + headers + b"\r\n") * 3 + LAST)
        assert (await reader.read()).count(b" 200 OK") == 4
