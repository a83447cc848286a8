"""What is counted and logged about traffic since the start. Each call covers a group of events."""

import logging
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sized
from itertools import accumulate
from typing import NamedTuple

from eventd.runtime.log import Folder
from eventd.runtime.source_counts import SourceCounts

BOUNDS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5, 30, 300, 3600)


class Histogram:
    """Unlike prometheus-client's, it takes a whole group's observations in one call."""

    def __init__(self) -> None:
        self.sum_s = 0.0
        self._counts = [0] * (len(BOUNDS_S) + 1)

    def observe(self, seconds: float, count: int) -> None:
        self._counts[bisect_left(BOUNDS_S, seconds)] += count
        self.sum_s += seconds * count

    def buckets(self) -> list[tuple[str, int]]:
        bounds = [*(str(float(bound)) for bound in BOUNDS_S), "+Inf"]
        return list(zip(bounds, accumulate(self._counts), strict=True))


class LiveTarget(NamedTuple):
    """What a running delivery actor knows of its target that the store does not."""

    last_error: str | None
    error_since_ms: int | None
    failing_since_ms: int | None
    is_down: bool
    in_flight: int
    next_try_ms: int | None
    inbox: Sized


class Stats:
    def __init__(self) -> None:
        self.refused: Counter[str] = Counter()  # By error.
        self.routed: Counter[str] = Counter()  # Events, by bus.
        self.matched: dict[str, int] = {}  # Events, by rule key.
        self.targets: dict[tuple[str, int], LiveTarget] = {}  # By shard, each written by its actor.
        self.sources: defaultdict[str, SourceCounts] = defaultdict(SourceCounts)
        self.wheel_held = self.wheel_touches = 0  # Of schedules.
        self.ack_latency = Histogram()
        self.attempt_latency = Histogram()
        self.delivery_latency = Histogram()
        self.schedule_lateness = Histogram()
        self.accepted_lines = Folder("accepted")
        self.delivered_lines = Folder("delivered")
        self.refused_lines = Folder("refused", logging.WARNING)
        self.webhook_lines = Folder("webhook refused", logging.WARNING)
        self.failed_lines = Folder("attempt failed", logging.WARNING)
        self.postponed_lines = Folder("attempt postponed", logging.WARNING)
        self.dropped_lines = Folder("dropped", logging.WARNING)
        self.skipped_lines = Folder("schedule skipped", logging.WARNING)
        self.expired_lines = Folder("message expired", logging.WARNING)
        self.spent_lines = Folder("message dead-lettered", logging.WARNING)
        self.failing_lines = Folder("target failing", logging.ERROR)
        self.dead_lines = Folder("dead-lettered", logging.ERROR)

    def count_refusal(self, error: str, message: str, count: int = 1) -> None:
        self.refused[error] += count
        if self.refused_lines.has_room(1, error):
            self.refused_lines.line(error=error, message=message)

    def summarise(self) -> None:
        for value in vars(self).values():
            if isinstance(value, Folder):
                value.summarise()
