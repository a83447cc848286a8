"""`eventd graph`."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple

import typer

from eventd.cli.offline import Parameters, Template, read_whole, routes_of
from eventd.cli.options import Json, OfflineConfig, Socket, control
from eventd.cli.output import emit, say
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


class _Node(NamedTuple):
    kind: str
    name: str
    note: str = ""
    bus: str = ""  # Rules on different buses may share a name.


Links = dict[_Node, list[_Node]]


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
    """Draw sources, buses, rules, schedules, targets, queues and pipes as DOT or Mermaid.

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
    links = _links(routes)
    ids = {node: f"{node.kind}{number}" for number, node in enumerate(links, start=1)}
    for line in (_dot if language == "dot" else _mermaid)(links, ids):
        say(line)


def _links(routes: dict[str, Any]) -> Links:
    links: Links = {_Node("bus", name): [] for name in routes["buses"]}

    def bus(name: str) -> _Node:
        links.setdefault(_Node("bus", name), [])
        return _Node("bus", name)

    queues = {each["name"]: _Node("queue", each["name"], _depth(each)) for each in routes["queues"]}

    def queue(name: str) -> _Node:
        links.setdefault(node := queues.get(name, _Node("queue", name, "missing")), [])
        return node

    targets = {name: _Node("target", name, x["type"]) for name, x in routes["targets"].items()}
    for rule in routes["rules"]:
        node = _Node("rule", rule["name"], "" if rule["enabled"] else "disabled", rule["bus"])
        links[bus(rule["bus"])].append(node)
        links[node] = [targets[name] for name in rule["targets"]]
    for schedule in routes["schedules"]:
        ends = [targets[name] for name in schedule["targets"]]
        node = _Node("schedule", schedule["name"], schedule["expression"])
        links[node] = [bus(schedule["bus"])] if schedule["bus"] else ends
    for name, summary in routes["targets"].items():
        links[targets[name]] = [bus(summary["bus"])] if "bus" in summary else []
        if "queue" in summary:
            links[targets[name]] = [queue(summary["queue"])]
    for each in routes["queues"]:
        dead_letters = each["dead_letter_queue"]
        links[queues[each["name"]]] = [queue(dead_letters)] if dead_letters else []
    for pipe in routes.get("pipes", ()):  # An older daemon has none.
        node = _Node("pipe", pipe["name"], "" if pipe["enabled"] else "stopped")
        links[queue(pipe["source"])].append(node)
        links[node] = [targets[name] for name in (pipe["enrichment"], pipe["target"]) if name]
    for source in routes.get("sources", ()):
        links[_Node("source", source["name"], source["verify"])] = [bus(source["bus"])]
    return links


def _depth(queue: dict[str, Any]) -> str:
    if "visible" not in queue:
        return ""
    age_s = queue["oldest_age_s"]
    oldest = "" if age_s is None else f", oldest {format_duration(int(age_s) * 1000)}"
    return f"{queue['visible']:,} visible, {queue['in_flight']:,} in flight{oldest}"


def _label_lines(node: _Node) -> list[str]:
    return [escape_controls(text) for text in (node.name, node.note) if text]


def _dot(links: Links, ids: dict[_Node, str]) -> Iterator[str]:
    yield from ("digraph eventd {", "  rankdir=LR;")
    for node, name in ids.items():
        label = "\\n".join(re.sub(r'["\\]', r"\\\g<0>", line) for line in _label_lines(node))
        yield f'  {name} [label="{label}", shape={_DOT_SHAPES[node.kind]}];'
    yield from (f"  {ids[node]} -> {ids[end]};" for node, ends in links.items() for end in ends)
    yield "}"


def _mermaid(links: Links, ids: dict[_Node, str]) -> Iterator[str]:
    yield "flowchart LR"
    for node, name in ids.items():
        lines = (re.sub(r'["#&<>`*%]', lambda c: f"#{ord(c[0])};", x) for x in _label_lines(node))
        label = '"' + "<br>".join(lines) + '"'
        yield f"  {name}{_MERMAID_SHAPES[node.kind] % label}"
    yield from (f"  {ids[node]} --> {ids[end]}" for node, ends in links.items() for end in ends)
