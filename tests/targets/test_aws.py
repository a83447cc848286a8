import asyncio
import io
import json
import subprocess
import sys
import zipfile
from datetime import UTC, datetime
from urllib.parse import unquote

import pytest

from eventd.config.aws import AwsSettings
from eventd.config.targets import AwsTarget
from eventd.config.values import Converter, Duration
from eventd.core.aws_arn import is_callable
from eventd.core.model import DELIVERED, Verdict
from tests.support.moto_server import ACCOUNT, REGION, unique_name
from tests.targets import support
from tests.targets.support import answer, delivery, send_one

ROLE = f"arn:aws:iam::{ACCOUNT}:role/test"


def arn(service, resource):
    return f"arn:aws:{service}:{REGION}:{ACCOUNT}:{resource}"


EVERY_KIND = [
    arn("sqs", "gone"),
    arn("sns", "gone"),
    arn("lambda", "function:gone:live"),
    arn("kinesis", "stream/gone"),
    arn("firehose", "deliverystream/gone"),
    arn("states", "stateMachine:gone"),
    arn("logs", "log-group:/aws/events/gone:*"),
]


@pytest.fixture
def aws(sink_for, moto):
    def make(resource_arn, timeout_ms=30_000, **table):
        settings = Converter().convert(moto.aws_table | table, AwsSettings, "aws")
        timeout = Duration(timeout_ms)
        return sink_for(AwsTarget(resource_arn=resource_arn, aws=settings, timeout_ms=timeout))

    return make


def verdicts(outcomes):
    return [outcome.verdict.value for outcome in outcomes]


def test_only_what_can_really_be_called_is_callable():
    universal = "arn:aws:scheduler:::aws-sdk:sqs"
    assert all(map(is_callable, [*EVERY_KIND, f"{universal}:sendMessage"]))
    others = [arn("ecs", "cluster/a"), arn("lambda", "layer:a"), arn("sqs", "a/../b"), "arn:", "a"]
    assert not any(map(is_callable, [*others, universal, f"{universal}:a/b"]))


def test_botocore_is_not_loaded_until_it_is_needed():
    script = f"""
import sys
from eventd.config.aws import AwsSettings
from eventd.config.targets import AwsTarget
from eventd.targets.factory import open_sink
open_sink("t", AwsTarget(resource_arn={EVERY_KIND[0]!r}, aws=AwsSettings()), None)
assert "botocore" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


async def test_sqs_gets_a_batch_with_its_attributes(aws, moto):
    queue = moto.queue()
    parameters = {"MessageAttributes": {"ERROR_CODE": "TIMEOUT", "ERROR_MESSAGE": ""}}
    batch = [delivery(payload=f"é{n}".encode(), parameters=parameters) for n in range(10)]
    assert await aws(queue).send(batch) == [DELIVERED] * 10
    messages = moto.messages(queue)
    assert [message["Body"] for message in messages] == [f"é{n}" for n in range(10)]
    attribute = {"DataType": "String", "StringValue": "TIMEOUT"}
    assert messages[0]["MessageAttributes"] == {"ERROR_CODE": attribute}


async def test_a_fifo_queue_gets_the_group_and_one_bad_entry_spares_the_rest(aws, moto):
    queue = moto.queue(".fifo", FifoQueue="true", ContentBasedDeduplication="true")
    fixed, by_path = ({"SqsParameters": {"MessageGroupId": id_}} for id_ in ("g", "$.detail.g"))
    batch = [
        delivery(payload=b"1", parameters=fixed),
        delivery(payload=b"2"),
        delivery(payload=b"3", parameters=by_path),
        delivery({"g": "h"}, payload=b"4", parameters=by_path),
    ]
    assert verdicts(await aws(queue).send(batch)) == [
        "delivered",
        "refused",
        "refused",
        "delivered",
    ]
    groups = {m["Body"]: m["Attributes"]["MessageGroupId"] for m in moto.messages(queue)}
    assert groups == {"1": "g", "4": "h"}


async def test_sns_publishes_the_payload(aws, moto):
    sns, queue = moto.client("sns"), moto.queue()
    topic = sns.create_topic(Name=unique_name())["TopicArn"]
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=queue)
    assert await send_one(aws(topic), delivery(payload=b'"hello"')) == DELIVERED
    assert json.loads(moto.messages(queue)[0]["Body"])["Message"] == '"hello"'


async def test_kinesis_records_get_their_partition_keys(aws, moto):
    kinesis, name = moto.client("kinesis"), unique_name()
    kinesis.create_stream(StreamName=name, ShardCount=1)
    by_path = {"KinesisParameters": {"PartitionKeyPath": "$.detail.k"}}
    batch = [
        delivery(payload=b"1"),
        delivery({"k": 7}, payload=b"2", parameters=by_path),
        delivery({"k": "x" * 257}, parameters=by_path),
        delivery(payload=b"3", parameters={"KinesisParameters": {"PartitionKey": "$.id"}}),
    ]
    outcomes = await aws(arn("kinesis", f"stream/{name}")).send(batch)
    assert verdicts(outcomes) == ["delivered", "delivered", "refused", "delivered"]
    start = kinesis.get_shard_iterator(
        StreamName=name, ShardId="shardId-000000000000", ShardIteratorType="TRIM_HORIZON"
    )
    records = kinesis.get_records(ShardIterator=start["ShardIterator"])["Records"]
    assert {r["Data"]: r["PartitionKey"] for r in records} == {b"1": "e-1", b"2": "7", b"3": "$.id"}


async def test_firehose_passes_records_on(aws, moto):
    s3, name = moto.client("s3"), unique_name()
    s3.create_bucket(Bucket=name)
    stream = moto.client("firehose").create_delivery_stream(
        DeliveryStreamName=name,
        ExtendedS3DestinationConfiguration={"RoleARN": ROLE, "BucketARN": f"arn:aws:s3:::{name}"},
    )
    batch = [delivery(payload=b"1"), delivery(payload=b"2")]
    assert await aws(stream["DeliveryStreamARN"]).send(batch) == [DELIVERED] * 2
    (stored,) = s3.list_objects_v2(Bucket=name)["Contents"]
    assert s3.get_object(Bucket=name, Key=stored["Key"])["Body"].read() == b"12"


async def test_step_functions_starts_an_execution_named_after_the_event(aws, moto):
    states = moto.client("stepfunctions")
    definition = json.dumps({"StartAt": "A", "States": {"A": {"Type": "Succeed"}}})
    machine = states.create_state_machine(name=unique_name(), definition=definition, roleArn=ROLE)
    one = delivery(event_id="a b/" + "c" * 200, payload=b'{"n": 1}')
    assert await send_one(aws(machine["stateMachineArn"]), one) == DELIVERED
    (started,) = states.list_executions(stateMachineArn=machine["stateMachineArn"])["executions"]
    assert started["name"].startswith("a-b-ccc")
    assert json.loads(states.describe_execution(executionArn=started["executionArn"])["input"]) == {
        "n": 1
    }


async def test_log_events_carry_the_events_time_or_the_transformers(aws, moto):
    logs, name = moto.client("logs"), f"/aws/events/{unique_name()}"
    logs.create_log_group(logGroupName=name)
    now = datetime.now(UTC).replace(microsecond=0)
    now_ms = int(now.timestamp()) * 1000
    batch = [
        delivery(time=now.isoformat()),
        delivery(payload=json.dumps({"timestamp": now_ms - 5, "message": "hi"}).encode()),
        delivery(payload=b'"no timestamp"'),
    ]
    sink = aws(arn("logs", f"log-group:{name}"))
    assert verdicts(await sink.send(batch)) == ["delivered", "delivered", "refused"]
    assert verdicts(await sink.send([delivery(time="2001-01-01T00:00:00Z")])) == ["refused"]
    events = logs.filter_log_events(logGroupName=name)["events"]
    expected = [(now_ms - 5, "hi"), (now_ms, batch[0].event.decode())]
    assert [(event["timestamp"], event["message"]) for event in events] == expected


async def test_lambda_accepts_an_invocation(aws, moto):
    with zipfile.ZipFile(code := io.BytesIO(), "w") as archive:
        archive.writestr("main.py", "")
    role = moto.client("iam").create_role(RoleName=unique_name(), AssumeRolePolicyDocument="{}")
    function = moto.client("lambda").create_function(
        FunctionName=unique_name(),
        Runtime="python3.12",
        Handler="main.run",
        Role=role["Role"]["Arn"],
        Code={"ZipFile": code.getvalue()},
    )
    assert await send_one(aws(function["FunctionArn"])) == DELIVERED


async def test_lambda_is_invoked_asynchronously_in_the_region_set(aws, serve):
    server = await serve(answer(202))
    sink = aws(arn("lambda", "function:f:live"), endpoint_url=server.url, region="eu-west-1")
    for _ in range(2):
        assert await send_one(sink, delivery(payload=b"{}")) == DELIVERED
    request = server.requests[0]
    assert f"eu-west-1:{ACCOUNT}:function:f:live/invocations" in unquote(request.target)
    assert "/eu-west-1/lambda/" in request.headers["Authorization"]
    assert (request.headers["X-Amz-Invocation-Type"], request.body) == ("Event", b"{}")
    assert server.connections == 1


# moto's Lambda without Docker accepts any name.
@pytest.mark.parametrize("resource_arn", [a for a in EVERY_KIND if ":lambda:" not in a])
async def test_a_missing_resource_is_final(aws, resource_arn):
    outcome = await send_one(aws(resource_arn))
    assert (outcome.verdict, outcome.code) == (Verdict.REFUSED, "NO_RESOURCE")


@pytest.mark.parametrize(
    ("status", "name", "verdict", "code"),
    [
        (400, "ThrottlingException", Verdict.RETRY, "THROTTLING"),
        (400, "ProvisionedThroughputExceededException", Verdict.RETRY, "THROTTLING"),
        (400, "ExecutionLimitExceeded", Verdict.RETRY, "RESOURCE_LIMIT_EXCEEDED"),
        (500, "InternalFailure", Verdict.RETRY, "ERROR_FROM_TARGET"),
        (403, "ExpiredTokenException", Verdict.RETRY, "NO_PERMISSIONS"),
        (400, "AccessDeniedException", Verdict.REFUSED, "NO_PERMISSIONS"),
        (400, "ValidationException", Verdict.REFUSED, "INVALID_PARAMETER"),
    ],
)
async def test_errors_get_dead_letter_codes_after_one_try(aws, serve, status, name, verdict, code):
    server = await serve(answer(status, {"__type": name, "message": "no, dummy-key"}))
    sink = aws(arn("states", "stateMachine:m"), endpoint_url=server.url)
    outcome = await send_one(sink)
    assert (outcome.verdict, outcome.code) == (verdict, code)
    assert outcome.error.startswith(f"{name}: ")
    assert "dummy-key" not in outcome.error
    assert len(server.requests) == 1
    assert (await send_one(sink, delivery(from_scheduler=True))).code == name


async def test_each_entry_of_a_batch_has_its_own_outcome(aws, serve):
    failed = [
        {"Id": "0", "SenderFault": True, "Code": "InvalidMessageContents"},
        {"Id": "2", "SenderFault": False, "Code": "InternalError"},
    ]
    records = [{"ErrorCode": "ProvisionedThroughputExceededException"}, {"SequenceNumber": "1"}]
    server = await serve(
        answer(200, {"Successful": [{"Id": "1"}], "Failed": failed}),
        answer(200, {"Records": records}),
    )
    outcomes = await aws(arn("sqs", "q"), endpoint_url=server.url).send([delivery()] * 4)
    assert verdicts(outcomes) == ["refused", "delivered", "retry", "retry"]
    outcomes = await aws(arn("kinesis", "stream/s"), endpoint_url=server.url).send([delivery()] * 2)
    assert [outcome.code for outcome in outcomes] == ["THROTTLING", ""]


@pytest.mark.parametrize("resource_arn", EVERY_KIND)
async def test_a_web_page_in_place_of_the_service_is_no_delivery(aws, serve, resource_arn):
    server = await serve(answer(200, b"<html>Welcome</html>"))
    assert (await send_one(aws(resource_arn, endpoint_url=server.url))).verdict is Verdict.RETRY


@pytest.mark.parametrize(
    ("respond", "error"),
    [
        (support.hang, "timed out after 1s"),
        (support.trickle(200), "timed out after 1s"),
        (support.flood(200), "the answer is over the limit of 1MiB"),
        (support.reset, "connection reset by peer"),
    ],
)
async def test_a_bad_neighbour_is_retried_and_starves_no_other(aws, moto, serve, respond, error):
    healthy = aws(moto.queue())
    await send_one(healthy)
    server = await serve(respond)
    timeout_ms = 1000 if "timed out" in error else 30_000  # A busy machine must not time out.
    sink = aws(arn("sqs", "q"), timeout_ms=timeout_ms, endpoint_url=server.url)
    good, *bad = await asyncio.gather(send_one(healthy), *(send_one(sink) for _ in range(4)))
    assert good == DELIVERED
    assert {(outcome.verdict, outcome.error) for outcome in bad} == {(Verdict.RETRY, error)}


async def test_an_endpoint_that_is_down_is_retried(aws, refusing_url):
    outcome = await send_one(aws(arn("sqs", "q"), endpoint_url=refusing_url))
    assert (outcome.verdict, outcome.error) == (Verdict.RETRY, "connection refused")
