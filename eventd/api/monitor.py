"""Health and metrics, on the control socket and on a port that serves nothing else."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from eventd.api.http_server import resolve, serve_http
from eventd.api.metrics import render_metrics
from eventd.config.values import Address
from eventd.service.services import Services
from eventd.service.status import TargetFilter


@asynccontextmanager
async def serve_metrics(address: Address, services: Services) -> AsyncIterator[str]:
    hosts = await resolve(address)
    async with serve_http(Monitor(services).handle, lambda _: None, address, hosts) as place:
        yield place


class Monitor:
    def __init__(self, services: Services) -> None:
        self.pages = {"/healthz": self._health, "/metrics": self._metrics}
        self._services = services

    async def handle(self, request: web.BaseRequest) -> web.Response:
        if request.path in self.pages and request.method in ("GET", "HEAD"):
            return await self.pages[request.path](request)
        return web.Response(status=404, text="this port serves GET /healthz and /metrics\n")

    async def _health(self, _: web.BaseRequest) -> web.Response:
        """Healthy means accepting events. A target that is down is that target's trouble."""
        if why := await self._services.status.why_refusing():
            return web.Response(status=503, text=f"refusing events: {why}\n")
        return web.Response(text="ok\n")

    async def _metrics(self, request: web.BaseRequest) -> web.Response:
        problems = request.query.get("problems", "false") not in ("false", "0")
        wanted = TargetFilter(glob=request.query.get("target"), problems=problems)
        body = await render_metrics(self._services, wanted)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
