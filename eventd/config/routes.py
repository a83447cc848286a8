"""The `targets = […]` lists of rules and schedules."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence

from msgspec.structs import replace

from eventd.config.values import ConfigError, Settings, convert, suggestion
from eventd.core.model import Route
from eventd.core.transform import TransformError, compile_transform, template_warnings

MAX_ROUTES = 1000
_INPUT_KEYS = ("input", "input_path", "input_paths", "input_template")


class _RouteSettings(Settings, frozen=True):
    name: str
    input: str | None = None
    input_path: str | None = None
    input_paths: dict[str, str] | None = None
    input_template: str | None = None


def read_routes(
    entries: list[object],
    key: str,
    *,
    rule: str,
    bus: str,
    rule_arn: str,
    targets: Container[str],
    bus_targets: Container[str],
) -> tuple[Route, ...]:
    if len(entries) > MAX_ROUTES:
        raise ConfigError(f"{key}: more than the limit of {MAX_ROUTES:,} targets")
    routes = []
    for index, entry in enumerate(entries):
        place = f"{key}[{index}]"
        if isinstance(entry, str):
            given = _RouteSettings(entry)
        else:
            given = convert(entry, _RouteSettings, place)
        if given.name not in targets:
            hint = suggestion(given.name, targets) or f"; add [targets.{given.name}]"
            raise ConfigError(f"{place}: there is no target {given.name!r}{hint}")
        has_transform = not isinstance(entry, str) and _check_transform(given, place)
        if has_transform and given.name in bus_targets:
            raise ConfigError(f"{place}: a bus target forwards the event as it is; drop the input")
        routes.append(
            Route(
                target=given.name,
                rule=rule,
                bus=bus,
                # Left out where it says nothing, since a route is stored with every batch.
                rule_arn=rule_arn if given.input_template else "",
                input=given.input,
                input_path=given.input_path,
                input_paths=given.input_paths,
                input_template=given.input_template,
            )
        )
    repeats = len(routes) > 1 and len({route.target for route in routes}) < len(routes)
    return tuple(_told_apart(routes) if repeats else routes)


def route_warnings(routes: Sequence[Route]) -> list[str]:
    return [
        f"targets[{index}]: {warning}"
        for index, route in enumerate(routes)
        if route.input_template is not None
        for warning in template_warnings(route.input_template, route.input_paths or {})
    ]


def entry_of(route: Route) -> dict[str, object]:
    """The entry in a `targets` list that gives this route."""
    given = {key: getattr(route, key) for key in _INPUT_KEYS}
    return {"name": route.target} | {key: x for key, x in given.items() if x is not None}


def _check_transform(given: _RouteSettings, place: str) -> bool:
    """Returns whether there is one."""
    try:
        return compile_transform(**{key: getattr(given, key) for key in _INPUT_KEYS}) is not None
    except TransformError as error:
        raise ConfigError(f"{place}: {error}") from None


def _told_apart(routes: list[Route]) -> Iterator[Route]:
    """Number the routes that share a target."""
    totals = Counter(route.target for route in routes)
    seen: Counter[str] = Counter()
    for route in routes:
        seen[route.target] += 1
        total = totals[route.target]
        yield route if total == 1 else replace(route, id=f"{seen[route.target]}-of-{total}")
