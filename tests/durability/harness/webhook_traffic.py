"""Signed senders of single and split bodies, and builds that break what those are promised."""

import asyncio
import json
import os
from dataclasses import dataclass, field

from eventd.actors.intake import Intake
from eventd.core.webhooks.reading import Reader
from tests.durability.harness.endpoint_traffic import OLD_SECRET, rotations_are_not_stored
from tests.webhooks import senders

IN_PART = "split bodies stored in part"
ACCEPTED_TWICE = "webhooks accepted twice"
LISTENER = 'webhooks = "127.0.0.1:0"'
# The trial's rules expect the source `test`. A body of one element takes the path of any other.
CONFIGURATION = senders.source("test", "standard-webhooks", split="$.items")


@dataclass
class _Request:
    key: str
    details: list
    first_ids: set = field(default_factory=set)  # Of its first event, by every answer.


class WebhookTraffic:
    def __init__(self, ledger):
        self.repeats_sent = 0
        self._ledger = ledger
        self._requests = []
        self._to_send = []  # Those that went unanswered, or whose answer is treated as lost.

    def send(self, daemon, random, new_details, promised):
        """Most are sent until they are answered, and some again after that, in any later life."""
        if len(self._to_send) < 6:
            details = new_details(random.choice([1, 1, 5, 20]))
            for detail in details:  # So that the file shows every element that was stored.
                detail["to"] = sorted({"file", *detail["to"]})
            self._requests.append(_Request(str(details[0]["n"]), details))
            self._to_send.append(self._requests[-1])
        request = random.choice(self._to_send)
        if random.random() < 0.2:  # As GitHub, it will not try again.
            self._to_send.remove(request)
        body = json.dumps({"items": request.details}).encode()
        answer = senders.post(daemon, "test", body, senders.standard(body, request.key))
        if answer.status != 200:
            assert answer.status == 503, answer
            return
        results = answer.json["results"]
        if request.first_ids:
            self.repeats_sent += 1
        else:
            for detail, result in zip(request.details, results, strict=True):
                promised(detail, None if result.get("duplicate") else result["id"])
        request.first_ids.add(results[0]["id"])
        if request in self._to_send and random.random() < 0.6:
            self._to_send.remove(request)

    def breaches(self):
        """Once everything has been delivered."""
        found = {IN_PART: [], ACCEPTED_TWICE: []}
        for request in self._requests:
            ids = [self._ledger.ids_received(detail["n"], "file") for detail in request.details]
            if any(ids) and not all(ids):
                found[IN_PART].append(request.key)
            if len(request.first_ids | ids[0]) > 1:
                found[ACCEPTED_TWICE].append(request.key)
        return {name: keys for name, keys in found.items() if keys}

    def figures(self):
        splits = sum(len(request.details) > 1 for request in self._requests)
        return {
            "webhooks sent": len(self._requests),
            "  split": splits,
            "  never answered": sum(not request.first_ids for request in self._requests),
            "  answered, and sent again": self.repeats_sent,
        }


def splits_take_two_commits():
    put_whole = Intake.put_whole

    async def put_halves(intake, events):
        replies = await put_whole(intake, events[:2])
        await asyncio.sleep(0.1)  # So that a kill soon falls between them.
        if getattr(replies[0], "duplicate", True):
            return replies[:1] * len(events)
        for event in events:
            event.dedup_key = None
        return replies + await put_whole(intake, events[2:])

    Intake.put_whole = put_halves


def ids_end_with_the_process():
    key = Reader._key
    Reader._key = lambda self, delivery_id: key(self, f"{os.getpid()} {delivery_id}")


# By the breach that each must cause.
WEBHOOK_SABOTAGE = {
    IN_PART: splits_take_two_commits,
    ACCEPTED_TWICE: ids_end_with_the_process,
    OLD_SECRET: rotations_are_not_stored,
}
