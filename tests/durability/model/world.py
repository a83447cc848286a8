"""The real store, audited at each commit, and targets that do as they are told."""

import asyncio
import json
from collections import defaultdict

from eventd.core.model import DELIVERED, Outcome, Verdict
from eventd.store.sqlite.store import SqliteStore
from eventd.targets.sink import Sink

OUTCOMES = {
    "ok": DELIVERED,
    "failing": Outcome(Verdict.RETRY, "503"),
    "busy": Outcome(Verdict.RETRY, "429", retry_after_ms=25_000),
    "refusing": Outcome(Verdict.REFUSED, "400"),
}
BEHAVIOURS = [*OUTCOMES, "slow", "choosy"]


class World:
    """What lies outside the daemon, and so outlives its crashes."""

    def __init__(self, auditor):
        self.auditor = auditor
        self.behaviours = defaultdict(lambda: "ok")
        self.slow_may_answer = asyncio.Event()
        self.quiet_targets = set()  # Paused, and with no attempt left over from before.
        self.breaches = []

    def check(self, function, *arguments):
        """The engine would take an exception for a target's fault, or its own."""
        try:
            function(*arguments)
        except AssertionError as breach:
            self.breaches.append(breach)

    def open_sink(self, name, settings):
        return _ScriptedSink(name, settings, self)


class AuditedStore(SqliteStore):
    def __init__(self, directory, limits, world):
        self._world = world
        super().__init__(directory, limits)
        self.database = self._database

    def _after_commit(self, transaction):
        self._world.check(self._world.auditor.audit)
        super()._after_commit(transaction)


class _ScriptedSink(Sink):
    def __init__(self, name, settings, world):
        self.batch_count = 3 if name == "c" else 1
        self._name = name
        self._settings = settings
        self._world = world
        self._in_flight = []

    async def send(self, deliveries):
        world, group = self._world, [(d.batch, d.item) for d in deliveries]
        self._in_flight.append(group)
        try:
            world.check(self._check, deliveries)
            if world.behaviours[self._name] == "slow":
                await world.slow_may_answer.wait()
            await asyncio.sleep(0)
        finally:
            self._in_flight.remove(group)
        outcomes = [self._outcome(json.loads(d.payload)) for d in deliveries]
        for delivery, outcome in zip(group, outcomes, strict=True):
            if outcome is DELIVERED:
                world.auditor.received.add(delivery)
        return outcomes

    def _outcome(self, event):
        behaviour = self._world.behaviours[self._name]
        if behaviour == "choosy":
            behaviour = ("ok", "failing", "refusing")[event["detail"]["key"]]
        return OUTCOMES.get(behaviour, DELIVERED)

    def _check(self, deliveries):
        auditor, name = self._world.auditor, self._name
        if any((d.batch, d.item) not in auditor.waiting(name) for d in deliveries):
            auditor.audit()
        waiting = auditor.waiting(name)
        flying = [delivery for group in self._in_flight for delivery in group]
        assert name not in self._world.quiet_targets, f"{name} is paused"
        assert len(self._in_flight) <= self._settings.concurrency, "6: too many in flight"
        assert len(set(flying)) == len(flying), "2: in flight twice at once"
        for d in deliveries:
            this = (d.batch, d.item)
            assert this in waiting, f"1: {this} was sent, but is not on the disk as waiting"
            assert json.loads(d.payload) == auditor.events[this], "3: a repeat differs"
            if self._settings.order_path is not None:
                assert not self._same_key(this, flying), f"{this} shares its key in flight"
                if self._ahead(this):
                    auditor.audit()  # A commit can be read a moment before it has been audited.
                assert not self._ahead(this), f"{this} jumped the queue: {self._ahead(this)}"

    def _ahead(self, this):
        """One that was redriven may have come back just after this was chosen."""
        auditor = self._world.auditor
        earlier = [x for x in auditor.waiting(self._name) if x < this]
        return self._same_key(this, [x for x in earlier if x not in auditor.ever_dead])

    def _same_key(self, this, others):
        events = self._world.auditor.events
        return [
            other
            for other in others
            if other != this
            and (
                self._settings.ordered
                or events[other]["detail"]["key"] == events[this]["detail"]["key"]
            )
        ]
