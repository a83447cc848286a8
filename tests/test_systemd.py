"""The files in config/ that other programs read, and systemd's protocols."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest

from tests.support.daemon import EVENTD, Daemon, event, routed_to

EXAMPLES = Path(__file__).parents[1] / "config"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def verify(directory):
    units = ["./eventd.service", "./eventd.socket"]
    command = ["systemd-analyze", "verify", *units]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    # It only warns of an unknown key or a bad value.
    return result.returncode, [line for line in result.stderr.splitlines() if "eventd" in line]


@pytest.fixture
def notified():
    """A daemon not yet started, and a function that reads up to the next notice of a kind."""
    daemon = Daemon(routed_to(out={"type": "file", "path": "out.jsonl"}))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(daemon.directory / "notify"))
        listener.settimeout(30)
        daemon.env = {"NOTIFY_SOCKET": listener.getsockname()}

        def until(wanted):
            while wanted not in (notice := listener.recv(4096).decode().split("\n")):
                pass
            return notice

        yield daemon, until
    daemon.close()


@needs("systemd-analyze")
def test_the_shipped_units_are_valid():
    assert verify(EXAMPLES) == (0, [])


@needs("systemd-analyze")
@pytest.mark.parametrize("name", ["plain", 'a "b" 100% $HOME'])
def test_init_writes_valid_units_for_this_installation(tmp_path, name):
    subprocess.run([*EVENTD, "init", tmp_path / name], check=True, capture_output=True)
    assert verify(tmp_path / name) == (0, [])
    unit = (tmp_path / name / "eventd.service").read_text()
    start, reload = (shlex.split(line) for line in re.findall(r"(?m)^Exec\w+=(.*)", unit))
    spelt = name.replace('"', r"\x22").replace("%", "%%").replace("$", "$$")
    assert start[-3:] == ["run", "--config", f"{tmp_path}/{spelt}/eventd.toml"]
    assert start[:-3] == reload[:-3]
    assert subprocess.check_output([*start[:-3], "--version"], env={}).startswith(b"eventd ")


def test_ready_means_serving_and_the_watchdog_is_fed(notified):
    daemon, until = notified
    daemon.env["WATCHDOG_USEC"] = "100000"
    daemon.spawn()
    until("READY=1")
    daemon.put(event())
    for _ in range(3):
        until("WATCHDOG=1")
    daemon.process.terminate()
    until("STOPPING=1")
    assert daemon.process.wait(20) == 0


@pytest.mark.parametrize("text", ["", "broken"])
def test_a_reload_is_announced_and_ends_ready_even_if_it_fails(notified, text):
    daemon, until = notified
    daemon.spawn()
    until("READY=1")
    daemon.config_path.write_text(text)
    daemon.process.send_signal(signal.SIGHUP)
    assert until("RELOADING=1")[1].startswith("MONOTONIC_USEC=")
    until("READY=1")
    assert daemon.status()["rules"] == (1 if text else 0)


@needs("systemd-socket-activate")
def test_the_first_sender_starts_the_daemon_on_systemds_socket(notified):
    daemon, until = notified
    passed = daemon.directory / "passed.sock"
    daemon.prefix = ["systemd-socket-activate", "--listen", passed, "--setenv", "NOTIFY_SOCKET"]
    daemon.spawn(stderr=subprocess.PIPE)
    with daemon.process.stderr as said:
        assert b"Listening on" in said.readline()
        result = daemon.cli("put", "--socket", passed, stdin=json.dumps(event(id="first")))
        assert result.stdout == "first\n"
        until("READY=1")
        daemon.wait()
        assert [x["id"] for x in daemon.written()] == ["first"]
        assert daemon.stop() == 0
    assert (passed.is_socket(), daemon.socket.exists()) == (True, False)


def test_a_sender_waits_through_a_restart_on_a_socket_that_systemd_holds(notified):
    daemon, until = notified
    # As systemd does: the socket is descriptor 3, and LISTEN_PID is the daemon's own.
    daemon.prefix = ["sh", "-c", 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null', "sh"]
    with socket.socket(socket.AF_UNIX) as held:
        held.bind(str(daemon.socket))
        held.listen()
        for name in ("first", "second"):
            with daemon.connect() as sender:
                sender.sendall(json.dumps(event(id=name)).encode() + b"\n")
                daemon.spawn(stdin=held)
                assert json.loads(sender.recv(4096)) == {"id": name}
            until("READY=1")
            assert daemon.stop() == 0


def test_the_example_alerts_use_only_metrics_and_labels_that_are_served(start):
    config = routed_to(out={"type": "file", "path": "out.jsonl"})
    config += '[queues.work]\n[sources.open]\nverify = "none"\n'
    daemon = start('[daemon]\nmetrics = "127.0.0.1:0"\n' + config)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{daemon.ready['metrics']}/metrics") as reply:
        served = dict(re.findall(r"(?m)^(\w+)(?:\{(\w+)=)?", reply.read().decode()))
    alerts = (EXAMPLES / "alerts.yml").read_text().split("- alert:")[1:]
    assert alerts
    for alert in alerts:
        labels = {served[name] for name in re.findall(r"\beventd_\w+", alert)}
        assert set(re.findall(r"\$labels\.(\w+)", alert)) <= labels | {"instance"}


@pytest.mark.parametrize("is_journal", [True, False])
def test_a_failed_start_reaches_stderr_unless_stdout_really_is_the_journal(tmp_path, is_journal):
    (tmp_path / "eventd.db").write_text("not a database")
    with (tmp_path / "out").open("w") as out:
        named = os.fstat(out.fileno()) if is_journal else tmp_path.stat()
        done = subprocess.run(
            [*EVENTD, "run", "--data-dir", tmp_path, "--config", EXAMPLES / "eventd.toml"],
            env=os.environ | {"JOURNAL_STREAM": f"{named.st_dev}:{named.st_ino}"},
            stdout=out,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert "not an eventd database" in (tmp_path / "out").read_text()
    assert ("not an eventd database" in done.stderr) != is_journal
