"""Redrive policies and move tasks."""

import base64
import json

import pytest

from tests.aws.support import refused
from tests.queues.support import BAD_VALUE, bodies, queue_arn, redrive_policy, text
from tests.support.daemon import eventually

NOT_FOUND = "ResourceNotFoundException"


def spend(daemon, dead, *given):
    """A new queue, whose messages have all gone on to `dead`."""
    source = daemon.queue(RedrivePolicy=redrive_policy(dead.arn), VisibilityTimeout="0")
    source.send_batch(*({"MessageBody": body} for body in given))
    assert (len(source.receive()), source.receive()) == (len(given), [])
    return source


def latest_task(daemon, dead):
    return daemon.sqs.list_message_move_tasks(SourceArn=dead.arn)["Results"][0]


def move(daemon, dead, **members):
    daemon.sqs.start_message_move_task(SourceArn=dead.arn, **members)
    eventually(lambda: latest_task(daemon, dead)["Status"] != "RUNNING")
    return latest_task(daemon, dead)


def test_a_redrive_policy_is_checked(daemon):
    queue, dead = daemon.queue(), daemon.queue()
    for policy in (
        *(redrive_policy(dead.arn, count) for count in (0, 1001, "a", None, 1.5)),
        *map(redrive_policy, (queue.arn, daemon.fifo().arn, queue_arn("nothing"), dead.name, 1)),
        *("{", "[]", "{}"),
    ):
        with refused(BAD_VALUE):
            queue.set(RedrivePolicy=policy)


@pytest.mark.both_stores
@pytest.mark.parametrize("kind", ["queue", "fifo"])
def test_the_receive_that_would_exceed_the_count_moves_the_message(daemon, kind):
    dead = getattr(daemon, kind)()
    queue = getattr(daemon, kind)(RedrivePolicy=redrive_policy(dead.arn, 2))
    sent_ms = daemon.now_ms()
    sent = queue.send("a", "g", MessageAttributes={"a": text("b")})
    for expected in (["a"], ["a"], []):
        daemon.advance("30s")
        assert dead.counts() == (0, 0, 0)
        assert bodies(queue.receive()) == expected
    (message,) = dead.receive()
    facts, is_fifo = message["Attributes"], kind == "fifo"
    assert (message["MessageId"], message["MessageAttributes"]) == (
        sent["MessageId"],
        {"a": text("b")},
    )
    assert (facts["ApproximateReceiveCount"], facts["DeadLetterQueueSourceArn"]) == ("3", queue.arn)
    assert int(facts["SentTimestamp"]) == (daemon.now_ms() if is_fifo else sent_ms)
    assert facts.get("MessageDeduplicationId") == (sent["MessageId"] if is_fifo else None)


@pytest.mark.both_stores
def test_a_move_returns_each_message_to_its_own_source_as_a_new_one(daemon):
    dead = daemon.queue(VisibilityTimeout="0")
    one, other = spend(daemon, dead, "a", "b"), spend(daemon, dead, "c")
    old_ids = {message["MessageId"] for message in dead.receive()}
    daemon.advance("1s")
    assert move(daemon, dead) == {
        "Status": "COMPLETED",
        "SourceArn": dead.arn,
        "ApproximateNumberOfMessagesMoved": 3,
        "ApproximateNumberOfMessagesToMove": 3,
        "StartedTimestamp": daemon.now_ms(),
    }
    (message,) = other.receive()
    assert (bodies(one.receive()), message["Body"], dead.counts()) == (["a", "b"], "c", (0, 0, 0))
    assert message["MessageId"] not in old_ids
    assert message["Attributes"]["SentTimestamp"] == str(daemon.now_ms())
    assert "DeadLetterQueueSourceArn" not in message["Attributes"]


def test_a_message_with_no_source_stays_until_a_destination_is_given(daemon):
    dead, to = daemon.queue(), daemon.queue()
    spend(daemon, dead, "a")
    dead.send("stray")
    failed = move(daemon, dead)
    assert (failed["Status"], failed["ApproximateNumberOfMessagesMoved"]) == ("FAILED", 1)
    assert "give a destination" in failed["FailureReason"]
    assert move(daemon, dead, DestinationArn=to.arn)["DestinationArn"] == to.arn
    assert bodies(to.receive()) == ["stray"]
    tasks = daemon.sqs.list_message_move_tasks(SourceArn=dead.arn, MaxResults=10)["Results"]
    assert [task["Status"] for task in tasks] == ["COMPLETED", "FAILED"]


def test_a_running_move_has_a_handle_and_can_be_cancelled(daemon):
    dead, sqs = daemon.queue(), daemon.sqs
    source = spend(daemon, dead, "a")
    for _ in range(6):
        source.send_batch(*[{"MessageBody": "a"}] * 10)
        source.receive(), source.receive()
    handle = sqs.start_message_move_task(SourceArn=dead.arn, MaxNumberOfMessagesPerSecond=1)[
        "TaskHandle"
    ]
    running = latest_task(daemon, dead)
    assert (running["TaskHandle"], running["MaxNumberOfMessagesPerSecond"]) == (handle, 1)
    with refused(BAD_VALUE, "already"):
        sqs.start_message_move_task(SourceArn=dead.arn)
    moved = sqs.cancel_message_move_task(TaskHandle=handle)["ApproximateNumberOfMessagesMoved"]
    cancelled = latest_task(daemon, dead)
    assert (cancelled["Status"], "TaskHandle" in cancelled) == ("CANCELLED", False)
    assert (source.counts()[0], dead.counts()[0]) == (moved, 61 - moved)
    with refused(NOT_FOUND, status=404):
        sqs.cancel_message_move_task(TaskHandle=handle)


def test_moves_that_are_refused(daemon):
    dead, sqs, nothing = daemon.queue(), daemon.sqs, queue_arn("nothing")
    source = spend(daemon, dead, "a")
    for code, members in (
        (BAD_VALUE, {"SourceArn": source.arn}),
        (BAD_VALUE, {"DestinationArn": dead.arn}),
        (BAD_VALUE, {"DestinationArn": daemon.fifo().arn}),
        (BAD_VALUE, {"MaxNumberOfMessagesPerSecond": 501}),
        (NOT_FOUND, {"SourceArn": nothing}),
        (NOT_FOUND, {"DestinationArn": nothing}),
    ):
        with refused(code):
            sqs.start_message_move_task(**{"SourceArn": dead.arn} | members)
    for arn in (dead.arn, nothing):
        handle = base64.b64encode(json.dumps({"taskId": "a", "sourceArn": arn}).encode())
        with refused(NOT_FOUND):
            sqs.cancel_message_move_task(TaskHandle=handle.decode())
    with refused(BAD_VALUE):
        sqs.cancel_message_move_task(TaskHandle="garbage")
