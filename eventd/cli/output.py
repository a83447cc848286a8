"""Plain output. Text passes through here or `display`, so none can act on a terminal."""

import json
import sys
from collections.abc import Iterable

import typer

from eventd.core.terminal import escape_controls, escape_json_controls
from eventd.core.units import counted as counted


class Failure(Exception):
    """Ends a command with its message and exit status 1."""


def say(text: str = "") -> None:
    sys.stdout.write(escape_controls(text) + "\n")


def warn(text: str) -> None:
    sys.stderr.write(escape_controls(text) + "\n")


def emit(value: object) -> None:
    # orjson would refuse the lone surrogates in a file's name that is not UTF-8.
    emit_lines([json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n"])


def emit_lines(lines: Iterable[bytes | str]) -> None:
    """JSON that is already encoded, so that its numbers keep their spelling."""
    for line in lines:
        text = line if isinstance(line, str) else line.decode()
        sys.stdout.buffer.write(escape_json_controls(text).encode())


def report(as_json: bool, value: object, words: str) -> None:
    emit(value) if as_json else say(words)


def to_the_second(time: str | None) -> str:
    return "-" if time is None else time[:19] + "Z"


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def confirm(question: str) -> None:
    typer.confirm(escape_controls(question), abort=True)
