"""Health and metrics, on the control socket and on a port that serves nothing else."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from eventd.api.control.metrics import registry_for
from eventd.api.http_server import resolve, serve_http
from eventd.config.values import Address
from eventd.daemon.engine import Engine


@asynccontextmanager
async def serve_metrics(address: Address, engine: Engine) -> AsyncIterator[str]:
    hosts = await resolve(address)
    async with serve_http(Monitor(engine).handle, lambda _: None, address, hosts) as place:
        yield place


class Monitor:
    def __init__(self, engine: Engine) -> None:
        self.pages = {"/healthz": self._health, "/metrics": self._metrics}
        self._database = engine.database
        self._registry = registry_for(engine)

    async def handle(self, request: web.BaseRequest) -> web.Response:
        if request.path in self.pages and request.method in ("GET", "HEAD"):
            return self.pages[request.path]()
        return web.Response(status=404, text="this port serves GET /healthz and /metrics\n")

    def _health(self) -> web.Response:
        """Healthy means accepting events. A target that is down is that target's trouble."""
        self._database.measure_space()
        space = self._database.space
        if space.is_full:
            return web.Response(status=503, text=f"refusing events: {space.why_full()}\n")
        return web.Response(text="ok\n")

    def _metrics(self) -> web.Response:
        body = generate_latest(self._registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
