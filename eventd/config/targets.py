"""What a target is: the `[targets.*]` tables, and the kinds that the AWS API adds."""

import os
import re
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field
from msgspec.structs import replace

from eventd.config import http
from eventd.config.aws import AwsSettings
from eventd.config.triggers import Trigger
from eventd.config.values import Duration, Secret, Settings, Size, checking
from eventd.core.aws_arn import parse_arn
from eventd.core.jsonpath import JsonPath
from eventd.core.model import Route
from eventd.core.regions import plain
from eventd.core.resources import Connection, Destination
from eventd.core.retry import DEFAULT_MAX_AGE_MS, DEFAULT_MAX_RETRIES
from eventd.core.units import shorten

MAX_SHARDS = 256
MAX_BATCH_BYTES = 64 * 1024 * 1024
BY_MESSAGE_GROUP = "MessageGroupId"  # An `order_path` that each route fills in for itself.

Concurrency = Annotated[int, Meta(ge=1, le=1024)]
Format = Literal["plain", "cloudevents", "cloudevents-binary"]
FailureStatus = Annotated[int, Meta(ge=1, le=599)]  # Of an HTTP answer, or of a command's exit.


def _check_env(env: dict[str, Secret]) -> None:
    for place, (name, secret) in enumerate(env.items(), start=1):
        if not name or "=" in name or "\0" in name:
            raise ValueError(f"env: name number {place} is empty, or holds '=' or a NUL")
        if "\0" in secret.value:
            raise ValueError(f"env.{shorten(name)}: cannot hold a NUL character")


def _if_missing(program: str, directory: Path | None, env: dict[str, Secret]) -> str | None:
    if "/" in program:
        program = os.path.normpath((directory or Path()) / program)
    search_path = env["PATH"].value if "PATH" in env else None
    if shutil.which(program, path=search_path) is None:
        return f"{program} is missing or not executable"
    return None


class Target(Settings, frozen=True, kw_only=True):
    """The settings that every kind of target shares."""

    timeout_ms: Duration = field(default=Duration(5_000), name="timeout")
    concurrency: Concurrency = 16
    max_retries: Annotated[int, Meta(ge=0, le=1_000_000)] = DEFAULT_MAX_RETRIES
    max_age_ms: Duration = field(default=Duration(DEFAULT_MAX_AGE_MS), name="max_age")
    backoff_first_ms: Duration = field(default=Duration(1_000), name="backoff_first")
    backoff_max_ms: Duration = field(default=Duration(900_000), name="backoff_max")
    rate: Annotated[float, Meta(ge=0.0001, le=1e9)] | None = None
    ordered: bool = False
    order_by: str | None = None
    max_backlog: Annotated[int, Meta(ge=1)] | None = None
    when_full: Literal["refuse", "drop-oldest"] = "refuse"
    max_dead_letters: Annotated[int, Meta(ge=1)] | None = None
    disable_on: tuple[FailureStatus, ...] = ()
    disable_after_ms: Duration | None = field(default=None, name="disable_after")
    arn: str | None = None
    shards: Annotated[int, Meta(ge=1, le=MAX_SHARDS)] = 1

    def __post_init__(self) -> None:
        for name in ("timeout", "max_age", "backoff_first", "backoff_max"):
            if getattr(self, f"{name}_ms") <= 0:
                raise ValueError(f"{name} must be at least 1ms")
        if self.disable_after_ms is not None and self.disable_after_ms <= 0:
            raise ValueError("disable_after must be at least 1ms")
        if self.order_by is not None:
            with checking("order_by"):
                JsonPath(self.order_by)
        if self.arn is not None and not re.match(r"arn:|\*", self.arn):
            raise ValueError('arn must be an ARN, such as "arn:aws:lambda:*:*:function:export"')

    @property
    def summary(self) -> dict[str, str]:
        """Its kind, and where a bus or queue target leads. Nothing here can be a secret."""
        kind = {"type": type(self).__name__.removesuffix("Target").lower()}
        if isinstance(self, QueueTarget):
            return kind | {"queue": self.queue}
        return kind | {"bus": self.bus} if isinstance(self, BusTarget) else kind

    @property
    def is_function(self) -> bool:
        """Whether Lambda's ARNs and Invoke find it by its name."""
        return False

    @property
    def order_path(self) -> str | None:
        """The path of the ordering key: "" for one key over all events, None for no order."""
        return self.order_by or ("" if self.ordered else None)

    @property
    def holds_backlog(self) -> bool:
        return False

    @property
    def has_jitter(self) -> bool:
        return True

    def governing(self, route: Route) -> Route:
        """The route, with the retries and the dead-letter queue that apply at this target."""
        return route

    def divided(self, shards: int) -> "Target":
        """As each of so many shards is. Their limits add up to the target's, or to one each."""
        return replace(
            self,
            shards=shards,
            concurrency=max(1, self.concurrency // shards),
            rate=self.rate and self.rate / shards,
            max_backlog=self.max_backlog and max(1, self.max_backlog // shards)
            if self.when_full == "drop-oldest"
            else self.max_backlog,
        )

    def warning(self) -> str | None:
        """Why deliveries would fail on this machine as it is now."""
        return None


class HttpTarget(Target, frozen=True, kw_only=True):
    url: Secret  # Chat webhooks keep their token in the URL.
    method: Literal["POST", "PUT", "PATCH", "DELETE", "GET"] = "POST"
    headers: dict[str, Secret] = field(default_factory=dict)  # In place, it may be a JSON path.
    ca_file: Path | None = None
    signing_secret: Secret | None = None  # Several, during a rotation, are separated by spaces.
    format: Format = "plain"
    webhook_id: Literal["event", "event-and-rule"] = "event"
    batch_size: Annotated[int, Meta(ge=1, le=10_000)] | None = None  # Set, a body is a JSON array.
    batch_bytes: Size = Size(1024 * 1024)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.url.was_read:
            with checking("url"):
                http.parse_url(self.url.value)
        if self.signing_secret is not None and self.signing_secret.was_read:
            with checking("signing_secret"):
                http.parse_signing_keys(self.signing_secret.value)
        if self.ca_file is not None:
            with checking("ca_file"):
                http.check_ca_file(self.ca_file)
        if not 1 <= self.batch_bytes <= MAX_BATCH_BYTES:
            raise ValueError("batch_bytes: must be from 1B to 64MiB")
        if self.format == "cloudevents-binary" and self.batch_size is not None:
            raise ValueError('format: binary mode has no batches; use "cloudevents"')
        if any(status < 300 for status in self.disable_on):
            raise ValueError("disable_on: takes the statuses of failures, from 300 to 599")
        self._check_headers()

    def _check_headers(self) -> None:
        seen: set[str] = set()
        for place, (name, value) in enumerate(self.headers.items(), start=1):
            if not http.is_header_name(name):  # Not quoted: it may be a whole "Name: secret" line.
                raise ValueError(
                    f"headers: name number {place} is not valid; use letters, digits and '-'"
                )
            with checking(f"headers.{shorten(name)}"):
                if name.lower() in http.OWN_HEADERS:
                    raise ValueError("eventd decides this header; remove it")
                if self.format != "plain" and re.match("content-type$|ce-", name.lower()):
                    raise ValueError("the CloudEvents format decides this header; remove it")
                if name.lower() in seen:
                    raise ValueError("is given twice; header names ignore case")
                if not http.is_header_value(value.value):
                    raise ValueError("the value holds a line break or control character")
                try:
                    path = http.header_path(value)
                except ValueError:
                    raise ValueError("is not a JSON path; write one like $.detail.id") from None
                if path and self.batch_size is not None:
                    raise ValueError("a JSON path needs one event a request; remove batch_size")
            seen.add(name.lower())


class EndpointTarget(HttpTarget, frozen=True, kw_only=True):
    """An endpoint's target. A customer chose its URL, so only public addresses are open to it."""

    old_secrets: tuple[tuple[Secret, int], ...] = ()  # Each with when it stops signing.
    allow_networks: tuple[str, ...] = ()
    deny_networks: tuple[str, ...] = ()


class ExecTarget(Target, frozen=True, kw_only=True):
    command: Annotated[list[str], Meta(min_length=1)]
    directory: Path | None = None  # The loader fills in the configuration's directory.
    env: dict[str, Secret] = field(default_factory=dict)
    timeout_ms: Duration = field(default=Duration(30_000), name="timeout")
    concurrency: Concurrency = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.command[0]:
            raise ValueError('command: must start with a program, as in ["./page.sh", "--urgent"]')
        if any("\0" in word for word in self.command):
            raise ValueError("command: cannot hold a NUL character")
        _check_env(self.env)

    def warning(self) -> str | None:
        return _if_missing(self.command[0], self.directory, self.env)


class FunctionTarget(Target, frozen=True, kw_only=True):
    handler: str = ""
    directory: Path | None = None  # The loader fills in the configuration's directory.
    runtime: Literal["python", "node", "provided"] = "python"
    interpreter: str | None = None
    env: dict[str, Secret] = field(default_factory=dict)
    triggers: list[Trigger] = field(default_factory=list)
    memory_mb: Annotated[int, Meta(ge=1)] = 128  # It is told to the function, and not enforced.
    timeout_ms: Duration = field(default=Duration(30_000), name="timeout")
    concurrency: Concurrency = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_env(self.env)
        if "\0" in self.handler + (self.interpreter or ""):
            raise ValueError("handler and interpreter cannot hold a NUL character")
        if self.interpreter == "":
            raise ValueError('interpreter: must be a program, as in ".venv/bin/python"')
        if self.interpreter is not None and self.runtime == "provided":
            raise ValueError("interpreter: a bootstrap has none; name one in its first line")
        module, _, name = self.handler.rpartition(".")
        if self.runtime != "provided" and not (module.strip("./") and name and "/" not in name):
            raise ValueError('handler: must be a module and a function, as in "app.handler"')

    @property
    def summary(self) -> dict[str, str]:
        return {"type": "function"}

    @property
    def is_function(self) -> bool:
        return True

    @property
    def secrets(self) -> Iterable[Secret]:
        """What to hide in its output and errors."""
        return self.env.values()

    @property
    def program(self) -> str:
        """With a slash, it is found from `directory`."""
        if self.runtime == "provided":
            return "./bootstrap"
        program = self.interpreter or {"python": sys.executable, "node": "node"}[self.runtime]
        return os.path.expanduser(program)  # noqa: PTH111 - leaves ~unknown as it is

    def warning(self) -> str | None:
        directory = self.directory or Path()
        with suppress(OSError):  # Whoever runs `check` may see less than the daemon does.
            if not directory.is_dir():
                return f"there is no directory {directory}"
            if self.runtime != "provided" and not self._has_module(directory):
                return f"{directory} has no module for the handler {self.handler}"
        return _if_missing(self.program, directory, self.env)

    def _has_module(self, directory: Path) -> bool:
        """Or may have: an installed package can hold the handler too."""
        if self.runtime == "node":
            folder, _, file = self.handler.rpartition("/")
            stem, ends = Path(folder, file.partition(".")[0]), ["", ".js", ".mjs", ".cjs"]
            is_elsewhere = (directory / "node_modules").is_dir()
        else:
            module = self.handler.rpartition(".")[0]
            stem, ends = Path(module.replace(".", "/").lstrip("/")), ["", ".py", ".pyc"]
            is_elsewhere = self.interpreter is not None or "PYTHONPATH" in self.env
        return is_elsewhere or any((directory / f"{stem}{end}").exists() for end in ends)


class TemplateFunctionTarget(FunctionTarget, frozen=True, kw_only=True):
    """With what a template can say of a function, and the file cannot."""

    binary: str | None = None  # Go's older runtime starts this, and not `bootstrap`.
    dead_letter_arn: str = ""
    has_own_retries: bool = False
    hidden: tuple[Secret, ...] = ()

    @property
    def secrets(self) -> Iterable[Secret]:
        return self.hidden  # A template says which values are secret. Most are names and URLs.

    @property
    def program(self) -> str:
        return f"./{self.binary}" if self.binary else super().program

    @property
    def has_jitter(self) -> bool:
        return False  # Lambda waits one minute, and then two.

    def governing(self, route: Route) -> Route:
        """On AWS a handler's error is the function's affair, and never reaches its caller."""
        if not (self.dead_letter_arn or self.has_own_retries):
            return route
        queue = self.dead_letter_arn or route.dead_letter_arn
        return replace(route, max_retries=None, max_age_ms=None, dead_letter_arn=queue)


class InlineFunctionTarget(TemplateFunctionTarget, frozen=True, kw_only=True):
    """A template's function whose code is in the template, as the module `index`."""

    source: str

    def _has_module(self, directory: Path) -> bool:
        return True


class FileTarget(Target, frozen=True, kw_only=True):
    path: Path
    concurrency: Annotated[int, Meta(ge=1, le=1)] = 1  # Appends are batched instead.

    def warning(self) -> str | None:
        with suppress(OSError):  # Whoever runs `check` may see less than the daemon does.
            if self.path.is_dir():
                return f"{self.path} is a directory"
            if not self.path.parent.is_dir():
                return f"there is no directory {self.path.parent}"
        return None


class BusTarget(Target, frozen=True, kw_only=True):
    bus: str
    concurrency: Concurrency = 1


class QueueTarget(Target, frozen=True, kw_only=True):
    queue: str
    concurrency: Concurrency = 1

    @property
    def order_path(self) -> str | None:
        """A FIFO queue's groups are its target's order keys."""
        if plain(self.queue).endswith(".fifo") and not self.ordered:
            return self.order_by or BY_MESSAGE_GROUP
        return super().order_path


CONFIGURABLE: dict[str, type[Target]] = {
    "http": HttpTarget,
    "exec": ExecTarget,
    "function": FunctionTarget,
    "file": FileTarget,
    "bus": BusTarget,
    "queue": QueueTarget,
}


class AwsTarget(Target, frozen=True, kw_only=True):
    """SQS, SNS, Lambda, Kinesis, Firehose, Step Functions, Logs, or a universal target."""

    resource_arn: str
    aws: AwsSettings

    @property
    def order_path(self) -> str | None:
        """A FIFO queue or topic keeps the order of arrival, so a retry must not be overtaken."""
        resource = parse_arn(self.resource_arn)
        return BY_MESSAGE_GROUP if resource and resource.is_fifo else super().order_path


class QueueCallTarget(Target, frozen=True, kw_only=True):
    """Scheduler's universal target for sending to SQS, whose input names its own queue."""

    is_batch: bool
    other: Target | None  # For a queue that is not eventd's.


class DestinationTarget(Target, frozen=True, kw_only=True):
    """An API destination. Whoever holds an API key chose its URL, so its addresses are guarded."""

    destination: Destination
    connection: Connection
    allow_networks: tuple[str, ...] = ()
    deny_networks: tuple[str, ...] = ()


class ArchiveTarget(Target, frozen=True, kw_only=True):
    archive: str
    concurrency: Concurrency = 1


class MissingTarget(Target, frozen=True, kw_only=True):
    """Stands in for a deleted target or an ARN that nothing serves: it dead-letters everything."""

    reason: str
    holds: bool = False  # Instead it keeps everything, since the target may not be deleted.

    @property
    def holds_backlog(self) -> bool:
        return self.holds


class DeletedEndpointTarget(MissingTarget, frozen=True, kw_only=True):
    """It drops everything, since nobody is left to redrive a dead letter to."""

    reason: str = "the endpoint was deleted"


INSIDE = (BusTarget, ArchiveTarget, QueueTarget, QueueCallTarget)
"""The kinds whose deliveries end in eventd's own store."""
