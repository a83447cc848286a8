"""What a target is: the `[targets.*]` tables, and the kinds that the AWS API adds."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from eventd.config.values import Duration, Secret, Settings, Size
from eventd.core.jsonpath import JsonPath
from eventd.core.resources import Connection, Destination
from eventd.core.retry import DEFAULT_MAX_AGE_MS, DEFAULT_MAX_RETRIES

Concurrency = Annotated[int, Meta(ge=1, le=1024)]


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
    arn: str | None = None

    def __post_init__(self) -> None:
        for name in ("timeout", "max_age", "backoff_first", "backoff_max"):
            if getattr(self, f"{name}_ms") <= 0:
                raise ValueError(f"{name} must be at least 1ms")
        if self.order_by is not None:
            try:
                JsonPath(self.order_by)
            except ValueError as error:
                raise ValueError(f"order_by: {error}") from None
        if self.arn is not None and not re.match(r"arn:|\*", self.arn):
            raise ValueError('arn must be an ARN, such as "arn:aws:lambda:*:*:function:export"')

    @property
    def order_path(self) -> str | None:
        """The path of the ordering key: "" for one key over all events, None for no order."""
        return self.order_by or ("" if self.ordered else None)


class HttpTarget(Target, frozen=True, kw_only=True):
    url: Secret  # Chat webhooks keep their token in the URL.
    method: Literal["POST", "PUT", "PATCH", "DELETE", "GET"] = "POST"
    headers: dict[str, Secret] = {}  # A value given in place may be a JSON path into the event.
    ca_file: Path | None = None
    signing_secret: Secret | None = None  # Several, during a rotation, are separated by spaces.
    batch_size: Annotated[int, Meta(ge=1, le=10_000)] | None = None  # Set, a body is a JSON array.
    batch_bytes: Size = Size(1024 * 1024)


class ExecTarget(Target, frozen=True, kw_only=True):
    command: Annotated[list[str], Meta(min_length=1)]
    directory: Path | None = None  # The loader fills in the configuration's directory.
    env: dict[str, Secret] = {}
    timeout_ms: Duration = field(default=Duration(30_000), name="timeout")
    concurrency: Concurrency = 4


class FileTarget(Target, frozen=True, kw_only=True):
    path: Path
    concurrency: Annotated[int, Meta(ge=1, le=1)] = 1  # Appends are batched instead.


class BusTarget(Target, frozen=True, kw_only=True):
    bus: str
    concurrency: Concurrency = 1


CONFIGURABLE: dict[str, type[Target]] = {
    "http": HttpTarget,
    "exec": ExecTarget,
    "file": FileTarget,
    "bus": BusTarget,
}


class AwsSettings(Settings, frozen=True, kw_only=True):
    """`[aws]`: where targets named by ARN are really called. Unset keys follow botocore."""

    endpoint_url: str | None = None
    region: str | None = None  # By default, the one in the target's ARN.
    profile: str | None = None
    access_key_id: Secret | None = None
    secret_access_key: Secret | None = None
    session_token: Secret | None = None


class AwsTarget(Target, frozen=True, kw_only=True):
    """SQS, SNS, Lambda, Kinesis, Firehose, Step Functions or CloudWatch Logs."""

    resource_arn: str
    aws: AwsSettings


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
    """Stands in for a deleted target or an ARN that nothing serves: all it gets is dead-lettered."""

    reason: str
