"""Schedules that AWS refuses: strict mode does too, and the usual mode takes them."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.aws.support import Aws, refused

CRON = "cron(0 9 * * ? *)"


@pytest.fixture(scope="module")
def strict(_no_real_aws):
    with Aws("[daemon]\naws_strict = true\n", "--clock", "manual") as daemon:
        yield daemon


def sdk(action, text=None):
    return {"Arn": f"arn:aws:scheduler:::aws-sdk:{action}"} | ({"Input": text} if text else {})


def ago(daemon, seconds):
    return datetime.fromtimestamp(daemon.now_ms() // 1000, UTC) - timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ({"Arn": "arn:aws:glue:us-east-1:123456789012:job/etl"}, "glue is not a supported"),
        ({"Arn": "arn:aws:logs:us-east-1:123456789012:log-group:g"}, "logs is not a supported"),
        ({"Arn": "arn:aws:scheduler:::aws-sdk:sqs"}, "aws-sdk:SERVICE:ACTION"),
        (sdk("sqs:getQueueUrl", '{"QueueName": "x"}'), "getQueueUrl API is not supported"),
        (sdk("dynamodb:batchGetItem", '{"RequestItems": {}}'), "only reads"),
        (sdk("sqs:sendMessage", "not json"), "must be a JSON object"),
        (sdk("sqs:sendMessage", "[]"), "must be a JSON object"),
        (sdk("sqs:SendMessage", "{}"), "api SendMessage is not valid"),
        (sdk("sqs:fly", "{}"), "api fly is not valid"),
        (sdk("events:putEvents", "{}"), "not valid for the service aws-sdk:events"),
        (sdk("sqs:sendMessage"), "field(s): QueueUrl, MessageBody"),
        (sdk("sqs:sendMessage", '{"QueueUrl": "q", "MessageBody": null}'), "(s): MessageBody"),
        (sdk("ecs:runTask", '{"taskDefinition": "t"}'), "field(s): TaskDefinition"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_only_strict_mode_refuses_the_target(aws, strict, target, words):
    with refused("ValidationException", words, 400):
        strict.schedule(target=target, State="DISABLED")
    aws.schedule(target=target, State="DISABLED")


@pytest.mark.parametrize(
    "target",
    [
        {"Arn": "arn:aws:codebuild:us-east-1:123456789012:project/p"},
        sdk("ecs:runTask", '{"TaskDefinition": "t", "Count": <aws.scheduler.attempt-number>}'),
        sdk("rds:stopDBInstance", '{"DbInstanceIdentifier": "db"}'),
        sdk("eventbridge:putEvents", '{"Entries": [{}]}'),
        sdk("ecs:createCluster"),
    ],
    ids=lambda target: target["Arn"],
)
def test_strict_mode_takes_what_aws_does(strict, target):
    strict.schedule(target=target, State="DISABLED")


def test_only_strict_mode_refuses_a_cron_that_started_over_five_minutes_ago(aws, strict):
    with refused("ValidationException", "earlier than 5 minutes ago", 400):
        strict.schedule(CRON, StartDate=ago(strict, 301))
    strict.schedule(CRON, StartDate=ago(strict, 299))
    strict.schedule("rate(1 day)", StartDate=ago(strict, 10**8), State="DISABLED")
    aws.schedule(CRON, StartDate=ago(aws, 7200), State="DISABLED")
