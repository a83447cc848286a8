"""`eventd status`."""

import sys
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Annotated, Any

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Column, Table

from eventd.cli.display import console, state, styled
from eventd.cli.options import Json, Socket, control
from eventd.cli.output import counted, emit, say
from eventd.client.control import ControlClient
from eventd.core.troubles import troubles
from eventd.core.units import format_duration, format_size

WATCH_INTERVAL_S = 1.0
MAX_ROWS = 40
PIPED_WIDTH = 10_000  # Nothing is folded for a program that reads it.
QUEUE_HEADINGS = ("VISIBLE", "IN FLIGHT", "DELAYED", "OLDEST")
PIPE_COUNTS = ("delivered", "filtered", "failed", "in_flight")
SOURCE_COUNTS = ("accepted", "duplicates", "refused")

Status = dict[str, Any]

app = typer.Typer()


@app.command()
def status(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="Only this target, or those of a glob.")
    ] = None,
    problems: Annotated[
        bool, typer.Option("--problems", help="Only targets in trouble, or with dead letters.")
    ] = False,
    show_all: Annotated[
        bool, typer.Option("--all", help="List every target, however many there are.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Refresh every second.")] = False,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Say what is wrong, and count for each target, queue, pipe and source.

    Examples:
    $ eventd status
    $ eventd status --problems --watch
    $ eventd status 'customer-*'
    $ eventd status --json | jq .targets.export.backlog
    """
    readings = _readings(control(socket), {"target": name, "problems": problems}, watch)
    is_brief = not show_all and (problems or console.is_terminal)
    view = partial(_view, is_brief=is_brief, is_narrowed=name is not None, problems=problems)
    if not console.is_terminal:
        console.width = PIPED_WIDTH
    if watch and console.is_terminal and not as_json:
        first = view(*next(readings))
        with Live(first, console=console, auto_refresh=False) as live:
            for reading in readings:
                live.update(view(*reading), refresh=True)
    for now, rates in readings:
        if as_json:
            emit(now)
        else:
            console.print(view(now, rates))
            if watch:
                say()
        sys.stdout.flush()


def _readings(
    daemon: ControlClient, filters: dict[str, object], watch: bool
) -> Iterator[tuple[Status, dict[str, float] | None]]:
    """Each status, and when watching, the rate of each target. That of accepting is under ""."""
    before: dict[str, int] = {}
    before_s = 0.0
    while True:
        now, now_s = daemon.call("status", **filters), time.monotonic()
        counts = {name: facts["delivered"] for name, facts in now["targets"].items()}
        counts[""] = now["accepted"]
        rates = {key: (n - before.get(key, n)) / (now_s - before_s) for key, n in counts.items()}
        yield now, rates if watch else None
        if not watch:
            return
        before, before_s = counts, now_s
        time.sleep(WATCH_INTERVAL_S)


def _view(
    now: Status, rates: dict[str, float] | None, is_brief: bool, is_narrowed: bool, problems: bool
) -> RenderableType:
    storage = now["storage"]
    pace = "" if rates is None else f" ({rates['']:,.0f}/s)"
    parts: list[RenderableType] = [
        styled(
            f"{now['accepted']:,} accepted{pace}, {now['unmatched']:,} unmatched, "
            f"{now['refused']:,} refused; {counted(now['rules'], 'rule')}; "
            f"{format_size(storage['used_bytes'])} of {format_size(storage['max_bytes'])} used"
        )
    ]
    if "cluster" in now:
        nodes = ", ".join(f"{node['host']} ({node['id'][:8]})" for node in now["nodes"])
        server = now["cluster"]["server"]
        parts.append(styled(f"{counted(len(now['nodes']), 'node')} on {server}: {nodes}"))
    if endpoints := now.get("endpoints"):  # An older daemon has none.
        parts.append(styled(f"{counted(endpoints, 'endpoint')}; see eventd endpoint list"))
    if now["clock"] == "manual":
        parts.append(styled(f"The clock is manual, and reads {now['time']}."))
    if due := now["schedules"]["next_due"]:
        fired, when = now["schedules"]["fired"], _clock_time(due, now)
        parts.append(styled(f"Schedules: {fired:,} fired, next due {when}"))
    if rates is not None:
        depths = ", ".join(f"{name} {depth:,}" for name, depth in now["mailboxes"].items())
        parts.append(styled(f"Mailboxes: {depths}"))
    wrong = list(_troubles(now, is_brief, is_narrowed))
    parts += ["", *(wrong or [styled(("Nothing is wrong.", "green"))])]
    if now["targets"]:
        parts += ["", _target_table(now, rates, MAX_ROWS if is_brief else None)]
    if is_brief and (rest := len(now["targets"]) - MAX_ROWS) > 0:
        parts.append(styled(f"… and {rest:,} more. Give a name or a glob, or --all, or --json."))
    if now["queues"] and not (is_narrowed or problems):
        parts += ["", _queue_table(now["queues"], MAX_ROWS if is_brief else None)]
        if is_brief and (rest := len(now["queues"]) - MAX_ROWS) > 0:
            parts.append(styled(f"… and {rest:,} more. See eventd queue list."))
    for kind, keys in (("pipe", PIPE_COUNTS), ("source", SOURCE_COUNTS)):
        if rows := now.get(f"{kind}s"):  # An older daemon has none.
            parts += ["", _counts_table(kind, keys, rows, MAX_ROWS if is_brief else None)]
            if is_brief and (rest := len(rows) - MAX_ROWS) > 0:
                parts.append(styled(f"… and {rest:,} more. Give --all, or --json."))
    return Group(*parts)


def queue_cells(facts: dict[str, Any]) -> list[str]:
    counts = [f"{facts[key]:,}" for key in ("visible", "in_flight", "delayed")]
    return [*counts, _age(facts["oldest_age_s"])]


def _queue_table(queues: dict[str, dict[str, Any]], most: int | None) -> Table:
    table = _empty_table("queue", QUEUE_HEADINGS, has_state=False)
    for name, facts in sorted(queues.items(), key=lambda x: (not x[1]["visible"], x[0]))[:most]:
        table.add_row(styled(name), *queue_cells(facts))
    return table


def _counts_table(
    kind: str, keys: tuple[str, ...], rows: dict[str, dict[str, Any]], most: int | None
) -> Table:
    table = _empty_table(kind, [key.replace("_", " ").upper() for key in keys])
    for name, facts in sorted(rows.items(), key=lambda x: (x[1]["state"] == "ok", x[0]))[:most]:
        counts = [f"{facts[key]:,}" for key in keys]
        table.add_row(styled(name), styled(state(facts["state"])), *counts)
    return table


def _target_table(now: Status, rates: dict[str, float] | None, most: int | None) -> Table:
    numbers = ["DELIVERED", "WAITING", "DEAD", "OLDEST"]
    if rates is not None:
        numbers = ["RATE/S", *numbers, "BREAKER", "MAILBOX"]
    table = _empty_table("target", numbers, gap=1 if rates else 2)
    # Targets in trouble come first, since a long table runs off the screen.
    rows = sorted(now["targets"].items(), key=lambda x: (x[1]["state"] == "ok", not x[1]["dead"]))
    for name, facts in rows[:most]:
        cells = [f"{facts[key]:,}" for key in ("delivered", "backlog", "dead")]
        cells.append(_age(facts["oldest_age_s"]))
        if rates is not None:
            cells = [f"{rates[name]:,.0f}", *cells, facts["breaker"], f"{facts['mailbox']:,}"]
        table.add_row(styled(name), styled(state(facts["state"])), *cells)
    return table


def _empty_table(
    kind: str, numbers: Sequence[str], *, has_state: bool = True, gap: int = 2
) -> Table:
    return Table(
        Column(kind.upper(), overflow="fold"),
        *([Column("STATE", no_wrap=True)] if has_state else []),
        *(Column(heading, justify="right", no_wrap=True) for heading in numbers),
        box=None,
        padding=(0, gap, 0, 0),
        pad_edge=False,
    )


def _age(age_s: float | None) -> str:
    return "-" if age_s is None else format_duration(int(age_s) * 1000)


def _troubles(now: Status, is_brief: bool, is_narrowed: bool) -> Iterator[RenderableType]:
    for each in troubles(now, lambda text: _clock_time(text, now), is_brief=is_brief):
        if not (is_narrowed and each.kind == "queue"):
            yield styled((f"{each.subject}: ", "bold"), each.words)
            if each.remedy:
                yield styled((f"  {each.remedy}", "dim"))


def _clock_time(text: str, now: Status) -> str:
    """Local time, with the date unless it is the daemon's today."""
    moment, today = (datetime.fromisoformat(each).astimezone() for each in (text, now["time"]))
    return f"{moment:%H:%M:%S}" if moment.date() == today.date() else f"{moment:%Y-%m-%d %H:%M}"
