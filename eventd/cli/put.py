"""`eventd put`."""

import sys
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from eventd.cli import options
from eventd.cli.event_flags import event_from_flags, steered
from eventd.cli.listings import events_in
from eventd.cli.options import Detail, DetailType, Json, Socket, Source, WrongCall, text_option
from eventd.cli.output import Failure, counted, emit, emit_lines, is_interactive, warn
from eventd.cli.records import Record, RecordReader
from eventd.client.address import Local
from eventd.client.events import WINDOW_EVENTS, DaemonUnavailable, EventsConnection
from eventd.client.replies import read_reply
from eventd.client.wire import ApiError, in_words
from eventd.core.terminal import escape_controls
from eventd.core.units import LAST_MS, format_time

if TYPE_CHECKING:
    from eventd.client.remote_events import RemoteEvents

app = typer.Typer()


@app.command()
def put(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE", help="Standard input if none, or for -."),
    ] = None,
    source: Source = None,
    detail_type: DetailType = None,
    detail: Detail = None,
    bus: Annotated[str | None, text_option("--bus", "NAME", "Publish to this bus.")] = None,
    at: Annotated[str | None, text_option("--at", "TIME", "Hold the events until then.")] = None,
    delay: Annotated[str | None, text_option("--in", "DURATION", "Hold them this long.")] = None,
    dedup_key: Annotated[
        str | None,
        text_option("--dedup-key", "KEY", "Make a rerun harmless. Event 2 gets KEY#2, and so on."),
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only refusals.")] = False,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Publish events, and print each id once it is on disk.

    Reads JSON Lines, an array, pretty-printed events or {"Entries": [...]},
    and what dlq list, search, trace and tail print with --json.
    A refused event is named by file and line, and the rest still go in.

    Examples:
    $ eventd put events.jsonl
    $ eventd put --source shop --detail-type Placed --detail '{"total": 42}'
    $ eventd put --in 10m --dedup-key order-17 reminder.json
    $ tail -F app.jsonl | eventd put --quiet --bus orders
    """
    event = event_from_flags(source, detail_type, detail)
    if event is not None and files:
        raise WrongCall("give files, or --source and --detail-type, not both")
    steering = _Steering(bus, dedup_key, _delivery_time(at, delay, socket))
    batches: Iterable[list[Record]] = [[Record("the event", 0, event or b"")]]
    if event is None:
        batches = map(events_in, RecordReader(files).batches(WINDOW_EVENTS))
    connection = _connect(socket)
    if event is None and not files and is_interactive():
        warn("Reading events from the terminal; end with Ctrl-D.")
    answers = _Answers(as_json, quiet)
    try:
        _publish(batches, steering, connection, answers)
    except (DaemonUnavailable, ApiError) as error:
        raise Failure(f"{error}; {answers.extent()}") from None
    except BrokenPipeError:
        raise Failure(f"stopped, as the output was closed; {answers.extent()}") from None
    finally:
        connection.close()
    if answers.refused:
        if answers.accepted + answers.refused > 1:
            warn(f"{counted(answers.accepted, 'event')} accepted, {answers.refused:,} refused")
        raise typer.Exit(1)
    if not answers.accepted:
        warn("There were no events to publish.")


@dataclass
class _Steering:
    bus: str | None
    dedup_key: str | None
    delivery_time: Callable[[], str] | None
    seen: int = 0

    def events(self, records: list[Record]) -> list[bytes]:
        keys = {} if self.bus is None else {"bus": self.bus}
        if self.delivery_time is not None and records:
            keys["deliver-at"] = self.delivery_time()
        events = []
        for record in records:
            self.seen += 1  # Broken ones count too, so that mending one shifts no other's key.
            if self.dedup_key is not None:
                keys["dedup-key"] = self.dedup_key + (f"#{self.seen}" if self.seen > 1 else "")
            if record.problem is None:
                events.append(steered(record.text, keys))
        return events


class _Answers:
    """Pairs replies with their records, and prints them in the order of the input."""

    def __init__(self, as_json: bool, quiet: bool) -> None:
        self.waiting: deque[Record] = deque()
        self.accepted = self.refused = 0
        self._as_json = as_json
        self._quiet = quiet
        self._unwritten: list[str] = []

    def take(self, replies: list[bytes]) -> None:
        for line in replies:
            self._refuse_broken()
            record, reply = self.waiting.popleft(), read_reply(line)
            if reply.id is None:
                self._refuse(record, reply.error, reply.message)
                continue
            self.accepted += 1
            if self._quiet:
                continue
            self._unwritten.append(line.decode() if self._as_json else escape_controls(reply.id))
            if reply.duplicate and not self._as_json:
                warn(f"{record.place}: a duplicate, so it was not published again")
        self._refuse_broken()
        self._write()

    def extent(self) -> str:
        words = f"{counted(self.accepted, 'event')} accepted"
        return f"{words} before {self.waiting[0].place}" if self.waiting else words

    def _refuse_broken(self) -> None:
        while self.waiting and (problem := self.waiting[0].problem):
            self._refuse(self.waiting.popleft(), "MalformedJson", problem)

    def _refuse(self, record: Record, error: str, message: str) -> None:
        self.refused += 1
        self._write()
        if self._as_json:
            place = {"file": record.file, "line": record.line} if record.line else {}
            emit({"error": error, "message": message} | place)
        warn(f"{record.place}: {error}: {message}")

    def _write(self) -> None:
        if self._unwritten:
            emit_lines(["\n".join(self._unwritten) + "\n"])
            self._unwritten.clear()
        sys.stdout.flush()


def _connect(socket: Path | None) -> "EventsConnection | RemoteEvents":
    connection: EventsConnection | RemoteEvents
    if isinstance(address := options.address(socket), Local):
        connection = EventsConnection(address.events_socket)
    else:
        from eventd.client import remote_events  # HTTP is slow to import.

        connection = remote_events.RemoteEvents(address)
    try:
        connection.connect()
    except ApiError as error:
        raise Failure(in_words(error)) from None
    return connection


def _publish(
    batches: Iterable[list[Record]],
    steering: _Steering,
    connection: "EventsConnection | RemoteEvents",
    answers: _Answers,
) -> None:
    def settle(leaving: int) -> None:
        answers.take([])
        for replies in connection.replies(leaving):
            answers.take(replies)

    try:
        for records in batches:
            answers.waiting += records
            if events := steering.events(records):
                connection.send(events)
            settle(len(events))  # The daemon works on this batch while the next is read.
    except Failure:  # Input that cannot be read: what was sent before it still gets its answers.
        settle(0)
        raise
    settle(0)


def _delivery_time(
    at: str | None, delay: str | None, socket: Path | None
) -> Callable[[], str] | None:
    if at is not None and delay is not None:
        raise WrongCall("give --at or --in, not both")
    if at is not None:
        fixed = format_time(options.read_time_ms("--at", at), milliseconds=True)
        return lambda: fixed
    if delay is None:
        return None
    from eventd.client.control import CommandFailed

    delay_ms = options.read_duration_ms("--in", delay)
    daemon_now_ms = options.daemon_clock(options.control(socket))

    def after_delay() -> str:
        try:
            now_ms = daemon_now_ms()  # The daemon's clock may be the manual one.
        except CommandFailed:  # A mere sender may not use the control socket.
            now_ms = options.real_now_ms()
        return format_time(min(now_ms + delay_ms, LAST_MS), milliseconds=True)

    return after_delay
