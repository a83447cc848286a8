"""What eventd takes for granted in botocore: its error lists, its models and its transport."""

import gzip
import re
from pathlib import Path

import botocore.session
import pytest
import urllib3
from botocore.loaders import Loader

from eventd.core.model import Verdict
from eventd.targets.aws_errors import Fault, classify
from eventd.targets.aws_models import client_name

CALLS = {
    "sqs": ["SendMessageBatch", "SendMessage"],
    "sns": ["Publish"],
    "lambda": ["Invoke"],
    "kinesis": ["PutRecords"],
    "firehose": ["PutRecordBatch"],
    "stepfunctions": ["StartExecution"],
    "logs": ["CreateLogStream", "PutLogEvents"],
}
# Every error of those calls that waiting does not mend. Any other must be retried, so a new one in
# botocore fails the test until someone has read what it means.
FINAL = {
    "NO_PERMISSIONS": """
        AccessDenied AuthorizationError EFSMountFailure S3FilesMountFailure InvalidKMSResource
        KMSAccessDenied KMSDisabled KMSInvalidState KMSOptInRequired KmsAccessDenied KmsDisabled
        KmsInvalidKeyUsage KmsInvalidState KmsOptInRequired""",
    "NO_RESOURCE": """
        KMSNotFound KmsNotFound NotFound QueueDoesNotExist ResourceNotFound StateMachineDeleting
        StateMachineDoesNotExist""",
    "RESOURCE_ALREADY_EXISTS": "ExecutionAlreadyExists ResourceAlreadyExists",
    "INVALID_PARAMETER": """
        BatchEntryIdsNotDistinct BatchRequestTooLong CodeArtifactUserFailed DataAlreadyAccepted
        DryRunOperation DurableExecutionAlreadyStarted EmptyBatchRequest EndpointDisabled
        InvalidAddress InvalidArgument InvalidArn InvalidBatchEntryId InvalidExecutionInput
        InvalidMessageContents InvalidName InvalidParameter InvalidParameterValue
        InvalidRequestContent InvalidSequenceToken InvalidSource ModeNotSupported NoPublishedVersion
        ParameterValueInvalid PlatformApplicationDisabled RecursiveInvocation RequestTooLarge
        RuntimeAliasDeleted RuntimeVersionDeleted SerializedRequestEntityTooLarge SnapStart
        TooManyEntriesInBatchRequest UnsupportedMediaType UnsupportedOperation Validation""",
}


@pytest.mark.parametrize("service", CALLS)
def test_each_listed_error_is_retried_unless_it_is_known_to_be_final(service):
    final = {name: code for code, names in FINAL.items() for name in names.split()}
    model = botocore.session.Session().get_service_model(service)
    found, expected = {}, {}
    for call in CALLS[service]:
        for shape in model.operation_model(call).error_shapes:
            status = shape.metadata.get("error", {}).get("httpStatusCode", 400)
            verdict, code = classify(Fault(shape.error_code, "", status))
            name = shape.error_code.removesuffix("Exception")
            found[name] = "retry" if verdict is Verdict.RETRY else code
            expected[name] = final.get(name, "retry") if status < 500 else "retry"
    assert found
    assert found == expected


def test_whatever_botocore_would_retry_is_retried():
    codes = set()

    def collect(node):
        if isinstance(node, dict):
            if "service_error_code" in node:
                codes.add((node["service_error_code"], node.get("http_status_code", 400)))
            for child in node.values():
                collect(child)

    policies = Loader().load_data("_retry")
    collect(policies)
    assert len(codes) > 10
    final = {
        code for code, status in codes if classify(Fault(code, "", status))[0].value != "retry"
    }
    assert final == set()


def test_an_error_that_only_sounds_like_a_bad_key_is_not_taken_for_one():
    for code in ("InvalidSecurityGroupIDException", "KMSInvalidSignatureException"):
        assert not Fault(code, "", 400).rejects_keys


def test_every_service_is_found_by_its_sdk_id():
    def sdk_id(name):
        newest = max(Path(Loader.BUILTIN_DATA_PATH, name).glob("*/service-2.json.gz"))
        with gzip.open(newest) as model:  # Parsing them all would take many seconds.
            start, find = model.read(4096), re.compile(rb'"serviceId" *: *"([^"]+)"').search
            found = find(start) or find(start + model.read())
        return re.sub("[ -]", "", found[1].decode().lower())

    ids = {name: sdk_id(name) for name in Loader().list_available_services("service-2")}
    assert [each for each in ids.values() if ids.get(client_name(each)) != each] == []


def test_the_private_names_that_bound_answers_and_close_connections_are_still_there():
    client = botocore.session.Session().create_client(
        "sqs", "us-east-1", endpoint_url="http://127.0.0.1"
    )
    transport = client._endpoint.http_session
    assert isinstance(transport._manager, urllib3.PoolManager)
    assert transport._proxy_managers == {}
