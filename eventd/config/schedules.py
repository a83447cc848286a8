"""A schedule as users write it: a `[schedules.*]` table, or a line given to `schedule import`."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Raw, field

from eventd.config.daemon import DaemonSettings
from eventd.config.routes import read_routes, route_warnings
from eventd.config.values import (
    ConfigError,
    Converter,
    Duration,
    Settings,
    Time,
    is_name,
    read_name,
)
from eventd.core.envelope import EventReader, decode_envelope, parse_body, too_large
from eventd.core.expression import ExpressionError, Rate, parse_expression
from eventd.core.model import DEFAULT_BUS, Refused, Route
from eventd.core.resources import DEFAULT_GROUP, INTERNAL_GROUPS, Missed, Owner, Schedule
from eventd.core.timetable import Timing, first_occurrence
from eventd.core.units import shorten

MAX_WINDOW_MS = 24 * 3_600_000
_decode_table = msgspec.json.Decoder(dict[str, Raw]).decode
_encode = msgspec.json.Encoder().encode
_CHECKER = EventReader("", "", new_id=lambda: "-")


class ScheduleSettings(Settings, frozen=True, kw_only=True):
    name: str
    expression: str
    group: str = DEFAULT_GROUP
    timezone: str = "UTC"
    missed: Missed = "once"
    max_late_ms: Duration | None = field(default=None, name="max_late")
    start_ms: Time | None = field(default=None, name="start")
    end_ms: Time | None = field(default=None, name="end")
    window_ms: Duration = field(default_factory=Duration, name="window")
    enabled: bool = True
    delete_after_completion: bool = False
    event: Any = None
    bus: str | None = None
    targets: list[Any] = []


@dataclass(frozen=True)
class ScheduleReader:
    """Checks schedules against the buses and targets that exist."""

    daemon: DaemonSettings
    buses: Container[str]
    targets: Container[str]
    bus_targets: Container[str]

    def read(self, table: object, key: str, owner: Owner) -> Schedule:
        return self.check(Converter().convert(table, ScheduleSettings, key), key, owner)

    def check(self, given: ScheduleSettings, key: str, owner: Owner) -> Schedule:
        """This runs for each line of an import, so it makes few calls."""
        prefix = f"{key}." if key else ""
        name, group = given.name, given.group
        if not (is_name(name) and is_name(group)):
            name, group = read_name(f"{prefix}name", name), read_name(f"{prefix}group", group)
        if group in INTERNAL_GROUPS:
            raise ConfigError(f"{prefix}group: {group} is kept for eventd's own use")
        try:
            parse_expression(given.expression, given.timezone)
        except ExpressionError as error:
            raise ConfigError(f"{prefix}expression: {error}") from None
        if given.window_ms > MAX_WINDOW_MS:
            raise ConfigError(f"{prefix}window: the limit is 24h")
        start_ms, end_ms, max_late_ms = given.start_ms, given.end_ms, given.max_late_ms
        if start_ms is not None and end_ms is not None and end_ms <= start_ms:
            raise ConfigError(f"{prefix}end: must be after start")
        if given.event is None and not given.targets:
            raise ConfigError(f"{prefix}event: give an event to publish, or targets to send to")

        source = given.event
        routes: tuple[Route, ...] = ()
        if given.targets:
            daemon = self.daemon
            arn = f"arn:aws:scheduler:{daemon.region}:{daemon.account}:schedule/{group}/{name}"
            routes = read_routes(
                given.targets,
                f"{prefix}targets",
                rule=f"schedule:{group}/{name}",
                bus=DEFAULT_BUS,
                rule_arn=arn,
                targets=self.targets,
                bus_targets=self.bus_targets,
            )
            if source is None:
                source = {"source": "aws.scheduler", "detail-type": "Scheduled Event"}
                source |= {"resources": [arn], "detail": {}}
        return Schedule(
            name=name,
            group=group,
            owner=owner,
            expression=given.expression,
            timezone=given.timezone,
            event=self._read_event(source, given.bus, prefix),
            routes=routes,
            missed=given.missed,
            max_late_ms=max_late_ms if max_late_ms is None else int(max_late_ms),
            start_ms=start_ms if start_ms is None else int(start_ms),
            end_ms=end_ms if end_ms is None else int(end_ms),
            window_ms=int(given.window_ms),
            enabled=given.enabled,
            delete_after_completion=given.delete_after_completion,
        )

    def _read_event(self, source: object, bus: str | None, prefix: str) -> bytes:
        text = source.encode() if isinstance(source, str) else _encode(source)
        if len(text) > self.daemon.max_event_bytes:
            raise ConfigError(f"{prefix}event: {too_large(self.daemon.max_event_bytes).message}")
        if bus is None and _is_plain_event(text):
            return text
        event = _CHECKER.read(text, time="")
        if bus is not None and type(event) is not Refused:
            text = _encode(_decode_table(text) | {"bus": bus})
            event = _CHECKER.read(text, time="")
        if type(event) is Refused:
            raise ConfigError(f"{prefix}event: {event.message}")
        if type(fields := parse_body(event.body)) is Refused:
            raise ConfigError(f"{prefix}event: {fields.message}")
        if event.dedup_key is not None or event.deliver_at_ms is not None:
            raise ConfigError(f"{prefix}event: a schedule's event takes no dedup-key or deliver-at")
        if event.bus not in self.buses:
            raise ConfigError(f"{prefix}event: there is no bus {shorten(event.bus)!r}")
        return text


def _is_plain_event(text: bytes) -> bool:
    """Whether it is a valid envelope with no key that only completing it would check."""
    try:
        given = decode_envelope(text)
    except (ValueError, RecursionError):
        return False
    has_no_options = given.time is given.bus is given.dedup_key is given.deliver_at is None
    return has_no_options and type(parse_body(text)) is not Refused


def warnings_for(schedule: Schedule, now_ms: int, timing: Timing | None = None) -> list[str]:
    """What is legal about a schedule but probably not meant. Its first `timing` saves work."""
    found = route_warnings(schedule.routes) if schedule.routes else []
    expression = parse_expression(schedule.expression, schedule.timezone)
    if not isinstance(expression, Rate) and expression.warning:
        found.append(expression.warning)
    first_ms = first_occurrence(schedule, now_ms) if timing is None else timing.occurrence_ms
    if schedule.enabled and first_ms is None:
        found.append("it will never fire")
    return found
