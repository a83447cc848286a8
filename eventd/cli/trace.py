"""`eventd trace`."""

import shlex
from typing import Annotated, Any

import orjson
import typer

from eventd.cli.display import raw_fields, show, show_json, state
from eventd.cli.options import Json, Socket, control
from eventd.cli.output import counted, emit_lines, say, to_the_second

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
    notes = [counted(delivery["attempts"], "attempt")] if delivery["attempts"] else []
    if delivery["origin"] in ("forwarded", "replayed"):
        notes.append(f"{delivery['origin']} to the bus {delivery['bus']}")
    route = (f"{delivery['rule']} -> {delivery['target']}: ", "bold")
    show(route, state(delivery["state"]), "".join(f", {note}" for note in notes))
    times = [
        f"{label} {to_the_second(delivery[key])}"
        for label, key in (("last try", "last_attempt_at"), ("next try", "next_attempt_at"))
        if delivery[key]
    ]
    if times:
        show(", ".join(times), indent=2)
    if delivery["held_because"]:
        show(f"held because {delivery['held_because']}", indent=2)
    if delivery["last_error"]:
        show(f"last error: {delivery['last_error']}", indent=2)
