"""A schedule as users write it: a `[schedules.*]` table, or a line given to `schedule import`."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Raw, field

from eventd.config.daemon import DaemonSettings
from eventd.config.routes import read_routes, route_warnings
from eventd.config.values import ConfigError, Converter, Duration, Settings, Time, read_name
from eventd.core.envelope import EventReader, parse_body, too_large
from eventd.core.expression import ExpressionError, Rate, parse_expression
from eventd.core.model import DEFAULT_BUS, Refused
from eventd.core.resources import DEFAULT_GROUP, INTERNAL_GROUPS, Missed, Owner, Schedule
from eventd.core.timetable import first_occurrence
from eventd.core.units import shorten

MAX_WINDOW_MS = 24 * 3_600_000
_decode_table = msgspec.json.Decoder(dict[str, Raw]).decode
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
        given = Converter().convert(table, ScheduleSettings, key)
        prefix = f"{key}." if key else ""
        name = read_name(f"{prefix}name", given.name)
        group = read_name(f"{prefix}group", given.group)
        if group in INTERNAL_GROUPS:
            raise ConfigError(f"{prefix}group: {group} is kept for eventd's own use")
        try:
            parse_expression(given.expression, given.timezone)
        except ExpressionError as error:
            raise ConfigError(f"{prefix}expression: {error}") from None
        if given.window_ms > MAX_WINDOW_MS:
            raise ConfigError(f"{prefix}window: the limit is 24h")
        if None not in (given.start_ms, given.end_ms) and given.end_ms <= given.start_ms:  # type: ignore[operator]
            raise ConfigError(f"{prefix}end: must be after start")
        if given.event is None and not given.targets:
            raise ConfigError(f"{prefix}event: give an event to publish, or targets to send to")

        arn = (
            f"arn:aws:scheduler:{self.daemon.region}:{self.daemon.account}:schedule/{group}/{name}"
        )
        routes = given.targets and read_routes(
            given.targets,
            f"{prefix}targets",
            rule=f"schedule:{group}/{name}",
            bus=DEFAULT_BUS,
            rule_arn=arn,
            targets=self.targets,
            bus_targets=self.bus_targets,
        )
        return Schedule(
            name=name,
            group=group,
            owner=owner,
            expression=given.expression,
            timezone=given.timezone,
            event=self._read_event(given, arn, f"{prefix}event"),
            routes=routes if isinstance(routes, tuple) else (),
            missed=given.missed,
            max_late_ms=_plain(given.max_late_ms),
            start_ms=_plain(given.start_ms),
            end_ms=_plain(given.end_ms),
            window_ms=int(given.window_ms),
            enabled=given.enabled,
            delete_after_completion=given.delete_after_completion,
        )

    def _read_event(self, given: ScheduleSettings, arn: str, key: str) -> bytes:
        source = given.event
        if source is None:
            source = {"source": "aws.scheduler", "detail-type": "Scheduled Event"}
            source |= {"resources": [arn], "detail": {}}
        text = source.encode() if isinstance(source, str) else msgspec.json.encode(source)
        if len(text) > self.daemon.max_event_bytes:
            raise ConfigError(f"{key}: {too_large(self.daemon.max_event_bytes).message}")
        event = _CHECKER.read(text, time="")
        if not isinstance(event, Refused) and given.bus is not None:
            text = msgspec.json.encode(_decode_table(text) | {"bus": given.bus})
            event = _CHECKER.read(text, time="")
        if isinstance(event, Refused):
            raise ConfigError(f"{key}: {event.message}")
        if isinstance(fields := parse_body(event.body), Refused):
            raise ConfigError(f"{key}: {fields.message}")
        if event.dedup_key is not None or event.deliver_at_ms is not None:
            raise ConfigError(f"{key}: a schedule's event takes no dedup-key or deliver-at")
        if event.bus not in self.buses:
            raise ConfigError(f"{key}: there is no bus {shorten(event.bus)!r}")
        return text


def warnings_for(schedule: Schedule, now_ms: int) -> list[str]:
    """What is legal about a schedule but probably not meant."""
    found = route_warnings(schedule.routes) if schedule.routes else []
    expression = parse_expression(schedule.expression, schedule.timezone)
    if not isinstance(expression, Rate) and expression.warning:
        found.append(expression.warning)
    if schedule.enabled and first_occurrence(schedule, now_ms) is None:
        found.append("it will never fire")
    return found


def _plain(value: int | None) -> int | None:
    return None if value is None else int(value)
