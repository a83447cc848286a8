"""`eventd wait` and `clock advance`, which let tests run without sleeping."""

from typing import Annotated

import typer

from eventd.cli.options import Json, Socket, control, read_duration_ms, text_option
from eventd.cli.output import Failure, emit, report, to_the_second

SHORTEST_WAIT_S = 0.1  # Even an idle daemon needs a moment to say so.

app = typer.Typer()
clock = typer.Typer(
    no_args_is_help=True,
    help="Move the clock of a daemon run with --clock manual.\n\n"
    "Examples:\n$ eventd clock advance 3d",
)
app.add_typer(clock, name="clock")


@app.command()
def wait(
    drained: Annotated[
        bool, typer.Option("--drained", help="Until no target has any backlog.")
    ] = False,
    target: Annotated[
        str | None, text_option("--target", "NAME", "Until this target has none.")
    ] = None,
    timeout: Annotated[
        str | None, text_option("--timeout", "DURATION", "Fail after this long.")
    ] = None,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Return once nothing is in flight or due.

    Paused targets, and retries that are not yet due, count only with
    --drained or --target.

    Examples:
    $ eventd put events.jsonl && eventd wait --timeout 30s
    $ eventd dlq redrive && eventd wait --drained
    """
    timeout_s = None
    if timeout is not None:
        timeout_s = max(read_duration_ms("--timeout", timeout) / 1000, SHORTEST_WAIT_S)
    try:
        answer = control(socket, timeout_s).call("wait", drained=drained, target=target)
    except TimeoutError:
        raise Failure(f"still busy after {timeout}; see `eventd status`") from None
    if as_json:
        emit(answer)


@clock.command()
def advance(
    duration: Annotated[str, typer.Argument(metavar="DURATION", help="Such as 90s or 1d12h.")],
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Step through every due time on the way, letting deliveries settle.

    Examples:
    $ eventd clock advance 3d
    """
    read_duration_ms("DURATION", duration)
    time = control(socket).call("clock/advance", duration=duration)["time"]
    report(as_json, {"time": time}, f"The clock reads {to_the_second(time)}.")
