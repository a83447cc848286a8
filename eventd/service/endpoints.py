"""Making, rotating and deleting endpoints.

Deleting takes three steps, so that it survives a crash and nothing passes to a later namesake. The
endpoint is stored as not `enabled`; its backlog and dead letters are dropped; and then it goes.
"""

import asyncio
from functools import partial
from ipaddress import ip_address
from typing import Any, NamedTuple

import anyio
import structlog
from anyio.abc import TaskGroup
from msgspec.structs import replace

from eventd.actors.context import Context
from eventd.actors.messages import FindRoutes, Wakeup
from eventd.config import endpoints
from eventd.config.http import parse_url
from eventd.config.targets import DeletedEndpointTarget
from eventd.config.values import check_name
from eventd.core.dead_letters import DeadLetterFilter
from eventd.core.envelope import OWN_SOURCE
from eventd.core.errors import Conflict, LimitExceeded, NotFound, TryLater
from eventd.core.model import DEFAULT_BUS, Event, Route
from eventd.core.patterns import first_miss, parse_pattern
from eventd.core.regions import region_of
from eventd.core.resources import Endpoint
from eventd.core.units import shorten
from eventd.runtime.mailbox import Mailbox
from eventd.service.resource_checks import check_endpoint_name
from eventd.service.resources import ResourceService
from eventd.store.deliveries import Removed, TargetCounts
from eventd.store.notices import Missed, Rebalanced
from eventd.targets.address_guard import PublicGuard

PAGE_LETTERS = 256
FIRST_POLL_S, LONGEST_POLL_S = 0.005, 0.5
_OWN_EVENT = {"source": OWN_SOURCE, "detail-type": "Target Down", "detail": {"target": "other"}}

log = structlog.get_logger()


class Wanted(NamedTuple):
    name: str
    url: str
    pattern: str
    bus: str
    secret: str | None
    settings: dict[str, Any]


class EndpointService:
    def __init__(self, context: Context, resources: ResourceService, tasks: TaskGroup) -> None:
        self._context = context
        self._catalog = context.catalog
        self._resources = resources
        self._tasks = tasks
        self._clearing: dict[str, asyncio.Event] = {}

    def get(self, name: str) -> Endpoint:
        endpoint = self._catalog.endpoints.get(name)
        if endpoint is None or not endpoint.enabled:
            raise NotFound(f"there is no endpoint {shorten(name)!r}")
        return endpoint

    async def put(self, wanted: Wanted) -> tuple[Endpoint, bool]:
        """Says whether it is new. Raises ConfigError, ControlError or TryLater."""
        check_name("name", wanted.name)
        if not wanted.name.strip("."):
            raise Conflict("name: dots alone cannot be part of a URL's path; use another name")
        while (saved := await self._resources.edit(lambda: self._put(wanted))) is None:
            await self._clear(wanted.name).wait()
        return saved

    async def rotate(self, name: str, secret: str | None, overlap_ms: int) -> Endpoint:
        async def rotate() -> Endpoint:
            old, now_ms = self.get(name), self._context.clock.now_ms()
            if secret == old.secret:  # The request was repeated.
                return old
            new = endpoints.rotated(old, secret or endpoints.new_secret(), now_ms, overlap_ms)
            endpoints.check(new)
            await self._resources.change(save=[new])
            return new

        return await self._resources.edit(rotate)

    async def delete(self, name: str) -> TargetCounts:
        """Returns once nothing of it is left, with what it had."""

        async def mark() -> None:
            if name not in self._catalog.endpoints or self._catalog.endpoints[name].enabled:
                created_ms = self.get(name).created_ms
                await self._resources.change(
                    save=[Endpoint(name=name, enabled=False, created_ms=created_ms)]
                )

        counts = await self._counts(name) or TargetCounts()
        with anyio.CancelScope(shield=True):  # A mark is always followed by its clearing.
            await self._resources.edit(mark)
            cleared = self._clear(name)
        log.info("endpoint deleted", target=name, waiting=counts.backlog, dead_letters=counts.dead)
        await cleared.wait()
        return counts

    def warnings(self, endpoint: Endpoint) -> list[str]:
        found = self._address_warnings(endpoint)
        pattern = parse_pattern(endpoint.pattern or "")
        if endpoint.bus == DEFAULT_BUS and first_miss(pattern, _OWN_EVENT) is None:
            found.append("it will get eventd's own events, about other customers; name a source")
        return found

    def _address_warnings(self, endpoint: Endpoint) -> list[str]:
        """Only an address can be judged now. A name is looked up for each connection."""
        host, api = parse_url(endpoint.url).host or "", self._catalog.config.api
        try:
            ip_address(host)
        except ValueError:
            return []
        guard = PublicGuard(api.endpoint_networks, api.deny_networks)
        return [] if guard.permits(host) else [f"{host} will be refused: {guard.refusal}"]

    async def to_explain(self, event: Event, only: str | None) -> list[Endpoint]:
        """The one that is named, or else those that match: thousands of misses would bury them."""
        if only is None:
            (routes,) = await self._context.matcher.ask(partial(FindRoutes, [event]))
            names = sorted({route.target for route in routes})
        else:
            names = [only]
        return [each for each in map(self._catalog.endpoints.get, names) if each and each.enabled]

    async def run(self) -> None:
        """Finish the deletions that a stop cut short, here or on a node that has gone."""
        inbox = Mailbox[Rebalanced | Missed | Wakeup](1, self._context.idle)
        with self._context.store.watch(inbox, Rebalanced):
            while True:
                if self._context.is_leader:
                    for endpoint in self._catalog.endpoints.values():
                        if not endpoint.enabled:
                            self._clear(endpoint.name)
                await inbox.receive()

    async def _put(self, wanted: Wanted) -> tuple[Endpoint, bool] | None:
        """None while a namesake is being deleted."""
        name, now_ms = wanted.name, self._context.clock.now_ms()
        old = self._catalog.endpoints.get(name)
        if old is not None and not old.enabled:
            return None
        if region_of(wanted.bus):
            raise NotFound(f"there is no bus {shorten(wanted.bus)!r} in the configured region")
        secret = wanted.secret
        if secret is None:
            secret = old.secret if old else endpoints.new_secret()
        still_signing = old.old_secrets if old and old.secret == secret else ()
        new = Endpoint(
            name=name,
            bus=wanted.bus,
            pattern=wanted.pattern,
            routes=(Route(target=name, rule=name, bus=wanted.bus),),
            url=wanted.url,
            secret=secret,
            settings=wanted.settings,
            created_ms=old.created_ms if old else now_ms,
        )
        new = replace(new, old_secrets=tuple(each for each in still_signing if each[1] > now_ms))
        endpoints.check(new)
        if old is None:
            await self._claim(name)
        if new != old:
            await self._resources.change(save=[new])
        return new, old is None

    async def _claim(self, name: str) -> None:
        check_endpoint_name(self._catalog, name)
        if len(self._catalog.endpoints) >= endpoints.MAX_ENDPOINTS:
            raise LimitExceeded(
                f"there are {endpoints.MAX_ENDPOINTS:,} endpoints, which is the limit"
            )
        if (counts := await self._counts(name)) is None:
            return
        await self._resources.raise_if_stale()  # Another node may have just made it.
        if counts.backlog or counts.dead:
            raise Conflict(
                f"an earlier target {name} has left events behind; use another name, or "
                f"first: eventd dlq purge --target {name}"
            )
        await self._context.store.update_target(name, Removed())

    def _clear(self, name: str) -> asyncio.Event:
        """It goes on even if whoever asked has left."""

        async def clear() -> None:
            try:
                pause_s = FIRST_POLL_S
                while not await self._try_to_clear(name):
                    await anyio.sleep(pause_s)
                    pause_s = min(2 * pause_s, LONGEST_POLL_S)
            finally:
                self._clearing.pop(name).set()

        if name not in self._clearing:
            self._clearing[name] = asyncio.Event()
            self._tasks.start_soon(clear)
        return self._clearing[name]

    async def _try_to_clear(self, name: str) -> bool:
        """The backlog is for the target's actor to drop, on whichever node that is."""
        store, reason = self._context.store, DeletedEndpointTarget().reason

        async def remove() -> None:
            if self._is_deleted(name):
                await self._resources.change(delete=[self._catalog.endpoints[name]])

        while True:
            counts = await self._counts(name)
            letters, _ = await store.list_dead(DeadLetterFilter(target=name), None, PAGE_LETTERS)
            await self._resources.refresh()
            if not self._is_deleted(name):  # Another node has finished the job.
                return True
            if not letters:
                break
            await store.purge(letters, self._context.clock.now_ms(), reason)
        if counts is not None and (counts.backlog or counts.dead):
            return False
        await store.update_target(name, Removed())
        try:
            await self._resources.edit(remove)
        except TryLater:
            return False
        return True

    def _is_deleted(self, name: str) -> bool:
        return name in self._catalog.endpoints and not self._catalog.endpoints[name].enabled

    async def _counts(self, name: str) -> TargetCounts | None:
        found = (await self._context.store.targets([name])).get(name)
        return None if found is None else found.counts
