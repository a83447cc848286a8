import asyncio
import base64
import gzip
import json
import ssl
import tracemalloc
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from standardwebhooks import Webhook, WebhookVerificationError

from eventd.config.targets import HttpTarget
from eventd.config.values import Converter, Secret
from eventd.core.model import DELIVERED, Outcome, Verdict
from eventd.targets.http_answers import retry_after_ms
from eventd.targets.http_exchange import PIECE_BYTES
from tests.targets import support
from tests.targets.support import answer, delivery, send, send_one

KEYS = ["whsec_" + base64.b64encode(bytes([n]) * 32).decode() for n in range(3)]

DAY = timedelta(days=1)


@pytest.fixture
def http(sink_for):
    return lambda url, **table: sink_for(Converter().convert({"url": url} | table, HttpTarget, "t"))


async def test_events_share_one_connection_and_arrive_as_they_are(serve, http):
    server = await serve(answer(200, b"thanks", {"Set-Cookie": "a=b"}), answer(204))
    sink = http(f"http://localhost:{server.port}/a%2fb?sig=x%2By", method="PUT")
    for _ in range(3):
        assert await send_one(sink, delivery(payload=b'{"n":1.10}')) == DELIVERED
    last = server.requests[-1]
    assert (last.method, last.target, last.body) == ("PUT", "/a%2fb?sig=x%2By", b'{"n":1.10}')
    assert last.headers["webhook-id"] == last.headers["X-Eventd-Event-Id"] == "e-1"
    assert last.headers["Content-Type"] == "application/json"
    assert "Cookie" not in last.headers
    assert server.connections == 1


@pytest.mark.parametrize(
    ("statuses", "verdict"),
    [
        ((200, 201, 202, 299), Verdict.DELIVERED),
        ((401, 407, 408, 409, 421, 425, 429, 500, 503, 599), Verdict.RETRY),
        ((101, 301, 307, 400, 403, 404, 410, 413, 422), Verdict.REFUSED),
    ],
)
async def test_statuses_are_classified(serve, http, statuses, verdict):
    for status in statuses:
        server = await serve(answer(status))
        assert (await send_one(http(server.url))).verdict is verdict, status


async def test_a_413_is_retried_only_when_it_says_when(serve, http):
    server = await serve(answer(413, b"later", {"Retry-After": 5}))
    assert await send_one(http(server.url)) == Outcome(
        Verdict.RETRY, "413: later", "INVALID_PARAMETER", 5000
    )


@pytest.mark.parametrize(
    ("headers", "verdict"),
    [
        ({"Set-Cookie": "x" * 30_000}, Verdict.DELIVERED),
        ({f"X-{n}": n for n in range(500)}, Verdict.DELIVERED),
        ({"Set-Cookie": "x" * 40_000}, Verdict.RETRY),
        ({f"X-{n}": n for n in range(600)}, Verdict.RETRY),
    ],
    ids=["long", "many", "too long", "too many"],
)
async def test_an_answers_headers_may_be_large_up_to_a_limit(serve, http, headers, verdict):
    server = await serve(answer(200, b"", headers))
    assert (await send_one(http(server.url))).verdict is verdict


async def test_a_plain_authority_is_trusted_even_where_python_is_strict(
    serve, http, tmp_path, monkeypatch
):
    def strict_by_default(**options):
        context = usual(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=plain")
    certificate = (  # With no key usage, as `openssl req -x509` makes one.
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - DAY, now + DAY)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    authority = trustme.CA.from_pem(
        certificate.public_bytes(Encoding.PEM),
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    )
    authority.cert_pem.write_to_path(ca_file := str(tmp_path / "ca.pem"))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    server, usual = await serve(tls=tls), ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", strict_by_default)
    assert await send_one(http(server.url, ca_file=ca_file)) == DELIVERED


async def test_an_error_gives_the_status_then_the_body_on_one_line(serve, http):
    server = await serve(answer(503, b"busy\r\n\x1bnow", {"Retry-After": 90}), answer(400, b"no"))
    sink = http(server.url)
    assert await send_one(sink) == Outcome(Verdict.RETRY, "503: busy now", "UNKNOWN", 90_000)
    assert await send_one(sink) == Outcome(Verdict.REFUSED, "400: no", "INVALID_PARAMETER")


async def test_a_negative_retry_after_ends_the_retries(serve, http):
    server = await serve(answer(503, headers={"Retry-After": -1}))
    assert (await send_one(http(server.url))).verdict is Verdict.REFUSED


@pytest.mark.parametrize(
    ("value", "wait_ms"),
    [
        ("0", 0),
        ("1.5", 1500),
        ("-5", None),
        ("9" * 5000, 86_400_000),
        ("Thu, 01 Jan 1970 00:20:00 GMT", 200_000),
        ("Thu Jan  1 00:20:00 1970", 200_000),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        ("Fri, 31 Dec 9999 23:59:59 GMT", 86_400_000),
        ("Fri, 31 Dec 99999999999999999999 23:59:59 GMT", 0),
        ("nan", 0),
        ("soon", 0),
    ],
    ids=lambda value: str(value)[:30],
)
def test_retry_after_is_read_in_every_form(value, wait_ms):
    assert retry_after_ms(value, now_s=1000) == wait_ms


async def test_neither_redirects_nor_proxies_are_followed(serve, http, monkeypatch):
    elsewhere = await serve()
    monkeypatch.setenv("http_proxy", elsewhere.url)
    monkeypatch.setenv("no_proxy", "")
    server = await serve(answer(307, headers={"Location": elsewhere.url}))
    assert (await send_one(http(server.url))).error == "307: redirects are not followed"
    assert elsewhere.connections == 0


async def test_header_paths_read_the_original_event(serve, http):
    server = await serve()
    headers = {"X-Parcel": "$.detail.code", "X-N": "$.detail.n", "X-Gone": "$.no", "X-Cost": "$5"}
    sink = http(server.url, headers=headers | {"content-type": "text/plain"})
    await send_one(sink, delivery({"code": "PX-41 é", "n": [1]}, payload=b"{}"))
    (request,) = server.requests
    assert [request.headers.get(name) for name in headers] == ["PX-41 é", "[1]", None, "$5"]
    assert request.headers.getall("Content-Type") == ["text/plain"]
    assert request.body == b"{}"


async def test_a_secret_from_elsewhere_is_never_a_path(serve, sink_for):
    server = await serve()
    headers = {"X-Key": Secret("$.id", in_place=False)}
    await send_one(sink_for(HttpTarget(url=Secret(server.url), headers=headers)))
    assert server.requests[0].headers["X-Key"] == "$.id"


@pytest.mark.parametrize("text", ["a\r\nX-Admin: yes", "a\nb", "a\0", "x" * 8001], ids=len)
async def test_event_text_that_cannot_be_a_header_is_refused(serve, http, text):
    server = await serve()
    outcome = await send_one(http(server.url, headers={"X-A": "$.detail.a"}), delivery({"a": text}))
    assert outcome.verdict is Verdict.REFUSED
    assert outcome.error.startswith("header X-A: ")
    assert server.connections == 0


@pytest.mark.parametrize("event_id", ["plain", "a.b", "a%2Eb", " é\r\nX-Admin: yes\0"])
async def test_any_id_travels_and_each_signing_secret_verifies(serve, http, event_id):
    server = await serve()
    sink = http(server.url, signing_secret=f"{KEYS[0]} {KEYS[1]}")
    assert await send_one(sink, delivery(event_id=event_id)) == DELIVERED
    (request,) = server.requests
    headers = dict(request.headers)
    assert unquote(headers["webhook-id"]) == unquote(headers["X-Eventd-Event-Id"]) == event_id
    assert "." not in headers["webhook-id"]
    for key in KEYS[:2]:
        assert Webhook(key).verify(request.body, headers)["id"] == event_id
    with pytest.raises(WebhookVerificationError):
        Webhook(KEYS[2]).verify(request.body, headers)


async def test_a_batch_is_one_signed_array_whose_id_repeats_only_with_it(serve, http):
    server = await serve(answer(503), answer())
    sink = http(server.url, batch_size=10, signing_secret=KEYS[0])
    payloads = [b'{"a":\n1}', b'"x"\n"y"', b"1,2", b"", b"1e999"]
    batch = [delivery(payload=payload) for payload in payloads]
    assert sink.batch_count == 10
    assert [outcome.verdict for outcome in await sink.send(batch)] == [Verdict.RETRY] * 5
    assert await send(sink, batch) == [DELIVERED] * 5
    await sink.send(batch[:1])
    first, again, other = server.requests
    items = Webhook(KEYS[0]).verify(first.body, dict(first.headers))
    assert items == [{"a": 1}, '"x"\n"y"', "1,2", "", float("inf")]
    assert first.headers["webhook-id"] == again.headers["webhook-id"] != other.headers["webhook-id"]
    assert json.loads(other.body) == [{"a": 1}]


async def test_tls_is_verified_against_the_given_authority(serve, http, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file := str(tmp_path / "ca.pem"))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    server = await serve(tls=tls)
    assert await send_one(http(server.url, ca_file=ca_file)) == DELIVERED
    for sink in (http(server.url), http(f"https://localhost:{server.port}", ca_file=ca_file)):
        outcome = await send_one(sink)
        assert outcome.verdict is Verdict.RETRY
        assert outcome.error.startswith("TLS certificate refused: ")
    late = http(server.url, ca_file=ca_file)
    (tmp_path / "ca.pem").unlink()
    assert (await send_one(late)).error == "cannot read ca_file"
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("respond", "error"),
    [
        (support.hang, "timed out after 3s"),
        (support.without_end(b"HTTP/1.1 200 OK\r\nX: ", b"z", 0.01), "timed out after 3s"),
        (support.without_end(b"", b"HTTP/1.1 102 \r\n\r\n", 0.01), "timed out after 3s"),
        (support.without_end(b"HTTP/1.1 200 OK\r\n", b"X: z\r\n" * 999, 0), "the answer is not"),
        (support.reset, "connection reset by peer"),
        (support.hang_up, "connection closed before an answer"),
        (b"SSH-2.0\r\n\r\n", "the answer is not valid HTTP"),
        (support.trickle(500), "500: z"),
        (support.flood(500), "500: z"),
    ],
)
async def test_a_bad_neighbour_costs_one_retry(serve, http, respond, error):
    server = await serve(respond, answer())
    sink = http(server.url, timeout="3s")
    outcome = await send_one(sink)
    assert outcome.verdict is Verdict.RETRY
    assert outcome.error.startswith(error)
    assert len(outcome.error) <= 500
    assert await send_one(sink) == DELIVERED


@pytest.mark.parametrize("respond", [support.trickle(200), support.flood(200)])
async def test_a_success_whose_body_never_ends_is_a_delivery(serve, http, respond):
    server = await serve(respond)
    assert await send_one(http(server.url, timeout="3s")) == DELIVERED


async def test_bodies_of_any_size_share_a_connection(serve, http):
    server = await serve(answer(), answer(200, b"thanks"), answer(204))
    sink = http(server.url)
    bodies = [b"", bytes(PIECE_BYTES), bytes(9 * PIECE_BYTES + 1), b"{}"]
    for body in bodies:
        assert await send_one(sink, delivery(payload=body)) == DELIVERED
    assert [request.body for request in server.requests] == bodies
    assert server.connections == 1


async def test_a_request_has_none_of_the_headers_of_the_one_before(serve, http):
    server = await serve()
    sink = http(server.url, headers={"X-Order": "$.detail.order", "host": "shop.example"})
    for detail in {"order": "7"}, {}:
        await send_one(sink, delivery(detail))
    assert [each.headers.get("X-Order") for each in server.requests] == ["7", None]
    assert server.requests[1].headers.getall("Host") == ["shop.example"]


@pytest.mark.parametrize(
    ("first", "error", "connections"),
    [
        (b"HTTP/1.1 100 \r\n\r\nHTTP/1.1 103 \r\n\r\n" + answer(500), "500", 1),
        (answer(500) + answer(200), "500", 2),
        (b"HTTP/1.1 101 \r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n", "101", 2),
        (answer(500, headers={"Connection": "close"}), "500", 2),
        (answer(500, b" " * 100_000)[:-1], "500", 2),
    ],
    ids=["interim", "surplus", "upgrade", "close", "unfinished"],
)
async def test_one_requests_answer_is_never_taken_for_the_next(
    serve, http, first, error, connections
):
    server = await serve(first, answer(404))
    sink = http(server.url)
    assert [(await send_one(sink)).error for _ in range(2)] == [error, "404"]
    assert server.connections == connections


async def test_a_kept_connection_closed_by_the_peer_is_one_attempt_to_retry(serve, http):
    server = await serve(answer(), support.hang_up, answer())
    sink = http(server.url, method="PUT")
    verdicts = [(await send_one(sink)).verdict for _ in range(3)]
    assert verdicts == [Verdict.DELIVERED, Verdict.RETRY, Verdict.DELIVERED]
    assert len(server.requests) == 3


async def test_a_compressed_answer_is_inflated_only_so_far(serve, http):
    bomb = gzip.compress(b"z" * 40_000_000)
    server = await serve(answer(500, bomb, {"Content-Encoding": "gzip"}))
    sink = http(server.url)
    tracemalloc.start()
    outcome = await send_one(sink)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outcome.error.startswith("500: zzz")
    assert peak_bytes < 4_000_000


async def test_a_refused_connection_is_said_plainly(http, refusing_url):
    outcome = await send_one(http(f"{refusing_url}/token?key=secret"))
    assert outcome == Outcome(Verdict.RETRY, "connection refused", "CONNECTION_FAILURE")


async def test_secrets_that_the_server_echoes_are_hidden(serve, http):
    server = await serve(support.echo, answer(404, b'"\\/T0\\/hook-token" bearer-token pw'))
    url = f"http://me:pw@127.0.0.1:{server.port}/T0/hook-token?key=query-token"
    sink = http(url, headers={"X-Key": "Bearer bearer-token"})
    errors = (await send_one(sink)).error + (await send_one(sink)).error
    assert server.requests[0].headers["Authorization"] == "Basic bWU6cHc="
    assert errors.startswith("500: *** ")
    for secret in ("token", "/T0", "pw", "bWU6cHc"):
        assert secret not in errors


async def test_a_secret_cut_off_by_the_read_limit_is_hidden(serve, http):
    server = await serve(answer(500, b" " * 4086 + b"top-secret-value"))
    outcome = await send_one(http(server.url, headers={"X-Key": "top-secret-value"}))
    assert outcome.error == "500: ***"


async def test_a_cancelled_send_leaves_the_sink_usable(serve, http):
    server = await serve(support.hang, answer())
    sink = http(server.url)
    sending = asyncio.create_task(send_one(sink))
    await support.until(lambda: server.requests)
    sending.cancel()
    with pytest.raises(asyncio.CancelledError):
        await sending
    assert await send_one(sink) == DELIVERED
