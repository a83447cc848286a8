"""`eventd endpoint`."""

import re
from collections.abc import Callable
from inspect import getdoc
from pathlib import Path
from typing import Annotated, Any

import orjson
import typer

from eventd.cli import display, target
from eventd.cli.options import Json, Socket, WrongCall, Yes, control, text_option
from eventd.cli.output import Failure, confirm, counted, emit, emit_lines, report, say, warn
from eventd.config.values import MAX_SECRET_BYTES

Name = Annotated[str, typer.Argument(metavar="NAME", help="The endpoint's name.")]
SecretFile = Annotated[
    Path | None, text_option("--secret-file", "FILE", "Sign with this secret, not a new one.")
]

app = typer.Typer()
commands = typer.Typer(
    no_args_is_help=True,
    help="Make and look after customers' signed webhooks.\n\n"
    "Examples:\n$ eventd endpoint list\n$ eventd endpoint rotate acme",
)
app.add_typer(commands, name="endpoint")


@commands.command()
def put(
    name: Name,
    address: Annotated[str, typer.Argument(metavar="URL", help="Where its events go.")],
    pattern: Annotated[str, text_option("--pattern", "JSON", "Which events it gets.")],
    bus: Annotated[str | None, text_option("--bus", "NAME", "By default, default.")] = None,
    headers: Annotated[
        list[str] | None, text_option("--header", "NAME:VALUE", "Send it with each request.")
    ] = None,
    settings: Annotated[
        list[str] | None, text_option("--set", "KEY=VALUE", "A delivery key, such as timeout=5s.")
    ] = None,
    secret_file: SecretFile = None,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Make an endpoint and print its secret.

    If it exists, its definition is replaced and its secret is kept.

    Examples:
    $ eventd endpoint put acme https://acme.example/hook \\
        --pattern '{"source": ["shop"]}'
    """
    given = {key: _value(text) for key, text in _pairs("--set", "=", settings).items()}
    if headers:
        given["headers"] = _pairs("--header", ":", headers)
    given |= {"name": name, "url": address, "pattern": pattern, "bus": bus}
    answer = control(socket).call("endpoint/put", **given | {"secret": _read(secret_file)})
    for warning in answer["warnings"]:
        warn(f"warning: {warning}")
    words = f"{name} is changed, and is {answer['state']}."
    if "secret" in answer:
        words = f"{name} is made. Its secret is not shown again: {answer['secret']}"
    report(as_json, answer, words)


@commands.command("list")
def list_endpoints(
    prefix: Annotated[str | None, text_option("--prefix", "TEXT", "Names that start so.")] = None,
    state: Annotated[str | None, text_option("--state", "STATE", "Such as disabled.")] = None,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """List endpoints, and how each is doing.

    Examples:
    $ eventd endpoint list --state disabled
    """
    daemon = control(socket)
    if as_json:
        emit_lines(daemon.lines("endpoint/list", prefix=prefix, state=state))
        return
    rows = (
        (each["name"], each["state"], f"{each['backlog']:,}", f"{each['dead']:,}", each["url"])
        for each in daemon.stream("endpoint/list", prefix=prefix, state=state)
    )
    display.show_listing(("ENDPOINT", "STATE", "WAITING", "DEAD", "URL"), rows, "No endpoints.")


@commands.command()
def show(name: Name, as_json: Json = False, socket: Socket = None) -> None:
    """Show an endpoint's definition and state, without its secrets.

    Examples:
    $ eventd endpoint show acme
    """
    answer = control(socket).call("endpoint/show", name=name)
    if as_json:
        emit(answer)
        return
    keys = ["url", "pattern", "bus", "created", "state", "disabled_reason", "last_error"]
    keys += ["delivered", "backlog", "dead", "dropped", "overlap_until", "header_names"]
    facts = {key: answer[key] for key in keys} | answer["settings"]
    for key, value in facts.items():
        if value not in (None, []):
            say(f"{key}: {_text(value)}")


@commands.command()
def rotate(
    name: Name,
    overlap: Annotated[
        str, text_option("--overlap", "DURATION", "How long the earlier secrets sign too.")
    ] = "24h",
    secret_file: SecretFile = None,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Sign with a new secret, and print it.

    Examples:
    $ eventd endpoint rotate acme
    $ eventd endpoint rotate acme --overlap 0s
    """
    secret = _read(secret_file)
    answer = control(socket).call("endpoint/rotate", name=name, overlap=overlap, secret=secret)
    until = answer["overlap_until"]
    old = f"signs too until {until}" if until else "no longer signs"
    words = f"The old secret {old}. The new one is not shown again: {answer['secret']}"
    report(as_json, answer, words)


@commands.command()
def delete(name: Name, yes: Yes = False, as_json: Json = False, socket: Socket = None) -> None:
    """Delete an endpoint, and drop its waiting events and dead letters.

    It asks first if there are any.

    Examples:
    $ eventd endpoint delete acme
    """
    daemon = control(socket)
    if not yes and ((found := daemon.call("endpoint/show", name=name))["backlog"] or found["dead"]):
        confirm(f"Delete {name}, with {_events(found)}?")
    answer = daemon.call("endpoint/delete", name=name)
    report(as_json, answer, f"{name} is deleted, with {_events(answer)}.")


def _borrow(name: str, command: Callable[..., None]) -> None:
    """Add a command of `eventd target`, with examples that name an endpoint."""
    text = re.sub(r"eventd target (\w+) export", r"eventd endpoint \1 acme", getdoc(command) or "")
    commands.command(name, help=text)(command)


_borrow("pause", target.pause)
_borrow("resume", target.resume)
_borrow("test", target.try_out)


def _events(counts: dict[str, int]) -> str:
    return f"{counts['backlog']:,} waiting and {counted(counts['dead'], 'dead letter')}"


def _pairs(option: str, mark: str, texts: list[str] | None) -> dict[str, Any]:
    parts = [text.partition(mark) for text in texts or ()]
    if not all(key and found for key, found, _ in parts):  # Not quoted: it may be a secret.
        raise WrongCall(f"{option}: write a name, then {mark}, then a value")
    return {key.strip(): value.strip() for key, _, value in parts}


def _value(text: str) -> object:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return text


def _text(value: object) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def _read(path: Path | None) -> str | None:
    if path is None:
        return None
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(MAX_SECRET_BYTES).strip()
    except OSError as error:
        raise Failure(f"cannot read {path}: {error.strerror}") from None
