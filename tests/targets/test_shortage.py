"""What eventd itself lacks never costs an event an attempt."""

import asyncio
import errno
import socket
import ssl
import sys
import threading

import pytest

from eventd.core.model import DELIVERED, Outcome, Verdict
from eventd.targets.failures import is_shortage
from tests.targets import kinds
from tests.targets.support import open_descriptors, send_one, spare_descriptors

NO_DESCRIPTORS = Outcome(Verdict.POSTPONED, "eventd ran out of file descriptors", "INTERNAL_ERROR")


def wrapping(cause):
    try:
        try:
            raise cause
        except BaseException:
            raise ValueError("a library's words") from None
    except ValueError as error:
        return error


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        *((OSError(n, ""), True) for n in (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)),
        (MemoryError(), True),
        (RuntimeError("can't start new thread"), True),
        (socket.gaierror(socket.EAI_MEMORY, ""), True),
        (socket.gaierror(socket.EAI_NONAME, ""), False),
        (ssl.SSLError(errno.EAGAIN, ""), False),
        (OSError(errno.ENOSPC, ""), False),
        (ConnectionRefusedError(errno.ECONNREFUSED, ""), False),
        (RuntimeError("Session is closed"), False),
        (ImportError(), False),
    ],
)
def test_a_shortage_is_known_however_it_is_wrapped(error, expected):
    for given in (error, wrapping(error), ExceptionGroup("", [KeyError(), wrapping(error)])):
        assert is_shortage(given) is expected


@pytest.mark.parametrize("kind", kinds.OVER_HTTP)
async def test_a_call_without_descriptors_is_postponed(serve, sink_for, kind):
    server = await serve(kinds.WELCOME)
    sink = sink_for(kind(server.url))
    with spare_descriptors(0):
        outcome = await send_one(sink)
    assert outcome.verdict is Verdict.POSTPONED
    assert outcome.error.endswith(NO_DESCRIPTORS.error)
    assert not server.requests
    assert await send_one(sink) == DELIVERED


@pytest.mark.parametrize("kind", [kinds.named_http, kinds.aws])
async def test_so_is_a_new_connection_to_a_name_already_used(serve, sink_for, kind):
    server = await serve(kinds.WELCOME)
    target = kind(server.url.replace("127.0.0.1", "localhost"))
    assert await send_one(sink_for(target)) == DELIVERED
    with spare_descriptors(0):
        assert await send_one(sink_for(target)) == NO_DESCRIPTORS


async def test_an_address_left_untried_is_not_hidden_by_another_that_fails(
    serve, sink_for, monkeypatch
):
    server = await serve()
    usable = (socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", server.port))
    unsupported = (socket.AF_INET6, socket.SOCK_STREAM, socket.IPPROTO_UDP, "", ("::1", 1, 0, 0))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: [usable, unsupported])
    sink = sink_for(kinds.named_http(server.url))
    with spare_descriptors(0):
        assert await send_one(sink) == NO_DESCRIPTORS


async def test_a_ca_file_is_not_blamed(serve, sink_for, tls):
    server = await serve(tls=tls[0])
    sink = sink_for(kinds.http(server.url, ca_file=tls[1]))
    with spare_descriptors(0):
        assert await send_one(sink) == NO_DESCRIPTORS
    assert await send_one(sink) == DELIVERED


@pytest.mark.parametrize("kind", ["exec", "file"])
async def test_a_send_needs_no_more_than_it_declares_and_less_postpones_it(
    sink_for, tmp_path, kind
):
    path = tmp_path / "out"
    sink = sink_for(kinds.file(path) if kind == "file" else kinds.command("tee", "-a", str(path)))
    before = open_descriptors()
    outcomes = []
    for count in range(sink.descriptors + 1):
        with spare_descriptors(count):
            outcomes.append(await send_one(sink))
        await sink.close()
        assert open_descriptors() <= before
    assert set(outcomes) == {NO_DESCRIPTORS, DELIVERED}
    assert outcomes[-1] == DELIVERED
    assert path.read_text().count('"e-1"') == outcomes.count(DELIVERED)


@pytest.mark.parametrize("kind", ["exec", "file", "http", "aws"])
async def test_a_send_without_a_thread_is_postponed(serve, sink_for, tmp_path, kind):
    server = await serve(kinds.WELCOME)
    targets = {"exec": kinds.command("true"), "file": kinds.file(tmp_path / "out")}
    targets |= {"http": kinds.named_http(server.url), "aws": kinds.aws(server.url)}
    sink = sink_for(targets[kind])
    usual = threading.stack_size(2**60)  # More than any machine can map.
    try:
        outcome = await send_one(sink)
    finally:
        threading.stack_size(usual)
    assert (outcome.verdict, outcome.error) == (Verdict.POSTPONED, "eventd ran out of threads")
    assert await send_one(sink) == DELIVERED


FIRST_USE = """
import sys, uvloop
from eventd.targets.factory import open_sink
from tests.targets import kinds
from tests.targets.support import send_one, spare_descriptors

async def main():
    kind, url = sys.argv[1:]
    target = kinds.aws(url, keys={"profile": "p"}) if kind == "aws" else kinds.named_http(url)
    sink = open_sink("t", target, None)
    for count in range(8):
        with spare_descriptors(count):
            print((await send_one(sink)).verdict.value)
    await sink.close()

uvloop.run(main())
"""


@pytest.mark.parametrize("kind", ["aws", "http"])
async def test_a_shortage_while_libraries_first_load_leaves_no_mark(
    serve, tmp_path, monkeypatch, pytestconfig, kind
):
    server = await serve(kinds.WELCOME)
    keys = tmp_path / "credentials"
    keys.write_text("[p]\naws_access_key_id = from-profile\naws_secret_access_key = testing\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(keys))
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", FIRST_USE, kind, server.url),
        stdout=asyncio.subprocess.PIPE,
        cwd=pytestconfig.rootpath,
    )
    verdicts = (await process.communicate())[0].decode().split()
    assert set(verdicts) == {"postponed", "delivered"}
    assert verdicts[-1] == "delivered"
    assert len(server.requests) == verdicts.count("delivered")
