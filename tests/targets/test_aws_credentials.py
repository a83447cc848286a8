"""Keys that are rotated or cannot be had, and targets' roles."""

import asyncio
import json
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs

import pytest

from eventd.core.model import DELIVERED, Verdict
from eventd.targets import aws_access
from eventd.targets.aws import forget_credentials
from tests.targets import kinds
from tests.targets.support import answer, delivery, send_one

ASSUMING = kinds.KEYS | {"assume_roles": True}
ROLE = "arn:aws:iam::999999999999:role/"


@pytest.fixture(autouse=True)
def _afresh():
    forget_credentials()


@pytest.fixture
def write_key(tmp_path, monkeypatch):
    path = tmp_path / "credentials"
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(path))
    return lambda key: path.write_text(
        f"[p]\naws_access_key_id = {key}\naws_secret_access_key = secret-of-{key}\n"
    )


def signers(server):
    return [re.search("Credential=([^/]+)", r.headers["Authorization"])[1] for r in server.requests]


def rejected(code="UnrecognizedClientException"):
    return answer(403, {"__type": code, "message": "no"})


def sts_error(status, code):
    error = f"<Error><Code>{code}</Code><Message>not now</Message></Error>"
    return answer(status, f"<ErrorResponse>{error}</ErrorResponse>".encode())


def granted(key, lasts_s=3600, action="AssumeRole"):
    ends = (datetime.now(UTC) + timedelta(seconds=lasts_s)).isoformat()
    keys = (
        f"<Credentials><AccessKeyId>{key}</AccessKeyId><SecretAccessKey>role-secret"
        f"</SecretAccessKey><SessionToken>role-token</SessionToken><Expiration>{ends}</Expiration>"
        "</Credentials>"
    )
    body = f"<{action}Response><{action}Result>{keys}</{action}Result></{action}Response>"
    return answer(200, body.encode())


def as_role(name):
    return delivery(payload=name.encode(), parameters={"RoleArn": ROLE + name})


async def grant_or_take(request, writer):
    """STS, which names each role's key after it and refuses `barred`, and SQS."""
    if "X-Amz-Target" in request.headers:
        sent = [{"Id": entry["Id"]} for entry in json.loads(request.body)["Entries"]]
        writer.write(answer(200, {"Successful": sent}))
    else:
        name = parse_qs(request.body.decode())["RoleArn"][0].removeprefix(ROLE)
        writer.write(sts_error(403, "AccessDenied") if name == "barred" else granted(name))


@pytest.mark.parametrize("code", ["ExpiredTokenException", "InvalidAccessKeyId", "AuthFailure"])
async def test_a_rejected_key_is_replaced_within_the_attempt(serve, sink_for, write_key, code):
    server = await serve(kinds.WELCOME, rejected(code), kinds.WELCOME)
    sink = sink_for(kinds.aws(server.url, keys={"profile": "p"}))
    for key in ("old", "new", "unasked"):
        write_key(key)
        assert await send_one(sink) == DELIVERED
    assert signers(server) == ["old", "old", "new", "new"]


async def test_a_key_that_stays_bad_is_tried_once_an_attempt(serve, sink_for, write_key):
    server = await serve(rejected())
    sink = sink_for(kinds.aws(server.url, keys={"profile": "p"}))
    write_key("old")
    for _ in range(2):
        assert (await send_one(sink)).verdict is Verdict.RETRY
    assert signers(server) == ["old", "old"]


async def test_keys_from_a_profile_are_hidden_in_errors(serve, sink_for, write_key):
    server = await serve(answer(400, {"__type": "Odd", "message": "got secret-of-old"}))
    write_key("old")
    outcome = await send_one(sink_for(kinds.aws(server.url, keys={"profile": "p"})))
    assert outcome.error == "Odd: got ***"


@pytest.mark.parametrize(
    ("token", "refusal", "words"),
    [
        ("a-token", sts_error(400, "IDPCommunicationError"), "IDPCommunicationError"),
        ("a-token", sts_error(400, "InvalidIdentityToken"), "InvalidIdentityToken"),
        ("a-token", sts_error(403, "AccessDenied"), "AccessDenied: not now"),
        ("a-token", answer(200, b"<html>"), ""),
        ("a", None, "WebIdentityToken"),
        (None, None, "token: no such file"),
    ],
    ids=["provider", "token", "denied", "page", "truncated", "missing"],
)
async def test_a_failure_to_get_credentials_is_retried(
    serve, sink_for, tmp_path, monkeypatch, token, refusal, words
):
    grant = granted("web", action="AssumeRoleWithWebIdentity")
    sts, server = await serve(*filter(None, [refusal, grant])), await serve(kinds.WELCOME)
    token_file, config = tmp_path / "token", tmp_path / "config"
    config.write_text(f"[profile p]\nrole_arn = {ROLE}w\nweb_identity_token_file = {token_file}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    monkeypatch.setenv("AWS_ENDPOINT_URL", sts.url)
    if token:
        token_file.write_text(token)
    sink = sink_for(kinds.aws(server.url, keys={"profile": "p"}))

    outcome = await send_one(sink)
    assert outcome.verdict is Verdict.RETRY
    assert outcome.error.startswith("no AWS credentials: ")
    assert words in outcome.error
    token_file.write_text("a-token")
    assert await send_one(sink) == DELIVERED
    assert signers(server) == ["web"]


async def test_a_role_is_not_assumed_unless_asked(serve, sink_for):
    server = await serve(kinds.WELCOME)
    assert await send_one(sink_for(kinds.aws(server.url)), as_role("a")) == DELIVERED
    assert signers(server) == ["testing"]


async def test_each_event_of_a_batch_is_sent_as_its_own_role(serve, sink_for):
    server = await serve(grant_or_take)
    sink = sink_for(kinds.aws(server.url, keys=ASSUMING, service="sqs", resource="q"))
    batch = [as_role("a"), as_role("barred"), delivery(payload=b"own"), as_role("b"), as_role("a")]
    first, barred, *rest = await sink.send(batch)
    assert [first, *rest] == [DELIVERED] * 4
    assert (barred.verdict, barred.code) == (Verdict.RETRY, "NO_PERMISSIONS")
    assert barred.error == f"cannot assume {ROLE}barred: AccessDenied: not now"
    sent = {
        key: [entry["MessageBody"] for entry in json.loads(request.body)["Entries"]]
        for key, request in zip(signers(server), server.requests, strict=True)
        if "X-Amz-Target" in request.headers
    }
    assert sent == {"a": ["a", "a"], "testing": ["own"], "b": ["b"]}
    assert server.requests[-1].headers["X-Amz-Security-Token"] == "role-token"


async def test_a_roles_keys_are_renewed_near_their_end_and_when_rejected(serve, sink_for):
    server = await serve(
        *(granted("brief", 200), kinds.WELCOME),
        *(granted("long"), kinds.WELCOME),
        *(rejected("ExpiredTokenException"), granted("last"), kinds.WELCOME),
    )
    sink = sink_for(kinds.aws(server.url, keys=ASSUMING))
    for _ in range(3):
        assert await send_one(sink, as_role("a")) == DELIVERED
    assert signers(server) == ["testing", "brief", "testing", "long", "long", "testing", "last"]


async def test_a_rotated_key_is_found_when_sts_rejects_the_old_one(serve, sink_for, write_key):
    server = await serve(
        kinds.WELCOME, sts_error(403, "InvalidClientTokenId"), granted("a"), kinds.WELCOME
    )
    sink = sink_for(kinds.aws(server.url, keys={"profile": "p", "assume_roles": True}))
    for key, one in (("old", delivery()), ("new", as_role("a"))):
        write_key(key)
        assert await send_one(sink, one) == DELIVERED
    assert signers(server) == ["old", "old", "new", "a"]


async def test_targets_share_a_role_and_only_so_many_are_kept(serve, sink_for, monkeypatch):
    monkeypatch.setattr(aws_access, "MAX_ROLES", 2)
    server = await serve(grant_or_take)
    target = kinds.aws(server.url, keys=ASSUMING, service="sqs", resource="q")
    sinks = [sink_for(target) for _ in range(4)]
    for name, assumed in (("a", 1), ("b", 2), ("a", 2), ("c", 3), ("a", 3), ("b", 4)):
        outcomes = await asyncio.gather(*(send_one(sink, as_role(name)) for sink in sinks))
        assert outcomes == [DELIVERED] * 4
        assert signers(server).count("testing") == assumed
