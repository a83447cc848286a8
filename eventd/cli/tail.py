"""`eventd tail`."""

import sys
from typing import Annotated

import orjson
import typer

from eventd.cli.display import raw_fields, show_event
from eventd.cli.options import OnlyBus, Pattern, Socket, control, text_option
from eventd.cli.output import counted, emit_lines, warn

app = typer.Typer()


@app.command()
def tail(
    pattern: Pattern = None,
    bus: OnlyBus = None,
    target: Annotated[
        str | None, text_option("--target", "NAME", "Only events routed to this target.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as JSON.")] = False,
    routes: Annotated[
        bool, typer.Option("--routes", help="Print JSON with each event's bus, rules and targets.")
    ] = False,
    socket: Socket = None,
) -> None:
    """Follow events as they are accepted.

    A reader that falls behind slows nobody, and is told how many it missed.

    Examples:
    $ eventd tail
    $ eventd tail --pattern '{"source": ["shop"]}' --json | jq .detail
    """
    for line in control(socket).lines("tail", pattern=pattern, bus=bus, target=target):
        fields = raw_fields(line)
        if "following" in fields:
            warn("Following events; stop with Ctrl-C.")
        elif "missed" in fields:
            warn(f"missed {counted(int(fields['missed']), 'event')}: this reader fell behind")
            emit_lines([line] if as_json or routes else [])
        elif as_json or routes:
            emit_lines([line if routes else fields["event"] + b"\n"])
        else:
            _show(line, raw_fields(fields["event"])["detail"])
        sys.stdout.flush()


def _show(line: bytes, detail: bytes) -> None:
    found = orjson.loads(line)
    rules, targets = found["rules"], found["targets"]
    route = f"{', '.join(rules)} -> {', '.join(targets) or 'no target'}" if rules else "no rule"
    show_event(found, found["event"]["time"], f"  {route}", detail)
