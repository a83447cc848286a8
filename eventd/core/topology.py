"""Sources, buses, rules, schedules, targets, queues and pipes as plain data, for drawing."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from eventd.core.envelope import EventReader
from eventd.core.model import DEFAULT_BUS, Event, Route
from eventd.core.regions import qualified, region_of
from eventd.core.resources import Pipe, Queue, Rule, Schedule, Stage


def describe_routes(
    buses: Iterable[str],
    rules: Iterable[Rule],
    schedules: Iterable[Schedule],
    targets: Iterable[str],
    target_for: Callable[[str], str],
    summary_of: Callable[[str], dict[str, str]],
    queues: Iterable[Queue],
    pipes: Iterable[tuple[Pipe, str]] = (),
    sources: Mapping[str, dict[str, str]] = {},
) -> dict[str, Any]:
    """Each pipe comes with its queue's name."""
    names = dict.fromkeys(targets)

    def ends(routes: Iterable[Route]) -> list[str]:
        found = dict.fromkeys(target_for(route.target) for route in routes)
        names.update(found)
        return list(found)

    def end(stage: Stage) -> str:
        names[name := target_for(stage.arn)] = None
        return name

    def bus_of(schedule: Schedule) -> str | None:
        event = EventReader("", "", lambda: "-").read(schedule.event, "")
        return event.bus if isinstance(event, Event) and not schedule.routes else None

    return {
        "sources": [{"name": name, **summary} for name, summary in sources.items()],
        "buses": list(dict.fromkeys([DEFAULT_BUS, *buses])),
        "rules": [
            {"name": r.name, "bus": r.bus, "enabled": r.enabled, "targets": ends(r.routes)}
            for r in rules
        ],
        "schedules": [
            {
                "name": s.name,
                "expression": s.expression,
                "bus": bus_of(s),
                "targets": ends(s.routes),
            }
            for s in schedules
        ],
        "pipes": [
            {
                "name": p.name,
                "enabled": p.enabled,
                "source": source,
                "enrichment": p.enrichment and end(p.enrichment),
                "target": end(p.target),
            }
            for p, source in pipes
        ],
        "targets": {name: summary_of(name) for name in names},
        "queues": [
            {
                "name": q.name,
                "dead_letter_queue": q.dead_letter_queue
                and qualified(q.dead_letter_queue, region_of(q.name)),
            }
            for q in queues
        ],
    }
