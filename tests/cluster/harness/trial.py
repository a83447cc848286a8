"""Three nodes under load, and the judgement of what came of it. faults.py has what befalls them."""

import json
import math
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from random import Random

from tests.cluster.harness.ledger import EARLY_S, ClusterLedger
from tests.cluster.harness.receiver import SHARDS, Receiver
from tests.cluster.harness.traffic import GONE, PAUSES, Traffic
from tests.durability.harness.queue_traffic import TARGETS, QueueTraffic
from tests.support.daemon import Daemon, event, eventually

SCHEDULES = ("tick", "tock")
DRAIN_S = 60


class Node(Daemon):
    def __init__(self, config, url, proxy, env):
        super().__init__(config, "--store", url, "--http", "127.0.0.1:0", env=env)
        self.proxy = proxy

    @property
    def id(self):
        """It has a new one after each join."""
        return answered(self.status)["cluster"]["node"]


@dataclass
class Outcome:
    figures: Counter
    moves_s: list  # How long work took to flow again, after each fault.
    breaches: dict  # Examples, by the promise that they break.


def answered(call):
    """What a command answers once its node has the database."""

    def attempt():
        with suppress(*GONE):
            return [call()]

    return eventually(attempt)[0]


class Trial(ExitStack):
    """It closes `database`. `environments` has each node's own variables."""

    def __init__(self, database, seed, pauses=PAUSES, environments=(None,) * 3):
        super().__init__()
        self.database = database
        self.random = Random(seed)
        self.ledger = ClusterLedger()
        self.figures = Counter()
        self.moves_s = []
        self.breaches = {}
        self.saw_undone_commits = False
        self.nodes = []
        # One node's clock hides a message, and another's may show it again.
        self.queues = QueueTraffic(visibility_s=2, clock_error_s=2 * EARLY_S)
        self.traffic = Traffic(self.nodes, self.ledger, self.queues, seed, pauses)
        self._pauses = pauses
        self._environments = environments
        self._one_time_schedules = 0

    def __enter__(self):
        try:
            self.enter_context(self.database)
            receiver = self.enter_context(Receiver(self.ledger))
            self.callback(self.traffic.finish)  # Once the nodes have gone, no call can hang.
            config = receiver.configuration + self.queues.configuration("shards = 2")
            for env in self._environments:
                self.nodes.append(Node(config, *self.database.way_in(), env))
                self.enter_context(self.nodes[-1])
            self.callback(self.traffic.stop)
            self.database.add_gate()
            for name in SCHEDULES:
                detail = {"schedule": name, "to": ["all"]}
                self._schedule(self.nodes[0], name, "rate(1 second)", detail, missed="all")
            self.traffic.start()
            self.flow()
        except BaseException:
            self.close()
            raise
        return self

    def flow(self, events=20):
        """Returns once that many more events are acknowledged."""
        wanted = len(self.ledger) + events
        eventually(lambda: self._check_alive() or len(self.ledger) >= wanted)

    def wait_until_whole(self):
        for node in self.nodes:
            self._check_alive()
            eventually(lambda node=node: len(answered(node.status)["nodes"]) == len(self.nodes))

    def await_work(self, node, since_s):
        """Notes how long it is until a schedule fires and every shard delivers a new event."""
        ledger, traffic = self.ledger, self.traffic
        details = [traffic.detail("ordered", key=f"probe {n}") for n in range(4 * SHARDS)]
        details.append(traffic.detail("forwarded"))

        def send():
            details[:] = [traffic.detail(*d["to"][1:], key=d.get("key")) for d in details]
            return traffic.send("probe", node, list(map(event, details)))

        eventually(send)
        details.append(timed := traffic.detail())
        self._schedule(node, f"probe-{timed['n']}", "at(2020-01-01T00:00:00)", timed)
        ledger.acknowledged(timed["n"], timed["to"])
        self._one_time_schedules += 1
        owed = [(detail["n"], target) for detail in details for target in detail["to"]]
        eventually(lambda: all(ledger.has_arrived(*each) for each in owed))
        self.moves_s.append(time.monotonic() - since_s)

    def outcome(self):
        """Stops the load, lets the cluster finish, and judges it."""
        eventually(lambda: all(self.traffic.acknowledged[name] for name in self._pauses))
        if "send_messages" in self._pauses:
            eventually(lambda: self.queues.has_used_every_way)
        self.traffic.finish()
        self.wait_until_whole()
        ended_s, node = time.time(), self.nodes[0]
        for name in SCHEDULES:
            eventually(lambda name=name: self.ledger.last_due_s(name) >= ended_s - 1)
            self._schedule(node, name, "rate(1 second)", {}, enabled=False)
        _drain(node)
        self.drain_queues()
        for letter in answered(node.dead_letters):
            if letter["target"] == "refusing":
                self.ledger.dead_lettered("refusing", letter["event"])
        found = self.ledger.breaches(saw_undone_commits=self.saw_undone_commits)
        found |= self.queues.ledger.breaches()
        found["wrong counts"] = [each for node in self.nodes for each in self._miscounts(node)]
        return self.outcome_with(found)

    def drain_queues(self):
        def is_drained():
            return answered(partial(self.queues.drain_some, self.random.choice(self.nodes)))

        try:
            eventually(is_drained, DRAIN_S)
        except AssertionError as error:
            self.breaches["queues never emptied"] = [str(error)]

    def outcome_with(self, breaches):
        logs = [line for node in self.nodes for line in node.log_path.read_text().splitlines()]
        found = self.breaches | breaches | {"tracebacks": [x for x in logs if "Traceback" in x]}
        verdict = self.ledger.verdict()
        figures = self.figures + Counter(
            acknowledged=verdict.acknowledged,
            deliveries=verdict.owed,
            dead_letters=verdict.dead_lettered,
            repeats=verdict.repeats,
            due_times=self.ledger.due_times(),
            messages=self.queues.ledger.figures()["messages acknowledged"],
        )
        return Outcome(figures, self.moves_s, {name: x for name, x in found.items() if x})

    def _miscounts(self, node):
        status, at = answered(node.status), self.ledger.events_at
        wanted = {"fired": self.ledger.due_times() + self._one_time_schedules}
        shown = {"fired": status["schedules"]["fired"]}
        wanted["accepted"], shown["accepted"] = at("all") - wanted["fired"], status["accepted"]
        for name, target in status["targets"].items():
            count = at("forwarded" if name == "forward" else name)
            if name in TARGETS:
                count = self.queues.events_in(TARGETS[name])
            is_refusing = name == "refusing"
            for key, number in {
                "delivered": 0 if is_refusing else count,
                "dead": count if is_refusing else 0,
                "backlog": 0,
            }.items():
                wanted[f"{name} {key}"], shown[f"{name} {key}"] = number, target[key]
        # An event whose commit was undone may have reached the receiver, and is counted only there.
        return [
            f"{name} is {shown[name]}, not {wanted[name]}"
            for name in wanted
            if shown[name] > wanted[name]
            or (shown[name] < wanted[name] and not self.saw_undone_commits)
        ]

    def _schedule(self, node, name, expression, detail, **more):
        line = json.dumps({"name": name, "expression": expression, "event": event(detail)} | more)
        saved = answered(lambda: node.control.call("schedule/import", documents=[line]))
        assert saved == {"saved": 1}, saved

    def _check_alive(self):
        for node in self.nodes:
            assert node.process.poll() is None, node.log_path.read_text()[-3000:]


def _drain(node):
    """A busy machine may need long. Only a stall ends it, and the ledger says what is missing."""
    before = math.inf
    while 0 < (left := _backlog(node)) < before:
        before = left
        with suppress(AssertionError):
            eventually(lambda: not _backlog(node), DRAIN_S)


def _backlog(node):
    """Only a breaker that a run of failures has opened is prodded, as its pauses reach a minute."""
    targets = answered(node.status)["targets"]
    for name in [name for name in targets if targets[name]["state"] == "down"]:
        answered(partial(node.control.call, "target/resume", name=name))
    return sum(target["backlog"] for target in targets.values())
