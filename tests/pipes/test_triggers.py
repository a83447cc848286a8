import hashlib
import json

import pytest

from tests.pipes.support import fill, function_table
from tests.queues.support import text
from tests.support.daemon import eventually

pytestmark = pytest.mark.both_stores


def test_a_function_gets_lambdas_records_in_batches(daemon):
    queue = daemon.named("plain")
    attributes = {"a": text("1", "Number"), "b": {"DataType": "Binary", "BinaryValue": b"\0"}}
    sent, now = queue.send("hello", MessageAttributes=attributes), str(daemon.now_ms())
    assert daemon.left(queue) == []
    (record,) = daemon.noted("work")[-1]["Records"]
    lists = {"stringListValues": [], "binaryListValues": []}
    assert record.pop("receiptHandle")
    assert record == {
        "messageId": sent["MessageId"],
        "body": "hello",
        "attributes": {
            "ApproximateReceiveCount": "1",
            "SentTimestamp": now,
            "SenderId": "123456789012",
            "ApproximateFirstReceiveTimestamp": now,
        },
        "messageAttributes": {
            "a": {"stringValue": "1", "dataType": "Number"} | lists,
            "b": {"binaryValue": "AA==", "dataType": "Binary"} | lists,
        },
        "md5OfMessageAttributes": sent["MD5OfMessageAttributes"],
        "md5OfBody": hashlib.md5(b"hello").hexdigest(),
        "eventSource": "aws:sqs",
        "eventSourceARN": queue.arn,
        "awsRegion": "us-east-1",
    }
    fill(queue, "a", "b", "c", "fail but not asked to report")
    assert sorted(map(len, daemon.calls("work", queue))) == [1, 1, 3]
    assert daemon.left(queue) == []


def test_a_report_keeps_only_the_messages_that_it_names(daemon):
    queue = daemon.named("reporting")
    fill(queue, "a", "fail", "b")
    assert daemon.left(queue) == [("fail", 1)]
    fill(queue, "c", "answer not JSON")
    assert daemon.left(queue) == [("fail", 1), ("c", 1), ("answer not JSON", 1)]
    facts = daemon.facts("work:reporting")
    assert (facts["state"], facts["delivered"], facts["failed"]) == ("failing", 2, 3)
    assert facts["last_error"] == "its answer is not JSON"
    queue.purge_queue()


def test_a_window_closes_by_the_clock_or_when_enough_have_passed_the_filter(daemon):
    queue = daemon.named("windowed")
    kept = [json.dumps({"keep": True, "n": n}) for n in range(5)]
    fill(queue, kept[0], '{"keep": false}', "text")
    daemon.advance("19s")
    queue.send(kept[1])
    assert (daemon.calls("work", queue), daemon.bodies(queue)) == ([], kept[:2])
    assert queue.receive() == []
    daemon.advance("1s")
    assert daemon.calls("work", queue) == [kept[:2]]
    for body in kept[2:]:
        queue.send(body)
    assert daemon.calls("work", queue) == [kept[:2], kept[2:]]
    assert daemon.facts("work:windowed")["filtered"] == 2


def test_a_trigger_waits_for_its_queue_and_a_disabled_one_takes_nothing(daemon):
    daemon.named("off").send("a")
    assert daemon.left(daemon.named("off")) == [("a", 0)]
    assert daemon.facts("work:off")["state"] == "stopped"
    assert daemon.facts("work:later")["last_error"] == "there is no queue later"
    (queue := daemon.named("later").create()).send("a")
    assert daemon.calls("work", queue) == [["a"]]
    assert daemon.facts("work:later")["state"] == "ok"


@pytest.mark.sqlite_only("it takes real seconds")
def test_long_work_keeps_its_messages_and_a_shutdown_gives_them_back(start_pipes):
    trigger = 'triggers = [{ queue = "q", batch_size = 1, concurrency = 2 }]'
    config = '[queues.q]\nvisibility = "0s"\n' + function_table("work", "{notes}", more=trigger)
    daemon = start_pipes(config, is_manual=False)

    def peek():
        return list(daemon.control.stream("queue/peek", name="q"))

    fill(daemon.named("q"), *["await go"] * 3)
    eventually(lambda: len(daemon.noted("work")) == 2)
    first = peek()
    assert [each["receives"] for each in first] == [1, 1, 0]
    eventually(lambda: peek()[0]["visible_at"] > first[0]["visible_at"])
    assert daemon.stop() == 0

    (daemon.notes / "go").touch()
    patient = daemon.config_path.read_text().replace('"0s"', '"1h"')  # A stall must repeat none.
    daemon.config_path.write_text(patient)
    assert daemon.start().left(daemon.named("q")) == []
    records = [event["Records"][0] for event in daemon.noted("work")]
    assert [each["attributes"]["ApproximateReceiveCount"] for each in records] == ["1"] * 5
