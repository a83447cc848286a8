"""Seeded nonsense. Each request gets an answer or one of eventd's own errors, and does no harm."""

import copy
import json
import random
import socket
import time
from collections import Counter
from contextlib import suppress
from urllib.parse import quote

from multidict import CIMultiDict

from eventd.api.aws import events, pipes, scheduler, sigv4, sqs
from eventd.api.aws.access import admit
from eventd.api.aws.errors import ApiError
from eventd.api.aws.shapes import Model
from eventd.config.daemon import ApiKey, ApiSettings
from eventd.config.values import Secret
from tests.aws.support import ADMIN, BASIC, ROLE, entry, events_arn, function, schedule_request
from tests.queues.support import queue_arn, redrive_policy

ODD = [
    *(None, True, 0, -1, 1, 60, 1.5, 2**31 - 1, 2**63, 1e308, -6e10, 2.5e11, [], {}, [None], [[]]),
    *("", " ", "a", "\0", "é😀", "\ud800", "a\nb", "*", "$", "$.a[", "<a>", "..", "/", "x" * 3000),
    *("{}", "[]", '{"a":[1]}', '\ufeff{"a":[1]}', "default", "eventd.rules", "rate(1 minute)"),
    *("arn:", "arn:aws:events:::", "arn:aws:events:::rule/", "arn:aws:events:::event-bus/"),
    *("arn:aws:events:::api-destination/", events_arn("event-bus/a"), events_arn("archive/a")),
]
DELICATE = "\0\t\r\n ,/;=%:*é\udcff"


def good_requests(url, connection_arn):
    """For each operation, members that it accepts once the others have made what it needs."""
    bus, archive = events_arn("event-bus/a"), events_arn("archive/a")
    http = {"HeaderParameters": [{"Key": "a", "Value": "b", "IsValueSecret": True}]}
    target = {
        "Id": "a",
        "Arn": function("out"),
        "InputTransformer": {"InputPathsMap": {"a": "$.id"}, "InputTemplate": '"<a>"'},
        "HttpParameters": {"PathParameterValues": ["a"], "HeaderParameters": {"a": "$.id"}},
        "RetryPolicy": {"MaximumRetryAttempts": 1, "MaximumEventAgeInSeconds": 60},
        "DeadLetterConfig": {"Arn": "arn:aws:sqs:us-east-1:123456789012:a"},
    }
    event = dict.fromkeys(("id", "account", "source", "time", "region", "detail-type"), "a")
    to_bus = {
        "Arn": bus,
        "Input": "{}",
        "EventBridgeParameters": {"Source": "a", "DetailType": "a"},
    }
    names = ("Name", "Rule", "ArchiveName", "ReplayName", "EventBusName", "GroupName", "NamePrefix")
    pool = dict.fromkeys((*names, "Description", "StatementId"), "a") | {
        **schedule_request(target=to_bus, Name="a", StartDate=1e9, EndDate=4e9),
        "ScheduleExpressionTimezone": "Asia/Tokyo",
        "Entries": [entry("a", Time=5, Resources=["a"], EventBusName="a")],
        "EventPattern": '{"source": ["a"]}',
        "Event": json.dumps(event),
        "Targets": [target, {"Id": "b", "Arn": bus, "RoleArn": ROLE}],
        "Ids": ["a", "b"],
        "TargetArn": function("out"),
        "Tags": [{"Key": "a", "Value": "a"}],
        "TagKeys": ["a"],
        "ResourceARN": bus,
        "ResourceArn": "arn:aws:scheduler:us-east-1:123456789012:schedule-group/a",
        "AuthorizationType": "BASIC",
        "AuthParameters": BASIC | {"InvocationHttpParameters": http},
        "ConnectionArn": connection_arn,
        "InvocationEndpoint": url,
        "HttpMethod": "POST",
        "InvocationRateLimitPerSecond": 5,
        "EventSourceArn": bus,
        "RetentionDays": 1,
        "EventStartTime": 0,
        "EventEndTime": 9,
        "Destination": {"Arn": bus, "FilterArns": []},
        "Action": "events:PutEvents",
        "Principal": "*",
        "Condition": {"Type": "a", "Key": "a", "Value": "a"},
        "Limit": 1,
        "MaxResults": 1,
    }
    special = {
        "StartReplay": {"EventSourceArn": archive},
        "ListReplays": {"EventSourceArn": archive},
        "PutRule": {"ScheduleExpression": None},
    }
    for service, operations in (("events", events.OPERATIONS), ("scheduler", scheduler.OPERATIONS)):
        model = Model(service)
        for name in operations:
            members = {member: pool.get(member) for member in model.members(name, "input")}
            yield model, name, members | special.get(name, {})


def spoil(rng, members):
    """A copy with one value, at any depth, replaced."""
    spoilt = parent = copy.deepcopy(members)
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (parent[key] and isinstance(parent[key], dict | list) and rng.random() < 0.85):
            parent[key] = rng.choice(ODD)
            return spoilt
        parent = parent[key]


def garble(rng, text):
    start = rng.randrange(len(text))
    end = start + rng.choice((0, 1, 1, 5, 40))
    return text[:start] + rng.choice(("", text[start:end] * 2, *DELICATE)) + text[end:]


def send(aws, model, operation, members):
    http = model.operations[operation]["http"]
    if http["requestUri"] == "/":
        return aws.post(operation, json.dumps(members))
    path, query = http["requestUri"] + "?", []
    for name, member in model.members(operation, "input").items():
        text = quote(str(members[name]), safe="", errors="surrogatepass")
        path = path.replace(f"{{{name}}}", text)
        if member.get("location") == "querystring" and members[name] is not None:
            query.append(f"{member['locationName']}={text}")
    return aws.http(http["method"], path + "&".join(query), body=json.dumps(members))


def test_request_bodies(start_aws, webhook):
    aws, rng = start_aws(), random.Random(5)
    requests = list(good_requests(webhook.url, aws.connection()))
    codes, succeeded = Counter(), set()
    for _ in range(5_000):
        model, operation, members = rng.choice(requests)
        if rng.random() < 0.8:
            members = spoil(rng, members)
        answer = send(aws, model, operation, members)
        assert answer.status < 500, (operation, members, aws.log_path.read_text()[-1500:])
        codes[answer.code] += 1
        if answer.status == 200:
            succeeded.add(operation)
        else:
            assert json.loads(answer.body).keys() & {"message", "Message"}
            assert answer.code.endswith("Exception")

    # So the nonsense got past the models, and what it stored can be run and loaded again.
    assert {operation for _, operation, _ in requests} - succeeded <= {"CancelReplay"}
    assert min(codes["ValidationException"], codes["SerializationException"]) > 300
    aws.advance("2m")
    aws.crash_and_restart().advance("2m")
    assert [line for line in aws.log() if "exception" in line] == []


def test_sqs_request_bodies(start_aws):
    aws, rng, model = start_aws(), random.Random(5), Model("sqs")
    client = aws.client("sqs")
    codes, succeeded = Counter(), set()
    for end, kind in (
        ("", {}),
        (".fifo", {"FifoQueue": "true", "ContentBasedDeduplication": "true"}),
    ):
        name, dead = f"a{end}", f"dead{end}"
        client.create_queue(QueueName=dead, Attributes=kind)
        attributes = kind | {"Policy": "{}", "RedrivePolicy": redrive_policy(queue_arn(dead), 3)}
        attributes |= {
            "RedriveAllowPolicy": '{"redrivePermission": "allowAll"}',
            "DelaySeconds": "0",
        }
        message = dict.fromkeys(("Id", "MessageBody", "MessageGroupId", "ReceiptHandle"), "a") | {
            "MessageAttributes": {
                "a": {"DataType": "String", "StringValue": "a"},
                "b": {"DataType": "Binary", "BinaryValue": "AA=="},
            },
            "MessageSystemAttributes": {
                "AWSTraceHeader": {"DataType": "String", "StringValue": "a"}
            },
            "VisibilityTimeout": 0,
        }
        pool = dict.fromkeys(("QueueName", "QueueUrl"), name) | {
            **dict.fromkeys(
                ("Label", "QueueNamePrefix", "TaskHandle", "ReceiveRequestAttemptId"), "a"
            ),
            "AttributeNames": ["All"],
            "MessageAttributeNames": ["All"],
            "Tags": {"a": "a"},
            "tags": {"a": "a"},
            "Attributes": attributes,
            "Entries": [message],
            "TagKeys": ["a"],
            "AWSAccountIds": ["1" * 12],
            "Actions": ["*"],
            "SourceArn": queue_arn(dead),
            "DestinationArn": queue_arn(name),
            "MaxResults": 1,
        }
        operations = [*sqs.OPERATIONS, "CreateQueue", "SendMessage", "ReceiveMessage"]
        for _ in range(500):
            operation, given = rng.choice(operations), pool | message
            members = {key: given[key] for key in model.members(operation, "input") if key in given}
            if rng.random() < (0.95 if operation == "DeleteQueue" else 0.7):
                members = spoil(rng, members)
            headers = {"X-Amz-Target": f"AmazonSQS.{operation}"}
            answer = aws.http(headers=headers, body=json.dumps(members))
            assert answer.status < 500, (operation, members, aws.log_path.read_text()[-1500:])
            codes[answer.code] += 1
            if answer.status == 200:
                succeeded.add(operation)
                found = json.loads(answer.body)
                pool["TaskHandle"] = found.get("TaskHandle", pool["TaskHandle"])
                for each in found.get("Messages", ()):
                    message["ReceiptHandle"] = each["ReceiptHandle"]

    assert len(sqs.OPERATIONS.keys() - succeeded) <= 3
    assert min(codes["InvalidParameterValueException"], codes["SerializationException"]) > 50
    aws.crash_and_restart().advance("15d")
    assert [line for line in aws.log() if "exception" in line] == []


def test_pipes_request_bodies(start_aws, webhook):
    aws, rng, model = start_aws(), random.Random(5), Model("pipes")
    client, destination = aws.client("sqs"), aws.destination(f"{webhook.url}/*")
    url = client.create_queue(QueueName="a")["QueueUrl"]
    client.create_queue(QueueName="b")
    http = {"PathParameterValues": ["$.body.a"], "HeaderParameters": {"a": "$.body.a"}}
    to_bus = {"Source": "a", "DetailType": "$.body.a", "Time": "$.body.a", "Resources": ["$.a"]}
    targets = [
        (queue_arn("b"), {"SqsQueueParameters": {"MessageGroupId": "$.body.a"}}),
        (events_arn("event-bus/default"), {"EventBridgeEventBusParameters": to_bus}),
        (destination, {"HttpParameters": http}),
    ]
    pool = dict.fromkeys(("Name", "NamePrefix", "Description", "KmsKeyIdentifier"), "a") | {
        "Source": queue_arn("a"),
        "SourceParameters": {
            "FilterCriteria": {"Filters": [{"Pattern": '{"body": {"a": ["b"]}}'}]},
            "SqsQueueParameters": {"BatchSize": 1, "MaximumBatchingWindowInSeconds": 0},
        },
        "EnrichmentParameters": {"InputTemplate": "<$.body>", "HttpParameters": http},
        "RoleArn": ROLE,
        "LogConfiguration": {"Level": "OFF"},
        "resourceArn": "arn:aws:pipes:us-east-1:123456789012:pipe/a",
        "Tags": {"a": "a"},
        "tags": {"a": "a"},
        "tagKeys": "a",
        "Limit": 1,
    }
    webhook.answer, codes, succeeded = (
        lambda request: (200, {}, request.body.decode()),
        Counter(),
        set(),
    )
    for _ in range(300):
        operation = rng.choice([*pipes.OPERATIONS, *["CreatePipe", "UpdatePipe"] * 3])
        target, parameters = rng.choice(targets)
        given = pool | {
            "Target": target,
            "TargetParameters": parameters | {"InputTemplate": '{"a": <$.body>}'},
            "Enrichment": rng.choice(("", "", destination)),
        }
        members = {key: given.get(key) for key in model.members(operation, "input")}
        answer = send(aws, model, operation, spoil(rng, members) if rng.random() < 0.7 else members)
        assert answer.status < 500, (operation, members, aws.log_path.read_text()[-1500:])
        codes[answer.code] += 1
        if answer.status == 200:
            succeeded.add(operation)
            if operation == "CreatePipe":
                client.send_message(QueueUrl=url, MessageBody='{"a": "b"}')

    assert succeeded == pipes.OPERATIONS.keys()
    assert min(codes["ValidationException"], codes["SerializationException"]) > 20
    aws.crash_and_restart().advance("1m")
    assert [line for line in aws.log() if "exception" in line] == []


def test_signatures(keyed):
    rng, settings = random.Random(5), ApiSettings(keys={ADMIN[0]: ApiKey(secret=Secret(ADMIN[1]))})
    good = keyed.signed(headers={"X-Amz-Target": "AWSEvents.ListRules"}, body=b"{}")
    good["Host"], now_s = f"127.0.0.1:{keyed.port}", time.time()

    def verdict(headers):
        headers = CIMultiDict(headers)
        try:
            caller = admit(settings, headers, now_s, local=True)
            caller.authenticate(sigv4.Request("POST", "/", (), headers), b"{}")
        except ApiError as error:
            return error.code
        return "accepted"

    assert verdict(good) == "accepted"
    verdicts = Counter()
    for _ in range(20_000):
        name = rng.choice(("Authorization", "Authorization", *sorted(good)))
        text = garble(rng, good[name])
        verdicts[found := verdict(good | {name: text})] += 1
        if found == "accepted":  # Only white space may differ.
            assert "".join(text.split()) == "".join(good[name].split())
    assert len(verdicts) == 4


def test_raw_http(start_aws):
    aws, rng, statuses = start_aws(), random.Random(5), Counter()
    ending = "Host: localhost\r\nConnection: close\r\n"
    requests = [
        f"POST / HTTP/1.1\r\nX-Amz-Target: AWSEvents.ListRules\r\n{ending}"
        "Content-Length: 2\r\n\r\n{}",
        f"POST / HTTP/1.1\r\n{ending}Transfer-Encoding: chunked\r\n\r\n8\r\nAction=a\r\n0\r\n\r\n",
        f"GET /schedules/a%41?groupName=default&a=%ff HTTP/1.1\r\n{ending}\r\n",
        f"GET /schedules?NextToken=U2NoZWR1bGVzOmEvYg==&MaxResults=1 HTTP/1.1\r\n{ending}\r\n",
        f"GET /?Action=GetCallerIdentity HTTP/1.1\r\n{ending}\r\n",
    ]
    for _ in range(1_500):
        data = garble(rng, rng.choice(requests)).encode(errors="surrogateescape")
        with socket.create_connection(("127.0.0.1", aws.port), 30) as connection:
            connection.sendall(data)
            connection.settimeout(0.05)  # One that is cut short is rightly waited for.
            with suppress(TimeoutError, ConnectionResetError):
                statuses[connection.recv(12)[9:]] += 1
    assert aws.stop() == 0
    assert statuses.keys() <= {b"200", b"400", b"403", b"404", b""}
    assert statuses[b"400"] > 100
    assert [line for line in aws.log() if "exception" in line or line["level"] == "error"] == []
