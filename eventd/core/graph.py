"""What leads to what, among the things that `topology` describes."""

from typing import Any, NamedTuple


class Node(NamedTuple):
    kind: str
    name: str
    note: str = ""
    bus: str = ""  # Rules on different buses may share a name.


Links = dict[Node, list[Node]]


def links_of(routes: dict[str, Any]) -> Links:
    """`routes` may come from an older daemon, which has fewer keys."""
    links: Links = {Node("bus", name): [] for name in routes["buses"]}

    def bus(name: str) -> Node:
        links.setdefault(Node("bus", name), [])
        return Node("bus", name)

    queues = {each["name"]: Node("queue", each["name"]) for each in routes["queues"]}

    def queue(name: str) -> Node:
        links.setdefault(node := queues.get(name, Node("queue", name, "missing")), [])
        return node

    targets = {name: Node("target", name, x["type"]) for name, x in routes["targets"].items()}
    for rule in routes["rules"]:
        node = Node("rule", rule["name"], "" if rule["enabled"] else "disabled", rule["bus"])
        links[bus(rule["bus"])].append(node)
        links[node] = [targets[name] for name in rule["targets"]]
    for schedule in routes["schedules"]:
        ends = [targets[name] for name in schedule["targets"]]
        node = Node("schedule", schedule["name"], schedule["expression"])
        links[node] = [bus(schedule["bus"])] if schedule["bus"] else ends
    for name, summary in routes["targets"].items():
        links[targets[name]] = [bus(summary["bus"])] if "bus" in summary else []
        if "queue" in summary:
            links[targets[name]] = [queue(summary["queue"])]
    for each in routes["queues"]:
        dead_letters = each["dead_letter_queue"]
        links[queues[each["name"]]] = [queue(dead_letters)] if dead_letters else []
    for pipe in routes.get("pipes", ()):
        node = Node("pipe", pipe["name"], "" if pipe["enabled"] else "stopped")
        links[queue(pipe["source"])].append(node)
        links[node] = [targets[name] for name in (pipe["enrichment"], pipe["target"]) if name]
    for source in routes.get("sources", ()):
        links[Node("source", source["name"], source["verify"])] = [bus(source["bus"])]
    return links


class Graph:
    """Links both ways, for taking a small part of very many."""

    def __init__(self, links: Links) -> None:
        self.after = links
        self.before: Links = {node: [] for node in links}
        self.by_kind: dict[str, dict[str, list[Node]]] = {}
        self.sizes: dict[str, int] = {}
        for node, ends in links.items():
            self.by_kind.setdefault(node.kind, {}).setdefault(node.name, []).append(node)
            self.sizes[node.kind] = self.sizes.get(node.kind, 0) + 1
            for end in ends:
                self.before[end].append(node)

    def named(self, kind: str, name: str) -> list[Node]:
        return self.by_kind.get(kind, {}).get(name, [])

    def around(self, seeds: list[Node], most: int) -> list[Node]:
        """The seeds, then what leads to and from them, nearest first; `most` of each kind."""
        room, chosen = dict.fromkeys(self.sizes, most), dict[Node, None]()

        def take(node: Node) -> bool:
            if node not in chosen and room[node.kind]:
                room[node.kind] -= 1
                chosen[node] = None
            return node in chosen

        seeds = [node for node in seeds if take(node)]
        for links in (self.before, self.after):
            line, seen = list(seeds), set(seeds)
            for node in line:
                for other in links[node][: 4 * most]:
                    if other not in seen and take(other):
                        seen.add(other)
                        line.append(other)
        return list(chosen)

    def edges_among(self, nodes: list[Node]) -> list[tuple[Node, Node]]:
        """A bus may have very many rules, so those edges are found from the rule's end."""
        taken = set(nodes)
        edges = [
            (x, end) for x in nodes if x.kind != "bus" for end in self.after[x] if end in taken
        ]
        rules = [node for node in nodes if node.kind == "rule"]
        return edges + [(bus, x) for x in rules for bus in self.before[x] if bus in taken]
