"""What a pipe's ARNs lead to in today's catalog."""

from typing import NamedTuple

from eventd.config import triggers
from eventd.config.catalog import Catalog
from eventd.config.targets import (
    AwsTarget,
    BusTarget,
    DestinationTarget,
    FunctionTarget,
    HttpTarget,
    MissingTarget,
    QueueTarget,
    Target,
)
from eventd.core.arn import split_arn
from eventd.core.regions import plain
from eventd.core.resources import Pipe, Queue, Stage

_WITH_ANSWERS = (FunctionTarget, HttpTarget, DestinationTarget, AwsTarget)


class End(NamedTuple):
    """The target that serves a stage."""

    name: str
    settings: Target


class Wiring(NamedTuple):
    pipe: Pipe
    source: Queue | None
    target: End
    enrichment: End | None
    missing: str | None  # Why it cannot run here. Its messages then stay in their queue.

    @property
    def ends(self) -> list[End]:
        return [end for end in (self.enrichment, self.target) if end]


def all_pipes(catalog: Catalog) -> dict[str, Pipe]:
    """With the functions' triggers."""
    daemon, pipes = catalog.config.daemon, dict(catalog.pipes)
    for name, target in catalog.config.targets.items():
        own = getattr(target, "triggers", ())  # The fixture's stand-in for a function has them too.
        for pipe in triggers.as_pipes(name, own, daemon.region, daemon.account) if own else ():
            pipes[pipe.name] = pipe
    return pipes


def with_sources(catalog: Catalog) -> list[tuple[Pipe, str]]:
    """Every pipe with its queue's name, though there may be no such queue."""
    arns = ((pipe, split_arn(pipe.source)) for pipe in all_pipes(catalog).values())
    return [(pipe, catalog.config.daemon.name_in(arn.region, arn.resource)) for pipe, arn in arns]


def wire(catalog: Catalog, pipe: Pipe) -> Wiring:
    source, target = catalog.queue_with_arn(pipe.source), _end(catalog, pipe.target)
    enrichment = _end(catalog, pipe.enrichment) if pipe.enrichment else None
    missing = _why_missing(catalog, target)
    if enrichment and not missing:
        missing = _why_missing(catalog, enrichment)
        if not missing and not isinstance(enrichment.settings, _WITH_ANSWERS):
            # Its silence would be taken for an empty answer, which deletes the messages.
            missing = f"{enrichment.name} gives no answer to enrich with; use a function or http"
    if source is None:
        missing = f"there is no queue {split_arn(pipe.source).resource}"
    return Wiring(pipe, source, target, enrichment, missing)


def queue_of(catalog: Catalog, target: QueueTarget) -> Queue | None:
    return catalog.queues.get(catalog.config.daemon.current_name(target.queue))


def _end(catalog: Catalog, stage: Stage) -> End:
    name = catalog.target_for(stage.arn)
    return End(name, catalog.settings_for(name))


def _why_missing(catalog: Catalog, end: End) -> str | None:
    match end.settings:
        case MissingTarget(reason=reason):  # A pipe has no dead letters to redrive.
            advice = reason.removesuffix(", then redrive").removesuffix(" and redrive")
            return f"{end.name}: {advice}"
        case QueueTarget(queue=queue) if queue_of(catalog, end.settings) is None:
            return f"there is no queue {plain(queue)}"
        case BusTarget(bus=bus) if not catalog.has_bus(bus):
            return f"there is no bus {plain(bus)}"
    return None
