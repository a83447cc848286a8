"""Other servers to measure against, each started on loopback and ended afterwards."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager

from scripts.bench.harness import Unavailable, expect
from scripts.bench.load import pump
from tests.support.daemon import NO_REAL_AWS, eventually

HOST = "127.0.0.1"


def connect(port):
    connection = socket.create_connection((HOST, port), timeout=120)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


@contextmanager
def _serving(command, port_flag):
    with socket.create_server((HOST, 0)) as reserved:
        port = reserved.getsockname()[1]
    environment = {key: value for key, value in os.environ.items() if not key.startswith("AWS_")}
    with (
        tempfile.TemporaryDirectory(prefix="eventd-peer-") as directory,
        subprocess.Popen(
            [*command, port_flag, str(port)],
            cwd=directory,
            env=environment | NO_REAL_AWS,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as process,
    ):

        def listening():
            expect(f"the exit status of {command}", process.poll(), None)
            with socket.socket() as probe:
                return probe.connect_ex((HOST, port)) == 0

        try:
            eventually(listening, 120)
            yield port
        finally:
            process.kill()


def moto():
    """Gives its port."""
    return _serving([sys.executable, "-m", "moto.server", "--host", HOST], "--port")


@contextmanager
def redis(lines):
    with redis_server() as port:
        yield Redis(port, lines)


def redis_server():
    """Gives its port."""
    if not shutil.which("redis-server"):
        raise Unavailable("redis-server is not installed")
    command = ["redis-server", "--bind", HOST, "--appendonly", "yes", "--appendfsync", "always"]
    command += ["--save", "", "--auto-aof-rewrite-percentage", "0"]  # No fork may slow it.
    return _serving(command, "--port")


class Redis:
    def __init__(self, port, lines):
        self._port = port
        self._requests = [_command(b"XADD", b"events", b"*", b"event", line) for line in lines]

    def add(self, count, **pace):
        """Append events to a stream, and empty it again."""
        with connect(self._port) as connection:
            exchange = pump(connection, self._requests, count, lines_per_reply=2, **pace)
            trimmed = pump(connection, [_command(b"XTRIM", b"events", b"MAXLEN", b"0")], 1)
        expect("entries in Redis", trimmed.replies, b":%d\r\n" % count)
        return exchange


def _command(*words):
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(w), w) for w in words)
