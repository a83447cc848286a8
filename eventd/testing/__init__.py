"""A pytest plugin whose one fixture, `start_eventd`, gives a test a private daemon.

pytest loads this wherever eventd is installed, so it has no hooks, and loads the rest of eventd
only when the fixture is used.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import pytest

__all__ = ["PrivateDaemon", "start_eventd"]

_START_TIMEOUT_S = 60
_SERVICE_VARIABLES = ("NOTIFY_SOCKET", "JOURNAL_STREAM")  # The test runner's, if it has them.


class PrivateDaemon:
    """A daemon on the manual clock, with a directory of its own. `start_eventd` makes them."""

    def __init__(
        self,
        stack: ExitStack,
        config: str | os.PathLike[str],
        real: Iterable[str],
        aws: bool,
        template: str | os.PathLike[str] | None = None,
        parameters: Mapping[str, object] | None = None,
    ) -> None:
        from eventd.client.clients import Client
        from eventd.client.control import ControlClient

        # Not pytest's tmp_path, which can be too long for a socket's name.
        self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="eventd-")))
        self.socket_path = self._directory / "events.sock"
        self._control = ControlClient(self.socket_path)
        stack.callback(self._control.close)
        self._log = self._directory / "log"
        if isinstance(config, str) and not config.endswith(".toml"):
            file, base = self._directory / "eventd.toml", Path.cwd()
            file.write_text(config, encoding="utf-8")
        else:
            file = Path(config).resolve(strict=True)
            base = Path(config).absolute().parent
        given = json.dumps({key: _as_text(value) for key, value in (parameters or {}).items()})
        places = [str(self._directory), str(file), str(base)]
        self._start(stack, [*places, "aws" * aws, os.fspath(template or ""), given, *real])
        stacks = json.loads((self._directory / "outputs.json").read_bytes()).values()
        self.outputs: dict[str, str] = {key: x for each in stacks for key, x in each.items()}
        self._facts = json.loads((self._directory / "targets.json").read_bytes())
        self.endpoint_url = self._find_url("http")
        self.webhooks_url = self._find_url("webhooks")
        self._client = stack.enter_context(Client(self.socket_path))

    def put(self, event: Mapping[str, Any] | str | bytes) -> str:
        """Publish an event, and return its id."""
        return self._client.put(event)

    def wait(self) -> None:
        """Return once nothing is in flight or due."""
        self._control.call("wait")

    def advance(self, duration: str) -> None:
        """Move the clock on, as in "90m", through every schedule and retry on the way."""
        from eventd.core.units import parse_duration_ms

        parse_duration_ms(duration)  # For its ValueError.
        self._control.call("clock/advance", duration=duration)

    def now(self) -> datetime:
        return datetime.fromisoformat(self._control.call("clock/now")["time"])

    def delivered(self, target: str) -> list[Any]:
        """Wait, then return a target's payloads so far, in order: parsed if JSON, else as text.

        With `aws=True` it takes an ARN too.
        """
        from eventd.testing.recordings import file_for_arn

        files, is_arn = self._facts["files"], target.startswith("arn:")
        if is_arn:
            target = next(
                (name for glob, name in self._facts["globs"] if fnmatchcase(target, glob)), target
            )
        if target.startswith("arn:") and self.endpoint_url is not None:
            self._check_is_recorded(target)
            files = {target: file_for_arn(target)}
        if target not in files:
            raise LookupError(f"{target!r} is not among the recorded targets: {', '.join(files)}")
        self.wait()
        path = self._directory / files[target]
        return list(map(_parsed, path.read_bytes().splitlines())) if path.exists() else []

    def dead_letters(self) -> list[dict[str, Any]]:
        """Wait, then return what `eventd dlq list --json` would."""
        self.wait()
        return list(self._control.stream("dlq/list"))

    def _start(self, stack: ExitStack, arguments: list[str]) -> None:
        with self._log.open("wb") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "eventd.testing.daemon", *arguments],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env={k: v for k, v in os.environ.items() if k not in _SERVICE_VARIABLES},
            )
        stack.enter_context(process)
        stack.callback(process.kill)
        deadline_s = time.monotonic() + _START_TIMEOUT_S
        while not self._is_ready():
            if process.poll() is not None or time.monotonic() > deadline_s:
                output = self._log.read_text(errors="replace")
                pytest.fail(f"the daemon did not start: {output}", pytrace=False)
            time.sleep(0.01)
        # pytest shows what a teardown prints only for a test that failed.
        stack.callback(lambda: print(self._log.read_text(errors="replace"), end=""))

    def _find_url(self, listener: str) -> str | None:
        """It is written before the control socket answers."""
        address = json.loads((self._directory / "ports.json").read_bytes()).get(listener)
        return address and f"http://{address}"

    def _check_is_recorded(self, arn: str) -> None:
        """An empty list for a queue's ARN would let a test pass for the wrong reason."""
        from eventd.core.arn import split_arn
        from eventd.core.regions import qualified

        facts, parts, routes = self._facts, split_arn(arn), self._control.call("routes")
        region = parts.region if facts["is_strict"] and parts.region != facts["region"] else ""
        is_queue = (parts.service, parts.account) == ("sqs", facts["account"]) and any(
            queue["name"] == qualified(parts.resource, region) for queue in routes["queues"]
        )
        if is_queue:
            raise LookupError(f"{arn} is one of eventd's queues; receive its messages from it")
        if routes["targets"].get(arn, {"type": "file"})["type"] != "file":
            raise LookupError(f"eventd serves {arn} itself, so it is not recorded")

    def _is_ready(self) -> bool:
        from eventd.client.control import CommandFailed

        try:
            return bool(self._control.call("clock/now"))
        except CommandFailed:
            return False


@pytest.fixture
def start_eventd(monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[..., PrivateDaemon]]:
    """`start_eventd(config, real=(), aws=False)` starts a daemon that lasts as long as the test.

    `config` is a file or TOML text. Its targets record their payloads instead of sending them,
    except those named in `real`. EVENTD_SOCKET points at the latest daemon started. With `aws`, so
    does AWS_ENDPOINT_URL, with dummy keys.

    `template=PATH`, with its `parameters`, turns `aws` on. Its functions really run.
    """
    with ExitStack() as stack:

        def start(
            config: str | os.PathLike[str] = "",
            real: Iterable[str] = (),
            aws: bool = False,
            template: str | os.PathLike[str] | None = None,
            parameters: Mapping[str, object] | None = None,
        ) -> PrivateDaemon:
            if parameters and template is None:
                raise ValueError("parameters go with a template")
            real, aws = [real] if isinstance(real, str) else real, aws or template is not None
            daemon = PrivateDaemon(stack, config, real, aws, template, parameters)
            if daemon.endpoint_url is not None:
                _point_sdks_at(daemon.endpoint_url, daemon._facts["region"], monkeypatch)
            monkeypatch.setenv("EVENTD_SOCKET", str(daemon.socket_path))
            monkeypatch.delenv("EVENTD_URL", raising=False)  # It would beat the socket.
            return daemon

        yield start


def _point_sdks_at(url: str, region: str, monkeypatch: pytest.MonkeyPatch) -> None:
    """Nothing of the user's own set-up may lead a test to the real AWS."""
    served = ("EVENTBRIDGE", "LAMBDA", "PIPES", "SCHEDULER", "SQS", "STS")
    for name in (
        *(f"AWS_ENDPOINT_URL_{service}" for service in served),
        "AWS_PROFILE",
        "AWS_DEFAULT_PROFILE",
        "AWS_SESSION_TOKEN",
        "AWS_SECURITY_TOKEN",
    ):
        monkeypatch.delenv(name, raising=False)
    for name, value in {
        "AWS_ENDPOINT_URL": url,
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_REGION": region,
        "AWS_DEFAULT_REGION": region,
        "AWS_EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(name, value)
    if boto3 := sys.modules.get("boto3"):  # Its default session remembers the keys that it found.
        monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)


def _as_text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_as_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _parsed(line: bytes) -> Any:
    try:
        return json.loads(line)  # orjson would round an integer of over 64 bits.
    except ValueError:
        return line.decode()
