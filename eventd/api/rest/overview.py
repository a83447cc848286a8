"""The whole daemon at a glance, in answers whose size does not grow with it."""

from itertools import islice, takewhile
from typing import Annotated, Any, cast

from msgspec import Meta

from eventd.api.rest.call import Arguments, Call, MaxAge, Name
from eventd.api.rest.paging import Paged, page_in_order
from eventd.client import answers
from eventd.config.routes import entry_of
from eventd.core.errors import NotFound
from eventd.core.graph import Graph, Node
from eventd.core.resources import rule_key
from eventd.core.units import shorten
from eventd.service.overview import Reading

_COPIED = ("time", "clock", "accepted", "unmatched", "refused", "rules", "storage", "nodes")
_IN_STATUS = {"target": "targets", "queue": "queues", "pipe": "pipes", "source": "sources"}
_COUNTS = ("delivered", "backlog", "dead", "visible", "in_flight", "failed", "accepted", "refused")
_FINE = ("ok", "stopped")

Text = Annotated[str, Meta(max_length=512, description="Part of a name, in any case.")]


class Recent(Arguments, frozen=True, kw_only=True):
    max_age: MaxAge | None = None


class Part(Recent, frozen=True, kw_only=True):
    text: Text = ""
    problems: Annotated[bool, Meta(description="Only what is in trouble.")] = False
    limit: Annotated[int, Meta(ge=1, le=100, description="Of each kind of node.")] = 20


class Named(Paged, frozen=True, kw_only=True):
    text: Text = ""
    max_age: MaxAge | None = None


class OfRule(Arguments, frozen=True):
    bus: Name
    name: Name


async def overview(call: Call, given: Recent) -> answers.Overview:
    """Say what is wrong and what to do, with the totals of all targets and this node's latencies.

    A latency is a histogram: for each bound in seconds, how many have taken no longer.
    """
    reading, stats = await call.reading(given.max_age), call.services.stats
    found = {key: reading.status[key] for key in _COPIED} | reading.totals
    found |= {
        "targets": len(reading.targets),
        "troubles": [trouble._asdict() for trouble in reading.troubles],
        "latency": {
            "ack": dict(stats.ack_latency.buckets()),
            "delivery": dict(stats.delivery_latency.buckets()),
        },
    }
    if "cluster" in reading.status:
        found["cluster"] = reading.status["cluster"]
    return cast(answers.Overview, found)


async def flow(call: Call, given: Part) -> answers.Flow:
    """Take a part of the routes, with its counts: what the filters find, and what is joined to it.

    Targets in trouble come first. `sizes` counts every node of each kind, taken or not. A bus's
    and a rule's counts are this node's, since it started.
    """
    reading, graph = await call.reading(given.max_age), call.services.overview.graph()
    nodes = graph.around(_seeds(graph, reading, given), given.limit)
    places = {node: place for place, node in enumerate(nodes)}
    return {
        "nodes": [_describe(call, node, reading) for node in nodes],
        "edges": [[places[start], places[end]] for start, end in graph.edges_among(nodes)],
        "sizes": graph.sizes,
        "accepted": reading.status["accepted"],
    }


async def sources(call: Call, given: Named) -> answers.Page[answers.Source]:
    """List webhook sources, with those that are refusing first."""
    return await _listed(call, given, "sources")


async def pipes(call: Call, given: Named) -> answers.Page[answers.Pipe]:
    """List pipes and triggers, with those in trouble first."""
    return await _listed(call, given, "pipes")


async def rule(call: Call, given: OfRule) -> answers.Rule:
    """Show a rule's pattern, and its targets with their input settings."""
    catalog = call.services.catalog
    for found in catalog.all_rules():
        if found.name == given.name and found.bus == given.bus:
            return {
                "name": found.name,
                "bus": found.bus,
                "enabled": found.enabled,
                "pattern": found.pattern,
                "targets": [
                    entry_of(route) | {"name": catalog.target_for(route.target)}
                    for route in found.routes
                ],
            }
    raise NotFound(f"there is no rule {shorten(given.name)!r} on the bus {shorten(given.bus)!r}")


async def _listed(call: Call, given: Named, key: str) -> answers.Page[Any]:
    table, text = (await call.reading(given.max_age)).status[key], given.text.casefold()
    found = [{"name": name} | facts for name, facts in table.items() if text in name.casefold()]
    return await page_in_order(found, lambda x: (int(x["state"] in _FINE), x["name"]), given)


def _seeds(graph: Graph, reading: Reading, given: Part) -> list[Node]:
    text, ranked = given.text.casefold(), reading.in_order("trouble")
    names = {
        "target": (name for _, name in takewhile(lambda x: x[0] or not given.problems, ranked))
    }
    seeds: list[Node] = []
    for kind in sorted(graph.sizes, key=lambda kind: kind != "target"):
        if kind == "rule" and not text and graph.sizes[kind] > given.limit:
            continue  # The room is for the rules that lead to the targets that are taken.
        found = (
            node
            for name in names.get(kind) or graph.by_kind[kind]
            if text in name.casefold()
            for node in graph.named(kind, name)
            if not given.problems or _is_troubled(node, reading)
        )
        if kind in _IN_STATUS or not given.problems:
            seeds += islice(found, given.limit)
    return seeds


def _facts(node: Node, reading: Reading) -> dict[str, Any]:
    facts: dict[str, Any] = reading.status.get(_IN_STATUS.get(node.kind, ""), {}).get(node.name, {})
    if node.kind == "queue" and node.name in reading.status["dead_letter_queues"]:
        return facts | {"dead": facts.get("visible", 0)}
    return facts


def _is_troubled(node: Node, reading: Reading) -> bool:
    facts = _facts(node, reading)
    return bool(
        node.note == "missing" or facts.get("state", "ok") not in _FINE or facts.get("dead")
    )


def _traffic(call: Call, node: Node) -> dict[str, int]:
    stats, catalog = call.services.stats, call.services.catalog
    if node.kind == "rule":
        found = catalog.rules.get(rule_key(node.bus, node.name)) or catalog.endpoints.get(node.name)
        return {"matched": stats.matched.get(found.key, 0)} if found and found.pattern else {}
    return {"accepted": stats.routed[node.name]} if node.kind == "bus" else {}


def _describe(call: Call, node: Node, reading: Reading) -> answers.FlowNode:
    facts = _facts(node, reading)
    return {
        "kind": node.kind,
        "name": node.name,
        "note": node.note,
        "bus": node.bus or None,
        "state": "missing" if node.note == "missing" else facts.get("state"),
        "counts": {key: facts[key] for key in _COUNTS if isinstance(facts.get(key), int)}
        | _traffic(call, node),
    }
