"""Senders and consumers of a standard and a FIFO queue, which rules feed as well.

An event or a message names its queues in `detail.queues`, and its group in `detail.key`.
"""

import itertools
import json
import time
from collections import Counter, deque

from tests.durability.harness.queue_clients import ThroughPython, ThroughSqs
from tests.durability.harness.queue_ledger import QueueLedger

STANDARD, FIFO = QUEUES = ("plain", "grouped.fifo")
TARGETS = {"to-plain": STANDARD, "to-grouped": FIFO}
CLIENTS = (ThroughSqs, ThroughPython)
ABANDONED = 0.03  # The share of receives whose consumer deletes only some, or none.
LONG_POLL_S = 0.2


class QueueTraffic:
    """A daemon's clock may be `clock_error_s` out, which shortens a message's visibility."""

    def __init__(self, visibility_s, clock_error_s):
        self.ledger = QueueLedger(visibility_s - clock_error_s)
        self.acknowledged = Counter()  # By queue and way in.
        self._visibility_s = visibility_s
        self._numbers = itertools.count()
        self._turns = itertools.cycle(itertools.product(QUEUES, CLIENTS))
        self._unanswered = {queue: deque() for queue in QUEUES}

    def configuration(self, target_keys=""):
        return f"""
            [queues.{STANDARD}]
            visibility = "{self._visibility_s}s"
            [queues."{FIFO}"]
            visibility = "{self._visibility_s}s"
            content_dedup = true
        """ + "".join(
            f"""
            [targets.{name}]
            type = "queue"
            queue = "{queue}"
            {'order_by = "$.detail.key"' if queue == FIFO else ""}
            {target_keys}
            [rules.{name}]
            pattern.detail.queues = ["{queue}"]
            targets = ["{name}"]
            """
            for name, queue in TARGETS.items()
        )

    @property
    def has_used_every_way(self):
        return len(self.acknowledged) == len(QUEUES) * (len(CLIENTS) + 1)

    def promised(self, detail, way="a rule"):
        self.ledger.acknowledged(detail)
        self.acknowledged.update(f"{queue} by {way}" for queue in detail.get("queues", ()))

    def events_in(self, queue):
        """How many that a rule routed there have been received."""
        return sum(isinstance(number, int) for number in self.ledger.numbers_received(queue))

    def send(self, daemon, random, pad=""):
        """What a FIFO queue left unanswered is sent again, for it to deduplicate."""
        queue, kind = next(self._turns)
        try:
            details = self._unanswered[queue].popleft()
        except IndexError:
            group = f"sent-{random.randrange(4)}"
            details = [
                {"n": f"sent {next(self._numbers)}", "queues": [queue], "key": group, "pad": pad}
                for _ in range(random.choice([1, 3, 10]))
            ]
        self.ledger.sending(details)
        try:
            bodies = [json.dumps({"detail": detail}) for detail in details]
            kind(daemon).send(queue, bodies, details[0]["key"])
        except Exception:
            if queue == FIFO:
                self._unanswered[queue].append(details)
            raise
        for detail in details:
            self.promised(detail, kind.name)

    def consume(self, daemon, random, queue):
        client, limit = random.choice(CLIENTS)(daemon), random.choice([1, 10, 50])
        taken = self._receive(client, queue, limit, random.choice([0, LONG_POLL_S]))
        if taken and random.random() < ABANDONED:
            del taken[random.randrange(len(taken)) :]
        self._delete(client, queue, taken)

    def drain_some(self, daemon):
        """Says whether the queues were empty, of hidden messages too."""
        depths, client = daemon.status()["queues"], ThroughPython(daemon)
        left = [q for q in QUEUES if any(depths[q][x] for x in ("visible", "in_flight", "delayed"))]
        for queue in left:
            self._delete(client, queue, self._receive(client, queue, 100, 0))
        return not left

    def _receive(self, client, queue, limit, wait_s):
        began_s = time.monotonic()
        found = client.receive(queue, limit, wait_s)
        taken = [(json.loads(each.body)["detail"]["n"], each) for each in found]
        if taken:
            self.ledger.received(queue, began_s, [(number, each.id) for number, each in taken])
        return taken

    def _delete(self, client, queue, taken):
        if taken:
            numbers = [number for number, _ in taken]
            self.ledger.deleting(queue, numbers)
            done = client.delete(queue, [each.handle for _, each in taken])
            self.ledger.deleted(queue, itertools.compress(numbers, done))
