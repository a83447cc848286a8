"""Reads the tables after every commit, and holds each change against what the targets saw."""

import json
import sqlite3
from collections import Counter
from typing import NamedTuple

import msgspec

from eventd.core.batch import SLOT_BITS
from eventd.core.model import Origin
from eventd.core.units import parse_time_ms
from tests.durability.model.layout import PERIOD_MS


class Place(NamedTuple):
    state: str  # pending, retry or dead.
    target: str


class Auditor:
    """A delivery is named by its batch and item. Nothing here is forgotten at a crash."""

    def __init__(self, path):
        self.layouts = []  # Each that may have been in force for a batch not yet seen.
        self.received = set()  # Deliveries that a target took.
        self.purgeable = set()  # Those that a purge has covered.
        self.places = {}  # Of the deliveries that are not finished.
        self.events = {}  # By delivery.
        self.ever_dead = set()
        self.stored = Counter()  # How often each event's number has reached the default bus.
        self.delayed = set()
        self.seen = Counter()
        self._path = path
        self._connection = None
        self._batches = set()
        self._next_seq = 1
        self._letters, self._last_letter = set(), 0
        self._schedules, self._last_schedule = set(), 0
        self._dropped = Counter()
        self._next_tick_ms = None

    def close(self):
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def audit(self):
        if self._connection is None:
            self._connection = sqlite3.connect(f"file:{self._path}?mode=ro", uri=True)
        self._connection.execute("BEGIN")
        try:
            before, self.places = self.places, self._read_places()
            new, forwarded = self._read_new_batches()
            self._check_arrivals(before, new)
            self._check_departures(before, forwarded)
            self._check_bodies()
            self._check_schedules()
            self._check_numbers()
        finally:
            self._connection.rollback()

    def waiting(self, target):
        return [d for d, at in self.places.items() if at.target == target and at.state != "dead"]

    def dead(self, target):
        return [d for d, at in self.places.items() if at == ("dead", target)]

    def _rows(self, sql):
        return self._connection.execute(sql).fetchall()

    def _read_places(self):
        found = [
            ((batch, item), Place("pending", target))
            for target, batch, items in self._rows("SELECT target, batch, items FROM pending")
            for item in msgspec.msgpack.decode(items)
        ]
        for table in ("retry", "dead"):
            rows = self._rows(f"SELECT batch, item, target FROM {table}")
            found += [(row[:2], Place(table, row[2])) for row in rows]
        assert len(dict(found)) == len(found), f"2: a delivery is in two states: {sorted(found)}"
        return dict(found)

    def _read_new_batches(self):
        new, forwarded = {}, Counter()
        for seq, routing, bodies in self._rows("SELECT first_seq, routing, events FROM body"):
            if seq < self._next_seq:
                assert seq in self._batches, f"5: sequence number {seq} was used again"
                continue
            events = [json.loads(body) for body in bodies.split(b"\n")]
            buses, origins, routes, offsets = msgspec.msgpack.decode(routing)
            self._next_seq = seq + len(events)
            targets = [[] for _ in events]
            for slot, route in enumerate(routes):
                for offset in offsets[slot]:
                    delivery = (seq, offset << SLOT_BITS | slot)
                    new[delivery], self.events[delivery] = route["target"], events[offset]
                    targets[offset].append(route["target"])
            assert any(
                list(map(layout.targets_of, buses, events)) == list(map(sorted, targets))
                for layout in self.layouts
            ), f"5: batch {seq} fits no one version of the rules: {targets}"
            for event, origin in zip(events, origins, strict=True):
                if origin == Origin.FORWARDED:
                    forwarded[event["id"]] += 1
                else:
                    self._count_event(event)
        self._batches = {seq for (seq,) in self._rows("SELECT first_seq FROM body")}
        return new, forwarded

    def _count_event(self, event):
        if event["detail-type"] == "Tick":
            at_ms = parse_time_ms(event["time"])
            assert self._next_tick_ms in (None, at_ms), "7: an occurrence was skipped or repeated"
            self._next_tick_ms = at_ms + PERIOD_MS
            self.seen["schedule firings"] += 1
        else:
            self.stored[event["detail"]["n"]] += 1
            assert self.stored[event["detail"]["n"]] == 1, f"2: stored twice: {event}"

    def _check_arrivals(self, before, new):
        for delivery, target in new.items():
            place = self.places.get(delivery)
            assert place is not None, f"2: {delivery} was matched but not queued"
            assert place.target == target
        for delivery, place in self.places.items():
            assert delivery in before or delivery in new, f"2: {delivery} came back"
            if place.state == "dead" and delivery not in self.ever_dead:
                self.ever_dead.add(delivery)
                self.seen["dead letters"] += 1

    def _check_departures(self, before, forwarded):
        totals = self._rows("SELECT name, totals FROM target WHERE totals IS NOT NULL")
        dropped = Counter({name: json.loads(text)["dropped"] for name, text in totals})
        unexplained, left_for_bus = Counter(), Counter()
        for delivery in before.keys() - self.places.keys():
            state, target = before[delivery]
            if state == "dead":
                assert delivery in self.purgeable, f"2: dead letter {delivery} vanished"
            elif target == "forward":
                left_for_bus[self.events[delivery]["id"]] += 1
            elif delivery not in self.received:
                unexplained[target] += 1
            self.seen["deliveries finished"] += 1
        assert left_for_bus == forwarded, "2: a forward and its copy did not commit together"
        assert unexplained <= dropped - self._dropped, f"2: lost, with no record: {unexplained}"
        self._dropped = dropped

    def _check_bodies(self):
        rows = self._rows("SELECT first_seq, events FROM batch JOIN body USING (first_seq)")
        bodies = {seq: events.split(b"\n") for seq, events in rows}
        for batch, item in self.places:
            body = batch in bodies and bodies[batch][item >> SLOT_BITS]
            wanted = self.events[batch, item]["id"].encode()
            assert body, f"7: the body of {(batch, item)} has gone"
            assert wanted in body, f"7: {(batch, item)} has another event's body"

    def _check_schedules(self):
        delayed = set()
        for name, occurrence_ms in self._rows("SELECT name, occurrence_ms FROM schedule"):
            if name == "tick":
                assert self._next_tick_ms in (None, occurrence_ms), "7: fired, but not moved on"
                self._next_tick_ms = occurrence_ms
            else:
                delayed.add(int(name.split()[0]))
        fired = {number for number in self.delayed | delayed if self.stored[number]}
        assert fired == self.delayed - delayed, "7: a delayed event and its row parted"
        self.delayed = delayed

    def _check_numbers(self):
        letters = {number for (number,) in self._rows("SELECT number FROM dead")}
        ids = {number for (number,) in self._rows("SELECT id FROM schedule")}
        assert all(n > self._last_letter for n in letters - self._letters), "5: a number came back"
        assert all(n > self._last_schedule for n in ids - self._schedules), "5: an id came back"
        self._letters, self._last_letter = letters, max([self._last_letter, *letters])
        self._schedules, self._last_schedule = ids, max([self._last_schedule, *ids])
