"""SQS's errors, URLs and keys."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from eventd.api.aws import sqs
from eventd.api.aws.shapes import Model
from tests.aws.support import KEYS, PUBLISHER, plain, refused
from tests.queues.support import BAD_VALUE, NO_QUEUE, Queue, bodies
from tests.support.moto_server import ACCOUNT

ENTRY = {"Id": "a", "MessageBody": "a"}
PREFIXED = None


def test_every_operation_of_the_model_is_served():
    assert sqs.OPERATIONS.keys() == Model("sqs").operations.keys()


@pytest.mark.parametrize(
    ("operation", "members", "shape", "legacy", "status"),
    [
        ("GetQueueUrl", {"QueueName": "nothing"}, "QueueDoesNotExist", NO_QUEUE, 400),
        (
            "CreateQueue",
            {"Attributes": {"DelaySeconds": "1"}},
            "QueueNameExists",
            "QueueAlreadyExists",
            400,
        ),
        ("CreateQueue", {"QueueName": "a b"}, "InvalidParameterValueException", BAD_VALUE, 400),
        ("SendMessage", {}, "MissingRequiredParameterException", "MissingParameter", 400),
        ("SendMessage", {"MessageBody": "\0"}, *["InvalidMessageContents"] * 2, 400),
        ("GetQueueAttributes", {"AttributeNames": ["a"]}, *["InvalidAttributeName"] * 2, 400),
        ("DeleteMessage", {"ReceiptHandle": "é\0"}, *["ReceiptHandleIsInvalid"] * 2, 404),
        ("ListMessageMoveTasks", {"SourceArn": "a"}, *["ResourceNotFoundException"] * 2, 404),
        ("SendMessageBatch", {}, "EmptyBatchRequest", PREFIXED, 400),
        ("SendMessageBatch", {"Entries": [ENTRY] * 2}, "BatchEntryIdsNotDistinct", PREFIXED, 400),
        (
            "SendMessageBatch",
            {"Entries": [ENTRY] * 11},
            "TooManyEntriesInBatchRequest",
            PREFIXED,
            400,
        ),
        (
            "SendMessageBatch",
            {"Entries": [ENTRY | {"Id": "a" * 81}]},
            "InvalidBatchEntryId",
            PREFIXED,
            400,
        ),
        ("DeleteMessageBatch", {"Entries": []}, "EmptyBatchRequest", PREFIXED, 400),
        ("ChangeMessageVisibilityBatch", {"Entries": []}, "EmptyBatchRequest", PREFIXED, 400),
    ],
)
def test_an_error_has_its_shape_and_its_older_code(
    daemon, operation, members, shape, legacy, status
):
    queue = daemon.queue()
    answer = daemon.post_sqs(operation, {"QueueUrl": queue.url, "QueueName": queue.name} | members)
    body = json.loads(answer.body)
    assert (answer.status, body["__type"]) == (status, f"com.amazonaws.sqs#{shape}")
    assert body["message"]
    legacy = legacy or f"AWS.SimpleQueueService.{shape}"
    assert answer.headers["x-amzn-query-error"] == f"{legacy};Sender"
    assert answer.headers["Content-Type"] == "application/x-amz-json-1.0"


def test_boto3_raises_the_modelled_class(daemon):
    with pytest.raises(daemon.sqs.exceptions.QueueDoesNotExist):
        daemon.named("nothing").send("a")


def test_empty_members_are_left_out(daemon):
    queue = daemon.queue()
    assert plain(queue.receive_message()) == plain(queue.list_queue_tags()) == {}
    assert plain(daemon.sqs.list_queues(QueueNamePrefix="nothing")) == {}


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/", "Action=ListQueues&Version=2012-11-05"),
        ("POST", f"/{ACCOUNT}/work", "Action=SendMessage&MessageBody=a"),
        ("GET", f"/{ACCOUNT}/work?Action=ReceiveMessage", ""),
    ],
)
def test_the_query_protocol_is_refused_in_xml(daemon, method, path, body):
    answer = daemon.http(method, path, body=body)
    document = ElementTree.fromstring(answer.body)
    assert (answer.status, document.findtext(".//{*}Code")) == (400, "InvalidAction")
    assert "not the older Query protocol" in document.findtext(".//{*}Message")


def test_a_url_is_on_the_host_that_was_called_and_goes_by_its_path(daemon):
    queue = daemon.queue()
    answer = daemon.post_sqs("GetQueueUrl", {"QueueName": queue.name}, Host="localhost:99")
    assert json.loads(answer.body) == {"QueueUrl": f"http://localhost:99/{ACCOUNT}/{queue.name}"}
    hosts = ("https://sqs.eu-west-1.amazonaws.com", "https://us-east-1.queue.amazonaws.com", "")
    urls = [queue.name, *(f"{host}/{ACCOUNT}/{queue.name}" for host in hosts)]
    for url in urls:
        queue.send_message(QueueUrl=url, MessageBody=url)
    assert bodies(queue.receive()) == urls
    with refused(NO_QUEUE):
        queue.send_message(QueueUrl=queue.url.replace(ACCOUNT, "9" * 12), MessageBody="a")
    with refused(NO_QUEUE):
        daemon.sqs.get_queue_url(QueueName=queue.name, QueueOwnerAWSAccountId="9" * 12)


def test_a_call_may_be_posted_to_the_queues_url(daemon):
    queue = daemon.queue()
    members = json.dumps({"QueueUrl": queue.url, "MessageBody": "a"})
    daemon.http(
        "POST", f"/{ACCOUNT}/{queue.name}", {"X-Amz-Target": "AmazonSQS.SendMessage"}, members
    )
    assert bodies(queue.receive()) == ["a"]


def test_keys_guard_queues_and_a_publishers_key_reaches_none(start_queues):
    daemon = start_queues(KEYS)
    queue = daemon.queue()
    queue.send("a")
    assert daemon.post_sqs("ReceiveMessage", {"QueueUrl": queue.url}).status == 403
    with refused("InvalidSignatureException", status=403):
        daemon.client("sqs", ("admin", "another-secret")).list_queues()
    publisher = Queue(daemon.client("sqs", PUBLISHER), queue.name)
    for call in (publisher.receive, publisher.purge_queue, lambda: publisher.send("b")):
        with refused("AccessDenied", "publish_only", 403):
            call()
    assert bodies(queue.receive()) == ["a"]


def test_the_aws_cli_receives_a_message(daemon):
    queue = daemon.queue()
    queue.send("é")
    command = [sys.executable, "-m", "awscli", "sqs", "receive-message", "--queue-url", queue.url]
    # For SQS, version 1 of the CLI ignores AWS_ENDPOINT_URL, and would call AWS.
    command += ["--endpoint-url", daemon.http_url, "--region", "eu-west-1"]
    done = subprocess.run(command, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
    assert bodies(json.loads(done.stdout)["Messages"]) == ["é"]
