"""`eventd trace` and `resend`."""

import shlex
from typing import Annotated, Any

import orjson
import typer

from eventd.cli.display import raw_fields, show, show_json, state
from eventd.cli.options import Json, Socket, control, text_option
from eventd.cli.output import counted, emit_lines, report, say, to_the_second

app = typer.Typer()


@app.command()
def trace(
    event_id: Annotated[str, typer.Argument(metavar="ID", help="As put printed it.")],
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Show where an event went: its rules, attempts and outcomes.

    An id that a sender used several times is shown once for each.

    Examples:
    $ eventd trace 6a7e8feb-b491-4cf7-a9f1-bf3703467718
    """
    lines = control(socket).lines("trace", id=event_id)
    if as_json:
        emit_lines(lines)
        return
    for index, line in enumerate(lines):
        if index:
            say()
        show_json(raw_fields(line)["event"])
        _show_journey(orjson.loads(line))


@app.command()
def resend(
    event_id: Annotated[str, typer.Argument(metavar="ID", help="A past event's.")],
    target: Annotated[str, text_option("--target", "NAME", "The target's name or ARN.")],
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Send a past event to one target again, with the same id.

    It is a new delivery, with retries, and trace shows it.

    Examples:
    $ eventd resend 6a7e8feb-b491-4cf7-a9f1-bf3703467718 --target export
    """
    answer = control(socket).call("resend", id=event_id, target=target)
    queued = counted(answer["deliveries"], "delivery", "deliveries")
    report(as_json, answer, f"Queued {queued} for {answer['target']}.")


def answer_in_words(attempt: dict[str, Any]) -> str:
    status = "" if attempt["status"] is None else attempt["status"]
    return f"{status} {attempt['answer']}".strip()


def _show_journey(record: dict[str, Any]) -> None:
    if due := record.get("deliver_at"):
        show(f"Held until {to_the_second(due)}, for the bus {record['bus']}.")
        return
    show(f"Accepted at {to_the_second(record['accepted_at'])} on the bus {record['bus']}.")
    if not record["rules"]:
        show(("No rule matched.", "yellow"), " To see why:")
        show(f"eventd explain {shlex.quote(record['event']['id'])}", indent=2)
    for delivery in record["deliveries"]:
        _show_delivery(delivery)
    routed = {delivery["rule"] for delivery in record["deliveries"]}
    for rule in record["rules"]:
        if rule not in routed:
            show((rule, "bold"), " matched, but has no target")


def _show_delivery(delivery: dict[str, Any]) -> None:
    log = delivery["log"]
    attempts = max(log[-1]["attempt"] if log else 0, delivery["attempts"])  # Across redrives.
    notes = [counted(attempts, "attempt")] if attempts else []
    if delivery["origin"] in ("forwarded", "replayed"):
        notes.append(f"{delivery['origin']} to the bus {delivery['bus']}")
    if delivery["origin"] == "resent":
        notes.append(f"resent at {to_the_second(delivery['queued_at'])}")
    route = (f"{delivery['rule']} -> {delivery['target']}: ", "bold")
    show(route, state(delivery["state"]), "".join(f", {note}" for note in notes))
    for attempt in log:
        start = f"{attempt['attempt']:>2}  {to_the_second(attempt['time'])}  "
        took = f" in {attempt['duration_ms']:,.0f} ms  {answer_in_words(attempt)}".rstrip()
        show(start, state(attempt["outcome"]), took, indent=2)
    if delivery["last_attempt_at"] and not log:
        show(f"last try {to_the_second(delivery['last_attempt_at'])}", indent=2)
    if delivery["next_attempt_at"]:
        show(f"next try {to_the_second(delivery['next_attempt_at'])}", indent=2)
    if delivery["held_because"]:
        show(f"held because {delivery['held_because']}", indent=2)
    if delivery["last_error"]:
        show(f"last error: {delivery['last_error']}", indent=2)
