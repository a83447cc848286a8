"""Events that go on from a queue through pipes: to a second queue, to a bus, and out by HTTP.

The ledger expects each at the webhook, as the target `piped`. The first pipe's move is one
transaction, which the count of the second queue's message ids shows.
"""

import http.client
import json
from collections import defaultdict
from contextlib import closing

from tests.support.moto_server import ACCOUNT, REGION

TARGET = "piped"
PATH = "/piped"
MOVED_TWICE = "moved twice by a pipe"
SHARE = 0.03  # Of all events.
QUEUES = ("piped-1", "piped-2.fifo", "piped-3")

_FUNCTION = f"arn:aws:lambda:{REGION}:{ACCOUNT}:function:piped"
_BUS = f"arn:aws:events:{REGION}:{ACCOUNT}:event-bus/piped"
_FIRST, _SECOND, _THIRD = (f"arn:aws:sqs:{REGION}:{ACCOUNT}:{name}" for name in QUEUES)
_PIPES = {
    "move": (
        _FIRST,
        _SECOND,
        "<$.body>",
        {"SqsQueueParameters": {"MessageGroupId": "$.body.detail.key"}},
    ),
    "publish": (_SECOND, _BUS, '{"moved": <$.messageId>, "event": <$.body>}', {}),
    "send": (_THIRD, _FUNCTION, "<$.body.detail>", {}),
}


def configuration(webhook, target_keys):
    queues = "".join(f'[queues."{name}"]\nvisibility = "1s"\n' for name in QUEUES)
    return f"""
        {queues}
        [buses.piped]
        [targets.{TARGET}]
        type = "queue"
        queue = "{QUEUES[0]}"
        {target_keys}
        [rules.{TARGET}]
        pattern.detail.to = ["{TARGET}"]
        targets = ["{TARGET}"]
        [targets.piped-on]
        type = "queue"
        queue = "{QUEUES[2]}"
        {target_keys}
        [rules.piped-on]
        bus = "piped"
        pattern.source = ["Pipe publish"]
        targets = ["piped-on"]
        [targets.piped-out]
        type = "http"
        url = "{webhook.url}{PATH}"
        arn = "{_FUNCTION}"
    """


class PipeTraffic:
    def __init__(self, ledger, *, is_used):
        self.is_used = is_used
        self.owed = 0
        self._unmade = dict(_PIPES) if is_used else {}
        self._ledger = ledger
        self._moves = defaultdict(set)  # By event, the ids that it had in the second queue.

    def make_pipes(self, daemon):
        """Only once, so they have to outlive every crash too."""
        while self._unmade:
            name, (source, target, template, parameters) = self._unmade.popitem()
            request = {
                "Source": source,
                "Target": target,
                "RoleArn": f"arn:aws:iam::{ACCOUNT}:role/pipe",
                "TargetParameters": {"InputTemplate": template} | parameters,
            }
            with closing(http.client.HTTPConnection(daemon.ready["http"], timeout=60)) as client:
                client.request("POST", f"/v1/pipes/{name}", json.dumps(request))
                assert client.getresponse().status == 200

    def targets(self, random):
        return [TARGET] if self.is_used and random.random() < SHARE else []

    def received(self, items):
        for item in items:
            self._ledger.received(TARGET, item["event"])
            self._moves[item["event"]["detail"]["n"]].add(item["moved"])

    def is_drained(self, status):
        return all(status["queues"][name]["oldest_age_s"] is None for name in QUEUES)

    @property
    def arrived(self):
        return len(self._moves)

    def breaches(self):
        twice = [number for number, ids in self._moves.items() if len(ids) > 1]
        return {MOVED_TWICE: twice} if twice else {}
