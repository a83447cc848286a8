"""What the configuration file and the AWS API define. Those the API owns are stored as they are."""

import re
from typing import Any, Literal

from msgspec import Struct

from eventd.core.model import DEFAULT_BUS, Route
from eventd.core.regions import plain

DEFAULT_GROUP = "default"
DELAYED_GROUP = "eventd.delayed"  # Events waiting for their `deliver-at`.
RULES_GROUP = "eventd.rules"  # The timing of scheduled rules.
INTERNAL_GROUPS = (DELAYED_GROUP, RULES_GROUP)

FILE_QUEUE = "file:"  # Starts the id of a queue from the configuration file.
QUEUE_NAME = re.compile(r"[A-Za-z0-9_-]{1,80}|[A-Za-z0-9_-]{1,75}\.fifo")
MAX_VISIBILITY_MS, MAX_DELAY_MS, MAX_WAIT_MS = 43_200_000, 900_000, 20_000
MIN_RETENTION_MS, MAX_RETENTION_MS = 60_000, 14 * 86_400_000
MIN_MESSAGE_BYTES, MAX_MESSAGE_BYTES = 1024, 1024**2
MAX_RECEIVES = 1_000

Owner = Literal["file", "api"]
Missed = Literal["once", "all", "skip"]


class Resource(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    owner: Owner = "api"
    aws: dict[str, Any] = {}  # What only the AWS API reads: tags, dates, members it must echo.

    @property
    def key(self) -> str:
        """Unique among resources of its kind."""
        return self.name


class Bus(Resource, frozen=True, kw_only=True):
    pass


def rule_key(bus: str, name: str) -> str:
    return f"{bus}/{name}"


class Rule(Resource, frozen=True, kw_only=True):
    bus: str = DEFAULT_BUS
    pattern: str | None = None  # JSON text.
    schedule: str | None = None  # A scheduled rule's expression.
    arn: str = ""
    enabled: bool = True
    routes: tuple[Route, ...] = ()

    @property
    def key(self) -> str:
        return rule_key(self.bus, self.name)


class Endpoint(Rule, frozen=True, kw_only=True):
    """A rule, and the signed HTTP target of the same name to which it leads.

    One that is not `enabled` has been deleted. It keeps its name until its events have gone.
    """

    url: str = ""
    secret: str = ""
    old_secrets: tuple[tuple[str, int], ...] = ()  # Newest first, each with when it stops signing.
    settings: dict[str, Any] = {}  # Delivery keys, as they were given.
    created_ms: int = 0

    @property
    def key(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"Endpoint({self.name!r})"


class Connection(Resource, frozen=True, kw_only=True):
    arn: str
    auth_type: Literal["BASIC", "API_KEY", "OAUTH_CLIENT_CREDENTIALS"]
    auth: dict[str, Any] = {}  # AuthParameters as AWS spells them, secrets included.
    authorized: bool = True

    def __repr__(self) -> str:
        return f"Connection({self.name!r})"


class Destination(Resource, frozen=True, kw_only=True):
    arn: str
    connection_arn: str
    endpoint: str
    method: str
    rate: int = 300


class Archive(Resource, frozen=True, kw_only=True):
    """Filled by a rule with a route to its ARN."""

    arn: str
    bus: str
    retention_ms: int | None = None


class Queue(Resource, frozen=True, kw_only=True):
    id: str  # Its messages are stored under this, so one that is deleted and made again has none.
    visibility_ms: int = 30_000
    delay_ms: int = 0
    wait_ms: int = 0
    retention_ms: int = 4 * 86_400_000
    max_bytes: int = MAX_MESSAGE_BYTES
    max_receives: int | None = None
    dead_letter_queue: str | None = None  # A name in the same region.
    content_dedup: bool = False
    dedup_per_group: bool = False

    @property
    def is_fifo(self) -> bool:
        return plain(self.name).endswith(".fifo")


class Stage(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A pipe's enrichment or its target."""

    arn: str
    template: str | None = None
    parameters: dict[str, Any] = {}  # HttpParameters and so on, as the Pipes API spells them.


class Pipe(Resource, frozen=True, kw_only=True):
    arn: str
    source: str  # A queue's ARN.
    target: Stage
    enrichment: Stage | None = None
    filters: tuple[str, ...] = ()  # Patterns, as JSON text. Any may match.
    batch_size: int = 10
    window_ms: int = 0
    enabled: bool = True


class ScheduleGroup(Resource, frozen=True, kw_only=True):
    pass


class Schedule(Resource, frozen=True, kw_only=True):
    """Publishes `event` to its bus or, with `routes` or `rule`, sends it straight to targets."""

    expression: str
    event: bytes  # JSON as the events socket takes it. Each firing fills in `id` and `time`.
    group: str = DEFAULT_GROUP
    routes: tuple[Route, ...] = ()
    rule: str = ""  # The key of the scheduled rule whose routes it uses.
    timezone: str = "UTC"
    missed: Missed = "once"
    max_late_ms: int | None = None
    start_ms: int | None = None
    end_ms: int | None = None
    window_ms: int = 0
    enabled: bool = True
    delete_after_completion: bool = False
    delayed_bus: str = ""  # Set only for a delayed event, whose `event` is already complete.

    @property
    def key(self) -> str:
        return f"{self.group}/{self.name}"


class SharedTarget(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What every node must know of a target, to store events for it."""

    arn: str | None = None
    max_backlog: int | None = None  # Only if it refuses events when full.
    shards: int = 1
    order_path: str | None = None
    is_function: bool = False


class SharedFile(Resource, frozen=True, kw_only=True):
    """A cluster's configuration file, but for its buses, rules and schedules, which stand alone."""

    name: str = "file"
    digest: str
    earlier_digests: tuple[str, ...] = ()
    daemon: dict[str, Any] = {}  # The `[daemon]` settings on which nodes must agree.
    targets: dict[str, SharedTarget] = {}
    has_aws: bool = False


class Replay(Resource, frozen=True, kw_only=True):
    """A replay's request and how far it has got."""

    since_ms: int
    until_ms: int
    archive: str | None = None  # By default the source is history.
    bus: str | None = None  # From history, only this bus's events. From an archive, its bus.
    pattern: str | None = None
    target: str | None = None
    rules: tuple[str, ...] | None = None  # Only the rules with these names.
    rate: float | None = None
    state: Literal["running", "completed", "cancelled", "failed"] = "running"
    reason: str = ""
    cursor: tuple[int, int] = (0, 0)  # The time and sequence number of the last event read.
    last_seq: int = 0  # Events accepted after the replay began are left out.
    total: int = 0
    scanned: int = 0
    sent: int = 0
    started_ms: int = 0
    ended_ms: int | None = None
