"""Targets named by ARN: served by moto, by a configured target, or by nothing yet."""

import json

import pytest

from tests.aws.support import ROLE, Aws, events_arn, file_target, function
from tests.support.daemon import eventually
from tests.support.moto_server import unique_name


def aws_section(moto):
    return "[aws]\n" + "".join(f'{key} = "{text}"\n' for key, text in moto.aws_table.items())


@pytest.fixture(scope="module")
def linked(moto):
    with Aws(aws_section(moto), "--clock", "manual") as daemon:
        yield daemon


def attributes(message):
    return {name: each["StringValue"] for name, each in message["MessageAttributes"].items()}


def test_one_event_reaches_queues_and_a_topic(linked, moto):
    queue, subscribed = moto.queue(), moto.queue()
    fifo = moto.queue(".fifo", FifoQueue="true", ContentBasedDeduplication="true")
    topic = moto.client("sns").create_topic(Name=unique_name())["TopicArn"]
    moto.client("sns").subscribe(TopicArn=topic, Protocol="sqs", Endpoint=subscribed)
    source = linked.rule(
        {"Arn": queue},
        {"Arn": fifo, "SqsParameters": {"MessageGroupId": "$.detail.shop"}},
        {"Arn": topic, "InputPath": "$.detail"},
    )
    event_id = linked.publish(source, {"shop": "north"})
    linked.wait()

    assert [json.loads(m["Body"])["id"] for m in moto.messages(queue)] == [event_id]
    assert [m["Attributes"]["MessageGroupId"] for m in moto.messages(fifo)] == ["north"]
    assert [json.loads(m["Body"])["Message"] for m in moto.messages(subscribed)] == [
        '{"shop":"north"}'
    ]


def test_a_schedule_sends_its_input_bare(linked, moto):
    queue = moto.queue()
    linked.schedule("at(2020-01-01T00:00:00)", {"Arn": queue, "Input": "not JSON"})
    linked.wait()
    assert [message["Body"] for message in moto.messages(queue)] == ["not JSON"]


def test_a_dead_letter_queue_gets_the_original_event_and_the_attributes(linked, moto, webhook):
    webhook.answer, queue, arn = 500, moto.queue(), linked.destination(webhook.url)
    policy = {"RetryPolicy": {"MaximumRetryAttempts": 2}, "DeadLetterConfig": {"Arn": queue}}
    source = linked.rule({"Arn": arn, "Input": "{}"} | policy)
    event_id = linked.publish(source)
    linked.advance("1m")

    (message,) = moto.messages(queue)
    found = attributes(message)
    assert json.loads(message["Body"])["id"] == event_id
    assert "500" in found.pop("ERROR_MESSAGE")
    assert found == {
        "RULE_ARN": linked.events.describe_rule(Name=source)["Arn"],
        "TARGET_ARN": arn,
        "ERROR_CODE": "UNKNOWN",
        "RETRY_ATTEMPTS": "2",
        "EXHAUSTED_RETRY_CONDITION": "MaximumRetryAttempts",
    }
    assert linked.dead_letters(target=arn) == []


def test_a_schedules_dead_letter_has_schedulers_attributes(linked, moto):
    queue = moto.queue()
    target = {"Arn": queue + "-gone", "Input": "hello", "DeadLetterConfig": {"Arn": queue}}
    name = linked.schedule("at(2020-01-01T00:00:00)", target)
    linked.wait()

    (message,) = moto.messages(queue)
    found = attributes(message)
    assert json.loads(message["Body"])["MessageBody"] == "hello"
    assert found["SCHEDULE_ARN"].endswith(f"schedule/default/{name}")
    assert (found["SCHEDULED_TIME"], found["RETRY_ATTEMPTS"]) == ("2020-01-01T00:00:00Z", "0")
    assert "Queue" in found["ERROR_CODE"]  # The service's own code.


@pytest.mark.both_stores
def test_a_schedules_dead_letter_is_the_call_that_failed(start_aws):
    queue = "arn:aws:sqs:us-east-1:123456789012:dead"
    aws = start_aws(f'[targets.dead]\ntype = "file"\npath = "dead.jsonl"\narn = "{queue}"\n')
    sns, kinesis, firehose, states = (
        "arn:aws:{}:us-east-1:123456789012:{}".format(*parts)
        for parts in (
            ("sns", "t"),
            ("kinesis", "stream/k"),
            ("firehose", "deliverystream/f"),
            ("states", "stateMachine:m"),
        )
    )
    bus, job = events_arn("event-bus/gone"), function("job")
    calls = {
        sns: {"Message": "[1]", "TopicArn": sns},
        kinesis: {"Data": "WzFd", "StreamName": "k"},
        firehose: {"DeliveryStreamName": "f", "Record": {"Data": "WzFd"}},
        states: {"Input": "[1]", "StateMachineArn": states},
        job: {"FunctionName": job, "InvocationType": "Event", "Payload": "[1]"},
        bus: {"Entries": [{"Detail": "[1]", "EventBusName": bus}]},
        "arn:aws:scheduler:::aws-sdk:ec2:stopInstances": [1],
    }
    for arn, call in calls.items():
        target = {"Input": "[<aws.scheduler.attempt-number>]", "DeadLetterConfig": {"Arn": queue}}
        aws.schedule("at(2020-01-01T00:00:00)", target | {"Arn": arn})
        assert aws.received(name="dead")[-1] == call


def test_an_event_stays_here_if_its_dead_letter_queue_cannot_be_reached(linked, moto):
    gone = moto.queue() + "-gone"
    event_id = linked.publish(linked.rule({"Arn": gone, "DeadLetterConfig": {"Arn": gone}}))
    linked.wait()
    (letter,) = linked.dead_letters(target=gone)
    assert letter["id"] == event_id
    assert f"not sent to {gone}" in json.dumps(letter)


def test_an_unserved_arn_says_what_to_configure_and_a_redrive_then_works(start_aws, moto):
    aws, queue = start_aws(), moto.queue()
    event_id = aws.publish(aws.rule({"Arn": function("later")}, {"Arn": queue}))
    aws.schedule("at(2020-01-01T00:00:00)", {"Arn": function("later"), "Input": '{"id": "job"}'})
    aws.wait()

    warning = "events for this target will be dead-lettered"
    assert eventually(lambda: len(aws.log(warning)) == 3)
    reasons = {letter["target"]: letter["reason"] for letter in aws.dead_letters()}
    assert f'arn = "{function("later")}"' in reasons[function("later")]
    assert "[aws]" in reasons[queue]
    assert moto.messages(queue) == []

    aws.reload(file_target("later") + aws_section(moto))
    assert aws.redrive() == 3
    assert sorted(each["id"] for each in aws.received(name="later")) == [event_id, "job"]
    assert [json.loads(m["Body"])["id"] for m in moto.messages(queue)] == [event_id]
    assert aws.dead_letters() == []


DEAD_QUEUE = "arn:aws:sqs:us-east-1:123456789012:dead"
NO_RETRY = {"RetryPolicy": {"MaximumRetryAttempts": 0}, "DeadLetterConfig": {"Arn": DEAD_QUEUE}}


def test_a_dead_letter_is_not_sent_back_to_the_target_that_failed(start_aws, webhook):
    webhook.answer = 500
    aws = start_aws(f'[targets.all]\ntype = "http"\nurl = "{webhook.url}"\narn = "*"\n')
    aws.publish(aws.rule({"Arn": function("job")} | NO_RETRY))
    aws.wait()
    (letter,) = aws.dead_letters()
    assert (len(webhook.requests), "the target that failed" in letter["reason"]) == (1, True)


@pytest.mark.both_stores
def test_a_dead_letter_is_not_sent_to_a_paused_target(start_aws):
    aws = start_aws(f'[targets.dead]\ntype = "file"\npath = "dead.jsonl"\narn = "{DEAD_QUEUE}"\n')
    aws.control.call("target/pause", name="dead")
    aws.publish(aws.rule({"Arn": function("unserved")} | NO_RETRY))
    assert aws.received(name="dead") == []
    assert "(the target dead): it is paused" in aws.dead_letters()[0]["reason"]


def test_another_accounts_default_bus_is_not_ours(start_aws):
    aws = start_aws()
    buses = ["arn:aws:events:eu-west-1:999999999999:event-bus/default", events_arn("event-bus/no")]
    source = aws.rule({"Arn": function("out")}, *({"Arn": arn, "RoleArn": ROLE} for arn in buses))
    aws.publish(source)
    assert len(aws.received(source)) == 1
    assert sorted(letter["target"] for letter in aws.dead_letters()) == buses
    aws.stop()
    warned = aws.log("events for this target will be dead-lettered")
    assert [line["target"] for line in warned] == buses
