"""Making and describing queues through SQS's API."""

import json

import pytest

from eventd.client.control import CommandFailed
from tests.aws.support import refused
from tests.queues.support import (
    BAD_VALUE,
    MIB,
    NO_QUEUE,
    STRICT,
    Queue,
    bodies,
    queue_arn,
    redrive_policy,
)
from tests.support.moto_server import ACCOUNT, unique_name

POLICY = '{"Version": "2012-10-17", "Statement": [{"Sid": "é", "Effect": "Deny"}]}'


def test_the_default_attributes(daemon):
    queue, now = daemon.queue(), str(daemon.now_ms() // 1000)
    assert queue.attributes() == {
        "VisibilityTimeout": "30",
        "DelaySeconds": "0",
        "ReceiveMessageWaitTimeSeconds": "0",
        "MessageRetentionPeriod": "345600",
        "MaximumMessageSize": "1048576",
        "QueueArn": queue.arn,
        "ApproximateNumberOfMessages": "0",
        "ApproximateNumberOfMessagesNotVisible": "0",
        "ApproximateNumberOfMessagesDelayed": "0",
        "CreatedTimestamp": now,
        "LastModifiedTimestamp": now,
        "SqsManagedSseEnabled": "true",
    }
    fifo = daemon.named(f"{unique_name()}.fifo").create().attributes()
    assert {name: fifo[name] for name in fifo.keys() - queue.attributes().keys()} == {
        "FifoQueue": "true",
        "ContentBasedDeduplication": "false",
        "DeduplicationScope": "queue",
        "FifoThroughputLimit": "perQueue",
    }
    daemon.advance("5s")
    queue.set(DelaySeconds="1")
    stamps = queue.get_queue_attributes(
        AttributeNames=["CreatedTimestamp", "LastModifiedTimestamp"]
    )
    assert sorted(stamps["Attributes"].values()) == [now, str(int(now) + 5)]


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("VisibilityTimeout", 0, 43_200),
        ("DelaySeconds", 0, 900),
        ("ReceiveMessageWaitTimeSeconds", 0, 20),
        ("MessageRetentionPeriod", 60, 1_209_600),
        ("MaximumMessageSize", 1024, MIB),
    ],
)
def test_a_number_is_taken_within_its_range(daemon, name, low, high):
    queue = daemon.queue()
    for value in (low, high):
        queue.set(**{name: str(value)})
        assert queue.attributes()[name] == str(value)
    for value in (low - 1, high + 1, "", "1.5"):
        with refused("InvalidAttributeValue", name):
            queue.set(**{name: str(value)})


def test_attributes_that_a_standard_queue_lacks(daemon):
    queue = daemon.queue()
    for name in ("ContentBasedDeduplication", "DeduplicationScope", "QueueArn", "Colour"):
        with refused("InvalidAttributeName"):
            queue.set(**{name: "true"})
    with refused("InvalidAttributeName"):
        daemon.queue(FifoQueue="false")
    assert (
        daemon.fifo(ContentBasedDeduplication="True").attributes()["ContentBasedDeduplication"]
        == "true"
    )


def test_names(daemon):
    fifo = {"FifoQueue": "true"}
    for name, given in (
        ("", {}),
        ("a" * 81, {}),
        ("é", {}),
        ("a@b", {}),
        ("a\n", {}),
        ("a.fifo", {}),
        ("a", fifo),
        ("a" * 76 + ".fifo", fifo),
    ):
        with refused(BAD_VALUE):
            daemon.sqs.create_queue(QueueName=name, Attributes=given)
    assert daemon.sqs.create_queue(QueueName="a" * 80)["QueueUrl"] == daemon.named("a" * 80).url


def test_policies_and_keys_are_echoed_and_an_empty_string_removes_them(daemon):
    given = {
        "Policy": POLICY,
        "RedriveAllowPolicy": '{"redrivePermission": "denyAll"}',
        "KmsMasterKeyId": "alias/a",
    }
    dead, queue = daemon.queue(**given), daemon.queue()
    assert given.items() <= dead.attributes().items()
    queue.set(RedrivePolicy=redrive_policy(dead.arn, "7"))  # No policy is enforced.
    assert json.loads(queue.attributes()["RedrivePolicy"]) == json.loads(
        redrive_policy(dead.arn, 7)
    )
    assert dead.list_dead_letter_source_queues()["queueUrls"] == [queue.url]
    queue.set(RedrivePolicy="")
    dead.set(**dict.fromkeys(given, ""))
    assert (
        dead.attributes().keys() == queue.attributes().keys() == daemon.queue().attributes().keys()
    )
    assert dead.list_dead_letter_source_queues()["queueUrls"] == []


def test_creating_again_succeeds_unless_a_given_attribute_differs(daemon):
    queue = daemon.queue(DelaySeconds="5", Policy=POLICY)
    queue.send("kept")
    queue.create()
    queue.create(DelaySeconds="5", VisibilityTimeout="30")
    queue.create(Policy=json.dumps(json.loads(POLICY), indent=2))
    for other in ({"DelaySeconds": "0"}, {"Policy": "{}"}):
        with refused("QueueAlreadyExists", *other):
            queue.create(**other)
    assert queue.counts() == (0, 0, 1)


def test_permissions_edit_the_policy(daemon):
    queue = daemon.queue()
    given = {"Label": "a", "AWSAccountIds": [ACCOUNT], "Actions": ["SendMessage"]}
    queue.add_permission(**given)
    (statement,) = json.loads(queue.attributes()["Policy"])["Statement"]
    assert (statement["Sid"], statement["Action"], statement["Resource"]) == (
        "a",
        "SQS:SendMessage",
        queue.arn,
    )
    with refused(BAD_VALUE, "Already exists"):
        queue.add_permission(**given)
    queue.remove_permission(Label="a")
    assert "Policy" not in queue.attributes()
    with refused(BAD_VALUE):
        queue.remove_permission(Label="a")


@pytest.mark.both_stores
def test_tags(daemon):
    queue = daemon.named(unique_name())
    daemon.sqs.create_queue(QueueName=queue.name, tags={"a": "1", "b": ""})
    queue.tag_queue(Tags={"a": "2", "é😀": "\0"})
    queue.untag_queue(TagKeys=["b", "absent"])
    assert queue.list_queue_tags()["Tags"] == {"a": "2", "é😀": "\0"}


def test_listing_in_pages(daemon):
    prefix = unique_name()
    urls = [daemon.named(f"{prefix}-{n}").create().url for n in range(3)]
    pages = daemon.sqs.get_paginator("list_queues").paginate(
        QueueNamePrefix=prefix, PaginationConfig={"PageSize": 2}
    )
    assert [page["QueueUrls"] for page in pages] == [urls[:2], urls[2:]]
    for bad in ({"MaxResults": 0}, {"MaxResults": 1001}, {"NextToken": "a"}):
        with refused(BAD_VALUE):
            daemon.sqs.list_queues(**bad)


@pytest.mark.both_stores
def test_a_queue_can_be_purged_or_made_again_at_once_and_is_then_empty(daemon):
    queue = daemon.queue()
    for _ in range(2):
        queue.send("a"), queue.receive(), queue.send("b"), queue.send("c", DelaySeconds=9)
        assert queue.counts() == (1, 1, 1)
        queue.purge_queue()
        assert queue.counts() == (0, 0, 0)
    queue.send("a")
    queue.delete_queue()
    with refused(NO_QUEUE):
        queue.delete_queue()
    assert queue.create().counts() == (0, 0, 0)


def test_strict_mode_has_the_waits_of_a_minute(strict):
    purged, deleted = strict.queue(), strict.queue()
    purged.purge_queue()
    deleted.delete_queue()
    strict.advance("59s")
    with refused("AWS.SimpleQueueService.PurgeQueueInProgress", status=403):
        purged.purge_queue()
    with refused("AWS.SimpleQueueService.QueueDeletedRecently", status=400):
        deleted.create()
    strict.advance("1s")
    purged.purge_queue()
    deleted.create()


def test_all_regions_share_a_queue_unless_strict(daemon):
    queue = daemon.queue()
    abroad = Queue(daemon.client("sqs", region="eu-west-1"), queue.name)
    abroad.send("a")
    assert abroad.attributes()["QueueArn"] == queue_arn(queue.name, "eu-west-1")
    assert bodies(queue.receive()) == ["a"]


def test_strict_regions_have_their_own_queues_until_they_are_merged(start_queues):
    daemon = start_queues(STRICT)
    europe = daemon.client("sqs", region="eu-west-1")
    home, abroad = daemon.named("work").create(), Queue(europe, "work")
    with refused(NO_QUEUE):
        abroad.send("a")
    with refused(BAD_VALUE):
        Queue(europe, "other").create(RedrivePolicy=redrive_policy(home.arn))
    dead = Queue(europe, "dead").create()
    abroad.create(RedrivePolicy=redrive_policy(dead.arn)).send("a")
    assert (home.receive(), bodies(abroad.receive())) == ([], ["a"])
    assert daemon.sqs.list_queues()["QueueUrls"] == [home.url]
    assert daemon.status()["queues"].keys() == {"work", "work@eu-west-1", "dead@eu-west-1"}
    with refused(NO_QUEUE):
        daemon.named("work@eu-west-1").receive()

    with pytest.raises(CommandFailed, match="names collide: the queue work"):
        daemon.reload("")
    home.delete_queue()
    daemon.reload("")
    daemon.advance("30s")
    assert home.receive() == []
    assert bodies(daemon.named("dead").receive()) == ["a"]
