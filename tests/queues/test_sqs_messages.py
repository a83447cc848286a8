"""Sending, receiving and deleting through SQS's API."""

import time
from hashlib import md5, sha256

import pytest

from tests.aws.support import refused
from tests.queues.support import BAD_VALUE, MIB, bodies, text

NO_DEDUP = {"ContentBasedDeduplication": "false"}


def failures(answer):
    assert all(each["SenderFault"] and each["Message"] for each in answer["Failed"])
    return {each["Id"]: each["Code"] for each in answer["Failed"]}


@pytest.mark.both_stores
def test_a_message_comes_back_as_it_was_sent(daemon):
    queue, body = daemon.queue(), ' é😀\t\r\n"\\u0000<&\x7f '
    attributes = {
        "b": {"DataType": "Binary.raw", "BinaryValue": b"\0\xff"},
        "n": text("-1.5e3", "Number"),
        "s": text("é"),
    }
    trace = {"AWSTraceHeader": text("Root=1")}
    sent_ms = daemon.now_ms()
    sent = queue.send(body, "tenant", MessageAttributes=attributes, MessageSystemAttributes=trace)
    daemon.advance("1s")
    (message,) = queue.receive()
    assert (message["Body"], message["MessageAttributes"]) == (body, attributes)
    assert message["MessageId"] == sent["MessageId"]
    assert message["MD5OfBody"] == sent["MD5OfMessageBody"] == md5(body.encode()).hexdigest()
    assert message["MD5OfMessageAttributes"] == sent["MD5OfMessageAttributes"]
    assert message["Attributes"] == {
        "SenderId": "123456789012",
        "SentTimestamp": str(sent_ms),
        "ApproximateFirstReceiveTimestamp": str(sent_ms + 1000),
        "ApproximateReceiveCount": "1",
        "MessageGroupId": "tenant",
        "AWSTraceHeader": "Root=1",
    }


def test_attributes_are_filtered_and_only_those_returned_are_hashed(daemon):
    queue = daemon.queue(VisibilityTimeout="0")
    attributes = {"MyAttribute": text("foobar"), "a.b": text("1"), "a.c": text("2")}
    queue.send("a", MessageAttributes=attributes)
    for name in ("All", "*", ".*"):
        assert queue.receive(MessageAttributeNames=[name])[0]["MessageAttributes"] == attributes
    assert queue.receive(MessageAttributeNames=["a.*"])[0]["MessageAttributes"].keys() == {
        "a.b",
        "a.c",
    }
    (one,) = queue.receive(MessageAttributeNames=["MyAttribute"])
    assert one["MD5OfMessageAttributes"] == "adb59cd4678ea5a855436b949cd07ab6"
    (bare,) = queue.receive_message(MessageAttributeNames=["other"])["Messages"]
    assert bare.keys() == {"MessageId", "ReceiptHandle", "MD5OfBody", "Body"}
    (older,) = queue.receive_message(AttributeNames=["ApproximateReceiveCount"])["Messages"]
    assert older["Attributes"] == {"ApproximateReceiveCount": "7"}


def test_what_cannot_be_sent(daemon):
    queue = daemon.queue()
    with refused("MissingParameter"):
        queue.send("")
    for body in ("a\0", "\x1b", "\uffff"):
        with refused("InvalidMessageContents"):
            queue.send(body)
    for members in ({"DelaySeconds": 901}, {"DelaySeconds": -1}, {"dedup": "a"}, {"group": "a b"}):
        with refused(BAD_VALUE):
            queue.send("a", **members)
    for attributes in (
        {f"a{n}": text("a") for n in range(11)},
        *({name: text("a")} for name in ("", "AWS.a", "amazon.a", ".a", "a.", "a..b", "é")),
        *(
            {"a": x}
            for x in (
                text(""),
                text("\0"),
                text("a", "Number"),
                text("a", "Binary"),
                text("a", "Text"),
            )
        ),
    ):
        with refused(BAD_VALUE):
            queue.send("a", MessageAttributes=attributes)
    assert queue.counts() == (0, 0, 0)


@pytest.mark.both_stores
def test_the_size_counts_bytes_and_attributes_up_to_a_mebibyte(daemon):
    queue, attributes = daemon.queue(), {"ab": text("é")}
    body = "é" * ((MIB - len("abStringé".encode())) // 2)
    queue.send(body, MessageAttributes=attributes)
    with refused(BAD_VALUE, "1,048,577 bytes"):
        queue.send(body + "a", MessageAttributes=attributes)
    with refused("AWS.SimpleQueueService.BatchRequestTooLong"):
        queue.send_batch({"MessageBody": body}, {"MessageBody": "a" * 11})
    assert bodies(queue.receive()) == [body]


def test_a_receive_is_checked_and_zero_overrides_the_queues_wait(daemon):
    queue = daemon.queue(ReceiveMessageWaitTimeSeconds="20")
    for members in (
        {"limit": 0},
        {"limit": 11},
        {"WaitTimeSeconds": -1},
        {"WaitTimeSeconds": 21},
        {"VisibilityTimeout": 43_201},
    ):
        with refused(BAD_VALUE):
            queue.receive(**members)
    started_s = time.monotonic()
    assert queue.receive(WaitTimeSeconds=0) == []
    assert time.monotonic() - started_s < 19


def test_a_delay_is_the_messages_or_else_the_queues(daemon):
    queue = daemon.queue(DelaySeconds="10")
    queue.send("queue's"), queue.send("none", DelaySeconds=0), queue.send("own", DelaySeconds=20)
    for body in ("none", "queue's", "own"):
        assert bodies(queue.receive()) == [body]
        daemon.advance("10s")


def test_each_receive_has_a_new_handle_and_a_standard_queue_honours_an_old_one(daemon):
    queue = daemon.queue()
    queue.send("a")
    (first,) = queue.receive(VisibilityTimeout=5)
    daemon.advance("4999ms")
    assert queue.receive() == []
    daemon.advance("1ms")
    (second,) = queue.receive()
    assert second["ReceiptHandle"] != first["ReceiptHandle"]
    queue.hide(first, 0)
    assert queue.counts() == (1, 0, 0)
    with refused("ReceiptHandleIsInvalid"):
        daemon.queue().delete(first)
    queue.delete(first)
    queue.delete(second)
    assert queue.counts() == (0, 0, 0)
    with refused(BAD_VALUE, "does not exist"):
        queue.hide(second, 5)


def test_visibility_ends_twelve_hours_from_the_receive(daemon):
    queue = daemon.queue()
    queue.send("a")
    (message,) = queue.receive()
    queue.hide(message, 43_200)
    daemon.advance("1h")
    queue.hide(message, 11 * 3600)
    with refused(BAD_VALUE, "12 hours"):
        queue.hide(message, 11 * 3600 + 1)


@pytest.mark.both_stores
def test_a_bad_entry_fails_alone(daemon):
    queue = daemon.queue(MaximumMessageSize="1024")
    sent = queue.send_batch(
        *({"MessageBody": body} for body in ("a", "b" * 1025, "\0", "")),
        {"MessageBody": "c", "MessageAttributes": {"a": text("")}},
        {"MessageBody": "d"},
    )
    assert failures(sent) == {
        "1": BAD_VALUE,
        "2": "InvalidMessageContents",
        "3": "MissingParameter",
        "4": BAD_VALUE,
    }
    messages = queue.receive()
    assert [x["MessageId"] for x in messages] == [x["MessageId"] for x in sent["Successful"]]
    first, second = ({"Id": x["Body"], "ReceiptHandle": x["ReceiptHandle"]} for x in messages)
    garbage = {"Id": "x", "ReceiptHandle": "x"}
    assert failures(queue.delete_message_batch(Entries=[garbage, first])) == {
        "x": "ReceiptHandleIsInvalid"
    }
    entries = [each | {"VisibilityTimeout": 0} for each in (garbage, first, second)]
    changed = queue.change_message_visibility_batch(Entries=entries)
    assert failures(changed) == {"x": "ReceiptHandleIsInvalid", "a": BAD_VALUE}
    assert bodies(queue.receive()) == ["d"]


def test_a_fifo_message_needs_its_ids_and_has_no_delay(daemon):
    queue = daemon.fifo(**NO_DEDUP)
    with refused("MissingParameter"):
        queue.send("a", dedup="a")
    with refused(BAD_VALUE):
        queue.send("a", "g")
    with refused(BAD_VALUE):
        queue.send("a", "g", "a", DelaySeconds=1)
    good = {"MessageBody": "a", "MessageGroupId": "g", "MessageDeduplicationId": "a"}
    for member in ("MessageGroupId", "MessageDeduplicationId"):
        with refused(BAD_VALUE, member):
            queue.send_batch(good, good | {member: None})
    assert queue.counts() == (0, 0, 0)
    sent = queue.send_batch(good | {"DelaySeconds": 1}, good | {"MessageGroupId": "é"}, good)
    assert (failures(sent), queue.counts()) == ({"0": BAD_VALUE, "1": BAD_VALUE}, (1, 0, 0))
    queue.set(DelaySeconds="5")
    queue.send("b", "h", "b", DelaySeconds=0)
    assert queue.counts() == (1, 0, 1)


@pytest.mark.both_stores
def test_deduplication_lasts_five_minutes_past_a_delete_but_not_a_purge(daemon):
    queue = daemon.fifo()

    def send(group="g"):
        sent = queue.send("a", group)
        return sent["MessageId"], sent["SequenceNumber"]

    first = send()
    (message,) = queue.receive()
    assert message["Attributes"]["MessageDeduplicationId"] == sha256(b"a").hexdigest()
    assert (message["Attributes"]["SequenceNumber"], len(first[1])) == (first[1], 20)
    queue.delete(message)
    daemon.advance("299s")
    assert (send("other"), queue.counts()) == (first, (0, 0, 0))
    daemon.advance("1s")
    second = send()
    queue.purge_queue()
    assert first[1] < second[1] < send()[1]


def test_deduplication_can_be_for_each_group(daemon):
    queue = daemon.fifo(DeduplicationScope="messageGroup", FifoThroughputLimit="perMessageGroupId")
    for body, group in ("ag", "bh", "cg"):
        queue.send(body, group, "same")
    assert bodies(queue.receive()) == ["a", "b"]


@pytest.mark.both_stores
def test_a_group_is_drained_in_order_and_locked_while_any_is_in_flight(daemon):
    queue = daemon.fifo()
    for body in ("a1", "b1", "a2", "a3", "b2"):
        queue.send(body, body[0])
    held = queue.receive(2)
    assert (bodies(held), bodies(queue.receive())) == (["a1", "a2"], ["b1", "b2"])
    queue.delete(held[0])
    assert queue.receive() == []
    daemon.advance("30s")
    with refused(BAD_VALUE, "expired"):
        queue.delete(held[1])
    assert sorted(bodies(queue.receive())) == ["a2", "a3", "b1", "b2"]


@pytest.mark.both_stores
def test_a_repeated_receive_attempt_gets_the_same_messages_until_one_changes(daemon):
    queue = daemon.fifo()
    queue.send("a", "g"), queue.send("b", "g")
    first = queue.receive(ReceiveRequestAttemptId="try")
    for _ in range(2):
        daemon.advance("20s")
        assert queue.receive() == []
        assert queue.receive(ReceiveRequestAttemptId="try") == first
    queue.delete(first[0])
    assert queue.receive(ReceiveRequestAttemptId="try") == []
