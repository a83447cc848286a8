"""Scheduler's universal targets, against moto and scripted answers."""

import json

import pytest
from msgspec.structs import replace

from eventd.config.aws import AwsSettings
from eventd.config.targets import AwsTarget
from eventd.config.values import Converter
from eventd.core.model import DELIVERED, Verdict
from eventd.targets import aws_clients
from tests.support.moto_server import unique_name
from tests.targets import kinds, support
from tests.targets.support import answer, delivery, send_one

SCHEDULE = "arn:aws:scheduler:{}:123456789012:schedule/default/s"


@pytest.fixture
def universal(sink_for):
    def make(action, url, **table):
        settings = Converter().convert(kinds.KEYS | {"endpoint_url": url} | table, AwsSettings, "")
        arn = f"arn:aws:scheduler:::aws-sdk:{action}"
        return sink_for(AwsTarget(resource_arn=arn, aws=settings))

    return make


def firing(request, region="us-east-1"):
    text = request if isinstance(request, str) else json.dumps(request)
    route = {"from_scheduler": True, "input": text, "rule_arn": SCHEDULE.format(region)}
    return delivery(payload=text.encode(), **route)


async def test_members_are_recased_at_every_depth_but_a_maps_keys_are_not(universal, serve):
    server = await serve(answer(200, {}))
    request = {
        "JobName": "j",
        "JobQueue": "q",
        "JobDefinition": "d",
        "Parameters": {"MixedCase": "v"},
        "ContainerOverrides": {"Environment": [{"Name": "A", "Value": "é"}], "Command": None},
    }
    assert await send_one(universal("batch:submitJob", server.url), firing(request)) == DELIVERED
    assert json.loads(server.requests[0].body) == {
        "jobName": "j",
        "jobQueue": "q",
        "jobDefinition": "d",
        "parameters": {"MixedCase": "v"},
        "containerOverrides": {"environment": [{"name": "A", "value": "é"}]},
    }


async def test_an_acronym_may_be_cased_as_scheduler_has_it(universal, serve):
    server = await serve(answer(200, b"<R><StopDBInstanceResult/></R>"))
    sink = universal("rds:stopDBInstance", server.url)
    assert await send_one(sink, firing({"DbInstanceIdentifier": "db"})) == DELIVERED
    assert b"DBInstanceIdentifier=db" in server.requests[0].body


async def test_a_blob_is_its_text(universal, moto):
    s3, kinesis, name = moto.client("s3"), moto.client("kinesis"), unique_name()
    s3.create_bucket(Bucket=name)
    kinesis.create_stream(StreamName=name, ShardCount=1)
    for action, request in {
        "s3:putObject": {"Bucket": name, "Key": "k", "Body": "café"},
        "kinesis:putRecord": {"StreamName": name, "PartitionKey": "k", "Data": "test"},
    }.items():
        assert await send_one(universal(action, moto.url), firing(request)) == DELIVERED
    assert s3.get_object(Bucket=name, Key="k")["Body"].read() == "café".encode()
    start = kinesis.get_shard_iterator(
        StreamName=name, ShardId="shardId-000000000000", ShardIteratorType="TRIM_HORIZON"
    )
    (record,) = kinesis.get_records(ShardIterator=start["ShardIterator"])["Records"]
    assert record["Data"] == b"test"


async def test_times_are_text_or_seconds(universal, serve):
    server = await serve(answer(200, {}))
    sink = universal("kinesis:getShardIterator", server.url)
    request = {"StreamName": "s", "ShardId": "1", "ShardIteratorType": "AT_TIMESTAMP"}
    for time in ("2001-09-09T01:46:40Z", "2001-09-09T03:46:40+02:00", "2001-09-09T01:46:40", 1e9):
        assert await send_one(sink, firing(request | {"Timestamp": time})) == DELIVERED
    assert [json.loads(each.body)["Timestamp"] for each in server.requests] == [10**9] * 4


async def test_a_call_is_made_in_the_schedules_region_unless_one_is_set(universal, serve):
    server = await serve(answer(200, {}))
    request = firing({"StateMachineArn": "m"}, "eu-west-3")
    for table, region in (({}, "eu-west-3"), ({"region": "us-west-2"}, "us-west-2")):
        # This action has a host of its own, which `endpoint_url` must replace too.
        sink = universal("sfn:startSyncExecution", server.url, **table)
        assert await send_one(sink, request) == DELIVERED
        assert f"/{region}/states/" in server.requests[-1].headers["Authorization"]


async def test_a_function_that_answers_at_length_has_still_run(universal, serve):
    server = await serve(support.flood(200))
    request = firing({"FunctionName": "f", "Payload": '{"n": 1.10}'})
    assert await send_one(universal("lambda:invoke", server.url), request) == DELIVERED
    assert server.requests[0].body == b'{"n": 1.10}'


async def test_a_retry_repeats_its_idempotency_token(universal, serve):
    server = await serve(answer(500, {}))
    sink, one = universal("ecs:runTask", server.url), firing({"TaskDefinition": "t"})
    own = firing({"TaskDefinition": "t", "ClientToken": "mine"})
    for each in (one, replace(one, attempts=1), replace(one, batch=2), own):
        assert (await send_one(sink, each)).verdict is Verdict.RETRY
    first, retried, other, given = (json.loads(r.body)["clientToken"] for r in server.requests)
    assert first == retried != other
    assert given == "mine"


@pytest.mark.parametrize(
    ("response", "verdict", "code"),
    [
        (answer(200, {"FailedRecordCount": 1, "Records": [{}]}), Verdict.REFUSED, "PartialFailure"),
        (answer(200, {"FailedRecordCount": 0}), Verdict.DELIVERED, ""),
        (answer(200, b"<html>", {"Content-Type": "text/html"}), Verdict.RETRY, "InvalidAnswer"),
        (answer(400, {"__type": "Throttling"}), Verdict.RETRY, "Throttling"),
    ],
    ids=["partial", "whole", "page", "throttled"],
)
async def test_only_a_whole_success_is_a_delivery(universal, serve, response, verdict, code):
    sink = universal("kinesis:putRecords", (await serve(response)).url)
    outcome = await send_one(sink, firing({"Records": [{"Data": "a", "PartitionKey": "k"}]}))
    assert (outcome.verdict, outcome.code) == (verdict, code)


DEEP = '{"TableName": "t", "Item": {"a": ' + '{"L": [' * 500 + "]}" * 500 + "}}"


@pytest.mark.parametrize(
    ("action", "given", "words"),
    [
        ("stepfunctions:startExecution", {}, "no service stepfunctions"),
        ("sqs:SendMessage", {}, "no action SendMessage"),
        ("sqs:sendMessage", "not json", "Input is not JSON"),
        ("sqs:sendMessage", [], "Input must be a JSON object"),
        ("sqs:sendMessage", {"QueueUrl": "q"}, "MessageBody"),
        ("sqs:sendMessage", {"QueueUrl": "q", "queueUrl": "r"}, "QueueUrl twice"),
        ("sqs:sendMessage", {"QueueUrl": "q", "MessageBody": ["hush"]}, "MessageBody, type"),
        ("sqs:sendMessageBatch", {"Entries": [{"Idd": 1}]}, "Input.Entries[0] has no member Idd"),
        ("lambda:invoke", {"Payload": {}}, "Input.Payload must be a string"),
        ("kinesis:getShardIterator", {"Timestamp": 1e300}, "Input.Timestamp must be an RFC"),
        ("dynamodb:putItem", DEEP, "nested too deeply"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
async def test_a_bad_request_is_final_and_says_where(universal, refusing_url, action, given, words):
    outcome = await send_one(universal(action, refusing_url), firing(given))
    assert outcome.verdict is Verdict.REFUSED
    assert words in outcome.error
    assert "hush" not in outcome.error


async def test_a_request_cannot_choose_the_host_that_it_is_sent_to(universal, serve, refusing_url):
    elsewhere = await serve(answer(200))
    request = {"MLModelId": "m", "Record": {}, "PredictEndpoint": elsewhere.url}
    outcome = await send_one(universal("machinelearning:predict", refusing_url), firing(request))
    assert (outcome.verdict, elsewhere.requests) == (Verdict.REFUSED, [])


async def test_a_rule_cannot_make_an_event_into_a_request(universal, refusing_url):
    outcome = await send_one(universal("sqs:purgeQueue", refusing_url), delivery(input="{}"))
    assert outcome.error == "only a schedule can have a universal target"


async def test_more_services_than_are_kept_loaded_can_be_called(universal, serve, monkeypatch):
    monkeypatch.setattr(aws_clients, "MAX_MODELS", 1)
    server = await serve(answer(200, {}))
    for action in ("sqs:listQueues", "kinesis:listStreams") * 2:
        assert await send_one(universal(action, server.url), firing({})) == DELIVERED
