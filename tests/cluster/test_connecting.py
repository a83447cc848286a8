"""A store that cannot be used gets one line with the fix, and its password is never shown."""

import json
import os
import re
import socket
import struct
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from shutil import copytree
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from eventd.config.store_url import urls_by_host
from eventd.store.postgres.address import servers_in
from eventd.store.postgres.connecting import Unreachable, find_primary
from tests.support.daemon import EVENTD, Daemon, event
from tests.support.postgres import Postgres

STORED = Path(__file__).parents[1] / "formats/2/data"
SECRET = "hunter2"
AWKWARD = f"{SECRET} @/?#%41&+[é]:,{SECRET}"


def message(kind, body):
    return kind + struct.pack("!i", len(body) + 4) + body


def greeting(version):
    facts = {"server_version": version, "server_encoding": "UTF8", "client_encoding": "UTF8"}
    facts |= {"in_hot_standby": "off", "default_transaction_read_only": "off"}
    told = b"".join(message(b"S", f"{key}\0{x}\0".encode()) for key, x in facts.items())
    return message(b"R", bytes(4)) + told + message(b"K", bytes(8)) + message(b"Z", b"I")


# Before 14, a server knows too few of the settings to get as far as its greeting.
TOO_OLD = message(
    b"E", b'SFATAL\0C42704\0Munrecognized configuration parameter "idle_session_timeout"\0\0'
)


@contextmanager
def answering(answer):
    """The port of a server that gives everyone this answer."""

    def serve():
        with suppress(OSError):
            while True:
                client = listener.accept()[0]
                with client, suppress(OSError):
                    client.recv(4096)
                    client.sendall(answer)
                    client.recv(4096)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="module")
def world():
    with ExitStack() as stack:
        server = stack.enter_context(Postgres({"fsync": "off"}))
        server.sql(f"CREATE ROLE app LOGIN PASSWORD '{SECRET}'")
        server.sql(f"CREATE ROLE awkward LOGIN PASSWORD '{AWKWARD}'")
        standby = server.standby("standby")
        databases = {
            "good": "OWNER awkward",
            "alien": "OWNER app",
            "newer": "OWNER app",
            "latin": "OWNER app ENCODING LATIN1 TEMPLATE template0",
            "unowned": "",
            "closed": "",
        }
        for name, options in databases.items():
            server.sql(f"CREATE DATABASE {name} {options}")
        server.sql("REVOKE CONNECT ON DATABASE closed FROM PUBLIC")
        for name, table in (("alien", "theirs"), ("newer", "cluster")):
            server.sql("CREATE SCHEMA eventd AUTHORIZATION app", database=name)
            server.sql(f"CREATE TABLE eventd.{table} AS SELECT 99 AS format", database=name)
            server.sql(f"ALTER TABLE eventd.{table} OWNER TO app", database=name)
        refusing = stack.enter_context(socket.socket())
        refusing.bind(("127.0.0.1", 0))
        frozen = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        ports = {
            "primary": server.port,
            "standby": standby.port,
            "refusing": refusing.getsockname()[1],
            "frozen": frozen.getsockname()[1],
            "v14": stack.enter_context(answering(greeting("14.9"))),
            "v13": stack.enter_context(answering(TOO_OLD)),
            "web": stack.enter_context(answering(b"HTTP/1.1 400 Bad Request\r\n\r\n")),
        }
        hosts = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
        yield SimpleNamespace(
            url=lambda text: text.format(app=f"postgresql://app:{SECRET}", secret=SECRET, **hosts),
            **hosts,
        )


WRONG = {
    "scheme": ("mysql://app:{secret}@{primary}/good", "not a PostgreSQL URL; write it as"),
    "bare @": ("{app}@x@{primary}/good", "cannot be read; write it as .*%40"),
    "option": ("{app}@{primary}/good?password=a&{secret}", "KEY=VALUE, .*%26"),
    "password": ("{app}x@{primary}/good", "refused the user or password; correct"),
    "user": ("postgresql://nobody:{secret}@{primary}/good", "refused the user or password"),
    # No look-up is made for a name with an empty label.
    "host": ("{app}@a..invalid:1/good", "does not resolve; correct the host"),
    "port": ("{app}@{refusing}/good", "Connection refused.*check that it is running"),
    "database": ("{app}@{primary}/absent", "does not exist; make it with createdb"),
    "14": ("{app}@{v14}/good?sslmode=disable", "is version 14; eventd needs 15 or later"),
    "13": ("{app}@{v13}/good?sslmode=disable", "is too old; eventd needs 15 or later"),
    "CA": ("{app}@{primary}/good?sslmode=verify-ca&sslrootcert=absent.pem", "check sslrootcert"),
    "not PostgreSQL": ("{app}@{web}/good", "check .* port"),
    "standby": ("{app}@{standby}/postgres", "is a standby or read-only; name the primary"),
    "foreign schema": ("{app}@{primary}/alien", "eventd did not make.*a database of its own"),
    "newer schema": ("{app}@{primary}/newer", "format 99, from a newer eventd.*upgrade eventd"),
    "no CREATE": ("{app}@{primary}/unowned", "permission denied.*the user that owns"),
    "no CONNECT": ("{app}@{primary}/closed", "permission denied.*the user that owns"),
    "encoding": ("{app}@{primary}/latin", "is in LATIN1; make one with: createdb"),
}


@pytest.fixture
def daemon():
    """Not yet started."""
    made = Daemon()
    copytree(STORED, made.directory / "old")
    yield made
    made.close()


def assert_one_line(status, output, words):
    """The log, which is JSON, may be among it."""
    (line,) = [x for x in output.splitlines() if not x.startswith("{")]
    assert (status, line[:8]) == (1, "eventd: ")
    assert re.search(words, line)
    assert SECRET not in output
    assert "Traceback" not in output


@pytest.mark.parametrize("what", WRONG)
def test_run_and_migrate_say_what_is_wrong(what, world, daemon):
    url, words = world.url(WRONG[what][0]), WRONG[what][1]
    migrate = ["migrate", "--data-dir", daemon.directory / "old", "--to", url]
    for arguments in ([*daemon.command[len(EVENTD) :], "--store", url], migrate):
        log = daemon.directory / arguments[0]
        daemon.process = daemon.forkers.fork(arguments, log, dict(os.environ), 0)
        assert_one_line(daemon.process.wait(60), log.read_text(), words)


@pytest.mark.parametrize("command", [("run", "--store"), ("migrate", "--to")], ids=lambda x: x[0])
def test_without_the_extra_the_line_says_how_to_install_it(command, world, daemon):
    script = "import sys; sys.modules['asyncpg'] = sys.modules['zstandard'] = None\n"
    script += "from eventd.cli import main; main()"
    arguments = [*command, world.url("{app}@{refusing}/x"), "--data-dir", daemon.directory / "old"]
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=60
    )
    assert_one_line(done.returncode, done.stdout + done.stderr, r"pip install '\.\[postgres\]'")


async def test_a_name_that_does_not_resolve_is_said_to(monkeypatch):
    def fail(*_):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", fail)
    with pytest.raises(Unreachable, match="does not resolve; correct the host"):
        await find_primary(servers_in("postgresql://app:x@db.invalid:1/x"), "test")


@pytest.mark.parametrize("mark", "@/?#\n")
@pytest.mark.parametrize("start", ["", "1", "1/a?b="])
def test_part_of_a_password_is_never_taken_for_a_host(start, mark):
    with pytest.raises(ValueError, match="cannot be read") as caught:
        urls_by_host(f"postgresql://app:{start}{mark}{SECRET}@127.0.0.1:1/x")
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize("source", ["env", "file"])
def test_an_awkward_password_works_and_is_never_shown(source, world, daemon):
    """The primary comes last, behind a host that never answers and a standby."""
    hosts = f"{world.frozen},{world.standby},{world.primary}"
    password = quote(AWKWARD, safe=" +[é]:,")
    if source == "env":
        daemon.env = {"STORE": f"postgresql://awkward:{password}@{hosts}/good"}
        daemon.config_path.write_text('[daemon]\nstore = { env = "STORE" }\n')
    else:
        url = f"postgresql://{hosts}/good?user=awkward&password={password}\n"
        (daemon.directory / "url").write_text(url, encoding="utf-8")
        daemon.config_path.write_text('[daemon]\nstore = { file = "url" }\n')
    (event_id,) = daemon.start().put(event())
    assert daemon.status()["cluster"]["server"] == world.primary
    shown = [daemon.status(), daemon.trace(event_id), daemon.control.call("reload")]
    if source == "file":
        for arguments in (["status"], ["graph"], ["check", daemon.config_path]):
            done = daemon.cli(*arguments)
            assert done.returncode == 0, done.stderr
            shown.append(done.stdout + done.stderr)
    assert daemon.stop() == 0
    assert SECRET not in json.dumps(shown) + daemon.log_path.read_text()


def test_check_refuses_a_malformed_url_without_showing_it(tmp_path):
    def check(store, *flags):
        (tmp_path / "f.toml").write_text(f"[daemon]\nstore = {store}\n")
        command = [*EVENTD, "check", tmp_path / "f.toml", *flags]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    done = check(f'"postgresql://app:a/{SECRET}@127.0.0.1:1/x"', "--skip-secrets")
    assert_one_line(done.returncode, done.stdout + done.stderr, "daemon.store: .*cannot be read")
    assert check('{ env = "UNSET_STORE" }', "--skip-secrets").returncode == 0
