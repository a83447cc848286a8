"""A function's `triggers`: the queues that feed it."""

from typing import Annotated

from msgspec import Meta, field

from eventd.config.values import Duration, Settings


class Trigger(Settings, frozen=True, kw_only=True):
    queue: str
    batch_size: Annotated[int, Meta(ge=1, le=10_000)] = 10
    window_ms: Duration = field(default=Duration(0), name="window")
    report_failures: bool = False
    filters: list[str] = field(default_factory=list)  # Patterns, as JSON text. Any may match.
    enabled: bool = True
    concurrency: Annotated[int, Meta(ge=1, le=1024)] | None = None  # By default, the function's.
