"""Options that several commands share, and reading their values."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from eventd.client.address import Local, Remote, find_address
from eventd.core.units import format_time, parse_duration_ms, parse_moment_ms, parse_time_ms

if TYPE_CHECKING:
    from eventd.client.control import ControlClient

MIN_RATE, MAX_RATE = 0.0001, 1e9

_urls_given: list[str] = []


def text_option(name: str, metavar: str, words: str) -> object:
    return typer.Option(name, metavar=metavar, help=words, show_default=False)


def _check_rate(rate: float | None) -> float | None:
    if rate is not None and (math.isnan(rate) or not MIN_RATE <= rate <= MAX_RATE):
        raise typer.BadParameter(f"give from {MIN_RATE} to {MAX_RATE:,.0f} a second")
    return rate


def _note_url(context: typer.Context, url: str | None) -> str | None:
    """It may come before the command, or after it."""
    if url is not None or context.parent is None:
        _urls_given[:] = [] if url is None else [url]
    return url


Socket = Annotated[
    Path | None, text_option("--socket", "PATH", "The events socket, or set EVENTD_SOCKET.")
]
Url = Annotated[
    str | None,
    typer.Option(
        "--url",
        metavar="URL",
        callback=_note_url,
        help="The HTTP API, or set EVENTD_URL. It takes a token in EVENTD_TOKEN.",
        show_default=False,
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only count; change nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first on a terminal.")]
Rate = Annotated[
    float | None,
    typer.Option("--rate", metavar="N", callback=_check_rate, help="At most this many a second."),
]
Pattern = Annotated[str | None, text_option("--pattern", "JSON", "Only events that match this.")]
OnlyBus = Annotated[str | None, text_option("--bus", "NAME", "Only events on this bus.")]
Source = Annotated[str | None, text_option("--source", "TEXT", "The event's source.")]
DetailType = Annotated[str | None, text_option("--detail-type", "TEXT", "The event's detail-type.")]
Detail = Annotated[str | None, text_option("--detail", "JSON", "The event's detail; {} if unset.")]
OfflineConfig = Annotated[
    Path | None, text_option("--config", "FILE", "Use this file's rules, with no daemon.")
]


class WrongCall(typer.BadParameter):
    """Exit status 2, for a mistake that is not in one value."""

    def format_message(self) -> str:
        return self.message


def address(socket: Path | None) -> Local | Remote:
    try:
        return find_address(socket, *_urls_given)
    except ValueError as error:
        raise WrongCall(str(error)) from None


def control(socket: Path | None, timeout_s: float | None = None) -> "ControlClient":
    from eventd.client.control import ControlClient  # `put` seldom needs HTTP.

    return ControlClient(address(socket), timeout_s)


def real_now_ms() -> int:
    return time.time_ns() // 1_000_000


def daemon_clock(daemon: "ControlClient") -> Callable[[], int]:
    return lambda: int(daemon.call("clock/now")["time_ms"])


def read_duration_ms(name: str, text: str) -> int:
    try:
        return parse_duration_ms(text)
    except ValueError as error:
        raise WrongCall(f"{name}: {error}") from None


def read_time_ms(name: str, text: str) -> int:
    try:
        return parse_time_ms(text)
    except ValueError as error:
        raise WrongCall(f"{name}: {error}") from None


def read_moment(
    name: str, text: str | None, now_ms: Callable[[], int], *, ahead: bool = False
) -> str | None:
    """A duration becomes a time here, so that it does not move from one page to the next."""
    if text is None:
        return None
    try:
        return format_time(parse_moment_ms(text, now_ms, ahead=ahead), milliseconds=True)
    except ValueError as error:
        raise WrongCall(f"{name}: {error}") from None
