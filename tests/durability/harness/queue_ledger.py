"""What was promised of queues and what consumers were given, kept outside the daemon.

A call takes effect at some unknown moment between its start and its answer, or for one that is
never answered at any time after its start. A breach is reported only if no such moments explain it.
"""

import itertools
import math
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple


class Receive(NamedTuple):
    began_s: float
    answered_s: float
    numbers: list


@dataclass
class _Message:
    """One that was sent or routed to one queue. It goes by `detail.n`, as events do."""

    group: str
    call: int
    sent_s: float
    acknowledged_s: float = math.inf
    delete_began_s: float = math.inf
    deleted_s: float = math.inf
    ids: set = field(default_factory=set)
    receives: list = field(default_factory=list)

    @property
    def is_acknowledged(self):
        return self.acknowledged_s < math.inf

    @property
    def kept_until_s(self):
        """It cannot rightly have left its queue before this."""
        return max([self.delete_began_s, *(receive.began_s for receive in self.receives)])


class QueueLedger:
    """Any thread may call it. No receive may hide a message for less than `hidden_s`."""

    def __init__(self, hidden_s):
        self._hidden_s = hidden_s
        self._lock = threading.Lock()
        self._calls = itertools.count()
        self._queues = defaultdict(dict)  # Messages by number, in the order of sending.
        self._receives = defaultdict(list)

    def sending(self, details):
        """Call it just before these go in one request, or down one connection."""
        with self._lock:
            call, now_s = next(self._calls), time.monotonic()
            for detail in details:
                for queue in detail.get("queues", ()):
                    message = _Message(str(detail.get("key")), call, now_s)
                    self._queues[queue].setdefault(detail["n"], message)

    def acknowledged(self, detail):
        with self._lock:
            for queue in detail.get("queues", ()):
                message = self._queues[queue][detail["n"]]
                message.acknowledged_s = min(message.acknowledged_s, time.monotonic())

    def received(self, queue, began_s, found):
        """`found` has each message's number and id, in the order of the answer."""
        with self._lock:
            receive = Receive(began_s, time.monotonic(), [number for number, _ in found])
            self._receives[queue].append(receive)
            for number, message_id in found:
                self._queues[queue][number].ids.add(message_id)
                self._queues[queue][number].receives.append(receive)

    def deleting(self, queue, numbers):
        with self._lock:
            for message in map(self._queues[queue].get, numbers):
                message.delete_began_s = min(message.delete_began_s, time.monotonic())

    def deleted(self, queue, numbers):
        with self._lock:
            for message in map(self._queues[queue].get, numbers):
                message.deleted_s = min(message.deleted_s, time.monotonic())

    def numbers_received(self, queue):
        with self._lock:
            return [number for number, each in self._queues[queue].items() if each.receives]

    def figures(self):
        with self._lock:
            messages = [each for _, each in self._messages()]
            return {
                "messages acknowledged": sum(each.is_acknowledged for each in messages),
                "deletes acknowledged": sum(each.deleted_s < math.inf for each in messages),
                "messages received again": sum(len(each.receives) > 1 for each in messages),
            }

    def breaches(self, *, is_drained=True):
        """Examples of each promise that was broken. Only in a drained queue does a loss show."""
        checks = {
            "messages lost": lambda m: (
                is_drained and m.is_acknowledged and m.delete_began_s == math.inf
            ),
            "back after a delete": lambda m: any(r.began_s > m.deleted_s for r in m.receives),
            "held by two at once": self._was_held_twice,
            "queued twice": lambda m: len(m.ids) > 1,
        }
        with self._lock:
            found = {
                name: [place for place, message in self._messages() if is_broken(message)]
                for name, is_broken in checks.items()
            }
            found["out of group order"] = [
                (queue, number)
                for queue, messages in self._queues.items()
                if queue.endswith(".fifo")
                for number in _overtaking(messages, self._receives[queue])
            ]
        return {name: examples for name, examples in found.items() if examples}

    def _messages(self):
        for queue, messages in self._queues.items():
            yield from [((queue, number), each) for number, each in messages.items()]

    def _was_held_twice(self, message):
        return any(
            max(one.answered_s, other.answered_s) < min(one.began_s, other.began_s) + self._hidden_s
            for one, other in itertools.combinations(message.receives, 2)
        )


def _overtaking(messages, receives):
    """Those given out while an earlier one of their group was there, and not given ahead of them.

    Earlier means acknowledged before this was sent, or acknowledged like it and ahead in its call.
    """
    waiting = defaultdict(dict)  # By group, in the order of sending.
    for number, message in messages.items():
        if message.is_acknowledged:
            waiting[message.group][number] = message
    places = {number: place for place, number in enumerate(messages)}
    leaving = sorted(messages, key=lambda number: -messages[number].kept_until_s)
    for receive in receives:
        while leaving and messages[leaving[-1]].kept_until_s < receive.answered_s:
            gone = leaving.pop()
            waiting[messages[gone].group].pop(gone, None)
        for index, number in enumerate(receive.numbers):
            message, line = messages[number], waiting[messages[number].group]
            ahead = itertools.takewhile(lambda x, end=places[number]: places[x] < end, line)
            passed = [other for other in ahead if other not in receive.numbers[:index]]
            passed += [x for x in receive.numbers[index + 1 :] if places[x] < places[number]]
            if any(_is_earlier(messages[other], message) for other in passed):
                yield number


def _is_earlier(first, second):
    in_one_call = first.call == second.call and first.is_acknowledged and second.is_acknowledged
    return first.group == second.group and (in_one_call or first.acknowledged_s < second.sent_s)
