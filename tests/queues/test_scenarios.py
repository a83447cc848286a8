"""The shared SQS scenarios, by their own runner."""

import importlib.util
from types import SimpleNamespace

import pytest

from tests.queues.support import STRICT
from tests.support.shared import SHARED, cases, needs_shared


class OnTheManualClock:
    """A long poll would wait in vain for that clock, so this moves it on between short ones."""

    def __init__(self, daemon):
        self._daemon = daemon

    def __getattr__(self, name):
        return getattr(self._daemon.sqs, name)

    def sleep(self, seconds):
        self._daemon.advance(f"{round(seconds * 1000)}ms")

    def receive_message(self, **members):
        sqs, name = self._daemon.sqs, "ReceiveMessageWaitTimeSeconds"
        if (wait_s := members.get("WaitTimeSeconds")) is None:
            found = sqs.get_queue_attributes(QueueUrl=members["QueueUrl"], AttributeNames=[name])
            wait_s = int(found["Attributes"][name])
        if not 0 < wait_s <= 20:
            return sqs.receive_message(**members)
        for _ in range(2 * wait_s):
            if "Messages" in (answer := sqs.receive_message(**members | {"WaitTimeSeconds": 0})):
                break
            self.sleep(0.5)
        return answer


@needs_shared
@pytest.mark.both_stores
def test_every_scenario_passes_in_strict_mode(start_queues):
    spec = importlib.util.spec_from_file_location("runner", SHARED / "conformance/sqs_runner.py")
    runner = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(runner)
    client = OnTheManualClock(start_queues(STRICT))
    runner.time = SimpleNamespace(sleep=client.sleep)
    failures = {case["id"]: why for case in cases("sqs.jsonl") if (why := runner.run(case, client))}
    assert failures == {}
