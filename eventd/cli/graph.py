"""`eventd graph`."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import typer

from eventd.cli.offline import Parameters, Template, read_whole, routes_of
from eventd.cli.options import Json, OfflineConfig, Socket, control
from eventd.cli.output import emit, say
from eventd.core.graph import Links, Node, links_of
from eventd.core.terminal import escape_controls
from eventd.core.units import format_duration

_DOT_SHAPES = {
    "source": "invhouse",
    "bus": "cylinder",
    "rule": "box",
    "schedule": "hexagon",
    "target": "ellipse",
    "queue": "cds",
    "pipe": "rarrow",
}
_MERMAID_SHAPES = {
    "source": "[/%s/]",
    "bus": "[(%s)]",
    "rule": "[%s]",
    "schedule": "{{%s}}",
    "target": "([%s])",
    "queue": "[[%s]]",
    "pipe": ">%s]",
}

app = typer.Typer()


@app.command()
def graph(
    config: OfflineConfig = None,
    template: Template = None,
    parameters: Parameters = None,
    language: Annotated[
        Literal["dot", "mermaid"], typer.Option("--format", help="What to write.")
    ] = "dot",
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Draw the routes as DOT or Mermaid.

    It has sources, buses, rules, schedules, targets, queues and pipes.

    Examples:
    $ eventd graph | dot -Tsvg > routes.svg
    $ eventd graph --config eventd.toml --format mermaid
    $ eventd graph --template template.yaml
    """
    if config is None and template is None and not parameters:
        routes = control(socket).call("routes")
    else:
        routes = routes_of(read_whole(config, template, parameters))
    if as_json:
        emit(routes)
        return
    links = _with_depths(links_of(routes), routes)
    ids = {node: f"{node.kind}{number}" for number, node in enumerate(links, start=1)}
    for line in (_dot if language == "dot" else _mermaid)(links, ids):
        say(line)


def _with_depths(links: Links, routes: dict[str, Any]) -> Links:
    queues = {
        Node("queue", x["name"]): Node("queue", x["name"], _depth(x)) for x in routes["queues"]
    }
    return {
        queues.get(node, node): [queues.get(x, x) for x in ends] for node, ends in links.items()
    }


def _depth(queue: dict[str, Any]) -> str:
    if "visible" not in queue:
        return ""
    age_s = queue["oldest_age_s"]
    oldest = "" if age_s is None else f", oldest {format_duration(int(age_s) * 1000)}"
    return f"{queue['visible']:,} visible, {queue['in_flight']:,} in flight{oldest}"


def _label_lines(node: Node) -> list[str]:
    return [escape_controls(text) for text in (node.name, node.note) if text]


def _dot(links: Links, ids: dict[Node, str]) -> Iterator[str]:
    yield from ("digraph eventd {", "  rankdir=LR;")
    for node, name in ids.items():
        label = "\\n".join(re.sub(r'["\\]', r"\\\g<0>", line) for line in _label_lines(node))
        yield f'  {name} [label="{label}", shape={_DOT_SHAPES[node.kind]}];'
    yield from (f"  {ids[node]} -> {ids[end]};" for node, ends in links.items() for end in ends)
    yield "}"


def _mermaid(links: Links, ids: dict[Node, str]) -> Iterator[str]:
    yield "flowchart LR"
    for node, name in ids.items():
        lines = (re.sub(r'["#&<>`*%]', lambda c: f"#{ord(c[0])};", x) for x in _label_lines(node))
        label = '"' + "<br>".join(lines) + '"'
        yield f"  {name}{_MERMAID_SHAPES[node.kind] % label}"
    yield from (f"  {ids[node]} --> {ids[end]}" for node, ends in links.items() for end in ends)
