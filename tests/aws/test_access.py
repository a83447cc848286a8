"""Keys, signatures, web pages and TLS."""

import json
import socket
import time

import pytest
import trustme
from botocore.exceptions import SSLError
from multidict import CIMultiDict

from eventd.api.aws.access import admit
from eventd.api.aws.errors import ApiError
from eventd.config.daemon import ApiKey, ApiSettings
from eventd.config.values import Secret
from tests.aws.support import ADMIN, KEYS, PUBLISHER, Aws, entry, refused
from tests.support.daemon import eventually

LIST = {"X-Amz-Target": "AWSEvents.ListRules"}
WRONG = "InvalidSignatureException"
INCOMPLETE = "IncompleteSignatureException"


def test_each_service_refuses_unknown_keys_and_wrong_secrets(keyed):
    for service, operation, status, codes in (
        ("events", "list_rules", 400, ("UnrecognizedClientException", WRONG)),
        ("scheduler", "list_schedules", 403, ("UnrecognizedClientException", WRONG)),
        ("sts", "get_caller_identity", 403, ("InvalidClientTokenId", "SignatureDoesNotMatch")),
    ):
        getattr(keyed.client(service), operation)()
        for key, code in zip((("nobody", ADMIN[1]), (ADMIN[0], PUBLISHER[1])), codes, strict=True):
            with refused(code, status=status):
                getattr(keyed.client(service, key), operation)()
    assert keyed.post("ListRules").code == "MissingAuthenticationTokenException"


def test_paths_and_queries_that_need_escaping_are_signed_as_botocore_signs_them(keyed):
    arn = keyed.scheduler.create_schedule_group(Name="signed")["ScheduleGroupArn"]
    keys = ["z", "a b", "a+b", "é/=&%20~", "A"]
    keyed.scheduler.tag_resource(ResourceArn=arn, Tags=[{"Key": k, "Value": "v"} for k in keys])
    keyed.scheduler.untag_resource(ResourceArn=arn, TagKeys=keys)
    assert keyed.scheduler.list_tags_for_resource(ResourceArn=arn)["Tags"] == []


def test_a_publish_only_key_can_do_nothing_else(keyed):
    events = keyed.client("events", PUBLISHER)
    assert events.put_events(Entries=[entry()])["FailedEntryCount"] == 0
    assert keyed.client("sts", PUBLISHER).get_caller_identity()["UserId"] == "shop"
    for call in (events.list_rules, keyed.client("scheduler", PUBLISHER).list_schedules):
        with refused("AccessDeniedException", "publish_only"):
            call()


def test_a_signed_request_cannot_be_altered(keyed):
    headers = keyed.signed(headers=LIST, body=b"{}")
    assert keyed.http(headers=headers, body=b"{}").status == 200
    assert keyed.http(headers=headers, body=b"{ }").code == WRONG
    for change in ({"X-Amz-Target": "AWSEvents.ListArchives"}, {"Host": "localhost"}):
        assert keyed.http(headers=headers | change, body=b"{}").code == WRONG

    headers = keyed.signed("GET", "/schedules?State=ENABLED", service="scheduler")
    assert keyed.http("GET", "/schedules?State=ENABLED", headers).status == 200
    for method, path in (
        ("GET", "/schedules?State=DISABLED"),
        ("GET", "/schedule-groups?State=ENABLED"),
        ("DELETE", "/schedules?State=ENABLED"),
    ):
        assert keyed.http(method, path, headers).code == WRONG


def test_the_operation_the_body_and_the_service_must_all_be_signed(keyed):
    assert keyed.http(headers=keyed.signed() | LIST).code == INCOMPLETE
    unhashed = keyed.signed(headers=LIST | {"X-Amz-Content-SHA256": "UNSIGNED-PAYLOAD"})
    assert keyed.http(headers=unhashed).code == WRONG
    assert keyed.http(headers=keyed.signed(headers=LIST, service="sqs")).code == WRONG


def test_a_signature_lasts_five_minutes_either_way(keyed):
    settings = ApiSettings(keys={ADMIN[0]: ApiKey(secret=Secret(ADMIN[1]))})
    before_s, headers, after_s = time.time(), CIMultiDict(keyed.signed(headers=LIST)), time.time()
    for now_s in (before_s + 298, after_s - 299):
        assert admit(settings, headers, now_s, local=True).key is not None
    for now_s, words in ((after_s + 301, "expired"), (before_s - 302, "not yet current")):
        with pytest.raises(ApiError) as caught:
            admit(settings, headers, now_s, local=True)
        assert caught.value.message.startswith(f"Signature {words}")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:4010"}, 200),
        ({"Host": "[::1]:4010"}, 200),
        ({"Host": "127.8.0.1"}, 200),
        ({"Host": "rebound.test:4010"}, 400),
        ({"Host": "127.0.0.1.rebound.test"}, 400),
        ({"Host": "localhost:1@rebound.test"}, 400),
        ({"Host": ""}, 400),
        ({"Origin": "https://page.test"}, 400),
        ({"Origin": "null"}, 400),
        ({"Sec-Fetch-Site": "cross-site"}, 400),
    ],
    ids=str,
)
def test_without_keys_what_a_web_page_could_send_is_refused(aws, headers, status):
    answer = aws.post("DescribeEventBus", **headers)
    assert (answer.status, answer.code) == (
        status,
        "AccessDeniedException" if status > 200 else None,
    )


def test_a_reload_changes_who_may_call(start_aws):
    aws = start_aws('[api]\nallowed_hosts = ["Eventd.Test"]\n')
    assert aws.post("ListRules", Host="eventd.test:80").status == 200
    aws.reload(KEYS)
    assert aws.post("ListRules").status == 400
    aws.events.put_rule(Name="mine", EventPattern='{"a": [1]}')
    (line,) = eventually(lambda: aws.log("changed through the API"))
    assert (line["operation"], line["name"], line["key"]) == ("PutRule", "mine", "admin")
    assert aws.log("API request refused")[0]["error"] == "MissingAuthenticationTokenException"
    assert ADMIN[1] not in aws.log_path.read_text()


def test_a_key_whose_secret_is_empty_opens_nothing(keyed):
    headers = CIMultiDict(keyed.signed(headers=LIST, key=("admin", "")))
    with pytest.raises(ApiError, match="AccessDenied"):
        admit(ApiSettings(keys={"admin": ApiKey(secret=Secret(""))}), headers, time.time(), True)


def test_a_listener_beyond_loopback_stays_shut_if_a_reload_removes_the_keys():
    with pytest.raises(ApiError, match="AccessDenied"):
        admit(ApiSettings(), CIMultiDict(Host="localhost"), 0, local=False)


@pytest.mark.parametrize(
    ("config", "address", "words"),
    [
        ("", "0.0.0.0:0", "[api.keys.NAME]"),
        ('[api]\ntls_cert = "no.pem"\ntls_key = "no.pem"\n', "127.0.0.1:0", "no.pem"),
    ],
)
def test_an_unsafe_listener_refuses_to_start(config, address, words):
    daemon = Aws(config, "--http", address)
    try:
        daemon.spawn()
        assert daemon.process.wait(60) == 1
        assert words in daemon.log("stopped")[0]["error"]
    finally:
        daemon.close()


def test_tls_and_a_renewed_certificate(start_aws, tmp_path):
    pem = tmp_path / "server.pem"

    def issue(name):
        authority = trustme.CA()
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        authority.cert_pem.write_to_path(tmp_path / name)

    def call(trusted):
        url = f"https://127.0.0.1:{aws.port}"
        return aws.client("events", url=url, verify=str(tmp_path / trusted)).list_rules()["Rules"]

    issue("first")
    config = f"[api]\ntls_cert = {json.dumps(str(pem))}\ntls_key = {json.dumps(str(pem))}\n{KEYS}"
    aws = start_aws(config)
    with socket.create_connection(("127.0.0.1", aws.port), 30) as plain:
        plain.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert not plain.recv(100).startswith(b"HTTP")
    pem.write_text("half written")
    aws.reload(config)
    assert call("first") == []
    issue("second")
    aws.reload(config)
    assert call("second") == []
    with pytest.raises(SSLError):
        call("first")
