"""The listener under forged, slow and excessive requests, and as its settings change."""

import http.client
import json
import signal
import socket
import ssl
from contextlib import ExitStack, closing, suppress
from functools import partial
from select import select

import pytest
import trustme

from eventd.api import webhooks
from eventd.api.connections import Connections
from eventd.client.control import CommandFailed
from eventd.config.values import parse_address
from eventd.runtime.log import LINES_PER_WINDOW
from tests.support.daemon import event, eventually, routed_to
from tests.support.resource_limits import ulimit
from tests.webhooks import senders
from tests.webhooks.senders import LISTEN, SECRET, post, source

GITHUB = source("github", "github")
FORGED = "POST /in/github HTTP/1.1\r\nHost: x\r\nX-Hub-Signature-256: sha256=00\r\n"


def connect(daemon):
    return socket.create_connection(parse_address(daemon.ready["webhooks"]), 60)


def push(daemon, key, body=b"{}", secret=SECRET):
    return post(daemon, "github", body, senders.github(body, key, secret))


def is_closed(connection):
    with suppress(ConnectionError):
        return connection.recv(1) == b""
    return True


def test_a_forged_flood_stores_nothing_and_takes_nothing_from_others(start):
    daemon = start(LISTEN + source("github", "github", rate=0.001))
    used_bytes, count = daemon.status()["storage"]["used_bytes"], 1_500
    with connect(daemon) as connection, connection.makefile("rb") as answers:
        last = f"{FORGED}Connection: close\r\n\r\n"
        connection.sendall((f"{FORGED}Content-Length: 2\r\n\r\n{{}}" * (count - 1) + last).encode())
        assert answers.read().count(b"HTTP/1.1 401 ") == count
    status = daemon.status()
    assert (status["accepted"], status["storage"]["used_bytes"]) == (0, used_bytes)
    assert status["sources"]["github"]["refused"] == count
    assert daemon.put(event())
    assert push(daemon, "1").status == 200
    too_soon = push(daemon, "2")
    assert (too_soon.status, 900 < int(too_soon.headers["Retry-After"]) <= 1000) == (503, True)
    daemon.stop()
    lines, summaries = daemon.log("webhook refused"), daemon.log("webhook refused (summary)")
    assert 0 < len(lines) <= 2 * LINES_PER_WINDOW
    assert len(lines) + sum(each["count"] for each in summaries) == count + 1


def test_large_bodies_that_never_end_give_way(start):
    daemon = start(LISTEN + 'max_event_size = "16MiB"\n' + GITHUB)
    large = json.dumps({"pad": "x" * 2**20}).encode()
    assert push(daemon, "forged", large, "wrong").status == 401
    with ExitStack() as stack:
        count = webhooks.MAX_HELD_BYTES // 2**24
        slow = [stack.enter_context(connect(daemon)) for _ in range(count)]
        for each in slow:
            each.sendall(f"{FORGED}Content-Length: {2**24}\r\n\r\n".encode() + bytes(2**24 - 1))
        assert push(daemon, "small", json.dumps({"pad": "x" * 60_000}).encode()).status == 200

        def answered():
            return push(daemon, "large", large).status == 200 and select(slow, [], [], 0)[0]

        assert eventually(answered)[0].recv(100).startswith(b"HTTP/1.1 503 ")

    with connect(daemon) as chunked:
        chunked.sendall(f"{FORGED}Transfer-Encoding: chunked\r\n\r\n1000001\r\n".encode())
        chunked.sendall(bytes(2**24 + 1))
        assert chunked.recv(100).startswith(b"HTTP/1.1 413 ")
    for header in ("X: " + "x" * 9_000, "\r\n".join(f"X{n}: x" for n in range(70)), "no colon"):
        with connect(daemon) as odd:
            odd.sendall(f"{FORGED}{header}\r\n\r\n".encode())
            assert b" 400 " in odd.recv(100)
    assert "Traceback" not in daemon.log_path.read_text()


def test_a_flood_of_connections_closes_only_those_of_its_own_address():
    connections, ended = Connections(), []
    for name in ("a1", "b1", "b2", "b3", "c1"):
        connections.add(name, name[0], partial(ended.append, name))
    connections.note_use("b1")
    connections.remove("c1")
    while connections:
        connections.end_one()
    assert ended == ["b2", "b3", "a1", "b1"]


def test_requests_that_come_together_each_get_their_own_answer(start):
    daemon = start(LISTEN + GITHUB + routed_to(out={"type": "file", "path": "out.jsonl"}))
    with ExitStack() as stack:
        address = daemon.ready["webhooks"]
        clients = [http.client.HTTPConnection(address, timeout=60) for _ in range(24)]
        ids = {}
        for turn in range(2):  # The second finds the connections open.
            daemon.process.send_signal(signal.SIGSTOP)
            try:
                for n, client in enumerate(clients):
                    stack.callback(client.close)
                    # Only the matcher finds the fault in 1e999. Pairs of requests share an id.
                    body = b'{"n": 1e999}' if n % 5 == 0 else b'{"n": "%d %d"}' % (turn, n // 2)
                    headers = senders.github(body, f"{turn} {n // 2}")
                    client.request("POST", "/in/github", body, headers)
            finally:
                daemon.process.send_signal(signal.SIGCONT)
            for n, client in enumerate(clients):
                answer = client.getresponse()
                found = json.load(answer)
                assert (answer.status, answer.will_close) == (200 if n % 5 else 400, False)
                assert answer.headers["Date"].endswith(" GMT")
                if n % 5:
                    assert ids.setdefault(f"{turn} {n // 2}", found["id"]) == found["id"]
    daemon.wait()
    assert sorted((x["detail"]["n"], x["id"]) for x in daemon.written()) == sorted(ids.items())
    closing_too = senders.github(b"{}") | {"Connection": "close"}
    assert post(daemon, "github", b"{}", closing_too).headers["Connection"] == "close"


def test_tls_connections_count_before_their_handshake(start, tmp_path):
    pem = tmp_path / "server.pem"

    def issue():
        authority, context = trustme.CA(), ssl.create_default_context()
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        authority.configure_trust(context)
        return context

    def status_with(context, body=b"{}"):
        address = daemon.ready["webhooks"]
        with closing(http.client.HTTPSConnection(address, timeout=60, context=context)) as client:
            client.request("POST", "/in/github", body, senders.github(body))
            return client.getresponse().status

    first = issue()
    config = f'{LISTEN}webhooks_tls_cert = "{pem}"\nwebhooks_tls_key = "{pem}"\n{GITHUB}'
    daemon = start(config, prefix=ulimit("-n", 256))
    with ExitStack() as stack:
        silent = []
        for _ in range(18):
            silent += [stack.enter_context(connect(daemon)) for _ in range(16)]
            assert status_with(first) == 200
        assert daemon.put(event())
        assert all(map(is_closed, silent[:-32]))
    second = issue()
    daemon.reload(config)
    assert status_with(second, b'{"a": [%b0]}' % (b"10000,\r\n" * 100_000)) == 200
    assert {line["level"] for line in daemon.log()} <= {"info", "warning"}


@pytest.mark.slow
def test_a_sender_that_never_finishes_its_headers_is_dropped(start):
    with connect(start(LISTEN + GITHUB)) as slow:
        slow.sendall(FORGED.encode())
        assert is_closed(slow)


def test_sources_and_their_secrets_reload(start):
    from_file = '[sources.github]\nverify = "github"\nsecret = { file = "secret" }\nbus = "ci"\n'
    config = LISTEN + "[buses.ci]\n" + from_file
    daemon = start(LISTEN)
    assert push(daemon, "1").status == 404
    for secret in ("first", "second"):
        (daemon.directory / "secret").write_text(secret + "\n")
        assert push(daemon, secret, secret=secret).status in (401, 404)
        daemon.reload(config)
        assert daemon.trace(push(daemon, secret, secret=secret).json["id"])["bus"] == "ci"
    (daemon.directory / "secret").write_text("\n")
    with pytest.raises(CommandFailed, match=r"sources\.github\.secret: is empty"):
        daemon.reload(config)
    assert [push(daemon, "2", secret=x).status for x in ("", "first", "second")] == [401, 401, 200]
    assert '"github\\ngithub", shape=invhouse' in daemon.cli("graph").stdout
    daemon.reload(LISTEN)
    assert (push(daemon, "3", secret="second").status, daemon.status()["sources"]) == (404, {})


def test_the_fixture_listens_for_a_files_sources(start_eventd):
    config = '[daemon]\nwebhooks = "127.0.0.1:1"\nwebhooks_tls_cert = "c"\nwebhooks_tls_key = "k"\n'
    config += '[sources.github]\nverify = "github"\nsecret = { file = "absent.secret" }\n'
    daemon = start_eventd(config + routed_to(out={"type": "file", "path": "out"}))
    with closing(http.client.HTTPConnection(daemon.webhooks_url.removeprefix("http://"))) as client:
        headers = senders.github(b"{}", secret="whsec_dGVzdGluZw==")
        client.request("POST", "/in/github", b"{}", headers)
        assert client.getresponse().status == 200
    assert [each["detail-type"] for each in daemon.delivered("out")] == ["push"]
