"""Laying the flow out in columns, from sources on the left to queues on the right."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from eventd.api.console.formats import compact
from eventd.api.console.links import url
from eventd.client.answers import Flow, FlowNode

BOX_WIDTH, BOX_HEIGHT = 172, 46
_COLUMN, _ROW, _TOP, _MARGIN = 222, 58, 30, 4
_LOOP = 34  # How far an edge within a column swings out.
_HEADINGS = ("Sources", "Buses", "Rules", "Targets", "Queues and pipes")
_SOURCES, _BUSES, _RULES, _TARGETS, _QUEUES = range(5)
_COLUMNS = {"bus": _BUSES, "rule": _RULES, "target": _TARGETS, "queue": _QUEUES, "pipe": _QUEUES}
_TONES = {None: "", "ok": "", "stopped": "off", "paused": "warn"}  # Any other state is bad.
_WORDS = {  # Shorter than the tables' headings, since a box must fit two counts.
    "backlog": "waiting",
    "dead": "dead",
    "visible": "visible",
    "delivered": "sent",
    "accepted": "in",
    "matched": "matched",
    "in_flight": "held",
    "refused": "refused",
}
_IF_IDLE = ("visible", "delivered", "accepted", "matched")


@dataclass(eq=False)
class Box:
    kind: str
    name: str
    words: str
    href: str
    tone: str = ""
    state: str = ""
    column: int = _SOURCES
    x: int = 0
    y: int = 0
    before: list["Box"] = field(default_factory=list)
    after: list["Box"] = field(default_factory=list)


class Edge(NamedTuple):
    path: str
    tone: str
    title: str


class Drawing(NamedTuple):
    width: int
    height: int
    headings: list[tuple[int, str]]
    boxes: list[Box]
    edges: list[Edge]


def draw(flow: Flow) -> Drawing:
    boxes = list(map(_box, flow["nodes"]))
    pairs = [(boxes[start], boxes[end]) for start, end in flow["edges"]]
    if buses := [box for box in boxes if box.kind == "bus"]:
        words = f"{compact(flow['accepted'])} accepted in all"
        boxes.insert(0, Box("publisher", "Socket and APIs", words, url("events")))
        pairs += [(boxes[0], bus) for bus in buses]
    for start, end in pairs:
        if start.kind == "schedule" and end.kind == "target":  # It needs no rule, and is as one.
            start.column = _RULES
        start.after.append(end)
        end.before.append(start)
    columns = [[box for box in boxes if box.column == number] for number in range(len(_HEADINGS))]
    rules = columns[_RULES]
    rules.sort(key=lambda box: (not box.before, [each.name for each in box.before], box.name))
    _place_rows(columns)
    rules.sort(key=lambda box: fmean([each.y for each in box.after] or [box.y]))  # To cross less.
    _place_rows(columns)
    used = [(heading, column) for heading, column in zip(_HEADINGS, columns, strict=True) if column]
    for number, (_, column) in enumerate(used):
        for box in column:
            box.x = _MARGIN + number * _COLUMN
    return Drawing(
        width=_MARGIN + (len(used) - 1) * _COLUMN + BOX_WIDTH + _LOOP,
        height=max([box.y for box in boxes], default=0) + BOX_HEIGHT + _MARGIN,
        headings=[(column[0].x, heading) for heading, column in used],
        boxes=sorted(boxes, key=lambda box: (box.x, box.y)),
        edges=sorted([_edge(*pair) for pair in pairs], key=lambda edge: edge.tone == "bad"),
    )


def _box(node: FlowNode) -> Box:
    kind, name, counts, state = node["kind"], node["name"], node["counts"], node["state"]
    keys = [key for key in _WORDS if key in counts and (kind, key) != ("queue", "dead")]
    shown = [key for key in keys if counts[key]][:2] or [key for key in keys if key in _IF_IDLE]
    words = " · ".join(f"{compact(counts[key])} {_WORDS[key]}" for key in shown)
    tone = _TONES.get(state, "bad") or ("warn" if counts.get("dead") else "")
    if node["note"] == "disabled":
        tone, words = tone or "off", "disabled"
    said = state if state not in (None, "ok") else ""
    column = _COLUMNS.get(kind, _SOURCES)
    return Box(kind, name, words or node["note"] or kind, _href(node), tone, said or "", column)


def _href(node: FlowNode) -> str:
    name = node["name"]
    match node["kind"]:
        case "bus":
            return url("events", bus=name)
        case "rule":
            return url("rules", node["bus"] or "", name)
        case "schedule":
            return url("schedules", prefix=name)
        case "source":
            return url("sources", text=name)
        case "pipe":
            return url("queues") + "#pipes"
    return url(f"{node['kind']}s", name)


def _place_rows(columns: list[list[Box]]) -> None:
    """Each box is level with its neighbours towards the rules, as far as there is room."""
    for column in columns:
        for box in column:
            box.y = 0  # Not yet placed.
    _stack([(0, box) for box in columns[_RULES]])
    for number in (_TARGETS, _QUEUES, _BUSES, _SOURCES):
        wanted: dict[Box, float] = {}
        for box in columns[number]:
            near = box.before if number > _RULES else box.after
            if heights := [other.y for other in near if other.y and other.column != number]:
                wanted[box] = fmean(heights)
        for box in columns[number]:  # A dead-letter queue or a pipe goes just below its queue.
            if box not in wanted:
                wanted[box] = min([wanted[x] + 1 for x in box.before if x in wanted], default=-1)
        order = sorted(wanted, key=lambda box: (wanted[box] < 0, wanted[box], box.name))
        _stack([(wanted[box], box) for box in order])


def _stack(column: list[tuple[float, Box]]) -> None:
    free = _TOP
    for wanted, box in column:
        box.y = max(free, round(wanted))
        free = box.y + _ROW


def _edge(start: Box, end: Box) -> Edge:
    from_y, to_y = start.y + BOX_HEIGHT // 2, end.y + BOX_HEIGHT // 2
    from_x = start.x + (0 if end.x < start.x else BOX_WIDTH)
    to_x = end.x + (-3 if end.x > start.x else BOX_WIDTH + 3)
    bend = from_x + _LOOP if start.x == end.x else (from_x + to_x) // 2
    path = f"M{from_x} {from_y}C{bend} {from_y} {bend} {to_y} {to_x} {to_y}"
    judged = start if start.kind == "source" or start.tone == "off" else end
    tone = judged.tone if judged.state or judged.tone == "off" else ""
    words = f": {judged.state}" if judged.state else ""
    return Edge(path, tone, f"{start.name} to {end.name}{words}")
