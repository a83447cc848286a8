"""The overview's charts: from readings of totals to the points of SVG lines."""

import math
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import NamedTuple

from eventd.api.console.formats import compact, seconds
from eventd.client.answers import Overview

WINDOW_S = 600
WIDTH, HEIGHT = 600, 120
_SHORTEST_WINDOW_S = 60
_MOST_POINTS = 120
_GAP_S = 90  # Between two readings: no console was open, so the line is broken.
_SMOOTHING_S = 4.5


class Point(NamedTuple):
    at_s: float
    accepted: int
    delivered: int
    retried: int
    backlog: int
    dead: int
    latency: dict[str, dict[str, int]]

    @classmethod
    def of(cls, now: Overview, at_s: float) -> "Point":
        counts = now["accepted"], now["delivered"], now["retried"], now["backlog"], now["dead"]
        return cls(at_s, *counts, now["latency"])


class Line(NamedTuple):
    label: str
    tone: str
    latest: str
    path: str


class Chart(NamedTuple):
    title: str
    top: str
    span: str
    lines: list[Line]


Measure = Callable[[Point, Point], float | None]


def charts(readings: Iterable[Point], now_s: float) -> list[Chart]:
    points = [point for point in readings if now_s - point.at_s <= WINDOW_S]
    spans = _spans(points)
    oldest_s = now_s - points[0].at_s if points else 0
    window_s = max(1, math.ceil(oldest_s / _SHORTEST_WINDOW_S)) * _SHORTEST_WINDOW_S

    def chart(title: str, show: Callable[[float], str], *lines: tuple[str, str, Measure]) -> Chart:
        values = [[span and measure(*span) for span in spans] for _, _, measure in lines]
        highest = max([x for line in values for x in line if x], default=0)
        top, drawn = _round_up(highest or 1), []
        ages_s = [points[-1].at_s - span[1].at_s if span else 0 for span in spans]
        for (label, tone, _), line in zip(lines, values, strict=True):
            latest = "–" if not line or line[-1] is None else show(line[-1])  # noqa: RUF001
            drawn.append(Line(label, tone, latest, _path(ages_s, line, window_s, top)))
        return Chart(title, show(top), f"{window_s // 60} min ago", drawn)

    return [
        chart(
            "Events a second",
            compact,
            ("Accepted", "a", _rate(lambda point: point.accepted)),
            ("Delivered", "b", _rate(lambda point: point.delivered)),
            ("Retried", "bad", _rate(lambda point: point.retried)),
        ),
        chart(
            "Backlog",
            compact,
            ("Waiting", "a", lambda _, point: point.backlog),
        ),
        chart(
            "Latency",
            seconds,
            ("Ack p99", "a", _quantile("ack", 0.99)),
            ("Delivery p50", "b", _quantile("delivery", 0.5)),
            ("Delivery p99", "c", _quantile("delivery", 0.99)),
        ),
    ]


def _spans(points: list[Point]) -> list[tuple[Point, Point] | None]:
    """Readings, each with one from a few seconds before it. None is a gap."""
    kept = points[:: -math.ceil(len(points) / _MOST_POINTS) or 1][::-1]
    spans: list[tuple[Point, Point] | None] = []
    start = 0
    for end, (before, point) in enumerate(pairwise(kept), 1):
        if point.at_s - before.at_s > _GAP_S:
            spans.append(None)
            start = end
            continue
        while start + 1 < end and point.at_s - kept[start + 1].at_s >= _SMOOTHING_S:
            start += 1
        spans.append((kept[start], point))
    return spans


def _rate(count: Callable[[Point], int]) -> Measure:
    return lambda before, now: max(0, count(now) - count(before)) / (now.at_s - before.at_s)


def _quantile(name: str, share: float) -> Measure:
    """Within its bucket it is placed in proportion, as Prometheus does."""

    def measure(before: Point, now: Point) -> float | None:
        earlier, later = before.latency[name], now.latency[name]
        if (wanted := share * (later["+Inf"] - earlier["+Inf"])) <= 0:
            return None
        low_s, below = 0.0, 0
        for bound, total in later.items():
            if bound == "+Inf":
                break
            if (count := total - earlier[bound]) >= wanted:
                return low_s + (float(bound) - low_s) * (wanted - below) / (count - below)
            low_s, below = float(bound), count
        return low_s

    return measure


def _round_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(value))
    return next(step * unit for step in (1, 2, 4, 6, 8, 10, 20) if step * unit >= value)


def _path(ages_s: list[float], values: list[float | None], window_s: int, top: float) -> str:
    steps, is_joined = [], False
    for age_s, value in zip(ages_s, values, strict=True):
        if value is not None:
            place = f"{WIDTH * (1 - age_s / window_s):.0f} {HEIGHT * (1 - value / top):.1f}"
            steps.append(f"L{place}" if is_joined else f"M{place}h0")
        is_joined = value is not None
    return "".join(steps)
