"""Senders on every node, whatever state it is in, with all that they are promised in a ledger."""

import http.client
import itertools
import json
import threading
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from random import Random

from eventd.client.control import CommandFailed
from tests.cluster.harness.receiver import RULED_ARN
from tests.durability.harness.queue_traffic import FIFO, QUEUES, STANDARD
from tests.durability.harness.traffic import PUT_EVENTS
from tests.support.daemon import event

SHARES = {"forwarded": 0.3, "flaky": 0.1, "refusing": 0.04}
# Each sender's mean pause in seconds.
PAUSES = {"relay": 0.12, "pipeline": 0.5, "race_keys": 0.4, "edit_rules": 1.5}
PAUSES |= {"send_messages": 0.4, "consume": 0.2}
QUEUED = 0.25  # The share of events that go to each queue, in a trial that has consumers.
PATIENCE_S = 0.5  # A sender then moves on, though a later answer still counts.
GONE = (OSError, http.client.HTTPException, CommandFailed)


class Traffic:
    def __init__(self, nodes, ledger, queues, seed, pauses):
        self.acknowledged = Counter()  # By sender.
        self.refusals = []  # Each is a node, and what it said or how it failed.
        self.is_consuming = True
        self._nodes = nodes
        self._ledger = ledger
        self._queues = queues
        self._queued = QUEUED if "consume" in pauses else 0
        self._numbers = itertools.count()
        self._unanswered = deque()  # Events with dedup keys.
        self._errors = []
        self._stop = threading.Event()
        self._calls = ThreadPoolExecutor(256)
        self._racers = ThreadPoolExecutor(256)
        self._senders = [
            threading.Thread(
                target=self._repeat, args=(getattr(self, name), pause_s, Random(f"{seed} {name}"))
            )
            for name, pause_s in pauses.items()
        ]

    def start(self):
        for sender in self._senders:
            sender.start()

    def stop(self):
        self._stop.set()

    def finish(self):
        """Returns once every call has been answered or has failed."""
        self.stop()
        for sender in filter(threading.Thread.is_alive, self._senders):
            sender.join()
        self._calls.shutdown()
        self._racers.shutdown()
        if self._errors:
            raise self._errors.pop()

    def detail(self, *targets, **more):
        return {"n": next(self._numbers), "to": ["all", *targets]} | more

    def send(self, sender, node, events, also_owed=()):
        """Pipelines the events on one connection, and says whether all were acknowledged."""
        accepted = 0
        for ledger in (self._ledger, self._queues.ledger):
            ledger.sending([each["detail"] for each in events])
        try:
            with node.connect() as connection, connection.makefile("rb") as replies:
                connection.sendall(b"".join(json.dumps(each).encode() + b"\n" for each in events))
                for sent in events:
                    if not (line := replies.readline()).endswith(b"\n"):
                        raise ConnectionError("hung up")
                    if "id" in (reply := json.loads(line)):
                        owed = [*sent["detail"]["to"], *also_owed]
                        self._ledger.acknowledged(sent["detail"]["n"], owed, reply["id"])
                        self._queues.promised(sent["detail"])
                        self.acknowledged[sender] += 1
                        accepted += 1
                    else:
                        assert reply["error"] == "Unavailable", reply
                        self.refusals.append((node, reply["message"]))
        except OSError as error:
            self.refusals.append((node, repr(error)))
        return accepted == len(events)

    def relay(self, random):
        """One key's events go through different nodes, each once the last is acknowledged."""
        key = f"relay {random.randrange(4)}"
        for node in random.sample(self._nodes, 2):
            self.send("relay", node, [event(self._mixed(random, "ordered", key=key))])

    def pipeline(self, random):
        keys = [f"pipeline {random.randrange(4)}" for _ in range(random.choice([2, 5, 16]))]
        events = [event(self._mixed(random, "ordered", key=key)) for key in keys]
        self.send("pipeline", random.choice(self._nodes), events)

    def race_keys(self, random):
        """Every node gets the same dedup keys at once, and again until one acknowledges them."""
        details = [self._mixed(random) for _ in range(2)]
        events = [event(detail, dedup_key=str(detail["n"])) for detail in details]
        with suppress(IndexError):
            events += self._unanswered.popleft()[-6:]

        def race(node, shuffled):
            if not self.send("race_keys", node, shuffled) and node is self._nodes[0]:
                self._unanswered.append(events)

        racing = [
            self._racers.submit(race, node, random.sample(events, len(events)))
            for node in self._nodes
        ]
        for racer in racing:
            racer.result()

    def edit_rules(self, random):
        """Makes a rule and disables it. Each call and each event goes to any node."""
        name = f"rule-{next(self._numbers)}"
        pattern = json.dumps({"detail": {"rule": [name]}})
        targets = [{"Id": "ruled", "Arn": RULED_ARN}]
        first, second, third, fourth, fifth = random.choices(self._nodes, k=5)
        if (
            _call(first, "PutRule", Name=name, EventPattern=pattern)
            and _call(second, "PutTargets", Rule=name, Targets=targets)
            and self.send("edit_rules", third, [event(self.detail(rule=name))], ["ruled"])
            and _call(fourth, "DisableRule", Name=name)
        ):
            detail = self.detail(rule=name)
            self._ledger.forbid(detail["n"], "ruled")
            self.send("edit_rules", fifth, [event(detail)])

    def send_messages(self, random):
        node = random.choice(self._nodes)
        with self._noting("send_messages", node):
            self._queues.send(node, random)

    def consume(self, random):
        """Every node is asked for one queue's messages at once."""
        queue = random.choice(QUEUES)

        def race(node, own_random):
            with self._noting("consume", node):
                self._queues.consume(node, own_random, queue)

        if self.is_consuming:
            racing = [self._racers.submit(race, n, Random(random.random())) for n in self._nodes]
            for racer in racing:
                racer.result()

    @contextmanager
    def _noting(self, sender, node):
        try:
            yield
            self.acknowledged[sender] += 1
        except GONE as error:
            self.refusals.append((node, repr(error)))

    def _mixed(self, random, *targets, **more):
        others = [name for name, share in SHARES.items() if random.random() < share]
        queues = [STANDARD, FIFO] if "key" in more else [STANDARD]
        queues = [queue for queue in queues if random.random() < self._queued]
        return self.detail(*targets, *others, queues=queues, **more)

    def _repeat(self, send, pause_s, random):
        while not self._stop.wait(random.uniform(0, 2 * pause_s)):
            wait([self._calls.submit(self._run, send, Random(random.random()))], PATIENCE_S)

    def _run(self, send, random):
        try:
            with suppress(*GONE):
                send(random)
        except Exception as error:
            self._errors.append(error)


def _call(node, action, **given):
    """Says whether the AWS API did it. Only an error that SDKs retry may stop it."""
    headers = PUT_EVENTS | {"X-Amz-Target": f"AWSEvents.{action}"}
    with closing(http.client.HTTPConnection(node.ready["http"], timeout=60)) as client:
        client.request("POST", "/", json.dumps(given).encode(), headers)
        response = client.getresponse()
        body = response.read()
    assert response.status == 200 or b"Unavailable: " in body, (action, given, body)
    return response.status == 200 and not json.loads(body or "{}").get("FailedEntryCount")
