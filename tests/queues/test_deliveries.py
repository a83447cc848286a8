"""Every way from a rule or a schedule into a queue."""

import json
from urllib.request import urlopen

import pytest

from tests.aws.support import at, entry, events_arn, function
from tests.queues.support import Queue, bodies, queue_arn, text
from tests.support.daemon import event, routed_to
from tests.support.moto_server import unique_name

SEND = "arn:aws:scheduler:::aws-sdk:sqs:sendMessage"


def take(daemon, queue):
    daemon.wait()
    return queue.receive()


def drain(daemon, name):
    """Each message's group and event."""
    daemon.wait()
    found = []
    while messages := daemon.control.call("queue/receive", name=name, limit=100)["messages"]:
        daemon.control.call("queue/ack", name=name, receipts=[x["receipt"] for x in messages])
        found += [(x["group"], json.loads(x["body"])) for x in messages]
    return found


def fire(daemon, arn, given=None, **target):
    """One firing of a new schedule, whose name is returned."""
    given = json.dumps(given) if isinstance(given, dict) else given
    name = daemon.schedule(at(daemon.now_ms() // 1000 + 1), {"Arn": arn, "Input": given} | target)
    daemon.advance("2s")
    return name


def attributes_of(message):
    assert {each["DataType"] for each in message["MessageAttributes"].values()} == {"String"}
    return {name: each["StringValue"] for name, each in message["MessageAttributes"].items()}


@pytest.mark.both_stores
def test_a_rule_delivers_the_envelope_once_and_trace_shows_its_message(daemon, cli, use):
    queue = use(daemon).queue()
    event_id = daemon.publish(daemon.rule({"Arn": queue.arn}), {"a": "é\0"})
    (message,) = take(daemon, queue)
    envelope = json.loads(message["Body"])
    assert (envelope["id"], envelope["detail"]) == (event_id, {"a": "é\0"})
    assert "MessageAttributes" not in message
    assert (
        f"in the queue {queue.name}, as the message {message['MessageId']}"
        in cli("trace", event_id).out
    )
    target = daemon.target(queue.arn)
    assert (target["delivered"], target["backlog"]) == (1, 0)

    cli("resend", event_id, "--target", queue.arn)
    assert bodies(take(daemon, queue)) == [message["Body"]]
    assert "inside eventd" in cli("target", "test", queue.arn, status=1).err


@pytest.mark.both_stores
def test_a_payload_that_does_not_fit_is_dead_lettered_alone(daemon):
    queue = daemon.queue(MaximumMessageSize="1024", DelaySeconds="5")
    transformer = {"InputPathsMap": {"a": "$.detail.a"}, "InputTemplate": '"<a>"'}
    rule = daemon.rule({"Arn": queue.arn, "InputTransformer": transformer})
    daemon.put(*(event({"a": a}, rule) for a in ("one", "a" * 1100, "é\0\uffff")))
    assert take(daemon, queue) == []
    daemon.advance("5s")
    assert list(map(json.loads, bodies(queue.receive()))) == ["one", "é\0\uffff"]
    (letter,) = daemon.dead_letters(target=queue.arn)
    assert (letter["code"], "limit is 1,024" in letter["reason"]) == ("INVALID_PARAMETER", True)


@pytest.mark.both_stores
def test_fifo_groups_keep_the_order_of_acceptance_across_rules(daemon):
    queue = daemon.fifo(ContentBasedDeduplication="false")
    target = {
        "Arn": queue.arn,
        "InputPath": "$.detail.n",
        "SqsParameters": {"MessageGroupId": "$.detail.group"},
    }
    rules = daemon.rule(target), daemon.rule(target | {"RetryPolicy": {"MaximumRetryAttempts": 1}})
    groups = ("a", "b", "c", "Zoë \0")
    events = [event({"group": groups[n % 4], "n": n // 8}, rules[n % 3 % 2]) for n in range(48)]
    events[20:20] = [event({"n": 0} | group, rules[0]) for group in ({}, {"group": ""})]
    daemon.put(*events)
    found = drain(daemon, queue.name)
    for group in groups:  # Equal bodies are two events, so they stay two messages.
        assert [n for each, n in found if each == group] == sorted([*range(6)] * 2)
    reasons = [letter["reason"] for letter in daemon.dead_letters(target=queue.arn)]
    assert reasons == ["the event has nothing at the path of MessageGroupId"] * 2


def test_strict_mode_refuses_the_deliveries_that_sqs_would(strict):
    plain, hashed = strict.fifo(ContentBasedDeduplication="false"), strict.fifo()
    group = {"SqsParameters": {"MessageGroupId": "$.detail.group"}}
    rule = strict.rule({"Arn": plain.arn} | group, {"Arn": hashed.arn} | group)
    strict.put(event({"group": "a b"}, rule), event({"group": "a"}, rule))
    assert (len(take(strict, hashed)), plain.receive()) == (1, [])
    assert "with no space" in strict.dead_letters(target=hashed.arn)[0]["reason"]
    assert any("content-based" in x["reason"] for x in strict.dead_letters(target=plain.arn))


def test_strict_mode_delivers_to_the_queue_of_the_arns_region(strict):
    home = strict.queue()
    abroad = Queue(strict.client("sqs", region="eu-west-1"), home.name).create()
    events = strict.client("events", region="eu-west-1")
    events.put_rule(Name="a", EventPattern='{"source": ["abroad"]}')
    events.put_targets(Rule="a", Targets=[{"Id": "a", "Arn": abroad.arn, "Input": "1"}])
    events.put_events(Entries=[entry("abroad")])
    assert (bodies(take(strict, abroad)), home.receive()) == (["1"], [])


@pytest.mark.both_stores
def test_a_queue_may_be_made_and_deleted_after_its_rule(daemon):
    queue = daemon.named(unique_name())
    rule = daemon.rule({"Arn": queue.arn, "InputPath": "$.detail.n"})
    for n in (0, 2):
        daemon.publish(rule, {"n": n})
        daemon.wait()
        (letter,) = daemon.dead_letters(target=queue.arn)
        assert (letter["code"], "create the queue" in letter["reason"]) == ("NO_RESOURCE", True)
        queue.create()
        daemon.publish(rule, {"n": n + 1})
        assert bodies(take(daemon, queue)) == [str(n + 1)]
        daemon.redrive(target=queue.arn)
        assert bodies(take(daemon, queue)) == [str(n)]
        queue.delete_queue()


def test_another_accounts_queue_is_not_eventds(daemon):
    queue = daemon.queue()
    foreign = queue_arn(queue.name, account="9" * 12)
    daemon.publish(daemon.rule({"Arn": foreign}))
    assert (take(daemon, queue), len(daemon.dead_letters(target=foreign))) == ([], 1)


@pytest.mark.both_stores
def test_a_rules_dead_letter_moves_to_its_queue_with_awss_attributes(daemon):
    dead, missing = daemon.queue(), function(unique_name())
    rule = daemon.rule({"Arn": missing, "Input": "1", "DeadLetterConfig": {"Arn": dead.arn}})
    event_id = daemon.publish(rule)
    (message,) = take(daemon, dead)
    attributes = attributes_of(message)
    assert "nothing serves this ARN" in attributes.pop("ERROR_MESSAGE")
    assert attributes == {
        "RULE_ARN": events_arn(f"rule/{rule}"),
        "TARGET_ARN": missing,
        "ERROR_CODE": "NO_RESOURCE",
    }
    assert json.loads(message["Body"])["id"] == event_id
    assert daemon.dead_letters(target=missing) == []
    assert dead.arn in json.dumps(daemon.trace(event_id))


def test_a_dead_letter_that_its_queue_cannot_take_is_kept(daemon):
    dead, missing = daemon.queue(MaximumMessageSize="1024"), function(unique_name())
    daemon.publish(
        daemon.rule({"Arn": missing, "DeadLetterConfig": {"Arn": dead.arn}}), {"a": "a" * 900}
    )
    assert take(daemon, dead) == []
    (letter,) = daemon.dead_letters(target=missing)
    assert "limit is 1,024" in letter["reason"]


def test_a_schedule_sends_its_input_and_its_dead_letter_is_the_request(daemon):
    queue, dead = daemon.fifo(), daemon.queue()
    fire(daemon, queue.arn, "two\nlines", SqsParameters={"MessageGroupId": "$.g"})
    (message,) = queue.receive()
    assert (message["Body"], message["Attributes"]["MessageGroupId"]) == ("two\nlines", "$.g")

    name = fire(daemon, queue_arn("nothing"), "a", DeadLetterConfig={"Arn": dead.arn})
    (message,) = dead.receive()
    assert json.loads(message["Body"])["MessageBody"] == "a"
    assert attributes_of(message)["SCHEDULE_ARN"].endswith(name)
    assert attributes_of(message).keys() == {
        *("ERROR_CODE", "ERROR_MESSAGE", "EXECUTION_ID", "IS_PAYLOAD_TRUNCATED"),
        *("RETRY_ATTEMPTS", "SCHEDULED_TIME", "SCHEDULE_ARN", "TARGET_ARN"),
    }


@pytest.mark.both_stores
def test_universal_targets_send_one_message_or_a_batch(daemon):
    queue, fifo = daemon.queue(), daemon.fifo()
    attributes = {"s": text("é"), "b": {"DataType": "Binary", "BinaryValue": "raw!"}}
    fire(
        daemon,
        SEND,
        {
            "QueueUrl": queue.url,
            "MessageBody": "<aws.scheduler.attempt-number>",
            "MessageAttributes": attributes,
        },
    )
    (message,) = queue.receive()
    attributes["b"]["BinaryValue"] = b"raw!"
    assert (message["Body"], message["MessageAttributes"]) == ("1", attributes)
    entries = [{"Id": str(n), "MessageBody": x, "MessageGroupId": "g"} for n, x in enumerate("aba")]
    fire(daemon, f"{SEND}Batch", {"QueueUrl": fifo.url, "Entries": entries})
    assert bodies(fifo.receive()) == ["a", "b"]


@pytest.mark.parametrize(
    ("members", "code", "words"),
    [
        ({"QueueUrl": "nothing"}, "NO_RESOURCE", "not one of eventd's queues"),
        ({"MessageBody": "\0"}, "INVALID_PARAMETER", "U+0000"),
        ({"MessageBody": {"a": 1}}, "INVALID_PARAMETER", "MessageBody"),
        ({"Colour": "red"}, "INVALID_PARAMETER", "Colour"),
    ],
)
def test_a_bad_universal_request_is_dead_lettered(daemon, members, code, words):
    queue, dead = daemon.queue(), daemon.queue()
    given = {"QueueUrl": queue.url, "MessageBody": "a"} | members
    fire(daemon, SEND, given, DeadLetterConfig={"Arn": dead.arn})
    (attributes,) = map(attributes_of, dead.receive())
    assert (attributes["ERROR_CODE"], queue.receive()) == (code, [])
    assert words in attributes["ERROR_MESSAGE"]


def test_a_glob_comes_before_eventds_queue_and_that_before_aws(start_queues, webhook):
    webhook.answer = 500
    daemon = start_queues(
        f'[aws]\nendpoint_url = "{webhook.url}"\naccess_key_id = "a"\nsecret_access_key = "a"\n'
        "[queues.claimed]\n[queues.own]\n[queues.dead]\n"
        '[targets.out]\ntype = "file"\npath = "out.jsonl"\narn = "arn:aws:sqs:*:*:claimed"\n'
    )
    claimed, own, dead = map(daemon.named, ("claimed", "own", "dead"))
    daemon.publish(daemon.rule({"Arn": claimed.arn, "Input": "1"}, {"Arn": own.arn, "Input": "2"}))
    fire(daemon, SEND, {"QueueUrl": own.url, "MessageBody": "3"})
    assert (daemon.received(), claimed.receive(), bodies(own.receive())) == ([1], [], ["2", "3"])
    assert webhook.requests == []

    policy = {"DeadLetterConfig": {"Arn": dead.arn}, "RetryPolicy": {"MaximumRetryAttempts": 0}}
    fire(daemon, SEND, {"QueueUrl": daemon.named("theirs").url, "MessageBody": "4"}, **policy)
    (attributes,) = map(attributes_of, dead.receive())
    assert len(webhook.requests) == 1
    assert attributes["EXHAUSTED_RETRY_CONDITION"] == "MaximumRetryAttempts"


def test_the_files_targets_deliver_and_every_view_shows_the_queues(start_queues, cli, use):
    config = (
        '[queues.work]\nmax_receives = 1\ndead_letter_queue = "dead"\n[queues."in-order.fifo"]\n'
        '[schedules.tick]\nexpression = "rate(1 minute)"\ntargets = ["ticks"]\n'
        '[queues.ticks]\n[targets.ticks]\ntype = "queue"\nqueue = "ticks"\n'
    ) + routed_to(
        work={"type": "queue", "queue": "work"},
        keyed={"type": "queue", "queue": "in-order.fifo", "order_by": "$.detail.key"},
        later={"type": "queue", "queue": "later"},
    )
    daemon = use(start_queues('[daemon]\nmetrics = "127.0.0.1:0"\n' + config))
    assert "the file has no queue later" in cli("check", daemon.config_path).err
    ids = daemon.put(event({"key": 1}), event(), event({"key": 1, "big": "a" * 200_000}))
    found = [(group, each["id"]) for group, each in drain(daemon, "in-order.fifo")]
    assert sorted(found, key=lambda x: x[0]) == [("1", ids[0]), ("1", ids[2]), ("default", ids[1])]
    assert "there is no queue later" in daemon.dead_letters(target="later")[0]["reason"]
    daemon.named("later").create()
    daemon.redrive(target="later")
    assert len(drain(daemon, "later")) == 3

    daemon.advance("90s")
    assert drain(daemon, "ticks")
    daemon.named("work").receive(1)
    assert cli("status", "--json").json[0]["queues"]["work"] == {
        "visible": 2,
        "in_flight": 1,
        "delayed": 0,
        "expired": 0,
        "oldest_age_s": 90,
    }
    assert ["work", "2", "1", "0", "1m30s"] in [line.split() for line in cli("status").lines]
    assert "work" in cli("explain", stdin=json.dumps(event())).out
    for flags in ((), ("--format", "mermaid")):
        assert "2 visible, 1 in flight, oldest 1m30s" in cli("graph", *flags).out
    drawn = cli("graph", "--config", daemon.config_path).out
    assert (drawn.count("shape=cds"), "later\\nmissing" in drawn) == (5, True)
    with urlopen(f"http://{daemon.ready['metrics']}/metrics") as answer:
        metrics = answer.read().decode().splitlines()
    for name, value in (
        ("visible", 2),
        ("in_flight", 1),
        ("oldest_age_seconds", 90),
        ("expired_total", 0),
    ):
        assert f'eventd_queue_{name}{{queue="work"}} {value}.0' in metrics
