"""A schedule as one line of JSON. What `describe` writes, `LineReader` reads back whole."""

from typing import Any, Literal

import msgspec
from msgspec import Raw

from eventd.config.routes import entry_of
from eventd.config.schedules import ScheduleReader, ScheduleSettings
from eventd.config.targets import BusTarget
from eventd.config.values import ConfigError, Converter, Time
from eventd.core.envelope import on_one_line
from eventd.core.regions import plain, region_of
from eventd.core.resources import Schedule
from eventd.core.timetable import StoredSchedule, Timing, timing_of_copy
from eventd.core.units import format_duration, format_time, time_or_none
from eventd.core.zones import zone_rules
from eventd.service.services import Services

_AWS_KEYS = ("CreationDate", "LastModificationDate", "Description", "KmsKeyArn", "Target")
_decode_table = msgspec.json.Decoder(dict[str, Raw]).decode


class _Listed(msgspec.Struct, frozen=True):
    """The keys that a listing has, and the configuration has not."""

    state: Literal["enabled", "disabled", "finished"] | None = None
    next: Time | None = None
    occurrence: Time | None = None
    owner: str | None = None
    zone_rules: str | None = None
    routes: list[dict[str, Any]] | None = None
    aws: dict[str, Any] | None = None


class _PlainLine(ScheduleSettings, frozen=True, kw_only=True):
    # Left raw, so that its numbers keep their spelling.
    event: Raw = None  # type: ignore[assignment]


_LISTED_KEYS = frozenset(_Listed.__struct_fields__)
_decode_plain = Converter().decoder(_PlainLine)


def describe(row: StoredSchedule) -> dict[str, Any]:
    return _describe(row.schedule, row.timing)


def decode_lines(lines: list[bytes]) -> list[_PlainLine | bytes]:
    """A line stays as it is if it has a fault, or keys that the configuration has not."""
    decoded: list[_PlainLine | bytes] = []
    for line in lines:
        try:
            decoded.append(_decode_plain(line))
        except (ValueError, RecursionError):
            decoded.append(line)
    return decoded


class LineReader:
    def __init__(self, services: Services) -> None:
        config = services.catalog.config
        to_buses = {name for name, each in config.targets.items() if isinstance(each, BusTarget)}
        self._services = services
        targets = services.catalog.routed_targets  # In a cluster, this node's file may be behind.
        self._reader = ScheduleReader(config.daemon, services.catalog.buses, targets, to_buses)

    def read_line(self, line: _PlainLine | bytes, now_ms: int) -> tuple[Schedule, Timing | None]:
        """As `read`, for one of what `decode_lines` gives."""
        if isinstance(line, bytes):
            return self.read(table_of(line), now_ms)
        return self._reader.check(line, "", "api"), None

    def read(self, table: dict[str, Any], now_ms: int) -> tuple[Schedule, Timing | None]:
        """The schedule, and how far it has got if it is a copy. Raises ConfigError."""
        if _LISTED_KEYS.isdisjoint(table):
            return self._reader.read(table, "", "api"), None
        listed = Converter().convert(table, _Listed, "")
        table = {key: value for key, value in table.items() if key not in _LISTED_KEYS}
        if listed.state is not None:
            table.setdefault("enabled", listed.state != "disabled")
        if listed.aws is not None:
            schedule = self._read_with_aws(table, listed, listed.aws)
        else:
            schedule = self._reader.read(_with_routes(table, listed), "", "api")
        if listed.next is not None:
            timing = Timing(int(listed.occurrence or listed.next), int(listed.next))
        elif listed.state == "finished":
            timing = Timing()
        else:
            return schedule, None
        return schedule, timing_of_copy(schedule, timing, now_ms)

    def _read_with_aws(
        self, table: dict[str, Any], listed: _Listed, aws: dict[str, Any]
    ) -> Schedule:
        from eventd.api.aws.scheduler import copies  # botocore is slow to import.

        region, is_schedulers = copies.own_region(table.get("event")), False
        group = str(table.get("group", ""))
        if elsewhere := region_of(group):
            table["group"] = plain(group)
        if (arn := copies.target_named(aws)) is not None:
            targets = table.get("targets", [arn])
            if not isinstance(targets, list) or targets[:1] != [arn]:
                raise _disagreement("aws.Target.Arn")
            table["targets"] = targets[1:]
            is_schedulers = region is not None or "event" not in table
        if is_schedulers:  # Scheduler's event is made anew, since it names the schedule.
            table["event"] = {"source": "-", "detail-type": "-", "detail": {}}
        schedule = self._reader.read(_with_routes(table, listed), "", "api")
        region = elsewhere or region
        schedule = copies.restore(self._services, schedule, aws, region, new_event=is_schedulers)
        return copies.in_region(self._services, schedule, elsewhere) if elsewhere else schedule


def is_same(one: Schedule, other: Schedule) -> bool:
    """Whether they differ in nothing but who owns them."""
    lines = [_describe(each, Timing()) | {"owner": None} for each in (one, other)]
    return lines[0] == lines[1]


def table_of(line: bytes) -> dict[str, Any]:
    try:
        # The event stays raw, so that its numbers keep their spelling.
        return {
            key: value if key == "event" else msgspec.json.decode(value)
            for key, value in _decode_table(line).items()
        }
    except msgspec.ValidationError:
        raise ConfigError('a schedule is a JSON object with "name" and "expression"') from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"not valid JSON: {error}") from None


def _with_routes(table: dict[str, Any], listed: _Listed) -> dict[str, Any]:
    if listed.routes is None:
        return table
    names = [route.get("name") for route in listed.routes]
    if table.get("targets", names) != names:
        raise _disagreement("routes")
    return table | {"targets": listed.routes}


def _disagreement(key: str) -> ConfigError:
    """A listing names its targets twice, and an edit to only one of the two must not be lost."""
    return ConfigError(f"targets: {key} names other targets; make them agree, or drop one")


def _describe(schedule: Schedule, timing: Timing) -> dict[str, Any]:
    due_ms, max_late_ms = timing.due_ms, schedule.max_late_ms
    state = "finished" if due_ms is None else "enabled"
    line: dict[str, Any] = {
        "name": schedule.name,
        "group": schedule.group,
        "expression": schedule.expression,
        "timezone": schedule.timezone,
        "state": state if schedule.enabled else "disabled",
        "next": None if due_ms is None else format_time(due_ms),
        "owner": schedule.owner,
        "missed": schedule.missed,
        "max_late": None if max_late_ms is None else format_duration(max_late_ms, exact=True),
        "start": time_or_none(schedule.start_ms),
        "end": time_or_none(schedule.end_ms),
        "window": format_duration(schedule.window_ms, exact=True),
        "delete_after_completion": schedule.delete_after_completion,
        "targets": [route.target for route in schedule.routes],
        "event": Raw(on_one_line(schedule.event).strip()),
    }
    if schedule.window_ms and timing.occurrence_ms is not None:
        line["occurrence"] = time_or_none(timing.occurrence_ms)
    if schedule.timezone != "UTC":
        line["zone_rules"] = zone_rules().version
    entries = [entry_of(route) for route in schedule.routes if not route.arn]
    if any(len(entry) > 1 for entry in entries):
        line["routes"] = entries
    if schedule.aws:
        line["aws"] = _aws_members(schedule)
    return line


def _aws_members(schedule: Schedule) -> dict[str, Any]:
    """What Scheduler was told. The route alone holds the target's `Arn` and `Input`."""
    members = {key: schedule.aws[key] for key in _AWS_KEYS if key in schedule.aws}
    if not schedule.routes or not (route := schedule.routes[0]).arn:
        return members
    target = {"Arn": route.arn} | ({} if route.input is None else {"Input": route.input})
    return members | {"Target": target | members.get("Target", {})}
