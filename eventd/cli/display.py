"""Colour, tables and progress bars. Users' text is always a `Text`, never read as markup."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import msgspec
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.highlighter import JSONHighlighter
from rich.padding import Padding
from rich.text import Text

from eventd.cli.output import say
from eventd.core.terminal import escape_controls, escape_json_controls
from eventd.core.units import shorten

if TYPE_CHECKING:
    from rich.progress import Progress

SAMPLE_ROWS = 200  # A listing's columns are as wide as these need.
MAX_HIGHLIGHTED_CHARS = 20_000
DETAIL_CHARS = 300  # On a terminal.
STATE_STYLES = {
    **dict.fromkeys(("ok", "delivered"), "green"),
    **dict.fromkeys(("failing", "paused", "retrying", "dropped"), "yellow"),
    **dict.fromkeys(("down", "disabled", "missing", "dead", "failed"), "red"),
}

Part = str | tuple[str, str]  # Text, or text and its style.

console = Console(highlight=False)


def styled(*parts: Part) -> Text:
    pairs = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((escape_controls(text), style) for text, style in pairs))


def state(word: str) -> Part:
    return word, STATE_STYLES.get(word, "")


def show(*parts: Part, indent: int = 0) -> None:
    """On a terminal, an indented line keeps its indent as it wraps."""
    text = styled(*parts)
    if console.is_terminal:
        console.print(Padding.indent(text, indent))
    else:
        say(" " * indent + text.plain)


def show_fields(fields: dict[str, object]) -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        if value is not None:
            show((name.ljust(width + 2), "bold"), str(value))


def show_json(text: bytes) -> None:
    # Nested a thousand deep, an indented event would be mostly spaces.
    shallow = text.count(b"{") + text.count(b"[") < 500
    pretty = escape_json_controls(msgspec.json.format(text, indent=2 if shallow else 0).decode())
    is_short = len(pretty) < MAX_HIGHLIGHTED_CHARS
    console.print(JSONHighlighter()(pretty) if is_short else Text(pretty), soft_wrap=True)


def raw_fields(line: bytes) -> dict[str, bytes]:
    """An object's values as their own text."""
    fields = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
    return {key: bytes(value) for key, value in fields.items()}


def show_listing(headings: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str) -> None:
    """Streams any number of rows. A terminal gets the last column cut to fit; a pipe gets all."""
    cells = ([escape_controls(str(cell)) for cell in row] for row in rows)
    sample = list(islice(cells, SAMPLE_ROWS))
    if not sample:
        say(if_empty)
        return
    widths = [max(map(cell_len, column)) for column in zip(headings, *sample, strict=True)]
    room = max(console.width - sum(widths[:-1]) - 2 * len(widths[:-1]), 12)
    cutting = console.is_terminal

    def line(row: Sequence[str]) -> str:
        *first, last = row
        if cutting and cell_len(last) > room:
            last = set_cell_size(last, room - 1) + "…"
        padded = (c + " " * (width - cell_len(c)) for c, width in zip(first, widths, strict=False))
        return "  ".join([*padded, last])

    show((line(headings), "bold"))
    for row in chain(sample, cells):
        say(line(row))


class Bar:
    def __init__(self, progress: "Progress", total: int | None) -> None:
        self._progress = progress
        self._task = progress.add_task("", total=total)

    def __call__(self, done: int, words: str) -> None:
        self._progress.update(self._task, completed=done, description=words)

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """While results are printed on the same terminal."""
        self._progress.stop()
        yield
        self._progress.start()


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Bar]:
    """Gives `update(done, words)`. The bar is on standard error, and only on a terminal."""
    from rich import progress as bars

    errors = Console(stderr=True)
    with bars.Progress(
        bars.TextColumn(label),
        bars.BarColumn(bar_width=30),
        bars.TaskProgressColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.TimeRemainingColumn(),
        console=errors,
        transient=True,
        redirect_stdout=console.is_terminal,
        disable=not errors.is_terminal,
    ) as bar:
        yield Bar(bar, total)


def show_event(found: dict[str, Any], time: str, note: str, detail: bytes) -> None:
    """Three lines for an event that `search` or `tail` has found."""
    event, text = found["event"], detail.decode()
    on_bus = "" if found["bus"] == "default" else f" on {found['bus']}"
    say(f"{time}  {event['source']}  {event['detail-type']}")
    say(f"  {event['id']}{on_bus}{note}")
    say(f"  {shorten(text, DETAIL_CHARS) if sys.stdout.isatty() else text}")
