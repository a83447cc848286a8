"""Rows as text, Markdown and JSON, and a word on the machine they came from."""

import math
import os
import platform
import re
import subprocess
import tempfile
from dataclasses import asdict
from pathlib import Path

_COLUMNS = "{:<52} {:>7} {:<15} {:>18} {:>8}  {}"
HEADING = _COLUMNS.format("", "ratio", "over rounds", "eventd", "p99 ms", "baseline; notes")
_PAIRED_COLUMNS = "{:<46} {:<26} {:>9} {:>9} {:>6}  {:<13} {:<13} {:>6}"


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    disk = subprocess.check_output(["df", "--output=fstype", tempfile.gettempdir()], text=True)
    return (
        f"{len(os.sched_getaffinity(0))} × {model[1] if model else platform.machine()}, "
        f"Python {platform.python_version()}, data on {disk.split()[-1]}"
    )


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def as_text(row):
    ratio = spread = baseline = ""
    if row.ratios:
        ratio = number(row.figure)
    if len(row.ratios) > 1:
        spread = f"{number(min(row.ratios))} to {number(max(row.ratios))}"
    if row.baseline:
        baseline = f"{row.baseline_name}: {number(row.baseline.value)}"
        theirs = [] if row.baseline.p99_ms is None else [f"p99 {number(row.baseline.p99_ms)}"]
        if theirs := theirs + _notes(row.baseline):
            baseline += f" ({', '.join(theirs)})"
    return _COLUMNS.format(
        row.title,
        ratio,
        spread,
        f"{number(row.ours.value)} {row.unit}",
        "" if row.ours.p99_ms is None else number(row.ours.p99_ms),
        "; ".join(filter(None, [baseline, *_notes(row.ours)])),
    ).rstrip()


def paired_heading(other_name):
    columns = "", "", "this", other_name, "ratio", "95% interval", "range", "rounds"
    return (
        f"Above 1, this checkout is better than {other_name}: a higher rate, or a lower cost.\n"
        "The ratio is the median of the rounds, and the interval is that median's.\n"
        + _PAIRED_COLUMNS.format(*columns)
    )


def as_paired_text(row):
    bounds = interval(row.ratios)
    return _PAIRED_COLUMNS.format(
        row.title,
        row.unit,
        number(row.ours.value),
        number(row.baseline.value),
        f"{row.figure:.3f}",
        "{:.3f}–{:.3f}".format(*bounds) if bounds else "",
        f"{min(row.ratios):.2f}–{max(row.ratios):.2f}",
        len(row.ratios),
    )


def interval(ratios):
    """95% bounds on the median, by the sign test, or None under six rounds.

    The range only widens with more rounds, so it cannot show that a small difference is real.
    """
    count, ordered = len(ratios), sorted(ratios)
    bounds, ways_outside = None, 0
    for place in range(count // 2):
        ways_outside += 2 * math.comb(count, place)
        if ways_outside * 20 > 2**count:
            break
        bounds = ordered[place], ordered[-1 - place]
    return bounds


def as_markdown(rows):
    lines = ["| Measure | eventd | Baseline | Ratio |", "|---|--:|--:|--:|"]
    for row in rows:
        ours = f"{number(row.ours.value)} {row.unit}{_p99(row.ours)}"
        baseline = ratio = ""
        if row.baseline:
            baseline = f"{row.baseline_name}: {number(row.baseline.value)}{_p99(row.baseline)}"
        if row.ratios:
            ratio = f"**{number(row.figure)}**"
        if len(row.ratios) > 1:
            ratio += f" ({number(min(row.ratios))}–{number(max(row.ratios))})"
        cells = row.title, ours, baseline, ratio
        lines.append("|" + "".join(f" {cell} |" if cell else " |" for cell in cells))
    return "\n".join(lines)


def _p99(sample):
    return "" if sample.p99_ms is None else f" (p99 {number(sample.p99_ms)} ms)"


def as_json(row):
    return asdict(row) | {"figure": row.figure, "interval": interval(row.ratios)}


def _notes(sample):
    return [f"{number(value)} {name}" for name, value in sample.notes.items()]
