"""`eventd target`."""

from typing import Annotated

import typer

from eventd.cli.options import Json, Rate, Socket, control
from eventd.cli.output import report
from eventd.cli.trace import answer_in_words

Name = Annotated[str, typer.Argument(metavar="NAME", help="The target's name or ARN.")]

app = typer.Typer()
group = typer.Typer(
    no_args_is_help=True,
    help="Pause, resume and test a target.\n\n"
    "Examples:\n$ eventd target pause export\n$ eventd target resume export --rate 50",
)
app.add_typer(group, name="target")


@group.command()
def pause(name: Name, as_json: Json = False, socket: Socket = None) -> None:
    """Hold a target's events without ageing them, even across restarts.

    Examples:
    $ eventd target pause export
    """
    answer = control(socket).call("target/pause", name=name)
    report(as_json, answer, f"{answer['target']} is paused, with {answer['backlog']:,} waiting.")


@group.command()
def resume(name: Name, rate: Rate = None, as_json: Json = False, socket: Socket = None) -> None:
    """Deliver again. A rate holds until the backlog has cleared.

    Examples:
    $ eventd target resume export
    $ eventd target resume export --rate 50
    """
    answer = control(socket).call("target/resume", name=name, rate=rate)
    pace = "" if rate is None else f" at {rate:g} a second"
    words = f"{answer['target']} is resumed{pace}, with {answer['backlog']:,} waiting."
    report(as_json, answer, words)


@group.command("test")
def try_out(name: Name, as_json: Json = False, socket: Socket = None) -> None:
    """Send a test event now, even if it is paused, and show the answer.

    It is tried once, and not stored. The exit status is 1 if it failed.

    Examples:
    $ eventd target test export
    """
    answer = control(socket).call("target/test", name=name)
    words = f"{answer['target']}: {answer['outcome']} in {answer['duration_ms']:,.0f} ms"
    report(as_json, answer, ": ".join(filter(None, [words, answer_in_words(answer)])))
    raise typer.Exit(int(answer["outcome"] != "delivered"))
