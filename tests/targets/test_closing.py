"""A sink holds what it declares, gives it all back, and can be made again at little cost."""

import asyncio
import os
import socket
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import orjson
import pytest

from eventd.core.model import DELIVERED
from tests.targets import kinds, support
from tests.targets.support import answer, delivery, open_descriptors, send_one, until

LARGE = b"x" * (16 * 1024 * 1024)  # More than the kernel takes for a peer that does not read.


def threads():
    return {thread for thread in threading.enumerate() if thread.name == "target t"}


def sockets_to(port):
    """How many of this process's descriptors are connected, or connecting, to the port."""
    ours = set()
    for path in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            ours.add(str(path.readlink()))
    rows = map(str.split, Path("/proc/self/net/tcp").read_text().splitlines()[1:])
    return len(ours & {f"socket:[{row[9]}]" for row in rows if row[2].endswith(f":{port:04X}")})


@pytest.mark.parametrize("kind", kinds.OVER_HTTP)
async def test_connections_stay_within_the_declared_and_end_at_close(serve, sink_for, kind):
    server = await serve(kinds.WELCOME)
    earlier = threads()
    sink = sink_for(kind(server.url))
    for _ in range(3):
        assert await asyncio.gather(*(send_one(sink) for _ in range(4))) == [DELIVERED] * 4
        assert 1 <= sockets_to(server.port) <= 4 * sink.descriptors
    await sink.close()
    assert sockets_to(server.port) == 0
    await until(lambda: threads() <= earlier)


async def test_closing_an_aws_sink_spares_the_connection_of_another(serve, sink_for):
    server = await serve(kinds.WELCOME)
    first, second = (sink_for(kinds.aws(server.url)) for _ in range(2))
    assert [await send_one(first), await send_one(second)] == [DELIVERED] * 2
    await first.close()
    assert await send_one(second) == DELIVERED
    assert (server.connections, sockets_to(server.port)) == (2, 1)


async def test_an_abandoned_aws_call_closes_its_connection_when_it_ends(serve, sink_for):
    release = asyncio.Event()

    async def late(request, writer):
        await release.wait()
        writer.write(kinds.WELCOME)

    server = await serve(late)
    sink = sink_for(kinds.aws(server.url))
    sending = asyncio.create_task(send_one(sink))
    await until(lambda: server.requests)
    sending.cancel()
    await sink.close()
    assert sockets_to(server.port) == 1
    release.set()
    await until(lambda: sockets_to(server.port) == 0)


async def test_a_peer_that_never_reads_keeps_no_socket(sink_for, silent_url):
    sink = sink_for(kinds.http(silent_url, 100))
    for _ in range(3):
        assert (await send_one(sink, delivery(payload=LARGE))).code == "TIMEOUT"
    await until(lambda: sockets_to(int(silent_url.rpartition(":")[2])) == 0)


async def test_nor_does_one_that_answers_without_reading(sink_for):
    writers = []

    def refuse(reader, writer):
        writer.transport.pause_reading()
        writer.write(answer(413))
        writers.append(writer)

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        sink = sink_for(kinds.http(f"http://127.0.0.1:{port}"))
        assert (await send_one(sink, delivery(payload=LARGE))).error == "413"
        await until(lambda: sockets_to(port) == 0)
        writers[0].close()


@pytest.mark.parametrize("start", [b"", b"HTTP/1.1 500 \r\nContent-Length: 9\r\n\r\n"])
async def test_nor_one_that_ignores_the_goodbye_of_tls(serve, sink_for, tls, start):
    async def deaf(request, writer):
        writer.write(start)
        writer.transport.pause_reading()
        await support.hang(request, writer)

    server = await serve(deaf, tls=tls[0])
    assert await send_one(sink_for(kinds.http(server.url, 500, ca_file=tls[1]))) != DELIVERED
    await until(lambda: sockets_to(server.port) == 0)


async def test_silent_addresses_of_a_name_are_not_all_held_at_once(serve, sink_for, monkeypatch):
    with ExitStack() as stack:
        held = []

        async def count(request, writer):
            held.append(sockets_to(server.port))
            writer.write(answer())

        server = await serve(count)
        hosts = [f"127.0.0.{number}" for number in (2, 3, 4, 1)]
        for host in hosts[:-1]:  # A listener whose queue is full ignores further connections.
            stack.enter_context(socket.create_server((host, server.port), backlog=0))
            stack.enter_context(socket.create_connection((host, server.port)))
        found = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (h, server.port)) for h in hosts]
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_: found)
        before = sockets_to(server.port)
        sink = sink_for(kinds.named_http(server.url))
        assert await send_one(sink) == DELIVERED
        assert held == [before + 1]  # The last rival closes as the winner connects.
        assert sink.descriptors == 2


async def test_a_token_outlives_its_sink_but_not_its_credentials(serve, sink_for):
    server = await serve(kinds.WELCOME)
    for secret in ("first", "first", "second"):
        sink = sink_for(kinds.oauth(server.url, secret=secret))
        assert await send_one(sink) == DELIVERED
        await sink.close()
    assert [request.target for request in server.requests] == ["/token", "/", "/", "/token", "/"]


async def test_a_log_stream_outlives_its_sink(serve, sink_for):
    server = await serve(answer(200, {"nextSequenceToken": "1"}))
    for _ in range(2):
        sink = sink_for(kinds.aws(server.url, service="logs", resource="log-group:g"))
        assert await send_one(sink) == DELIVERED
        await sink.close()
    first, second = (orjson.loads(request.body)["logStreamName"] for request in server.requests)
    assert first == second


async def test_a_file_is_closed_and_opened_again_without_loss(sink_for, tmp_path):
    before, earlier = open_descriptors(), threads()
    for number in range(3):
        sink = sink_for(kinds.file(tmp_path / "out"))
        assert await send_one(sink, delivery(payload=b"%d" % number)) == DELIVERED
        assert not sink.must_stay_open
        await sink.close()
        assert open_descriptors() <= before
    assert (tmp_path / "out").read_text() == "0\n1\n2\n"
    assert not list((tmp_path / "file-targets").iterdir())
    await until(lambda: threads() <= earlier)


async def test_sinks_made_behind_a_hanging_write_add_no_thread_and_no_line(sink_for, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        earlier = threads()
        for payload in (LARGE, b"second"):
            sink = sink_for(kinds.file(pipe, 500))
            assert (await send_one(sink, delivery(payload=payload))).code == "TIMEOUT"
            await sink.close()
        assert len(threads() - earlier) == 1
        os.set_blocking(reader.fileno(), True)
        # The read ends only once the write that hung has closed the pipe.
        assert await asyncio.to_thread(reader.read) == LARGE + b"\n"
        await until(lambda: threads() <= earlier)


async def test_a_sink_that_holds_a_pipe_asks_to_stay_open(sink_for, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb"):
        sink = sink_for(kinds.file(pipe))
        assert await send_one(sink) == DELIVERED
        assert sink.must_stay_open


async def test_so_does_one_whose_pipe_has_no_reader_yet(sink_for, tmp_path):
    """Sinks share a path's descriptor, so closing this one could end another's pipe."""
    os.mkfifo(pipe := tmp_path / "pipe")
    sink = sink_for(kinds.file(pipe))
    assert await send_one(sink) != DELIVERED
    assert sink.must_stay_open


async def test_and_one_for_standard_output(sink_for):
    assert sink_for(kinds.file(Path("/dev/stdout"))).must_stay_open
