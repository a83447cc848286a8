"""Wire formats, the models' constraints, and limits on bodies, headers and connections."""

import asyncio
import itertools
import json
import re
import socket
from contextlib import asynccontextmanager

import pytest

from eventd.api import bodies, http_server
from eventd.api.aws import events, front, scheduler
from eventd.api.aws.shapes import Model, compile_pattern
from eventd.api.http_listener import HttpListener
from eventd.config.load import Config
from eventd.config.values import Address
from eventd.daemon.engine import run_engine
from eventd.runtime.budgets import Descriptors
from tests.aws.support import entry, refused

HEAD = b"POST / HTTP/1.1\r\nHost: localhost\r\nX-Amz-Target: AWSEvents.ListRules\r\n"
UNSUPPORTED = "UnsupportedOperationException"


def test_the_shapes_of_answers_and_errors(aws):
    answer = aws.post("ListRules", b'{"NamePrefix": "none", "Limit": null, "Unknown": 1}')
    assert answer.body == b'{"Rules":[]}'
    assert answer.headers["Content-Type"] == "application/x-amz-json-1.1"
    assert len(answer.headers["x-amzn-RequestId"]) == 36
    assert json.loads(aws.post("DescribeRule", b'{"Name": "none"}').body) == {
        "__type": "ResourceNotFoundException",
        "message": "Rule none does not exist on EventBus default.",
    }

    answer = aws.http("GET", "/schedules?NamePrefix=none")
    assert json.loads(answer.body) == {"NextToken": None, "Schedules": []}
    answer = aws.http("GET", "/schedules/none")
    assert (answer.status, answer.code) == (404, "ResourceNotFoundException")
    assert json.loads(answer.body) == {"Message": "Schedule none does not exist."}


def test_every_breach_of_the_model_is_listed(aws):
    with refused(
        "ValidationException",
        "3 validation errors detected: Value 'a b' at 'name' failed to satisfy constraint: "
        "Member must satisfy regular expression pattern: [\\.\\-_A-Za-z0-9]+; "
        "Value 'ON' at 'state' failed to satisfy constraint: Member must satisfy enum value set: "
        "[ENABLED, DISABLED, ENABLED_WITH_ALL_CLOUDTRAIL_MANAGEMENT_EVENTS]; "
        "Value null at 'tags.1.member.value' failed to satisfy constraint: Member must not be null",
    ):
        aws.events.put_rule(Name="a b", State="ON", Tags=[{"Key": "k"}])
    with refused("ValidationException", "less than or equal to 100"):
        aws.scheduler.list_schedules(MaxResults=101)


@pytest.mark.parametrize(
    "body",
    [b"{", b"[]", b"\xff", b'{"Limit": "1"}', b'{"Limit": true}', b'{"NamePrefix": "\\ud800"}'],
)
def test_a_body_that_cannot_be_read(aws, body):
    assert aws.post("ListRules", body).code == "SerializationException"


def test_what_is_not_supported_says_so(aws):
    others = Model("events").operations.keys() - events.OPERATIONS.keys()
    assert {"CreateEndpoint", "PutPartnerEvents"} <= others
    assert all(
        any(word in name for word in ("Partner", "EventSource", "Endpoint")) for name in others
    )
    assert {aws.post(name).code for name in others} == {UNSUPPORTED}
    assert Model("scheduler").operations.keys() == scheduler.OPERATIONS.keys()
    with refused(UNSUPPORTED, "not supported"):
        aws.events.list_endpoints()
    with refused(UNSUPPORTED, "partner"):
        aws.events.create_event_bus(Name="aws.partner/a/b", EventSourceName="aws.partner/a/b")
    global_call = json.dumps({"Entries": [entry()], "EndpointId": "abc.def"})
    assert aws.post("PutEvents", global_call).code == UNSUPPORTED

    with refused("UnknownOperationException", "ListTables is not supported"):
        aws.client("dynamodb").list_tables()
    with refused("InvalidAction", "GetSessionToken is not supported"):
        aws.client("sts").get_session_token()
    assert aws.http("PATCH", "/schedules/a").status == 404


@pytest.mark.parametrize("service", ["events", "scheduler"])
def test_no_pattern_in_the_models_backtracks_without_end(service):
    """One that did would run into the test's timeout."""
    for shape in Model(service).shapes.values():
        if "pattern" in shape:
            pattern = compile_pattern(shape["pattern"])
            for run in ("a", " ", "a ", "a-", "\t ", "%41", "/a", ".a", "[1]"):
                for start in ("", "$", "arn:aws:events:a::"):
                    pattern.fullmatch(start + run * 200 + "\0\n:")


def test_the_rewritten_pattern_for_header_values_means_the_same():
    java = Model("events").shapes["AuthHeaderParameters"]["pattern"]
    texts = ["".join(t) for n in range(6) for t in itertools.product("a \t:\n", repeat=n)]
    assert compile_pattern(java).pattern != java
    assert list(filter(compile_pattern(java).fullmatch, texts)) == [
        text for text in texts if re.fullmatch(java, text)
    ]


def exchange(aws, data):
    with socket.create_connection(("127.0.0.1", aws.port), 30) as connection:
        connection.sendall(data)
        return connection.recv(65_536)


def test_bodies_and_headers_have_limits(aws):
    assert aws.post("ListRules", b"{}".ljust(front.MAX_BODY_BYTES)).status == 200
    assert b" 413 " in exchange(aws, HEAD + b"Content-Length: 4194305\r\n\r\n")
    assert aws.post("ListRules", iter([b" " * 2**20] * 5)).status == 413  # Chunked.
    assert b" 400 " in exchange(aws, HEAD + b"X-Long: " + b"my-token" * 1100 + b"\r\n\r\n")
    assert b" 400 " in exchange(aws, HEAD + b"X-Many: 1\r\n" * 70 + b"\r\n")
    waiting = HEAD + b"Content-Length: 2\r\nExpect: 100-continue\r\n\r\n"
    assert exchange(aws, waiting) == b"HTTP/1.1 100 Continue\r\n\r\n"
    assert "my-token" not in aws.log_path.read_text()


@pytest.fixture
def serving(tmp_path, monkeypatch):
    """The listener in this process, so that its limits can be brought within a test's reach."""

    @asynccontextmanager
    async def serve(module, **limits):
        for name, value in limits.items():
            monkeypatch.setattr(module, name, value)
        writers = []

        async def connect(data=b""):
            reader, writer = await asyncio.open_connection(*address.split(":"))
            writers.append(writer)
            writer.write(data)
            return reader, writer

        async with (
            run_engine(tmp_path, Config(), Descriptors(1024)) as engine,
            HttpListener(None).serve(Address("127.0.0.1", 0), engine.services) as address,
        ):
            yield connect
            for writer in writers:
                writer.close()

    return serve


async def first_line(connect, data):
    reader, writer = await connect(data)
    try:
        return await reader.readline()
    except ConnectionResetError:
        return b""
    finally:
        writer.close()


async def test_silent_unfinished_and_idle_connections_are_closed(serving):
    async with serving(http_server, IDLE_TIMEOUT_S=1) as connect:
        readers = [(await connect(data))[0] for data in (b"", HEAD, HEAD + b"\r\n")]
        assert [(await reader.read())[:12] for reader in readers] == [b"", b"", b"HTTP/1.1 200"]


async def test_a_body_that_stalls_is_given_up_on(serving):
    async with serving(bodies, BODY_TIMEOUT_S=0.1) as connect:
        assert b" 408 " in await first_line(connect, HEAD + b"Content-Length: 2\r\n\r\n{")


async def test_past_the_limit_the_longest_idle_connection_makes_way(serving):
    async with serving(http_server, http_connections=lambda descriptors: 2) as connect:
        (busy, to_busy), (idle, _) = await connect(b""), await connect(HEAD + b"\r\n")
        assert b" 200 " in await idle.readline()
        to_busy.write(HEAD + b"\r\n")
        assert b" 200 " in await busy.readline()
        assert b" 200 " in await first_line(connect, HEAD + b"\r\n")
        await idle.read()  # To its end.
        to_busy.write(HEAD + b"\r\n")
        await busy.readuntil(b"HTTP/1.1 200 ")


async def test_bodies_in_progress_share_one_limit_and_give_their_share_back(serving):
    whole = HEAD + b"Content-Length: 600\r\n\r\n" + b"{}".ljust(600)
    async with serving(front, MAX_HELD_BYTES=1000) as connect:
        for _ in range(3):
            assert b" 200 " in await first_line(connect, whole)
        _, stalled = await connect(whole[:-1])
        while b" 400 " not in await first_line(connect, whole):
            await asyncio.sleep(0.01)
        stalled.close()
        while b" 200 " not in await first_line(connect, whole):
            await asyncio.sleep(0.01)
