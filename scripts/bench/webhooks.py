"""Verified, synced webhooks from 64 senders, beside an aiohttp handler that only answers."""

import asyncio
import multiprocessing
import re
import time
import uuid
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle, islice

import orjson
import uvloop
from aiohttp import web

from scripts.bench.daemon import Daemon, toml
from scripts.bench.harness import Sample, compare, expect, p99_ms
from scripts.bench.traffic import Traffic
from tests.webhooks import senders

SENDERS = 64
SIGNERS = {"github": senders.github, "standard-webhooks": senders.standard}
_LENGTH = re.compile(rb"\r\nContent-Length: (\d+)")


def measure(run):
    bodies = [orjson.dumps(event) for event in Traffic.of(run).events]
    count = run.size(30_000, 2 * SENDERS)
    sources = {name: {"verify": name, "secret": senders.SECRET} for name in SIGNERS}
    config = toml(daemon={"webhooks": "127.0.0.1:0"}, sources=sources)
    with _bare_server() as bare_port, Daemon(config) as daemon:
        port = int(daemon.ready["webhooks"].rpartition(":")[2])
        for name in SIGNERS:

            def ours(name=name):
                requests, before = _requests(name, bodies, count), daemon.status()["accepted"]
                with daemon.cpu_meter() as cpu:
                    sample = _send(port, requests)
                expect("events on disk", daemon.status()["accepted"] - before, count)
                return replace(sample, notes=cpu.each("a webhook", count))

            def theirs(name=name):
                return _send(bare_port, _requests(name, bodies, count))

            our_samples, their_samples = run.interleave(ours, theirs)
            yield compare(f"Webhooks, {name}", "requests/s", our_samples, "aiohttp", their_samples)


def _requests(name, bodies, count):
    """Each has a delivery id of its own, which the daemon must look up and store."""
    requests = []
    for body in islice(cycle(bodies), count):
        headers = SIGNERS[name](body, str(uuid.uuid4())) | senders.JSON
        headers |= {"Host": "127.0.0.1", "Content-Length": len(body)}
        lines = "".join(f"{key}: {value}\r\n" for key, value in headers.items())
        requests.append(f"POST /in/{name} HTTP/1.1\r\n{lines}\r\n".encode() + body)
    return requests


def _send(port, requests):
    """Each sender has a connection and one request in flight, and costs far less than a server."""
    waiting, statuses, times_s = iter(requests), [], []

    class Sender(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport, self.ended = transport, asyncio.get_running_loop().create_future()

        def send_next(self):
            self.answer, self.sent_s = b"", time.perf_counter()
            if request := next(waiting, None):
                self.transport.write(request)
            else:
                self.transport.close()

        def data_received(self, data):
            answer = self.answer = self.answer + data
            body_at = answer.find(b"\r\n\r\n") + 4
            if body_at >= 4 and len(answer) >= body_at + int(_LENGTH.search(answer)[1]):
                statuses.append(answer[9:12])
                times_s.append(time.perf_counter() - self.sent_s)
                self.send_next()

        def connection_lost(self, _):
            self.ended.set_result(None)

    async def send_all():
        connect = asyncio.get_running_loop().create_connection
        connected = [(await connect(Sender, "127.0.0.1", port))[1] for _ in range(SENDERS)]
        started_s = time.perf_counter()
        for sender in connected:
            sender.send_next()
        await asyncio.gather(*(sender.ended for sender in connected))
        return time.perf_counter() - started_s

    elapsed_s = uvloop.run(send_all())
    expect("answers of 200", statuses.count(b"200"), len(requests))
    return Sample(len(requests) / elapsed_s, p99_ms(times_s))


@contextmanager
def _bare_server():
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    process = context.Process(target=_serve_bare, args=(theirs,))
    process.start()
    theirs.close()
    try:
        yield pipe.recv()
    finally:
        process.kill()
        process.join()


def _serve_bare(pipe):
    """An application as its manual has it, on uvloop and with no access log."""

    async def handle(request):
        await request.read()
        return web.Response()

    async def serve():
        application = web.Application()
        application.router.add_post("/in/{name}", handle)
        runner = web.AppRunner(application, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        pipe.send(runner.addresses[0][1])
        await asyncio.to_thread(pipe.poll, None)  # Until the benchmark has gone.

    uvloop.run(serve())
