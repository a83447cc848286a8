"""A real HTTP server on loopback that records what it gets and answers as a test tells it to."""

import asyncio
import json
import threading
import time
from dataclasses import dataclass

from aiohttp import web

HANG = "hang"


@dataclass
class Request:
    path: str
    headers: dict
    body: bytes
    at_s: float
    status: int | str = 0

    @property
    def json(self):
        return json.loads(self.body)


class Webhook:
    """`answer` is a status, HANG, (status, headers[, text]), or a function that returns one."""

    def __init__(self, answer=200, delay_s=0):
        self.answer, self.delay_s = answer, delay_s
        self.requests = []
        self.in_flight = self.most_in_flight = 0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.url = self._run(self._start())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def target(self, path="/", **keys):
        return {"type": "http", "url": self.url + path} | keys

    def delivered(self, path=None):
        """The parsed bodies that were answered with 200, in order of arrival."""
        return [r.json for r in self.requests if r.status == 200 and path in (None, r.path)]

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _handle(self, incoming):
        body = await incoming.content.read()
        request = Request(incoming.path, incoming.headers, body, time.monotonic())
        answer = self.answer(request) if callable(self.answer) else self.answer
        request.status, headers, *text = answer if isinstance(answer, tuple) else (answer, {})
        self.requests.append(request)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            if answer == HANG or self.delay_s:
                await asyncio.sleep(3600 if answer == HANG else self.delay_s)
        finally:
            self.in_flight -= 1
        return web.Response(status=request.status, headers=headers, text=text[0] if text else None)
