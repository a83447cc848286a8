"""Mixed load for a daemon that may die at any moment, with all it is promised put in a ledger."""

import http.client
import itertools
import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from random import Random

from eventd.client.control import CommandFailed
from eventd.core.units import format_time
from tests.durability.harness import pipe_traffic, webhook_traffic
from tests.durability.harness.queue_traffic import QUEUES, STANDARD
from tests.support.daemon import event

# An event names its targets in `detail.to`. The share of events that name each:
SHARES = {"file": 0.9, "forward": 0.3, "flaky": 0.1, "ordered": 0.05, "refusing": 0.02}
QUEUED = 0.05  # The share that go to each queue.
FILES = {"file": "disk/file.jsonl", "forward": "disk/forwarded.jsonl"}
PUT_EVENTS = {"X-Amz-Target": "AWSEvents.PutEvents", "Content-Type": "application/x-amz-json-1.1"}
QUICK = 'backoff_first = "5ms"\nbackoff_max = "50ms"'
_GONE = (OSError, http.client.HTTPException, CommandFailed)


def configuration(webhook):
    """History is short, so that sweeping never rests."""
    rules = "".join(
        f'[rules.{name}]\npattern.detail.to = ["{name}"]\ntargets = ["{name}"]\n' for name in SHARES
    )
    return f"""
        [daemon]
        history = "1s"
        dedup_window = "1h"
        {webhook_traffic.LISTENER}
        {webhook_traffic.CONFIGURATION}
        [buses.side]
        [targets.file]
        type = "file"
        path = "{FILES["file"]}"
        {QUICK}
        [targets.forward]
        type = "bus"
        bus = "side"
        {QUICK}
        [targets.forwarded]
        type = "file"
        path = "{FILES["forward"]}"
        {QUICK}
        [targets.flaky]
        type = "http"
        url = "{webhook.url}/flaky"
        max_retries = 2
        {QUICK}
        [targets.ordered]
        type = "http"
        url = "{webhook.url}/ordered"
        order_by = "$.detail.key"
        {QUICK}
        [targets.refusing]
        type = "http"
        url = "{webhook.url}/refusing"
        [rules.forwarded]
        bus = "side"
        pattern.source = ["test"]
        targets = ["forwarded"]
        {rules}
    """


class Traffic:
    def __init__(self, daemon, ledger, queues, pipes, endpoint, seed):
        self.acknowledged = Counter()  # By the way in.
        self.webhooks = webhook_traffic.WebhookTraffic(ledger)
        self._daemon = daemon
        self._endpoint = endpoint
        self._ledger = ledger
        self._queues = queues
        self._pipes = pipes
        self._seeds = Random(seed)
        self._numbers = itertools.count()
        self._unanswered = []
        self._stop = threading.Event()

    @contextmanager
    def flowing(self):
        """The daemon must be dead or the senders answered by the end."""
        self._stop.clear()
        senders = (self._stream, self._send_with_keys, self._put_events, self._operate)
        senders += (self._send_messages, self._consume, self._consume, self._consume)
        senders += (self._send_webhooks,)
        with ThreadPoolExecutor(len(senders)) as pool:
            running = [pool.submit(self._repeat, s, Random(self._seeds.random())) for s in senders]
            try:
                yield
            finally:
                self._stop.set()
        for sender in running:
            sender.result()

    def _repeat(self, send, random):
        with suppress(*_GONE):
            while not self._stop.is_set():
                send(random)
                self._stop.wait(random.uniform(0, 0.03))

    def _detail(self, random, *, ordered=False):
        """Only one sender names the ordered target or the FIFO queue, so commits keep its order."""
        names = [name for name, share in SHARES.items() if random.random() < share]
        names += self._pipes.targets(random)
        queues = [x for x in (QUEUES if ordered else [STANDARD]) if random.random() < QUEUED]
        detail = {
            "n": next(self._numbers),
            "to": [name for name in names if ordered or name != "ordered"],
            "queues": queues,
            "key": random.randrange(8),
            "pad": "x" * (30_000 if random.random() < 0.005 else random.randrange(400)),
        }
        self._endpoint.address(detail, random)
        return detail

    def _promised(self, way, detail, event_id=None):
        self.acknowledged[way] += 1
        self._ledger.acknowledged(detail["n"], detail["to"], event_id)
        self._queues.promised(detail)
        self._pipes.owed += pipe_traffic.TARGET in detail["to"]

    def _exchange(self, way, events):
        """Removes from `events` those that are accepted."""
        self._queues.ledger.sending([each["detail"] for each in events])
        with self._daemon.connect() as connection, connection.makefile("rb") as replies:
            connection.sendall(b"".join(json.dumps(each).encode() + b"\n" for each in events))
            for sent in list(events):
                if not (line := replies.readline()).endswith(b"\n"):
                    raise ConnectionError
                if "id" in (reply := json.loads(line)):
                    self._promised(way, sent["detail"], reply["id"])
                    events.remove(sent)
                else:
                    assert reply["error"] == "StorageFull", reply

    def _stream(self, random):
        count = random.choice([1, 3, 20, 80])
        self._exchange("socket", [event(self._detail(random, ordered=True)) for _ in range(count)])

    def _send_with_keys(self, random):
        """A careful sender, which sends again whatever went unanswered. Half are for later."""
        while len(self._unanswered) < 4:
            detail = self._detail(random)
            later = {"deliver_at": _soon(random)} if random.random() < 0.5 else {}
            self._unanswered.append(event(detail, dedup_key=str(detail["n"]), **later))
        self._exchange("dedup-key and deliver-at", self._unanswered)

    def _put_events(self, random):
        details = [self._detail(random) for _ in range(random.randint(1, 10))]
        entries = [{"Source": "test", "DetailType": "T", "Detail": json.dumps(d)} for d in details]
        self._queues.ledger.sending(details)
        with closing(http.client.HTTPConnection(self._daemon.ready["http"], timeout=60)) as client:
            client.request("POST", "/", json.dumps({"Entries": entries}).encode(), PUT_EVENTS)
            response = client.getresponse()
            body = response.read()
        if response.status == 200:
            for detail, entry in zip(details, json.loads(body)["Entries"], strict=True):
                if "EventId" in entry:
                    self._promised("PutEvents", detail, entry["EventId"])
        else:
            assert response.status >= 500 or b"StorageFull" in body, body

    def _send_webhooks(self, random):
        def new_details(count):
            details = [self._detail(random) for _ in range(count)]
            self._queues.ledger.sending(details)
            return details

        self.webhooks.send(self._daemon, random, new_details, partial(self._promised, "webhooks"))

    def _operate(self, random):
        """Adds one-time schedules, and now and then redrives the newest dead letters."""
        details = [self._detail(random) for _ in range(3)]
        schedules = [
            {
                "name": f"s{detail['n']}",
                "expression": f"at({_soon(random).removesuffix('Z')})",
                "event": event(detail),
                "delete_after_completion": True,
            }
            for detail in details
        ]
        self._queues.ledger.sending(details)
        saved = self._daemon.control.call(
            "schedule/import", documents=list(map(json.dumps, schedules))
        )
        assert saved == {"saved": len(details)}
        for detail in details:
            self._promised("schedules", detail)
        if random.random() < 0.05:
            self._daemon.redrive(target="flaky", since="5s")

    def _send_messages(self, random):
        self._queues.send(self._daemon, random)

    def _consume(self, random):
        self._queues.consume(self._daemon, random, random.choice(QUEUES))


def _soon(random):
    return format_time(int((time.time() + random.uniform(0, 1.5)) * 1000))
