"""Options that several commands share, and reading their values."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from eventd.config import paths
from eventd.core.units import LAST_MS, parse_duration_ms, parse_time_ms

if TYPE_CHECKING:
    from eventd.client.control import ControlClient

MIN_RATE, MAX_RATE = 0.0001, 1e9


def text_option(name: str, metavar: str, words: str) -> object:
    return typer.Option(name, metavar=metavar, help=words, show_default=False)


def _check_rate(rate: float | None) -> float | None:
    if rate is not None and (math.isnan(rate) or not MIN_RATE <= rate <= MAX_RATE):
        raise typer.BadParameter(f"give from {MIN_RATE} to {MAX_RATE:,.0f} a second")
    return rate


Socket = Annotated[
    Path | None, text_option("--socket", "PATH", "The events socket, or set EVENTD_SOCKET.")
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


def control(socket: Path | None, timeout_s: float | None = None) -> "ControlClient":
    from eventd.client.control import ControlClient  # `put` seldom needs HTTP.

    return ControlClient(socket or paths.find_socket(), timeout_s)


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


def read_moment_ms(
    name: str, text: str | None, now_ms: Callable[[], int], *, ahead: bool = False
) -> int | None:
    """A time, or a duration that counts back from now, or `ahead` of it."""
    if text is None:
        return None
    try:
        distance_ms = 0 if text == "now" else parse_duration_ms(text)
    except ValueError:
        try:
            return parse_time_ms(text)
        except ValueError as error:
            raise WrongCall(f"{name}: {error}, or a duration such as 2h") from None
    return min(max(0, now_ms() + (distance_ms if ahead else -distance_ms)), LAST_MS)
