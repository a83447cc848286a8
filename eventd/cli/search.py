"""`eventd search` and `deliveries`."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Annotated, Any

import orjson
import typer

from eventd.cli import display
from eventd.cli.options import (
    Json,
    OnlyBus,
    Pattern,
    Socket,
    control,
    daemon_clock,
    read_moment,
    text_option,
)
from eventd.cli.output import counted, emit_lines, to_the_second, warn
from eventd.cli.trace import answer_in_words
from eventd.client.answers import DeliveryState
from eventd.client.control import ControlClient

Since = Annotated[
    str | None, text_option("--since", "TIME", "Accepted since this time, or this long ago.")
]
Until = Annotated[str | None, text_option("--until", "TIME", "Accepted by this time.")]
Text = Annotated[
    str | None, text_option("--text", "WORDS", "Only events that hold all these, in any case.")
]
State = Annotated[
    DeliveryState | None,
    typer.Option("--state", help="Only with a delivery in this state.", show_default=False),
]
Limit = Annotated[
    int | None,
    typer.Option("--limit", metavar="N", min=1, help="Stop after this many.", show_default=False),
]

app = typer.Typer()


@app.command()
def search(
    since: Since = None,
    until: Until = None,
    pattern: Pattern = None,
    text: Text = None,
    bus: OnlyBus = None,
    target: Annotated[
        str | None, text_option("--target", "NAME", "Only events routed to this target.")
    ] = None,
    state: State = None,
    limit: Limit = None,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Find past events, newest first. Nothing is sent.

    Examples:
    $ eventd search --since 1h --pattern '{"detail": {"order": [42]}}'
    $ eventd search --since 2d --text 'ann@example.com refund' --limit 5
    $ eventd search --since 1h --target export --state dead --json
    """
    filters = {"pattern": pattern, "text": text, "bus": bus, "target": target, "state": state}
    count = 0
    for lines in _found(control(socket), "search", since, until, limit, filters):
        count += len(lines)
        if as_json:
            emit_lines(lines)
        for line in () if as_json else lines:
            _show_event(line)
    if not count:
        warn("No event matches.")


@app.command()
def deliveries(
    target: Annotated[str, text_option("--target", "NAME", "The target's name or ARN.")],
    state: State = None,
    since: Since = None,
    until: Until = None,
    pattern: Pattern = None,
    text: Text = None,
    limit: Limit = None,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """List a target's deliveries, newest first, with their latest answers.

    Examples:
    $ eventd deliveries --target export --since 1h
    $ eventd deliveries --target export --state retrying --json | jq .log
    """
    filters = {"name": target, "pattern": pattern, "text": text, "state": state}
    pages = _found(control(socket), "deliveries", since, until, limit, filters)
    if as_json:
        for lines in pages:
            emit_lines(lines)
        return
    rows = (_row(orjson.loads(line)) for lines in pages for line in lines)
    display.show_listing(("ACCEPTED", "ID", "STATE", "TRIES", "ANSWER"), rows, "No deliveries.")


def _found(
    daemon: ControlClient,
    operation: str,
    since: str | None,
    until: str | None,
    limit: int | None,
    filters: dict[str, Any],
) -> Iterator[list[bytes]]:
    """Each page's lines."""
    now_ms = daemon_clock(daemon)
    times = {
        "since": read_moment("--since", since, now_ms),
        "until": read_moment("--until", until, now_ms),
    }
    scanned = found = 0
    total = daemon.call("history", **times)["count"] if sys.stderr.isatty() else None
    with display.progress("Searching", total) as update:
        for page in daemon.pages(operation, limit, **times, **filters):
            scanned, found = scanned + page.scanned, found + len(page.items)
            update(scanned, f"{found:,} found in {counted(scanned, 'event')}")
            if page.items:
                with update.hidden() if sys.stdout.isatty() else nullcontext():
                    yield [bytes(item) + b"\n" for item in page.items]
                    sys.stdout.flush()


def _show_event(line: bytes) -> None:
    found = orjson.loads(line)
    detail = display.raw_fields(display.raw_fields(line)["event"])["detail"]
    copy = f", {found['origin']}" if found["origin"] in ("forwarded", "replayed", "resent") else ""
    display.show_event(found, to_the_second(found["accepted"]), copy, detail)


def _row(delivery: dict[str, Any]) -> tuple[object, ...]:
    log = delivery["log"]
    tries = max(log[-1]["attempt"] if log else 0, delivery["attempts"])
    words = answer_in_words(log[-1]) if log else delivery["last_error"]
    return (
        *(to_the_second(delivery["queued_at"]), delivery["id"], delivery["state"], tries),
        words or delivery["held_because"] or "-",
    )
