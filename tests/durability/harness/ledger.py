"""What senders were promised and what targets received, kept outside the daemon.

Each event has a number of the sender's own in `detail.n`, so a changed id cannot hide a repeat.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field


@dataclass
class Verdict:
    acknowledged: int
    owed: int  # Deliveries: one for each target that an acknowledged event matched.
    dead_lettered: int
    repeats: int
    lost: list
    changed_ids: list
    out_of_order: list
    queue_breaches: dict = field(default_factory=dict)
    webhook_breaches: dict = field(default_factory=dict)

    @property
    def is_clean(self):
        breaches = self.queue_breaches or self.webhook_breaches
        return not (self.lost or self.changed_ids or self.out_of_order or breaches)


class Ledger:
    def __init__(self):
        self._owed = {}
        self._ids = defaultdict(set)
        self._received = Counter()
        self._dead = set()
        self._latest = {}
        self._out_of_order = []

    def __len__(self):
        return len(self._owed)

    def acknowledged(self, number, targets, event_id=None):
        """A schedule's event has no id until it fires."""
        self._owed[number] = targets
        if event_id is not None:
            self._ids[number].add(event_id)

    def received(self, target, event, order_key=None):
        number = event["detail"]["n"]
        self._ids[number].add(event["id"])
        self._received[number, target] += 1
        if order_key is not None:  # The latest may repeat, but none before it.
            if number < self._latest.get(order_key, number):
                self._out_of_order.append(number)
            self._latest[order_key] = number

    def dead_lettered(self, target, event):
        self._ids[event["detail"]["n"]].add(event["id"])
        self._dead.add((event["detail"]["n"], target))

    def ids_received(self, number, target):
        return self._ids[number] if (number, target) in self._received else set()

    def verdict(self):
        owed = [(number, target) for number, targets in self._owed.items() for target in targets]
        return Verdict(
            acknowledged=len(self._owed),
            owed=len(owed),
            dead_lettered=sum(pair in self._dead for pair in owed),
            repeats=self._received.total() - len(self._received),
            lost=[pair for pair in owed if pair not in self._received and pair not in self._dead],
            changed_ids=[number for number, ids in self._ids.items() if len(ids) > 1],
            out_of_order=self._out_of_order,
        )
