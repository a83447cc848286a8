"""The `[queues.*]` tables."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from eventd.config.values import ConfigError, Converter, Duration, Settings, Size
from eventd.core import resources
from eventd.core.resources import QUEUE_NAME, Queue
from eventd.core.units import format_duration, shorten

_DEFAULT = Queue(name="", id="")


class _QueueSettings(Settings, frozen=True, kw_only=True):
    visibility: Duration = Duration(_DEFAULT.visibility_ms)
    delay: Duration = Duration(_DEFAULT.delay_ms)
    wait: Duration = Duration(_DEFAULT.wait_ms)
    retention: Duration = Duration(_DEFAULT.retention_ms)
    max_bytes: Size = field(default=Size(_DEFAULT.max_bytes), name="max_message_size")
    max_receives: Annotated[int, Meta(ge=1, le=resources.MAX_RECEIVES)] | None = None
    dead_letter_queue: str | None = None
    content_dedup: bool = False
    dedup_scope: Literal["queue", "group"] = "queue"

    def __post_init__(self) -> None:
        for key, low_ms, high_ms in (
            ("visibility", 0, resources.MAX_VISIBILITY_MS),
            ("delay", 0, resources.MAX_DELAY_MS),
            ("wait", 0, resources.MAX_WAIT_MS),
            ("retention", resources.MIN_RETENTION_MS, resources.MAX_RETENTION_MS),
        ):
            if not low_ms <= getattr(self, key) <= high_ms:
                limits = f"{format_duration(low_ms)} to {format_duration(high_ms)}"
                raise ValueError(f"{key} must be from {limits}")
        if not resources.MIN_MESSAGE_BYTES <= self.max_bytes <= resources.MAX_MESSAGE_BYTES:
            raise ValueError("max_message_size must be from 1KiB to 1MiB")
        if (self.max_receives is None) != (self.dead_letter_queue is None):
            raise ValueError("max_receives and dead_letter_queue go together")


def read_queues(tables: dict[str, Any]) -> dict[str, Queue]:
    """A dead-letter queue that has no table of its own is made, with the longest retention."""
    queues = {name: _read_queue(name, table) for name, table in tables.items()}
    for queue in list(queues.values()):
        if (dead := queue.dead_letter_queue) is not None and dead not in queues:
            queues[dead] = _from_file(dead, retention_ms=resources.MAX_RETENTION_MS)
    return queues


def check_queue_name(key: str, name: str) -> None:
    if not QUEUE_NAME.fullmatch(name):
        raise ConfigError(
            f"{key}: {shorten(name)!r} is not a queue's name; use up to 80 ASCII letters, digits, "
            "'-' or '_', and for a FIFO queue end with .fifo"
        )


def _read_queue(name: str, table: object) -> Queue:
    key = f"queues.{name}"
    check_queue_name("queues", name)
    if isinstance(table, dict) and isinstance(table.get("fifo"), dict):
        raise ConfigError(f'{key}.fifo: a name with a dot needs quotes: [queues."{name}.fifo"]')
    given, is_fifo = Converter().convert(table, _QueueSettings, key), name.endswith(".fifo")
    if not is_fifo and (given.content_dedup or given.dedup_scope != "queue"):
        raise ConfigError(f"{key}: only a queue whose name ends in .fifo deduplicates")
    if (dead := given.dead_letter_queue) is not None:
        check_queue_name(f"{key}.dead_letter_queue", dead)
        if dead == name or dead.endswith(".fifo") != is_fifo:
            raise ConfigError(
                f"{key}.dead_letter_queue: must be another queue, and FIFO only if this one is"
            )
    return _from_file(
        name,
        visibility_ms=int(given.visibility),
        delay_ms=int(given.delay),
        wait_ms=int(given.wait),
        retention_ms=int(given.retention),
        max_bytes=int(given.max_bytes),
        max_receives=given.max_receives,
        dead_letter_queue=dead,
        content_dedup=given.content_dedup,
        dedup_per_group=given.dedup_scope == "group",
    )


def _from_file(name: str, **settings: Any) -> Queue:
    """Its id goes by its name, so its messages are there again if it is removed and put back."""
    return Queue(name=name, id=f"{resources.FILE_QUEUE}{name}", owner="file", **settings)
