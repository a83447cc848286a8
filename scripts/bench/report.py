"""Rows as text and as JSON, and a word on the machine they came from."""

import os
import platform
import re
import subprocess
import tempfile
from dataclasses import asdict
from pathlib import Path

_COLUMNS = "{:<52} {:>7} {:<15} {:>18} {:>8}  {}"
HEADING = _COLUMNS.format("", "ratio", "over rounds", "eventd", "p99 ms", "baseline; notes")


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


def as_json(row):
    return asdict(row) | {"figure": row.figure}


def _notes(sample):
    return [f"{number(value)} {name}" for name, value in sample.notes.items()]
