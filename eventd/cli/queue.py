"""`eventd queue`."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import orjson
import typer

from eventd.cli import display
from eventd.cli.options import (
    Json,
    Rate,
    Socket,
    WrongCall,
    Yes,
    control,
    read_duration_ms,
    text_option,
)
from eventd.cli.output import (
    Failure,
    confirm,
    counted,
    emit,
    emit_lines,
    is_interactive,
    report,
    say,
    to_the_second,
    warn,
)
from eventd.cli.records import Record, RecordReader
from eventd.cli.status import QUEUE_HEADINGS, queue_cells
from eventd.client.control import ControlClient
from eventd.client.queue_calls import in_requests, read_body
from eventd.client.routes import MAX_MESSAGES
from eventd.core.rawjson import compact, skim
from eventd.core.resources import MAX_DELAY_MS, MAX_VISIBILITY_MS, MAX_WAIT_MS
from eventd.core.units import format_duration

POLL_S = 0.1

Name = Annotated[str, typer.Argument(metavar="QUEUE", help="The queue's name.")]

app = typer.Typer()
commands = typer.Typer(
    no_args_is_help=True,
    help="Send to queues, receive from them, and look after them.\n\n"
    "Examples:\n$ eventd queue list\n$ eventd queue peek work-dead",
)
app.add_typer(commands, name="queue")


@commands.command("list")
def list_queues(as_json: Json = False, socket: Socket = None) -> None:
    """List queues, with their depth and their oldest message's age.

    Examples:
    $ eventd queue list
    """
    daemon = control(socket)
    if as_json:
        emit_lines(daemon.lines("queue/list"))
        return
    rows = ((each["name"], *queue_cells(each)) for each in daemon.stream("queue/list"))
    display.show_listing(("QUEUE", *QUEUE_HEADINGS), rows, "No queues.")


@commands.command()
def send(
    name: Name,
    bodies: Annotated[
        list[str] | None,
        typer.Argument(metavar="BODY", help="Any text. If none, JSON is read as put reads it."),
    ] = None,
    files: Annotated[
        list[Path] | None, text_option("--file", "FILE", "Read this, and not standard input.")
    ] = None,
    group: Annotated[str | None, text_option("--group", "ID", "On a FIFO queue, required.")] = None,
    dedup_id: Annotated[
        str | None, text_option("--dedup-id", "ID", "Message 2 gets ID#2, and so on.")
    ] = None,
    delay: Annotated[str | None, text_option("--delay", "DURATION", "Up to 15m.")] = None,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Send messages, and print each id once it is on disk.

    Examples:
    $ eventd queue send work '{"order": 42}'
    $ eventd queue send work.fifo --group shop --dedup-id may --file may.jsonl
    """
    if bodies and files:
        raise WrongCall("give bodies or --file, not both")
    daemon, shared = (
        control(socket),
        {"group": group, "delay": _seconds("--delay", delay, MAX_DELAY_MS)},
    )
    daemon.call("queue/send", name=name, messages=[])  # Say what is wrong before waiting for input.
    given = [
        Record(f"body {n}", 0, x.encode(errors="surrogateescape"))
        for n, x in enumerate(bodies or (), 1)
    ]
    seen = refused = 0
    for records in [given] if given else RecordReader(files).batches(MAX_MESSAGES):
        messages: list[dict[str, Any]] = []
        for record in records:
            seen += 1
            key = dedup_id and dedup_id + (f"#{seen}" if seen > 1 else "")
            messages.append(shared | {"dedup_id": key} | _body_of(record))
        for record, result in zip(records, _sent(daemon, name, messages), strict=True):
            refused += "error" in result
            if "error" in result:
                warn(f"{record.place}: {result['error']}: {result['message']}")
            if as_json or "id" in result:
                report(as_json, result, result.get("id", ""))
        sys.stdout.flush()
    raise typer.Exit(int(refused > 0))


@commands.command()
def receive(
    name: Name,
    limit: Annotated[
        int, typer.Option("--limit", metavar="N", min=1, max=MAX_MESSAGES, help="At most so many.")
    ] = 1,
    wait: Annotated[
        str | None, text_option("--wait", "DURATION", "For the first, up to 20s.")
    ] = None,
    visibility: Annotated[
        str | None, text_option("--visibility", "DURATION", "Hide them this long.")
    ] = None,
    ack: Annotated[bool, typer.Option("--ack", help="Delete them once they are printed.")] = False,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Receive messages, and print their bodies.

    Without --ack they come back when their visibility ends.

    Examples:
    $ eventd queue receive work --limit 10 --wait 20s --ack
    """
    daemon = control(socket)
    times = {
        "wait": _seconds("--wait", wait, MAX_WAIT_MS),
        "visibility": _seconds("--visibility", visibility, MAX_VISIBILITY_MS),
    }
    messages = daemon.call("queue/receive", name=name, limit=limit, **times)["messages"]
    try:
        for message in messages:
            emit(message) if as_json else _print_body(message["body"])
        sys.stdout.flush()
    except BrokenPipeError:
        raise Failure("the output was closed, so no message was deleted") from None
    if not messages:
        warn("No messages.")
    elif ack:
        receipts = [message["receipt"] for message in messages]
        for result in daemon.call("queue/ack", name=name, receipts=receipts)["results"]:
            if "error" in result:
                raise Failure(result["message"])


@commands.command()
def peek(
    name: Name,
    limit: Annotated[
        int | None,
        typer.Option("--limit", metavar="N", min=1, help="At most so many.", show_default=False),
    ] = None,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """List a queue's messages, oldest first, without receiving them.

    Examples:
    $ eventd queue peek work-dead --limit 5
    """
    lines = control(socket).lines("queue/peek", name=name, limit=limit)
    if as_json:
        emit_lines(lines)
        return
    rows = (
        (to_the_second(x["sent_at"]), x["id"], x["receives"], x["body"])
        for x in map(orjson.loads, lines)
    )
    display.show_listing(("SENT", "ID", "RECEIVES", "BODY"), rows, "No messages.")


@commands.command()
def redrive(
    name: Name,
    to: Annotated[
        str | None, text_option("--to", "QUEUE", "Instead of where each came from.")
    ] = None,
    rate: Rate = None,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Move a dead-letter queue's messages back. Ctrl-C leaves the rest.

    Examples:
    $ eventd queue redrive work-dead --rate 50
    """
    daemon = control(socket)
    move = daemon.call("queue/redrive", name=name, to=to, rate=rate)
    try:
        with display.progress("Moving", move["total"]) as update:
            while move["state"] == "running":
                update(move["moved"], f"{move['moved']:,}")
                time.sleep(POLL_S)
                latest = daemon.stream("queue/redrives", name=name)
                move = next((each for each in latest if each["id"] == move["id"]), None)
                if move is None:
                    raise Failure(f"the queue {name} was replaced meanwhile")
    except KeyboardInterrupt:
        moved = daemon.call("queue/cancel-redrive", name=name)["moved"]
        warn(f"Stopped after {counted(moved, 'message')}.")
        raise
    report(as_json, move, f"Moved {counted(move['moved'], 'message')}.")
    if move["state"] != "completed":
        raise Failure(move["reason"] or "the move was cancelled")


@commands.command()
def purge(name: Name, yes: Yes = False, as_json: Json = False, socket: Socket = None) -> None:
    """Delete all of a queue's messages for good.

    Examples:
    $ eventd queue purge work-dead --yes
    """
    daemon = control(socket)
    if is_interactive() and not yes:
        confirm(f"Delete all the messages in {name} for good?")
    answer = daemon.call("queue/purge", name=name)
    report(as_json, answer, f"Purged {counted(answer['count'], 'message')}.")


def _seconds(option: str, text: str | None, most_ms: int) -> float | None:
    """A bare number is seconds, as in the API."""
    if text is None:
        return None
    if (
        duration_ms := read_duration_ms(option, f"{text}s" if text.isdecimal() else text)
    ) > most_ms:
        raise WrongCall(f"{option}: at most {format_duration(most_ms)}")
    return duration_ms / 1000


def _print_body(body: str) -> None:
    """On one line. JSON stays JSON, for the next program in the pipe."""
    try:
        skim(data := body.encode())
    except (ValueError, RecursionError):
        say(body)
        return
    sys.stdout.flush()  # Text is buffered apart from bytes, and would be overtaken.
    emit_lines([(compact(data.strip()) if b"\n" in data or b"\r" in data else data) + b"\n"])


def _body_of(record: Record) -> dict[str, Any]:
    if record.problem is not None:
        return {"error": "MalformedJson", "message": record.problem}
    body = read_body(record.text.strip() if record.line else record.text)
    return {"body": body} if isinstance(body, str) else dict(body)


def _sent(
    daemon: ControlClient, name: str, messages: list[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    """A result for each, those that could not be read included."""
    results = (
        result
        for part in in_requests([each for each in messages if "body" in each])
        for result in daemon.call("queue/send", name=name, messages=part)["results"]
    )
    for each in messages:
        yield next(results) if "body" in each else {key: each[key] for key in ("error", "message")}
