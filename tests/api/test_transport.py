"""The blocking transport, against servers that say just what a test gives them."""

import os
import socket
import ssl
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import trustme

from eventd import DaemonUnavailable
from eventd.client import transport, wire
from eventd.client.address import Remote

GET = wire.Request("GET", "/")
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n"


class Server(ExitStack):
    def __init__(self, tls=None):
        super().__init__()
        self._tls = tls
        self._pool = self.enter_context(ThreadPoolExecutor(1))
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._listener.settimeout(30)
        self.connections = []
        url = f"{'https' if tls else 'http'}://127.0.0.1:{self._listener.getsockname()[1]}"
        self.client = transport.Transport(Remote(url, None), 30)
        self.callback(self.client.close)

    def exchange(self, answer, request=GET, *, is_new=True, hangs_up=False):
        """`is_new` says whether the request must come on a new connection."""

        def serve():
            if is_new:
                self.connections.append(self._accept())
            assert self.connections[-1].recv(1024)
            self.connections[-1].sendall(answer)
            if hangs_up:
                self.connections[-1].close()

        served = self._pool.submit(serve)
        try:
            return self.client.send(request)
        finally:
            served.exception()

    def _accept(self):
        connection = self._listener.accept()[0]
        connection.settimeout(30)
        if self._tls:
            connection = self._tls.wrap_socket(connection, server_side=True)
        return self.enter_context(connection)


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.mark.parametrize("answer", [OK, CHUNKED + b"0\r\n\r\n", b"HTTP/1.1 103 Hints\r\n\r\n" + OK])
def test_a_connection_is_kept_after_a_whole_answer(server, answer):
    assert server.exchange(answer) == server.exchange(answer, is_new=False) == (200, b"ok")


@pytest.mark.parametrize(
    "answer",
    [
        OK.replace(b"OK\r\n", b"OK\r\nConnection: close\r\n"),
        OK + b"HTTP/1.1 408 Timeout\r\nContent-Length: 4\r\n\r\nlate",
        OK + b"nonsense",
    ],
)
def test_what_follows_an_answer_is_ignored_and_ends_the_connection(server, answer):
    assert server.exchange(answer) == server.exchange(OK) == (200, b"ok")


def test_an_answer_with_no_length_ends_with_its_connection(server):
    assert server.exchange(b"HTTP/1.0 502 Bad\r\n\r\nno", hangs_up=True) == (502, b"no")


@pytest.mark.parametrize("answer", [b"", OK[:20], OK[:-1], CHUNKED, b"SSH-2.0\r\n"])
def test_part_of_an_answer_is_none(server, answer):
    with pytest.raises(wire.NoAnswer, match="stopped before"):
        server.exchange(answer, hangs_up=True)


def test_a_refusal_that_comes_before_the_body_has_gone_is_read(server):
    refusal = b"HTTP/1.1 413 Large\r\nContent-Length: 0\r\n\r\n"
    large = wire.Request("POST", "/", bytes(32 * 1024**2))
    assert server.exchange(refusal, large, hangs_up=True) == (413, b"")


def test_a_connection_that_has_been_idle_for_long_is_not_used(server, monkeypatch):
    server.exchange(OK)
    monkeypatch.setattr(transport, "KEPT_S", 0)
    assert server.exchange(OK) == (200, b"ok")
    assert server.connections[0].recv(1) == b""


def test_ctrl_c_during_parsing_is_not_taken_for_the_daemons_fault(server, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(transport.Response, "on_body", interrupt)
    with pytest.raises(KeyboardInterrupt):
        server.exchange(OK)
    assert server.connections[0].recv(1) == b""


def test_a_forked_child_neither_holds_nor_ends_its_parents_connection(server):
    server.exchange(OK)
    here, there = socket.socketpair()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Of threads.
        pid = os.fork()
    if not pid:
        try:
            there.sendall(b"!")
            there.recv(1)
        finally:
            os._exit(0)
    with here, there:
        try:
            here.recv(1)
            assert server.exchange(OK, is_new=False) == (200, b"ok")
            server.client.close()
            assert server.connections[0].recv(1) == b""
        finally:
            here.sendall(b"!")
            os.waitpid(pid, 0)


def test_a_tls_connection_is_checked_and_kept(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with Server(tls) as server, pytest.raises(DaemonUnavailable, match="certificate verify"):
        server.exchange(OK)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with Server(tls) as server:
        assert server.exchange(OK) == server.exchange(OK, is_new=False) == (200, b"ok")
