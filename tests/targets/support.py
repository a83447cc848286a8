"""Deliveries, and a loopback server whose answers, good or bad, a test scripts."""

import asyncio
import json
import os
import resource
import socket
import struct
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace
from multidict import CIMultiDict

from eventd.core.model import Delivery, Route


def delivery(detail=None, *, event_id="e-1", payload=None, attempts=0, time=None, **route):
    envelope = {"version": "0", "id": event_id, "time": time or "2027-01-05T09:05:00Z"}
    event = json.dumps(envelope | {"detail": detail or {}}, separators=(",", ":")).encode()
    return Delivery(
        batch=1,
        item=0,
        event=event,
        route=Route(target="t", rule="orders", **route),
        accepted_ms=0,
        age_start_ms=0,
        attempts=attempts,
        payload=event if payload is None else payload,
    )


async def send_one(sink, one=None):
    (outcome,) = await send(sink, [one or delivery()])
    return outcome


async def send(sink, deliveries):
    """The outcomes, without what is only for the attempt log."""
    return [replace(each, status=None, answer="") for each in await sink.send(deliveries)]


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


def open_descriptors():
    return len(list(Path("/proc/self/fd").iterdir()))


@contextmanager
def spare_descriptors(count):
    """Lower the process's limit, and take all but `count` of the descriptors under it."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    highest = max(int(path.name) for path in Path("/proc/self/fd").iterdir())
    resource.setrlimit(resource.RLIMIT_NOFILE, (highest + count + 2, limits[1]))
    taken = []
    try:
        with suppress(OSError):
            while True:
                taken.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(count):
            os.close(taken.pop())
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        for fd in taken:
            os.close(fd)


@dataclass
class Request:
    method: str
    target: str
    headers: CIMultiDict
    body: bytes


def answer(status=200, body=b"", headers=None):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = "".join(f"{name}: {value}\r\n" for name, value in (headers or {}).items())
    return f"HTTP/1.1 {status} \r\nContent-Length: {len(body)}\r\n{lines}\r\n".encode() + body


async def hang(request, writer):
    await asyncio.Event().wait()


async def hang_up(request, writer):
    writer.close()


async def reset(request, writer):
    no_linger = struct.pack("ii", 1, 0)
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
    writer.transport.abort()


def without_end(start, piece, pause_s):
    async def respond(request, writer):
        writer.write(start)
        while not writer.is_closing():
            writer.write(piece)
            await writer.drain()
            await asyncio.sleep(pause_s)

    return respond


def trickle(status):
    return without_end(b"HTTP/1.1 %d \r\n\r\n" % status, b"z", 0.01)


def flood(status):
    return without_end(b"HTTP/1.1 %d \r\n\r\n" % status, b"z" * 65536, 0)


class Server:
    """Gives its answers in turn, and then the last again. Each is bytes or a coroutine function."""

    def __init__(self, answers):
        self.answers = list(answers) or [answer()]
        self.requests = []
        self._connections = {}

    @property
    def connections(self):
        return len(self._connections)

    async def start(self, tls=None):
        self._listener = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=tls)
        self.port = self._listener.sockets[0].getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    async def stop(self):
        self._listener.close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections)

    async def _serve(self, reader, writer):
        self._connections[asyncio.current_task()] = writer
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                first, *lines = head[:-4].decode().split("\r\n")
                headers = CIMultiDict(line.split(": ", 1) for line in lines)
                body = await reader.readexactly(int(headers.get("Content-Length", 0)))
                request = Request(*first.split()[:2], headers, body)
                self.requests.append(request)
                respond = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
                if isinstance(respond, bytes):
                    writer.write(respond)
                else:
                    await respond(request, writer)
        writer.close()


async def echo(request, writer):
    text = f"{request.target} {list(request.headers.values())} {request.body.decode()}"
    writer.write(answer(500, text.encode()))
