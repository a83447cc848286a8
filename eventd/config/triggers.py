"""A function's `triggers`: the queues that feed it. Each runs as a pipe."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated

from msgspec import Meta, field

from eventd.config.values import Duration, Settings
from eventd.core.patterns import PatternError, parse_pattern
from eventd.core.regions import plain, region_of
from eventd.core.resources import QUEUE_NAME, Pipe, Stage
from eventd.core.units import shorten

MAX_WINDOW_MS = 300_000
MAX_FILTERS = 10


class Trigger(Settings, frozen=True, kw_only=True):
    queue: str
    batch_size: Annotated[int, Meta(ge=1, le=10_000)] = 10
    window_ms: Duration = field(default=Duration(0), name="window")
    report_failures: bool = False
    filters: list[str] = field(default_factory=list)  # Patterns, as JSON text. Any may match.
    enabled: bool = True
    concurrency: Annotated[int, Meta(ge=1, le=1024)] | None = None  # By default, the function's.

    def __post_init__(self) -> None:
        if not QUEUE_NAME.fullmatch(plain(self.queue)):
            raise ValueError(
                f"queue: {shorten(self.queue)!r} is not a queue's name; "
                "use 1 to 80 letters, digits, '-' or '_'"
            )
        if self.window_ms > MAX_WINDOW_MS:
            raise ValueError("window: can be at most 5m")
        if len(self.filters) > MAX_FILTERS:
            raise ValueError(f"filters: there can be at most {MAX_FILTERS}")
        for place, text in enumerate(self.filters):
            try:
                parse_pattern(text)
            except PatternError as error:
                raise ValueError(f"filters[{place}]: {error}") from None


class TriggerPipe(Pipe, frozen=True, kw_only=True):
    """It is never stored, and its target has the function's name in place of an ARN."""

    report_failures: bool
    concurrency: int | None


def as_pipes(
    function: str, triggers: Sequence[Trigger], region: str, account: str
) -> Iterator[TriggerPipe]:
    """They are named FUNCTION:QUEUE, which no pipe of the API can be."""
    seen: Counter[str] = Counter()
    for trigger in triggers:
        queue = trigger.queue
        seen[queue] += 1
        yield TriggerPipe(
            name=f"{function}:{queue}" + (f":{seen[queue]}" if seen[queue] > 1 else ""),
            owner="file",
            arn="",
            source=f"arn:aws:sqs:{region_of(queue) or region}:{account}:{plain(queue)}",
            target=Stage(arn=function),
            filters=tuple(trigger.filters),
            batch_size=trigger.batch_size,
            window_ms=trigger.window_ms,
            enabled=trigger.enabled,
            report_failures=trigger.report_failures,
            concurrency=trigger.concurrency,
        )
