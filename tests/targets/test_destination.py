import asyncio
import gzip
from urllib.parse import parse_qsl

import pytest

from eventd.config.targets import DestinationTarget
from eventd.config.values import Duration
from eventd.core.model import DELIVERED, Verdict
from eventd.core.resources import Connection, Destination
from tests.targets import support
from tests.targets.support import answer, delivery, send_one

API_KEY = {"ApiKeyAuthParameters": {"ApiKeyName": "X-Key", "ApiKeyValue": "top-secret"}}
BASIC = {"BasicAuthParameters": {"Username": "me", "Password": "pw"}}
LOOPBACK = ("127.0.0.0/8", "::1")


@pytest.fixture
def destination(sink_for):
    def make(url, auth=API_KEY, method="POST", **settings):
        kind = "BASIC" if auth is BASIC else "API_KEY"
        kind = "OAUTH_CLIENT_CREDENTIALS" if "OAuthParameters" in auth else kind
        connection = Connection(name="c", arn="c", auth_type=kind, auth=auth)
        to = Destination(name="d", arn="d", connection_arn="c", endpoint=url, method=method)
        return sink_for(DestinationTarget(destination=to, connection=connection, **settings))

    return make


def listed(values, secret=False):
    return [{"Key": key, "Value": value, "IsValueSecret": secret} for key, value in values.items()]


def with_http(detail=None, payload=None, **parameters):
    return delivery(detail, payload=payload, parameters={"HttpParameters": parameters})


def oauth(url, **http_parameters):
    return {
        "OAuthParameters": {
            "AuthorizationEndpoint": url,
            "HttpMethod": "POST",
            "ClientParameters": {"ClientID": "app", "ClientSecret": "client secret&"},
            "OAuthHttpParameters": http_parameters,
        }
    }


def grant(token, **more):
    return answer(200, {"access_token": token, **more})


def bearers(server):
    return [request.headers["Authorization"].removeprefix("Bearer ") for request in server.requests]


async def test_basic_and_api_key_credentials_are_sent(serve, destination):
    server = await serve()
    for auth in (BASIC, API_KEY):
        assert await send_one(destination(server.url, auth)) == DELIVERED
    assert server.requests[0].headers["Authorization"] == "Basic bWU6cHc="
    assert server.requests[1].headers["X-Key"] == "top-secret"


async def test_headers_are_added_and_dropped_as_on_aws(serve, destination):
    server = await serve()
    given = {"user-agent": "me", "Range": "x", "Host": "x", "Content-Length": "1", "Via": "x"}
    given |= {"content-type": "text/plain", "x-key": "other", "X-Parcel": "$.detail.code"}
    one = with_http({"code": "PX-41"}, b"{}", HeaderParameters=given)
    assert await send_one(destination(server.url), one) == DELIVERED
    assert sorted((name.lower(), text) for name, text in server.requests[0].headers.items()) == [
        ("accept", "*/*"),
        ("accept-encoding", "gzip,deflate"),
        ("content-length", "2"),
        ("content-type", "text/plain"),
        ("host", f"127.0.0.1:{server.port}"),
        ("range", "bytes=0-1048575"),
        ("user-agent", "Amazon/EventBridge/ApiDestinations"),
        ("webhook-id", "e-1"),
        ("x-eventd-event-id", "e-1"),
        ("x-key", "top-secret"),
        ("x-parcel", "PX-41"),
    ]


async def test_parameters_are_merged_and_the_connection_wins(serve, destination):
    server = await serve()
    invocation = {
        "HeaderParameters": listed({"X-Who": "$.id"}, secret=True),
        "QueryStringParameters": listed({"who": "connection"}),
        "BodyParameters": listed({"who": "connection", "id": "$.id"}),
    }
    auth = API_KEY | {"InvocationHttpParameters": invocation}
    sink = destination(f"{server.url}/*/items/*?v=1", auth)
    one = with_http(
        {"name": "a/b?c#d &é*"},
        b'{"n": 1.10, "who": "event"}',
        PathParameterValues=["$.detail.name", "7"],
        HeaderParameters={"x-who": "target"},
        QueryStringParameters={"who": "target", "q": "$.detail.name", "gone": "$.no"},
    )
    assert await send_one(sink, one) == DELIVERED
    await send_one(sink, delivery(payload=b"[1]"))
    request, not_an_object = server.requests
    name = "a%2Fb%3Fc%23d%20%26%C3%A9%2A"
    assert request.target == f"/{name}/items/7?v=1&who=connection&q={name}"
    assert request.headers.getall("X-Who") == ["$.id"]
    assert request.body == b'{"n":1.10,"who":"connection","id":"e-1"}'
    assert not_an_object.body == b"[1]"


@pytest.mark.parametrize(
    ("text", "parameters", "error"),
    [
        ("..", {"PathParameterValues": ["$.detail.a"]}, "a path parameter cannot be"),
        ("", {"PathParameterValues": ["$.detail.b"]}, "path parameter $.detail.b is missing"),
        ("x" * 20_000, {"QueryStringParameters": {"q": "$.detail.a"}}, "the URL is over the limit"),
        ("a\r\nb: c", {"HeaderParameters": {"X-A": "$.detail.a"}}, "header X-A: "),
        ("", {"HeaderParameters": {"a b": "c"}}, "'a b' is not a header name"),
    ],
    ids=["dots", "missing", "long", "line break", "name"],
)
async def test_text_that_would_change_the_request_is_refused(
    serve, destination, text, parameters, error
):
    server = await serve()
    outcome = await send_one(destination(f"{server.url}/a/*"), with_http({"a": text}, **parameters))
    assert outcome.verdict is Verdict.REFUSED
    assert outcome.error.startswith(error)
    assert server.connections == 0


async def test_an_unusable_destination_says_why(serve, destination):
    server = await serve()
    for sink, error in [
        (destination("ftp://127.0.0.1"), "the endpoint is not an HTTP URL"),
        (destination(server.url, {}), "the connection's ApiKeyName is not"),
    ]:
        outcome = await send_one(sink)
        assert outcome.verdict is Verdict.REFUSED
        assert outcome.error.startswith(error)
    assert server.connections == 0


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
async def test_a_denied_address_is_never_connected_to(serve, destination, host):
    server = await serve()
    url = f"http://{host}:{server.port}"
    for auth in (API_KEY, oauth(url)):
        outcome = await send_one(destination(url, auth, deny_networks=LOOPBACK))
        assert (outcome.verdict, outcome.code) == (Verdict.REFUSED, "NO_PERMISSIONS")
        assert "address refused" in outcome.error
    assert server.connections == 0


async def test_concurrent_sends_share_one_token(serve, destination):
    token = gzip.compress(b'{"access_token": "one", "expires_in": "3600"}')
    issuer, server = await serve(answer(200, token, {"Content-Encoding": "gzip"})), await serve()
    auth = oauth(
        f"{issuer.url}/token",
        BodyParameters=listed({"scope": "a b"}),
        QueryStringParameters=listed({"v": "2"}),
        HeaderParameters=listed({"X-Tenant": "t"}),
    )
    sink = destination(server.url, auth)
    assert await asyncio.gather(*(send_one(sink) for _ in range(8))) == [DELIVERED] * 8
    await send_one(sink)
    assert bearers(server) == ["one"] * 9
    (request,) = issuer.requests
    assert (request.target, request.headers["X-Tenant"]) == ("/token?v=2", "t")
    assert dict(parse_qsl(request.body.decode())) == {
        "grant_type": "client_credentials",
        "client_id": "app",
        "client_secret": "client secret&",
        "scope": "a b",
    }


async def test_a_token_is_renewed_near_its_end_and_after_401_or_407_only(serve, destination):
    issuer = await serve(
        grant("brief", expires_in=0), grant("a", expires_in=60), grant("b"), grant("c")
    )
    server = await serve(*map(answer, (200, 403, 401, 407, 200)))
    sink = destination(server.url, oauth(issuer.url))
    for _ in range(6):
        await send_one(sink)
    assert bearers(server) == ["brief", "a", "a", "b", "c", "c"]


@pytest.mark.parametrize(
    ("respond", "error"),
    [
        (answer(404, b"not here"), "404: not here"),
        (answer(200, b"<html>"), "the answer holds no usable access_token"),
        (grant("a\r\nb"), "the answer holds no usable access_token"),
        (support.flood(200), "the answer holds no usable access_token"),
        (support.hang, "timed out after 3s"),
    ],
)
async def test_a_failed_fetch_is_shared_and_retried(serve, destination, respond, error):
    issuer, server = await serve(respond, grant("a")), await serve()
    sink = destination(server.url, oauth(issuer.url), timeout_ms=Duration(3000))
    outcomes = await asyncio.gather(*(send_one(sink) for _ in range(4)))
    assert {(o.verdict, o.error) for o in outcomes} == {(Verdict.RETRY, f"no OAuth token: {error}")}
    assert await send_one(sink) == DELIVERED


async def basic_only(request, writer):
    is_good = request.headers.get("Authorization") == "Basic YXBwOmNsaWVudCtzZWNyZXQlMjY="
    is_good = is_good and b"client_secret" not in request.body
    writer.write(grant("a", expires_in=0) if is_good else answer(401, b"invalid_client"))


async def test_a_token_server_that_takes_only_basic_is_asked_that_way_from_then_on(
    serve, destination
):
    issuer, server = await serve(basic_only), await serve()
    sink = destination(server.url, oauth(issuer.url))
    assert [await send_one(sink) for _ in range(3)] == [DELIVERED] * 3
    assert ["Authorization" in r.headers for r in issuer.requests] == [False, True, True, True]


async def test_a_basic_header_of_ones_own_keeps_the_secret_out_of_the_body(serve, destination):
    issuer, server = await serve(grant("a")), await serve()
    auth = oauth(issuer.url, HeaderParameters=listed({"Authorization": "Basic bWU6cHc="}))
    assert await send_one(destination(server.url, auth)) == DELIVERED
    (request,) = issuer.requests
    assert request.headers["Authorization"] == "Basic bWU6cHc="
    assert request.body == b"grant_type=client_credentials"


async def test_a_server_that_wants_the_body_besides_a_basic_header_gets_it(serve, destination):
    issuer, server = await serve(answer(422, b"client_id is required"), grant("a")), await serve()
    auth = oauth(issuer.url, HeaderParameters=listed({"Authorization": "Basic bWU6cHc="}))
    assert await send_one(destination(server.url, auth)) == DELIVERED
    assert b"client_id=" in issuer.requests[1].body


async def test_credentials_refused_both_ways_give_the_first_refusal(serve, destination):
    issuer = await serve(answer(400, b"invalid_scope"), answer(401, b"no"))
    outcome = await send_one(destination((await serve()).url, oauth(issuer.url)))
    assert (outcome.verdict, outcome.error) == (Verdict.RETRY, "no OAuth token: 400: invalid_scope")


@pytest.mark.parametrize("status", [408, 421, 425])
async def test_a_destination_retries_only_what_aws_does(serve, destination, status):
    server = await serve(answer(status))
    assert (await send_one(destination(server.url, BASIC))).verdict is Verdict.REFUSED


async def test_echoed_credentials_are_hidden(serve, destination):
    issuer, server = await serve(support.echo, grant("secret-token")), await serve(support.echo)
    with_token = destination(server.url, oauth(issuer.url))
    for sink in (with_token, with_token, destination(server.url), destination(server.url, BASIC)):
        error = (await send_one(sink)).error
        assert "***" in error
        assert "secret" not in error.replace("client_secret=", "")
        assert "bWU6cHc" not in error


async def test_the_answer_to_a_head_has_a_length_but_no_body(serve, destination):
    server = await serve(b"HTTP/1.1 200 \r\nContent-Length: 9\r\n\r\n")
    sink = destination(server.url, method="HEAD")
    assert [await send_one(sink) for _ in range(2)] == [DELIVERED, DELIVERED]
    assert server.connections == 1
