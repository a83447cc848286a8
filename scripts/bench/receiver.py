"""Where HTTP targets point: a bare server in a process of its own, and a port that is dead."""

import asyncio
import gc
import multiprocessing
import random
import re
import resource
import socket
import threading
import time
from collections import deque
from contextlib import contextmanager, suppress
from typing import NamedTuple

import orjson
import uvloop

from scripts.bench.harness import SEED

_LENGTH = re.compile(rb"\r\nContent-Length: (\d+)")  # As aiohttp spells it.
_ACCEPTED = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
_FAILED = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n"


class Arrival(NamedTuple):
    path: str
    time_s: float
    event: dict


class Receiver:
    """It only notes what it accepts. Requests are parsed later, once the timing is over."""

    def __init__(self, failure_share=0.0):
        self._failure_share = failure_share

    def __enter__(self):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self._failure_share))
        self._process.start()
        theirs.close()
        self.url = f"http://127.0.0.1:{self._pipe.recv()}"
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()

    def target(self, name, **settings):
        return {"type": "http", "url": f"{self.url}/{name}"} | settings

    def take(self):
        """The events accepted since the last call. A batch gives each of its own."""
        self._pipe.send("take")
        arrivals = []
        for time_s, request in self._pipe.recv():
            head, _, body = request.partition(b"\r\n\r\n")
            path, parsed = head.split()[1].decode().lstrip("/"), orjson.loads(body)
            events = parsed if isinstance(parsed, list) else [parsed]
            arrivals += [Arrival(path, time_s, event) for event in events]
        return arrivals


@contextmanager
def dead_target():
    """A target's settings. Its port is held, so that nothing else can answer there."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield {"type": "http", "url": f"http://127.0.0.1:{held.getsockname()[1]}/"}


def _serve(pipe, failure_share):
    gc.disable()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    accepted, chance = deque(), random.Random(SEED).random

    class Connection(asyncio.Protocol):
        def connection_made(self, transport):
            self.write, self.request = transport.write, b""

        def data_received(self, data):
            request = self.request = self.request + data
            body_at = request.find(b"\r\n\r\n") + 4
            if body_at < 4 or len(request) < body_at + int(_LENGTH.search(request)[1]):
                return
            self.request = b""  # No client here sends another before it has the answer.
            if chance() < failure_share:
                self.write(_FAILED)
            else:
                accepted.append((time.time(), request))
                self.write(_ACCEPTED)

    loop = uvloop.new_event_loop()
    server = loop.run_until_complete(loop.create_server(Connection, "127.0.0.1", 0, backlog=4096))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    pipe.send(server.sockets[0].getsockname()[1])
    with suppress(EOFError):  # The benchmark has gone, so this ends too.
        while pipe.recv():
            pipe.send([accepted.popleft() for _ in range(len(accepted))])
