"""`eventd explain`."""

import os
import sys
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from eventd.cli.display import show
from eventd.cli.event_flags import steered
from eventd.cli.listings import events_in
from eventd.cli.offline import read_whole
from eventd.cli.options import (
    Json,
    OfflineConfig,
    Socket,
    WrongCall,
    control,
    real_now_ms,
    text_option,
)
from eventd.cli.output import Failure, emit, say, warn
from eventd.cli.records import STANDARD_INPUT, RecordReader
from eventd.client.control import CommandFailed, ControlClient
from eventd.core.envelope import EventReader, parse_body, too_large
from eventd.core.errors import NotFound
from eventd.core.model import DEFAULT_BUS, Refused
from eventd.core.units import format_time

SHORT_PAYLOAD_CHARS = 72  # A longer one is not printed twice.

Answer = dict[str, Any]

app = typer.Typer()


@app.command()
def explain(
    given: Annotated[
        list[Path] | None,
        typer.Argument(metavar="EVENTS|ID", help="Files as put reads them, or a past event's id."),
    ] = None,
    config: OfflineConfig = None,
    event_id: Annotated[
        str | None, text_option("--id", "ID", "An id that looks like a file's name.")
    ] = None,
    bus: Annotated[str | None, text_option("--bus", "NAME", "As if sent to this bus.")] = None,
    rule: Annotated[str | None, text_option("--rule", "NAME", "Show only this rule.")] = None,
    matched: Annotated[bool, typer.Option("--matched", help="Leave out those that miss.")] = False,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Say which rules match, why others miss, and what targets get.

    Nothing is published. Without --config it asks the running daemon.

    Examples:
    $ eventd explain --config eventd.toml event.json
    $ eventd explain 6a7e8feb-b491-4cf7-a9f1-bf3703467718
    """
    if config is None and event_id is None and given and len(given) == 1:
        if given[0] != STANDARD_INPUT and not os.path.lexists(given[0]) and not _is_path(given[0]):
            event_id, given = str(given[0]), None
    answers: Iterator[Answer | None]
    if event_id is not None:
        if given or config or bus:
            raise WrongCall(
                "an id goes with the daemon's own rules: give no file, --config or --bus"
            )
        answers = iter([control(socket).call("explain", id=event_id, rule=rule)])
    elif config is None:
        answers = _explain_each(given, bus, _live(control(socket), rule))
    else:
        answers = _explain_each(given, bus, _offline(config, rule))
    failed = False
    for index, answer in enumerate(answers):
        if answer is None:
            failed = True
            continue
        has_rules = bool(answer["missed"])
        answer |= {"missed": []} if matched else {}
        if index and not as_json:
            say()
        emit(answer) if as_json else _show(answer, has_rules)
        sys.stdout.flush()
    raise typer.Exit(int(failed))


def _is_path(given: Path) -> bool:
    return len(given.parts) > 1 or given.suffix in (".json", ".jsonl", ".ndjson")


def _explain_each(
    files: list[Path] | None, bus: str | None, explain_one: Callable[[bytes], Answer]
) -> Iterator[Answer | None]:
    """None stands for an event that would be refused, which has been reported."""
    for records in RecordReader(files).batches(100):
        for record in events_in(records):
            try:
                if record.problem:
                    raise Failure(record.problem)
                yield explain_one(steered(record.text, {} if bus is None else {"bus": bus}))
            except (Failure, CommandFailed, NotFound) as error:
                warn(f"{record.place}: {error}")
                yield None


def _live(daemon: ControlClient, rule: str | None) -> Callable[[bytes], Answer]:
    daemon.call("clock/now")  # A stopped daemon is one message, not one for each event.

    def explain_one(text: bytes) -> Answer:
        return dict(daemon.call("explain/new", documents=[text], rule=rule))

    return explain_one


def _offline(path: Path, only: str | None) -> Callable[[bytes], Answer]:
    from eventd.core.explain import Explanation

    config = read_whole(path)
    settings = config.daemon
    reader = EventReader(settings.account, settings.region, lambda: str(uuid.uuid4()))

    def explain_one(text: bytes) -> Answer:
        if len(text) > settings.max_event_bytes:
            raise Failure(too_large(settings.max_event_bytes).message)
        now_ms = real_now_ms()
        event = reader.read(text, format_time(now_ms))
        if isinstance(event, Refused):
            raise Failure(event.message)
        if isinstance(fields := parse_body(event.body), Refused):
            raise Failure(fields.message)
        if event.bus != DEFAULT_BUS and event.bus not in config.buses:
            raise Failure(f"there is no bus {event.bus!r}")
        explanation = Explanation(event.body, event.bus, now_ms)
        for rule in config.rules.values():
            if only in (None, rule.name):
                explanation.add(rule)
        return explanation.as_json(only)

    return explain_one


def _show(answer: Answer, has_rules: bool) -> None:
    show((f"Event {answer['id']}", "bold"))
    first_to_get: dict[str, str] = {}
    for match in answer["matched"]:
        target = match["target"] or "no target"
        show(("matched ", "green"), (match["rule"], "bold"), f" -> {target}")
        if error := match.get("error"):
            show((f"would be dead-lettered: {error}", "red"), indent=8)
        elif (payload := match["payload"]) in first_to_get and len(payload) > SHORT_PAYLOAD_CHARS:
            show((f"the same as {first_to_get[payload]}", "dim"), indent=8)
        elif payload is not None:
            first_to_get[payload] = f"{match['rule']} -> {target}"
            show((payload, "dim"), indent=8)
    for miss in answer["missed"]:
        show(("missed  ", "yellow"), (miss["rule"], "bold"))
        show(miss["reason"], indent=8)
    if not answer["matched"]:
        show("No rule matches." if has_rules else "There are no rules.")
    for found in answer.get("warnings", ()):
        show(("warning ", "yellow"), (found["rule"], "bold"))
        show(found["warning"], indent=8)
