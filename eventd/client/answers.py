"""What the HTTP API answers. These type the daemon's side, the clients and the OpenAPI document.

Times are RFC 3339, in UTC. Later releases may add keys.
"""

from typing import Any, Generic, Literal, NotRequired, TypedDict, TypeVar

T = TypeVar("T")

Event = dict[str, Any]
TargetState = Literal["ok", "failing", "down", "paused", "disabled", "missing"]
DeliveryState = Literal["pending", "retrying", "delivered", "dead", "dropped"]


class Error(TypedDict):
    error: str
    message: str


class Page(TypedDict, Generic[T]):
    """Pass `next` as `cursor` until it is null. A page before the last may be short, or empty."""

    items: list[T]
    next: str | None
    scanned: NotRequired[int]


class Count(TypedDict):
    count: int


class Accepted(TypedDict):
    id: str
    duplicate: NotRequired[bool]


class Result(TypedDict, total=False):
    """An `id`, or an `error` and its `message`."""

    id: str
    duplicate: bool
    error: str
    message: str


class Published(TypedDict):
    results: list[Result]


class Found(TypedDict):
    event: Event
    bus: str
    accepted: str
    origin: str


class Attempt(TypedDict):
    attempt: int
    time: str
    outcome: Literal["delivered", "failed"]
    status: int | None
    duration_ms: float
    answer: str


class Tested(Attempt):
    id: str
    target: str


class Delivery(TypedDict):
    id: str
    rule: str
    target: str
    state: str
    attempts: int
    last_error: str | None
    bus: str
    origin: str
    queued_at: str | None
    last_attempt_at: str | None
    next_attempt_at: str | None
    held_because: str | None
    log: list[Attempt]
    payload: NotRequired[str]
    payload_error: NotRequired[str]


class Trace(TypedDict):
    event: Event
    bus: str
    accepted_at: str | None
    rules: list[str]
    deliveries: list[Delivery]
    deliver_at: NotRequired[str | None]


class Resent(TypedDict):
    id: str
    target: str
    deliveries: int


class RuleMatched(TypedDict):
    rule: str
    target: str | None
    payload: str | None
    error: NotRequired[str]


class RuleMissed(TypedDict):
    rule: str
    path: str | None
    reason: str


class Explanation(TypedDict):
    id: str
    matched: list[RuleMatched]
    missed: list[RuleMissed]
    next: NotRequired[str | None]
    warnings: NotRequired[list[dict[str, str]]]


class TailLine(TypedDict, total=False):
    """`following` first; then an event with its routes, or how many a slow reader `missed`."""

    following: bool
    event: Event
    bus: str
    rules: list[str]
    targets: list[str]
    missed: int


class TargetStatus(TypedDict):
    state: TargetState
    delivered: int
    backlog: int
    dead: int
    last_error: str | None
    last_error_since: str | None
    retried: int
    dead_lettered: int
    dropped: int
    breaker: Literal["open", "closed"]
    failing_since: str | None
    paused_since: str | None
    disabled_reason: str | None
    catch_up_rate: float | None
    next_try: str | None
    oldest_age_s: float | None
    in_flight: int
    mailbox: int


class Target(TargetStatus):
    name: str


class Endpoint(Target):
    """`url` is shown without its user, its password and its query's values."""

    url: str
    pattern: dict[str, Any]
    bus: str
    created: str
    overlap_until: str | None
    header_names: list[str]
    settings: dict[str, Any]


class SavedEndpoint(Endpoint):
    secret: NotRequired[str]
    warnings: list[str]


class Rotated(TypedDict):
    secret: str
    overlap_until: str | None


class DeletedEndpoint(TypedDict):
    """With how many waiting events and dead letters went with it."""

    name: str
    backlog: int
    dead: int


class QueueStatus(TypedDict):
    visible: int
    in_flight: int
    delayed: int
    expired: int
    oldest_age_s: float | None


class Queue(QueueStatus):
    name: str


class Message(TypedDict):
    """A binary attribute is in base64. `source` is the queue that it was dead-lettered from."""

    id: str
    body: str
    group: str | None
    attributes: dict[str, str]
    receives: int
    sent_at: str
    visible_at: str
    source: str | None
    receipt: NotRequired[str]


class Received(TypedDict):
    messages: list[Message]


class Move(TypedDict):
    id: str
    state: Literal["running", "completed", "cancelled", "failed"]
    to: str | None
    total: int
    moved: int
    reason: str | None


class PipeStatus(TypedDict):
    """Its counts are of messages, on this node since it started."""

    state: Literal["ok", "failing", "paused", "missing", "stopped"]
    delivered: int
    filtered: int
    failed: int
    in_flight: int
    last_error: str | None
    failing_since: str | None


class SourceStatus(TypedDict):
    """Counts of requests, since the nodes started."""

    verify: str
    bus: str
    state: Literal["ok", "refusing"]
    accepted: int
    duplicates: int
    refused: int
    last_accepted_at: str | None
    last_refusal: str | None
    last_refusal_at: str | None


class Pipe(PipeStatus):
    name: str


class Source(SourceStatus):
    name: str


class Storage(TypedDict):
    state: Literal["ok", "nearly-full", "full"]
    used_bytes: int
    max_bytes: int
    history_bytes: int
    history_since: str | None
    disk_free_bytes: int | None


class Status(TypedDict):
    time: str
    clock: Literal["real", "manual"]
    accepted: int
    unmatched: int
    refused: int
    rules: int
    endpoints: int
    targets: dict[str, TargetStatus]
    queues: dict[str, QueueStatus]
    dead_letter_queues: list[str]
    pipes: dict[str, PipeStatus]
    sources: dict[str, SourceStatus]
    schedules: dict[str, Any]
    storage: Storage
    mailboxes: dict[str, int]
    nodes: list[dict[str, Any]]
    cluster: NotRequired[dict[str, Any]]


class Routes(TypedDict):
    buses: list[str]
    rules: list[dict[str, Any]]
    schedules: list[dict[str, Any]]
    targets: dict[str, dict[str, str]]
    queues: list[dict[str, Any]]
    pipes: list[dict[str, Any]]
    sources: list[dict[str, str]]


class Trouble(TypedDict):
    """`name` is set if it is about one thing of its `kind`.

    `advice`, unless empty, is the remedy for a page that has buttons for the `operations`.
    """

    kind: str
    subject: str
    words: str
    remedy: str
    name: str | None
    is_urgent: bool
    advice: str
    operations: list[str]


class Overview(TypedDict):
    time: str
    clock: Literal["real", "manual"]
    troubles: list[Trouble]
    accepted: int
    unmatched: int
    refused: int
    delivered: int
    retried: int
    backlog: int
    dead: int
    rules: int
    targets: int
    latency: dict[str, dict[str, int]]
    storage: Storage
    nodes: list[dict[str, Any]]
    cluster: NotRequired[dict[str, Any]]


class FlowNode(TypedDict):
    kind: str
    name: str
    note: str
    bus: str | None
    state: str | None
    counts: dict[str, int]


class Flow(TypedDict):
    """An edge is two places in `nodes`: from and to."""

    nodes: list[FlowNode]
    edges: list[list[int]]
    sizes: dict[str, int]
    accepted: int


class Rule(TypedDict):
    name: str
    bus: str
    enabled: bool
    pattern: str | None
    targets: list[dict[str, Any]]


class Trial(TypedDict):
    """A miss has a `reason`. With a transform, a match has a `payload` or an `error`."""

    event: Event
    matched: bool
    reason: NotRequired[str]
    payload: NotRequired[str]
    error: NotRequired[str]


class Trials(TypedDict):
    items: list[Trial]
    warnings: list[str]


class Occurrence(TypedDict):
    time: str
    local: str


class Preview(TypedDict):
    times: list[Occurrence]
    warnings: list[str]


class Link(TypedDict):
    url: str
    path: str
    expires: str


class Steered(TypedDict):
    target: str
    state: Literal["paused", "resumed"]
    backlog: int


class DeadLetter(TypedDict):
    number: int
    id: str
    target: str
    attempts: int
    reason: str
    code: str
    rule: str
    bus: str
    accepted_at: str | None
    dead_at: str | None
    event: Event
    payload: NotRequired[str | None]


class LetterGroup(TypedDict):
    group: str
    count: int
    first_at: str
    last_at: str


class LetterGroups(TypedDict):
    """`ungrouped` counts the target's letters that are in none of these `groups`."""

    target: str
    count: int
    groups: list[LetterGroup]
    ungrouped: int


class Moved(TypedDict):
    """`next` is set only if `limit` stopped it; pass it as `cursor` to go on."""

    count: int
    next: str | None


class Replay(TypedDict):
    name: str
    state: str
    since: str | None
    until: str | None
    target: str | None
    total: int
    scanned: int
    sent: int
    note: str | None


class Schedule(TypedDict):
    name: str
    group: str
    expression: str
    timezone: str
    state: Literal["enabled", "disabled", "finished"]
    next: str | None
    owner: str
    missed: str
    max_late: str | None
    start: str | None
    end: str | None
    window: str
    delete_after_completion: bool
    targets: list[str]
    event: Event
    occurrence: NotRequired[str]
    zone_rules: NotRequired[str]
    routes: NotRequired[list[dict[str, Any]]]
    aws: NotRequired[dict[str, Any]]
    warnings: NotRequired[list[str]]


class Note(TypedDict):
    index: int
    refused: NotRequired[str]
    warning: NotRequired[str]


class Imported(TypedDict):
    saved: int
    notes: NotRequired[list[Note]]


class Deleted(TypedDict):
    """The configuration file's own schedules stay, and are counted in `from_file`."""

    deleted: int
    from_file: int
    next: NotRequired[str | None]


class Waited(TypedDict):
    idle: bool


class Clock(TypedDict):
    time: str
    time_ms: int


class Reloaded(TypedDict):
    warnings: list[str]
