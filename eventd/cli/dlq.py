"""`eventd dlq`."""

from collections.abc import Iterator
from typing import Annotated, Any

import orjson
import typer

from eventd.cli import display
from eventd.cli.options import (
    DryRun,
    Json,
    Pattern,
    Rate,
    Socket,
    WrongCall,
    Yes,
    control,
    daemon_clock,
    read_moment,
    text_option,
)
from eventd.cli.output import (
    Failure,
    confirm,
    counted,
    emit_lines,
    is_interactive,
    report,
    say,
    to_the_second,
    warn,
)
from eventd.client.control import CommandFailed, ControlClient

STEP_LETTERS = 512  # In one request.
STEP_S = 0.25  # Under a rate.

Id = Annotated[str | None, typer.Argument(metavar="ID", help="Only this event's.")]
IdFlag = Annotated[str | None, text_option("--id", "ID", "The same, as an option.")]
Target = Annotated[str | None, text_option("--target", "NAME", "Only this target's.")]
Since = Annotated[
    str | None, text_option("--since", "TIME", "Dead since this time, or this long ago.")
]
Until = Annotated[str | None, text_option("--until", "TIME", "Dead by this time.")]

app = typer.Typer()
group = typer.Typer(
    no_args_is_help=True,
    help="Inspect, redrive and purge dead letters.\n\n"
    "Examples:\n$ eventd dlq list --since 2h\n$ eventd dlq redrive --target export --rate 50",
)
app.add_typer(group, name="dlq")


@group.command("list")
def list_letters(
    event_id: Id = None,
    id_flag: IdFlag = None,
    target: Target = None,
    since: Since = None,
    until: Until = None,
    pattern: Pattern = None,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """List dead letters, oldest first.

    Examples:
    $ eventd dlq list --target export --since 2h
    $ eventd dlq list --json | jq -r .reason | sort | uniq -c
    """
    daemon = control(socket)
    lines = daemon.lines(
        "dlq/list", **_filters(daemon, event_id, id_flag, target, since, until, pattern)
    )
    if as_json:
        emit_lines(lines)
        return
    rows = ((x["id"], x["target"], x["attempts"], x["reason"]) for x in map(orjson.loads, lines))
    display.show_listing(("ID", "TARGET", "TRIES", "REASON"), rows, "No dead letters.")


@group.command()
def show(
    event_id: Id = None,
    id_flag: IdFlag = None,
    target: Target = None,
    since: Since = None,
    until: Until = None,
    pattern: Pattern = None,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Show dead letters in full, with what a redrive would send.

    Examples:
    $ eventd dlq show 6a7e8feb-b491-4cf7-a9f1-bf3703467718
    """
    daemon = control(socket)
    filters = _filters(daemon, event_id, id_flag, target, since, until, pattern)
    shown = 0
    for shown, line in enumerate(daemon.lines("dlq/list", with_payload=True, **filters), start=1):
        if shown > 1 and not as_json:
            say()
        emit_lines([line]) if as_json else _show_letter(line)
    if not shown:
        _check_id_found(filters)
        warn("No dead letters.")


@group.command()
def redrive(
    event_id: Id = None,
    id_flag: IdFlag = None,
    target: Target = None,
    since: Since = None,
    until: Until = None,
    pattern: Pattern = None,
    rate: Rate = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Send dead letters again, each only to the target that failed.

    They keep their ids and get fresh retries. Ctrl-C leaves the rest dead.

    Examples:
    $ eventd dlq redrive --target export --dry-run
    $ eventd dlq redrive --target export --since 2h --rate 50
    """
    daemon = control(socket)
    filters = _filters(daemon, event_id, id_flag, target, since, until, pattern)
    limit = STEP_LETTERS if rate is None or dry_run else min(STEP_LETTERS, 1 + int(rate * STEP_S))
    steps = daemon.steps("dlq/redrive", limit=limit, dry_run=dry_run, rate=rate, **filters)
    count = _total("Redriving", steps)
    _conclude("Would redrive" if dry_run else "Redrove", count, filters, dry_run, as_json)


@group.command()
def purge(
    event_id: Id = None,
    id_flag: IdFlag = None,
    target: Target = None,
    since: Since = None,
    until: Until = None,
    pattern: Pattern = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Delete dead letters for good.

    Examples:
    $ eventd dlq purge --until 30d --dry-run
    $ eventd dlq purge --target export --yes
    """
    daemon = control(socket)
    filters = _filters(daemon, event_id, id_flag, target, since, until, pattern)
    if is_interactive() and not (yes or dry_run or filters["id"]):
        if count := _total(
            "Counting", daemon.steps("dlq/purge", limit=STEP_LETTERS, dry_run=True, **filters)
        ):
            confirm(f"Delete {counted(count, 'dead letter')} for good?")
    count = _total(
        "Purging", daemon.steps("dlq/purge", limit=STEP_LETTERS, dry_run=dry_run, **filters)
    )
    _conclude("Would purge" if dry_run else "Purged", count, filters, dry_run, as_json)


def _filters(
    daemon: ControlClient,
    event_id: str | None,
    id_flag: str | None,
    target: str | None,
    since: str | None,
    until: str | None,
    pattern: str | None,
) -> dict[str, Any]:
    if event_id is not None and id_flag is not None:
        raise WrongCall("give the id once")
    if "" in (event_id, id_flag, target):  # An unset shell variable must not mean "all".
        raise WrongCall("an id or target cannot be empty")
    return {
        "id": event_id or id_flag,
        "target": target,
        "pattern": pattern,
        "since": read_moment("--since", since, daemon_clock(daemon)),
        "until": read_moment("--until", until, daemon_clock(daemon)),
    }


def _total(label: str, pages: Iterator[dict[str, int]]) -> int:
    count = 0
    try:
        with display.progress(label, None) as update:
            for page in pages:
                count += page["count"]
                update(count, f"{count:,}")
    except (KeyboardInterrupt, CommandFailed):
        if count:
            warn(f"Stopped after at least {counted(count, 'dead letter')}.")
        raise
    return count


def _conclude(verb: str, count: int, filters: dict[str, Any], dry_run: bool, as_json: bool) -> None:
    if not count:
        _check_id_found(filters)
    answer = {"count": count, "dry_run": dry_run}
    report(as_json, answer, f"{verb} {counted(count, 'dead letter')}.")


def _check_id_found(filters: dict[str, Any]) -> None:
    if filters["id"] is not None:
        raise Failure(f"no dead letter matches the id {filters['id']!r}; try `eventd trace`")


def _show_letter(line: bytes) -> None:
    letter, event = orjson.loads(line), display.raw_fields(line)["event"]
    payload = letter["payload"]
    display.show_fields(
        {key: letter[key] for key in ("id", "target", "rule", "attempts", "reason")}
        | {"accepted": to_the_second(letter["accepted_at"])}
        | {"dead": to_the_second(letter["dead_at"])}
        | {"payload": "the event" if payload == event.decode() else payload}
    )
    display.show_json(event)
