"""A real daemon process on a directory of its own."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

from eventd.client.control import ControlClient

EVENTD = [sys.executable, "-m", "eventd"]
EVERYTHING = '{"source": [{"anything-but": "eventd"}]}'
NO_REAL_AWS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def event(detail=None, source="test", **keys):
    """Keyword names use _ for the protocol's -, as in `dedup_key`."""
    envelope = {"source": source, "detail-type": "Test", "detail": detail or {}}
    return envelope | {key.replace("_", "-"): value for key, value in keys.items()}


def numbered(count):
    return [event({"n": n}) for n in range(count)]


def whole_lines(path):
    """Parsed, of a file that may be missing. A reader can see half of a write."""
    return list(map(json.loads, path.read_bytes().split(b"\n")[:-1])) if path.exists() else []


def routed_to(**targets):
    """Configuration text that sends every event to each target, given as a dict of its keys."""
    tables = [
        f"[targets.{name}]\n" + "".join(f"{key} = {json.dumps(v)}\n" for key, v in keys.items())
        for name, keys in targets.items()
    ]
    return "".join(tables) + f"[rules.all]\npattern = '{EVERYTHING}'\ntargets = {list(targets)}\n"


def eventually(check, timeout_s=60):
    """The first truthy result of `check`."""
    deadline = time.monotonic() + timeout_s
    while not (result := check()):
        assert time.monotonic() < deadline, f"still false after {timeout_s}s: {check}"
        time.sleep(0.01)
    return result


class Daemon:
    forkers = None  # Set under pytest. Without them, each daemon is a new interpreter.
    default_store = "sqlite"  # pytest's --store.

    def __init__(self, config="", *flags, env=None, prefix=(), store=None):
        self._resources = ExitStack()
        if (store or self.default_store) == "postgres" and "--store" not in flags:
            from tests.support.stores import fresh_store  # It imports this module.

            flags += ("--store", self._resources.enter_context(fresh_store()))
        # Not pytest's tmp_path, which can be too long for a socket's name.
        self.directory = Path(tempfile.mkdtemp(prefix="eventd-"))
        self.config_path = self.directory / "eventd.toml"
        self.data_dir = self.directory / "data"
        self.socket = self.directory / "events.sock"
        self.log_path = self.directory / "log.jsonl"
        self.config_path.write_text(config, encoding="utf-8")
        self.control = ControlClient(self.socket, timeout_s=100)
        self.flags, self.env, self.prefix = flags, env or {}, prefix
        self.process = None
        self._starts = 0

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    @property
    def command(self):
        places = ["--data-dir", self.data_dir, "--socket", self.socket]
        places += ["--config", self.config_path] if self.config_path else []
        return [*self.prefix, *EVENTD, "run", *map(str, places), *self.flags]

    def spawn(self, **options):
        environment = os.environ | NO_REAL_AWS | self.env
        if self.forkers and self.forkers.suit(environment) and not (options or self.prefix):
            arguments = self.command[len(EVENTD) :]
            self.process = self.forkers.fork(arguments, self.log_path, environment, self._starts)
        else:
            with self.log_path.open("ab") as log:
                options = {"stdout": log, "stderr": log} | options
                self.process = subprocess.Popen(self.command, env=environment, **options)
        self._starts += 1

    def start(self, timeout_s=60):
        offset = self.log_path.stat().st_size if self.log_path.exists() else 0
        self.spawn()

        def ready():
            assert self.process.poll() is None, self.log_path.read_text()[-3000:]
            return self.log("ready", offset)

        self.ready = eventually(ready, timeout_s)[0]
        return self

    @property
    def http_url(self):
        return f"http://{self.ready['http']}"

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def crash_and_restart(self):
        self.kill()
        return self.start()

    def close(self):
        if self.process is not None:
            self.kill()
        self.control.close()
        self._resources.close()
        shutil.rmtree(self.directory, ignore_errors=True)

    def reload(self, config):
        self.config_path.write_text(config, encoding="utf-8")
        return self.control.call("reload")

    def connect(self, path=None):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(path or self.socket))
        connection.settimeout(60)
        return connection

    def exchange(self, data):
        """Send bytes, hang up, and return every reply."""
        with self.connect() as connection, connection.makefile("rb") as replies:

            def send():
                connection.sendall(data)
                connection.shutdown(socket.SHUT_WR)

            sender = threading.Thread(target=send)
            sender.start()
            answers = [json.loads(line) for line in replies]
            sender.join()
            return answers

    def send(self, *events):
        return self.exchange(b"".join(json.dumps(each).encode() + b"\n" for each in events))

    def put(self, *events):
        """The ids of events that must all be accepted."""
        replies = self.send(*events)
        assert all("id" in reply for reply in replies), [r for r in replies if "id" not in r][:3]
        assert len(replies) == len(events)
        return [reply["id"] for reply in replies]

    def cli(self, *arguments, stdin=""):
        return subprocess.run(
            [*EVENTD, *map(str, arguments)],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            env=os.environ | {"EVENTD_SOCKET": str(self.socket)},
            check=False,
        )

    def wait(self):
        self.control.call("wait")

    def advance(self, duration):
        self.control.call("clock/advance", duration=duration)

    def now_ms(self):
        return self.control.call("clock/now")["time_ms"]

    def status(self):
        return self.control.call("status")

    def target(self, name):
        return self.status()["targets"][name]

    def trace(self, event_id):
        return self.control.call("trace", id=event_id)

    def dead_letters(self, **filters):
        return list(self.control.stream("dlq/list", **filters))

    def redrive(self, **filters):
        return self.control.call("dlq/redrive", **filters)["count"]

    def written(self, name="out.jsonl"):
        """What a file target has so far."""
        return whole_lines(self.directory / name)

    def log(self, message=None, offset=0):
        """A thread writes the log, so a line may come later than the answer to what caused it."""
        with self.log_path.open("rb") as file:
            file.seek(offset)
            lines = [json.loads(x) for x in file if x.startswith(b"{") and x.endswith(b"\n")]
        return [line for line in lines if message in (None, line["event"])]
