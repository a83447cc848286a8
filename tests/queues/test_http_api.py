"""The HTTP API's queue routes."""

import pytest

from tests.api.support import ask, listed
from tests.queues.support import BAD_VALUE, MIB, text

TOKEN_FOR = {"publish": "shop", "consume": "worker", "read": "reader", "manage": "operator"}


def post(daemon, queue, action, **body):
    return ask(daemon, f"POST /api/queues/{queue.name}/{action}", body)


def errors(answer):
    return [result.get("error") for result in answer.json["results"]]


@pytest.mark.parametrize(
    ("route", "body", "right"),
    [
        ("GET ", None, "read"),
        ("GET /messages", None, "read"),
        ("GET /redrives", None, "read"),
        ("POST /messages", {"messages": []}, "publish"),
        ("POST /receive", {}, "consume"),
        ("POST /ack", {"receipts": []}, "consume"),
        ("POST /nack", {"receipts": []}, "consume"),
        ("POST /extend", {"receipts": [], "visibility": 1}, "consume"),
        ("POST /purge", {}, "manage"),
        ("POST /redrives", {}, "manage"),
    ],
)
def test_a_route_needs_its_right_and_a_queue(daemon, route, body, right):
    known = route.replace(" ", f" /api/queues/{daemon.queue().name}")
    assert ask(daemon, known, body, token=None).status == 401
    for each, token in TOKEN_FOR.items():
        assert ask(daemon, known, body, token=token).status in (
            (200, 202) if each == right else (403,)
        )
    missing = ask(daemon, route.replace(" ", " /api/queues/n%C3%A9%00"), body)
    assert (missing.status, missing.json["error"]) == (404, "NotFound")


def test_each_message_and_each_receipt_has_its_own_result(daemon):
    queue = daemon.queue()
    messages = [{"body": body} for body in ("a", "", "\0", "a" * (MIB + 1), "é")]
    messages += [{"body": "a", "attributes": {"a": ""}}, {"body": "a", "dedup_id": "a"}]
    assert errors(post(daemon, queue, "messages", messages=messages)) == [
        None,
        "MissingParameter",
        "InvalidMessageContents",
        BAD_VALUE,
        None,
        BAD_VALUE,
        BAD_VALUE,
    ]
    first, second = (x["receipt"] for x in post(daemon, queue, "receive", limit=9).json["messages"])
    assert errors(post(daemon, queue, "ack", receipts=["é", first, first])) == [
        "ReceiptHandleIsInvalid",
        None,
        None,
    ]
    assert errors(post(daemon, queue, "nack", receipts=[first, second])) == ["MessageGone", None]
    assert queue.counts() == (1, 0, 0)


def test_arguments_out_of_range_are_refused_by_name(daemon):
    queue = daemon.queue()
    for action, name, value in (
        *(("receive", "limit", value) for value in (0, 101)),
        *(("receive", "wait", value) for value in (-1, 21, "1s")),
        ("receive", "visibility", 43_201),
        ("messages", "messages", [{"body": "a"}] * 101),
    ):
        answer = post(daemon, queue, action, **{name: value})
        assert (answer.status, name in answer.json["message"]) == (400, True)


@pytest.mark.both_stores
def test_a_peek_pages_through_what_sqs_sent_and_takes_nothing(daemon):
    queue = daemon.queue()
    attributes = {"s": text("é"), "b": {"DataType": "Binary", "BinaryValue": b"\xff"}}
    for n in range(5):
        queue.send(str(n), MessageAttributes=attributes)
    queue.receive(1)
    found = listed(daemon, f"/api/queues/{queue.name}/messages", limit=2)
    assert [(x["body"], x["receives"]) for x in found] == [(str(n), int(n == 0)) for n in range(5)]
    assert (found[0]["attributes"], "receipt" in found[0]) == ({"s": "é", "b": "/w=="}, False)
    assert queue.counts() == (4, 1, 0)
