"""Values to put in a store, and short ways through its interface."""

import asyncio
import json
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from eventd.core.dead_letters import DeadLetterFilter
from eventd.core.model import Event, Failure, Retry, Route
from eventd.core.packing import BatchBuilder
from eventd.core.resources import Schedule
from eventd.store.cluster import Offer
from eventd.store.deliveries import DueRows, Fresh, Lane, PageLimit, Results, Taken, Unkeyed
from eventd.store.events import Admission, EventQuery, Publication
from eventd.store.notices import Missed
from eventd.store.sqlite.store import SqliteStore
from eventd.store.storage import Expired, Limits
from tests.store.unreliable import UnreliableStore

KIB, MIB = 1024, 1024**2
MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
NOW = 1_800_000_000_000  # 2027-01-15T08:00:00Z
LIMITS = Limits(max_bytes=256 * MIB, history_ms=DAY, history_bytes=64 * MIB, dedup_window_ms=HOUR)
ALL = PageLimit(100_000, 64 * MIB)
NOTHING = Taken()
HISTORY = EventQuery()
QUEUE = "arn:aws:sqs:us-east-1:123456789012:letters"
OWN_POLICY = Route(target="t", rule="own", arn="arn:aws:lambda:::function:t", max_retries=2)


def event(name, *, size=0, time="2027-01-15T08:00:00Z", **fields):
    envelope = {"version": "0", "id": name, "detail-type": "Test", "source": "test", "time": time}
    envelope["detail"] = {"padding": "x" * size}
    return Event(name, json.dumps(envelope, separators=(",", ":")).encode(), **fields)


def numbered(count, prefix="e", **options):
    return [event(f"{prefix}{number}", **options) for number in range(count)]


def publication(events, to=("t",), at=NOW, version=0, admission=Admission.SENDER, progress=None):
    """Events, or ids for them, all matched by one rule with these routes or targets."""
    routes = tuple(Route(target=r, rule="r") if isinstance(r, str) else r for r in to)
    builder = BatchBuilder({"r": routes}, 2**62, 2**62)
    for each in events:
        builder.add(event(each) if isinstance(each, str) else each, ["r"])
    batch = builder.build(lambda route: route, at)
    return Publication(builder.events, batch, builder.unmatched, version, admission, progress)


def schedule(name, expression="rate(1 hour)", **fields):
    return Schedule(name=name, expression=expression, **{"event": b"{}"} | fields)


def ids(deliveries):
    return [delivery.id for delivery in deliveries]


def letter_ids(letters):
    return [letter.delivery.id for letter in letters]


def retry(delivery, due_ms=NOW + MINUTE, error="503", **fields):
    return Retry(delivery, delivery.attempts + 1, error, due_ms, **fields)


def failure(delivery, reason="400"):
    return Failure(delivery, delivery.attempts + 1, "ERROR", reason, "MaximumRetryAttempts")


class Inbox:
    def __init__(self, capacity=10_000):
        self.notices = []
        self.has_missed = False
        self._capacity = capacity

    def offer(self, notice):
        if len(self.notices) >= self._capacity:
            return False
        self.notices.append(notice)
        return True

    def merge(self, notice):
        assert notice == Missed()
        self.has_missed = True

    def was_told(self, *expected):
        """Exactly these, in order; or some of them and that the rest were missed."""
        if not self.has_missed:
            return self.notices == list(expected)
        left = iter(expected)
        return all(notice in left for notice in self.notices)


class Bench:
    """A running store. Each helper works on target "t" unless it is told otherwise."""

    def __init__(self, directory, open_store=SqliteStore, limits=LIMITS):
        self.directory, self.open_store, self.limits = directory, open_store, limits

    async def __aenter__(self):
        self.store = self.open_store(self.directory, self.limits)
        self.running = asyncio.create_task(self.store.run())
        self._leases = {}
        # A store that has failed answers nothing, so its test must not be left waiting.
        self.running.add_done_callback(self._end_waiting_tests)
        await self.store.flush()
        if self.store.cluster:
            await self.store.cluster.make_offer(Offer())
        return self

    async def __aexit__(self, *_):
        self.running.cancel()
        with suppress(asyncio.CancelledError):
            await self.running

    @staticmethod
    def _end_waiting_tests(running):
        if not running.cancelled():
            for task in asyncio.all_tasks():
                task.cancel(f"the store failed: {running.exception()!r}")

    async def reopen(self):
        await self.__aexit__()
        await self.__aenter__()

    async def configure(self, **changes):
        self.limits = replace(self.limits, **changes)
        await self.store.configure(self.limits)

    def publish(self, *events, **options):
        return self.store.publish(publication(events, **options))

    async def lease(self, target="t"):
        if target not in self._leases:
            self._leases[target] = await self.store.lease(target)
        return self._leases[target]

    async def work(self, want, target="t", taken=NOTHING, limit=ALL):
        return await self.store.take(await self.lease(target), want, taken, limit)

    async def take(self, want, target="t", **options):
        return (await self.work(want, target, **options)).deliveries

    async def fresh(self, target="t", **options):
        return await self.take(Fresh(), target, **options)

    async def due(self, lane=Lane.RETRY, at=NOW + DAY, target="t"):
        return await self.take(DueRows(lane, at), target)

    async def settle(self, target="t", at=NOW, **results):
        lease = await self.lease(target)
        await self.store.settle(lease, Results(now_ms=at, is_urgent=True, **results))

    async def give_keys(self, key_of=lambda name: name[0].encode(), target="t", at=NOW):
        """By default a delivery's order key is the first letter of its id."""
        unkeyed = await self.take(Unkeyed(with_fresh=True), target)
        keyed = [replace(delivery, order_key=key_of(delivery.id)) for delivery in unkeyed]
        await self.settle(target, at, keyed=keyed)

    async def give_up(self, deliveries, target="t", at=NOW, reason="400"):
        failures = [failure(delivery, reason) for delivery in deliveries]
        return await self.store.add_dead(await self.lease(target), failures, at)

    async def letters(self, **filters):
        wanted = DeadLetterFilter(**filters)
        found, cursor = await self.store.list_dead(wanted, None, 1000)
        while cursor:
            page, cursor = await self.store.list_dead(wanted, cursor, 1000)
            found += page
        return found

    async def status(self, target="t"):
        return (await self.store.targets([target], with_ages=True))[target]

    async def counts(self, target="t"):
        return (await self.status(target)).counts

    async def search(self, query=HISTORY, after=None):
        """The ids of all the events that a search finds."""
        found, after = [], after or (await self.store.extent(query)).start
        while page := await self.store.search(query, after):
            found += [json.loads(stored.body)["id"] for stored in page if stored.body]
            after = page[-1].cursor
        return found

    async def states(self, name):
        (trace,) = await self.store.trace(name)
        return {delivery.target: delivery.state for delivery in trace.deliveries}

    async def prune(self, at=NOW, **retentions_ms):
        for _ in range(1000):
            if not (pruned := await self.store.prune(Expired(at, retentions_ms))).has_more:
                return pruned
        raise AssertionError("pruning never ends")

    async def used_bytes(self):
        await self.store.flush()
        return (await self.store.usage()).used_bytes

    @contextmanager
    def watch(self, *kinds, **options):
        inbox = Inbox(**options)
        with self.store.watch(inbox, *kinds):
            yield inbox

    async def quiet(self):
        """Wait for the notices of every write so far."""
        await self.store.flush()
        if isinstance(self.store, UnreliableStore):
            await self.store.quiet()
