"""The durability ledger, with the promises that only a cluster could break.

Order is by first arrival, since a node that wakes may still send a late repeat.
"""

import itertools
import threading
import time
from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from tests.durability.harness.ledger import Ledger

EARLY_S = 0.5  # Nodes know the database's clock only to within a round trip.


class _Sending(NamedTuple):
    key: str
    connection: int
    moment: int


class ClusterLedger(Ledger):
    """Any thread may call it. Moments come from a counter, so no clock decides an order."""

    def __init__(self):
        super().__init__()
        self._lock = threading.RLock()
        self._moments = itertools.count()
        self._sendings = {}  # Of events for the ordered target, by number.
        self._acknowledged_at = {}
        self._promised_ids = defaultdict(set)
        self._in_order = []
        self._forbidden = set()
        self._firings = defaultdict(lambda: defaultdict(set))  # Ids, by schedule and due time.
        self._early = []
        self._ids_at = defaultdict(set)  # By target.

    def sending(self, details):
        """Call it just before these go down one connection."""
        with self._lock:
            connection = next(self._moments)
            for detail in details:
                if "ordered" in detail["to"]:
                    sending = _Sending(detail["key"], connection, next(self._moments))
                    self._sendings[detail["n"]] = sending

    def acknowledged(self, number, targets, event_id=None):
        with self._lock:
            super().acknowledged(number, targets, event_id)
            self._acknowledged_at.setdefault(number, next(self._moments))
            self._promised_ids[number].add(event_id)

    def forbid(self, number, target):
        with self._lock:
            self._forbidden.add((number, target))

    def received(self, target, event):
        detail = event["detail"]
        with self._lock:
            self._ids_at[target].add(event["id"])
            if "schedule" in detail:
                due_s = datetime.fromisoformat(event["time"]).timestamp()
                self._firings[detail["schedule"]][round(due_s)].add(event["id"])
                if due_s > time.time() + EARLY_S:
                    self._early.append((detail["schedule"], event["time"]))
            elif "n" in detail:
                if target == "ordered" and not self.has_arrived(detail["n"], target):
                    self._in_order.append(detail["n"])
                super().received(target, event)

    def dead_lettered(self, target, event):
        with self._lock:
            self._ids_at[target].add(event["id"])
            super().dead_lettered(target, event)

    def has_arrived(self, number, target):
        return (number, target) in self._received

    def events_at(self, target):
        return len(self._ids_at[target])

    def last_due_s(self, schedule):
        with self._lock:
            return max(self._firings[schedule], default=0)

    def due_times(self):
        with self._lock:
            return sum(map(len, self._firings.values()))

    def verdict(self):
        with self._lock:
            return super().verdict()

    def overtaken(self):
        """Acknowledged events that a later one of their key has passed, if they came at all.

        Later means sent after the acknowledgement, or behind it on the same connection.
        """
        found, last_sent, last_pipelined = [], {}, {}
        with self._lock:
            absent = [n for n in self._sendings if not self.has_arrived(n, "ordered")]
            for number in self._in_order + absent:
                key, connection, moment = self._sendings[number]
                acknowledged_at = self._acknowledged_at.get(number)
                if acknowledged_at is not None and (
                    last_sent.get(key, -1) > acknowledged_at
                    or last_pipelined.get((key, connection), -1) > moment
                ):
                    found.append(number)
                if self.has_arrived(number, "ordered"):
                    last_sent[key] = max(moment, last_sent.get(key, -1))
                    if acknowledged_at is not None:
                        line = (key, connection)
                        last_pipelined[line] = max(moment, last_pipelined.get(line, -1))
        return found

    def breaches(self, *, saw_undone_commits=False):
        """Examples of each promise that was broken.

        If a failover undid commits that nodes had seen, an event that was never acknowledged may
        have been delivered before its dedup key was lost. Only acknowledged ids must then agree.
        """
        with self._lock:
            verdict, firings = self.verdict(), self._firings.items()
            promised_twice = [n for n, ids in self._promised_ids.items() if len(ids) > 1]
            found = {
                "lost": verdict.lost,
                "out of order": self.overtaken(),
                "two events for one": promised_twice if saw_undone_commits else verdict.changed_ids,
                "sent by a disabled rule": [p for p in self._forbidden if p in self._received],
                "fired early": self._early,
                "fired twice": [
                    (name, due) for name, times in firings for due in times if len(times[due]) > 1
                ],
                "never fired": [
                    (name, due)
                    for name, times in firings
                    for due in range(min(times, default=0), max(times, default=0))
                    if due not in times
                ],
            }
        return {name: examples for name, examples in found.items() if examples}
