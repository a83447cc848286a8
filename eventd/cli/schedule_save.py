"""`eventd schedule add` and `import`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import orjson
import typer

from eventd.cli import display, options
from eventd.cli.event_flags import event_from_flags, json_flag
from eventd.cli.options import Detail, DetailType, Json, Socket, Source, WrongCall, text_option
from eventd.cli.output import Failure, counted, emit, emit_lines, report, say, warn
from eventd.cli.read_ahead import read_ahead
from eventd.cli.records import NOT_UTF8, Record, RecordReader
from eventd.cli.schedule_next import ExpressionText, Timezone
from eventd.cli.schedule_rows import SCHEDULE_TABLE
from eventd.client.control import CommandFailed, ControlClient
from eventd.core.envelope import MAX_EVENT_BYTES
from eventd.core.resources import DEFAULT_GROUP

REQUEST_LINES = 5000
REQUEST_BYTES = 4 * MAX_EVENT_BYTES
MAX_SCHEDULE_BYTES = 20 * MAX_EVENT_BYTES  # With the above, within the daemon's limit on requests.

Name = Annotated[str, typer.Argument(metavar="NAME", help="The schedule's name.")]
Group = Annotated[str, typer.Option("--group", metavar="NAME", help="The schedule's group.")]


def add(
    name: Name,
    expression: ExpressionText,
    event: Annotated[str | None, text_option("--event", "JSON", "The event to send.")] = None,
    source: Source = None,
    detail_type: DetailType = None,
    detail: Detail = None,
    bus: Annotated[str | None, text_option("--bus", "NAME", "Publish to this bus.")] = None,
    targets: Annotated[
        list[str] | None, text_option("--target", "NAME", "Send straight here; may be repeated.")
    ] = None,
    group: Group = DEFAULT_GROUP,
    timezone: Timezone = "UTC",
    start: Annotated[str | None, text_option("--start", "TIME", "Not before this.")] = None,
    end: Annotated[str | None, text_option("--end", "TIME", "Not after this.")] = None,
    window: Annotated[
        str | None, text_option("--window", "DURATION", "Fire up to this much later, at random.")
    ] = None,
    missed: Annotated[
        Literal["once", "all", "skip"],
        typer.Option(metavar="WHICH", help="After downtime: once, all or skip."),
    ] = "once",
    max_late: Annotated[
        str | None, text_option("--max-late", "DURATION", "Skip a firing later than this.")
    ] = None,
    disabled: Annotated[bool, typer.Option("--disabled", help="Keep it from firing.")] = False,
    delete_after_completion: Annotated[
        bool, typer.Option("--delete-after-completion", help="Delete it when it is finished.")
    ] = False,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Add a schedule, or replace the one of that name.

    Examples:
    $ eventd schedule add close 'cron(0 3 * * ? *)' --timezone Asia/Tokyo \\
        --source billing --detail-type 'Close Day'
    $ eventd schedule add ping 'rate(5 minutes)' --target export
    """
    from_flags = event_from_flags(source, detail_type, detail)
    if from_flags is not None and event is not None:
        raise WrongCall("give --event, or --source and --detail-type, not both")
    if from_flags is None and event is None and not targets:
        raise WrongCall("give --event, --source and --detail-type, or --target")
    if from_flags is not None:
        event = os.fsdecode(from_flags)
    table = {"name": name, "expression": expression, "group": group, "timezone": timezone}
    optional = {"bus": bus, "targets": targets or None, "start": start, "end": end}
    optional |= {"window": window, "max_late": max_late, "missed": missed}
    try:
        text = msgspec.json.encode(
            table
            | {key: value for key, value in optional.items() if value is not None}
            | ({} if event is None else {"event": json_flag("--event", event)})
            | {"enabled": not disabled, "delete_after_completion": delete_after_completion}
        )
    except UnicodeError:
        raise WrongCall("an argument is not valid UTF-8") from None
    daemon = options.control(socket)
    for note in daemon.call("schedule/import", documents=[text]).get("notes", ()):
        if "refused" in note:
            raise Failure(note["refused"])
        if "warning" in note:
            warn(f"warning: {note['warning']}")
    _report_saved(daemon, name, group, as_json)


def import_schedules(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE", help="Standard input if none, or for -."),
    ] = None,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Add or replace schedules in bulk, from JSON Lines or CSV.

    A line has "name" and the keys of a schedule in the configuration, or
    comes from schedule list --json. CSV has those keys as its header.
    Bad lines and rows are reported by number, and the rest go in.

    Examples:
    $ eventd schedule import reminders.jsonl shifts.csv
    $ eventd schedule list --json | eventd schedule import --socket new.sock
    $ echo '{"name": "a", "expression": "rate(1 day)", "targets": ["audit"]}' |
        eventd schedule import
    """
    reader, daemon = RecordReader(files, SCHEDULE_TABLE), options.control(socket)
    daemon.call("clock/now")  # Say that it is not running before waiting for input.
    saved = refused = 0
    with display.progress("Importing", reader.total_bytes) as update:
        for records in read_ahead(reader.batches(REQUEST_LINES), REQUEST_LINES):
            for note in _save(daemon, records):
                saved += note.get("saved", 0)
                refused += "refused" in note
                if "index" in note:
                    _report_note(records[note["index"]], note, as_json)
            update(reader.read_bytes, f"{saved:,} saved")
    words = f"Saved {counted(saved, 'schedule')}" + (f"; {refused:,} refused." if refused else ".")
    report(as_json, {"saved": saved, "refused": refused}, words)
    raise typer.Exit(1 if refused else 0)


def _save(daemon: ControlClient, records: list[Record]) -> Iterator[dict[str, Any]]:
    """The daemon's notes, and like ones for records that cannot be sent, in the input's order."""
    lines: dict[int, str] = {}
    notes: list[dict[str, Any]] = []
    size_bytes = 0
    for index, record in enumerate(records):
        problem = record.problem
        if len(record.text) > MAX_SCHEDULE_BYTES:
            problem = f"larger than the limit of {MAX_SCHEDULE_BYTES:,} bytes"
        try:
            if problem is None:
                lines[index] = record.text.decode()
                size_bytes += len(record.text)
        except UnicodeDecodeError:
            problem = NOT_UTF8
        if problem is not None:
            notes.append({"index": index, "refused": problem})
        if lines and (size_bytes > REQUEST_BYTES or index == len(records) - 1):
            indexes = list(lines)
            answer = daemon.call("schedule/import", documents=list(lines.values()))
            notes += [note | {"index": indexes[note["index"]]} for note in answer.get("notes", ())]
            notes.append({"saved": answer["saved"]})
            lines, size_bytes = {}, 0
    yield from sorted(notes, key=lambda note: note.get("index", -1))


def _report_note(record: Record, note: dict[str, Any], as_json: bool) -> None:
    kind, text = ("error", note["refused"]) if "refused" in note else ("warning", note["warning"])
    if as_json:
        row = {"row": record.row} if record.row else {}
        emit({"file": record.file, "line": record.line, **row, kind: text})
    warn(f"{record.place}: {'warning: ' if kind == 'warning' else ''}{text}")


def _report_saved(daemon: ControlClient, name: str, group: str, as_json: bool) -> None:
    try:
        (line,) = daemon.lines("schedule/show", name=name, group=group)
    except CommandFailed:  # The schedule was due at once, and has deleted itself.
        report(as_json, {"name": name, "group": group, "next": None}, f"Saved {name}.")
        return
    if as_json:
        emit_lines([line])
        return
    saved = orjson.loads(line)
    outlook = f"it next fires at {saved['next']}" if saved["next"] else f"it is {saved['state']}"
    say(f"Saved {name}; {outlook}.")
