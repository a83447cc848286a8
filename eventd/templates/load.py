"""Every stack of a configuration, made in turn and added to it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

import msgspec

from eventd.config.catalog import Catalog
from eventd.config.load import Config
from eventd.config.targets import BusTarget, MissingTarget
from eventd.config.values import ConfigError, suggestion
from eventd.core.resources import Bus, Pipe, Queue, Resource, Rule, Schedule
from eventd.core.units import shorten
from eventd.service.resource_checks import timing_of
from eventd.templates import routing
from eventd.templates.declarations import Circle, in_order
from eventd.templates.errors import Mistake, placing
from eventd.templates.functions import Functions
from eventd.templates.intrinsics import IMPORT, RESOLVE, Shared
from eventd.templates.scratch import Scratch
from eventd.templates.sources import Source, read_sources
from eventd.templates.stack import Stack

R = TypeVar("R", bound=Resource)


def with_templates(config: Config) -> Config:
    """Raises ConfigError, naming the file, the line and the resource."""
    scratch, shared, functions = Scratch(config), Shared(), Functions()
    stacks: dict[str, Stack] = {}
    for name, settings in config.stacks.items():
        sources = read_sources(name, settings.template)
        with placing(settings.template):
            _check_parameters(list(settings.parameters), sources)
            for source in sources:
                if source.name in stacks:
                    raise Mistake(f"there are two stacks called {source.name}")
                stacks[source.name] = Stack(source, settings, scratch, shared)
    for name in _by_imports(stacks):
        stacks[name].make(routing.MAKERS | functions.makers)
    made = scratch.made()
    rules = _of_kind(made, Rule)
    config = replace(
        config,
        buses=config.buses | _of_kind(made, Bus),
        queues=config.queues | _of_kind(made, Queue),
        targets=config.targets | functions.targets,
        rules=config.rules | rules,
        schedules=config.schedules | _of_kind(made, Schedule),
        others=tuple(each for each in made if not isinstance(each, Bus | Queue | Rule | Schedule)),
        timings=tuple(
            msgspec.structs.replace(timing_of(rule), owner="file")
            for rule in rules.values()
            if rule.schedule
        ),
        loaded=tuple(stack.report for stack in stacks.values()),
    )
    scratch.catalog.configure(config)
    return replace(config, notes=(*config.notes, *_unserved(scratch.catalog, made)))


def _check_parameters(given: list[str], sources: list[Source]) -> None:
    declared: set[str] = set()
    for source in sources:
        with placing(source.path):
            declared.update(source.document.root.section("Parameters"))
    for name in given:
        if name not in declared and not name.startswith((IMPORT, RESOLVE)):
            raise Mistake(f"there is no parameter {shorten(name)}{suggestion(name, declared)}")


def _by_imports(stacks: dict[str, Stack]) -> list[str]:
    exporters: dict[str, str] = {}
    for name, stack in stacks.items():
        for export in stack.exports:
            if (other := exporters.setdefault(export, name)) != name:
                with stack.placing():
                    raise Mistake(f"the stack {other} also exports {shorten(export, 300)}")
    needs = {
        name: {exporters[each] for each in stack.imports if each in exporters}
        for name, stack in stacks.items()
    }
    try:
        return in_order(needs, lambda _: 0)
    except Circle as circle:
        path = stacks[circle.first].report.path
        raise ConfigError(f"{path}: stacks import from each other in a circle: {circle}") from None


def _of_kind(made: list[Resource], kind: type[R]) -> dict[str, R]:
    return {each.key: each for each in made if isinstance(each, kind)}


def _unserved(catalog: Catalog, made: list[Resource]) -> Iterator[str]:
    arns: list[str] = []
    for each in made:
        if isinstance(each, Rule | Schedule):
            arns += [catalog.resolve(route).arn for route in each.routes]
        elif isinstance(each, Pipe):
            arns += [stage.arn for stage in (each.enrichment, each.target) if stage]
    for arn in dict.fromkeys(arns):
        settings = catalog.settings_for(catalog.target_for(arn))
        is_no_bus = isinstance(settings, BusTarget) and not catalog.has_bus(settings.bus)
        if is_no_bus or isinstance(settings, MissingTarget):
            yield f'nothing here serves {arn}; to take its events, give a target arn = "{arn}"'
