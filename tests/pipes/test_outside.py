"""Targets that `[aws]` serves, with a server on loopback in AWS's place."""

import json

import pytest

from tests.aws.support import function
from tests.pipes.support import LOGS, Pipes, fill
from tests.queues.support import queue_arn
from tests.support.webhook import Webhook

JSON = {"Content-Type": "application/x-amz-json-1.1"}


@pytest.fixture(scope="module")
def served(store):
    with Webhook() as server:
        keys = 'access_key_id = "dummy"\nsecret_access_key = "dummy"\n'
        with Pipes(f'[aws]\nendpoint_url = "{server.url}"\n{keys}', store=store) as daemon:
            yield daemon, server


@pytest.fixture
def aws(served):
    served[1].requests.clear()
    return served


def test_lambda_is_waited_for_and_its_error_is_shown(aws):
    daemon, server = aws
    source, target = daemon.queue(), daemon.queue()
    pipe = daemon.pipe(source, target, Enrichment=function("far"), InputTemplate="<$.n>")
    server.answer = (200, {}, json.dumps([{"n": 7, "pad": "x" * 2_000_000}]))
    source.send("a")
    assert daemon.bodies(target) == ["7"]
    assert "X-Amz-Invocation-Type" not in server.requests[0].headers
    error = '{"errorType": "KeyError", "errorMessage": "n"}'
    server.answer = (200, {"X-Amz-Function-Error": "Unhandled"}, error)
    source.send("b")
    assert daemon.facts(pipe)["last_error"] == "enrichment: KeyError: n"
    assert daemon.bodies(source) == ["b"]


def test_a_state_machine_is_waited_for_unless_it_is_to_be_forgotten(aws):
    daemon, server = aws
    machine = "arn:aws:states:us-east-1:123456789012:stateMachine:far"
    server.answer = (200, JSON, '{"executionArn": "a", "status": "FAILED", "error": "Broke"}')
    for kind, left in ("REQUEST_RESPONSE", ["a"]), ("FIRE_AND_FORGET", []):
        source = daemon.queue()
        daemon.pipe(source, machine, StepFunctionStateMachineParameters={"InvocationType": kind})
        source.send("a")
        assert daemon.bodies(source) == left
        assert json.loads(server.requests[-1].json["input"])[0]["body"] == "a"
    called = [each.headers["X-Amz-Target"].partition(".")[2] for each in server.requests]
    assert called == ["StartSyncExecution", "StartExecution"]


def test_only_what_another_queue_refused_stays(aws):
    daemon, server = aws
    failed = {"Id": "1", "SenderFault": False, "Code": "InternalError"}
    server.answer = (200, JSON, json.dumps({"Successful": [{"Id": "0"}], "Failed": [failed]}))
    source, group = daemon.queue(), {"MessageGroupId": "$.body"}
    daemon.pipe(source, queue_arn("far.fifo", account="1" * 12), SqsQueueParameters=group)
    fill(source, "a", "b")
    assert daemon.bodies(source) == ["b"]
    for entry in server.requests[0].json["Entries"]:
        record = json.loads(entry["MessageBody"])
        assert entry["MessageGroupId"] == record["body"]
        assert entry["MessageDeduplicationId"] == record["messageId"]


def test_log_lines_take_their_stream_and_time_from_the_message(aws):
    daemon, server = aws
    server.answer, source = (200, JSON, '{"nextSequenceToken": "a"}'), daemon.queue()
    paths = {"LogStreamName": "$.body.to", "Timestamp": "$.body.at"}
    daemon.pipe(
        source, f"{LOGS}far", CloudWatchLogsParameters=paths, InputTemplate="to <$.body.to>"
    )
    fill(source, '{"to": "a", "at": 5}', '{"to": "b", "at": "1970-01-01T00:00:09Z"}', '{"to": "c"}')
    assert daemon.bodies(source) == ['{"to": "c"}']
    assert [(x.json["logStreamName"], x.json["logEvents"]) for x in server.requests] == [
        ("a", [{"timestamp": 5, "message": "to a"}]),
        ("b", [{"timestamp": 9000, "message": "to b"}]),
    ]
