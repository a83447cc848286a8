"""Read and check a configuration file, whole: a `Config` that exists is valid."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from eventd.config.aws import AwsSettings
from eventd.config.daemon import ApiSettings, ApiToken, DaemonSettings
from eventd.config.invisible import parse_toml, value_cause
from eventd.config.queues import check_queue_name, read_queues
from eventd.config.routes import read_routes, route_warnings
from eventd.config.schedules import ScheduleReader, warnings_for
from eventd.config.sources import Source, read_sources, source_warnings
from eventd.config.stacks import LoadedStack, StackSettings, read_stacks
from eventd.config.targets import (
    CONFIGURABLE,
    BusTarget,
    ExecTarget,
    FileTarget,
    FunctionTarget,
    QueueTarget,
    Target,
)
from eventd.config.values import ConfigError, Converter, Settings, check_name, convert, suggestion
from eventd.core.model import DEFAULT_BUS
from eventd.core.patterns import Pattern, PatternError, parse_pattern, parse_plain, pattern_warnings
from eventd.core.resources import Bus, Queue, Resource, Rule, Schedule

MAX_FILE_BYTES = 256 * 1024**2


class _File(Settings, frozen=True):
    daemon: dict[str, Any] = {}
    api: dict[str, Any] = {}
    aws: dict[str, Any] | None = None
    buses: dict[str, Any] = {}
    sources: dict[str, Any] = {}
    queues: dict[str, Any] = {}
    targets: dict[str, Any] = {}
    rules: dict[str, Any] = {}
    schedules: dict[str, Any] = {}
    stacks: dict[str, Any] = {}


class _RuleSettings(Settings, frozen=True):
    pattern: str | dict[str, Any]
    bus: str = DEFAULT_BUS
    targets: list[Any] = []
    enabled: bool = True
    description: str | None = None


class _Patterns:
    """What checking the rules' patterns has found, so that none need be parsed again."""

    def __init__(self) -> None:
        self.parsed: dict[str, Pattern] = {}  # By text. The index takes them out.
        self.warnings: dict[str, list[str]] = {}  # By rule.

    def check(self, rule: str, pattern: str | dict[str, Any]) -> str:
        """Returns its text. Raises PatternError."""
        if not isinstance(pattern, str):
            parse_pattern(pattern)  # As it is, since its JSON would turn a date into a string.
            pattern = msgspec.json.encode(pattern).decode()
        if (parsed := parse_plain(pattern)) is None:
            parsed = parse_pattern(pattern)
            if warnings := pattern_warnings(pattern):
                self.warnings[rule] = warnings
        self.parsed[pattern] = parsed
        return pattern


@dataclass(frozen=True)
class Config:
    daemon: DaemonSettings = field(default_factory=DaemonSettings)
    api: ApiSettings = field(default_factory=ApiSettings)
    aws: AwsSettings | None = None
    buses: dict[str, Bus] = field(default_factory=dict)  # Without the default bus.
    sources: dict[str, Source] = field(default_factory=dict)
    queues: dict[str, Queue] = field(default_factory=dict)
    targets: dict[str, Target] = field(default_factory=dict)
    rules: dict[str, Rule] = field(default_factory=dict)  # By name; a template's, by key.
    schedules: dict[str, Schedule] = field(default_factory=dict)
    stacks: dict[str, StackSettings] = field(default_factory=dict)
    # `eventd.templates` adds to the tables above, and fills in these three.
    others: tuple[Resource, ...] = ()  # Of the kinds that the file has no table for.
    timings: tuple[Schedule, ...] = ()  # Those of scheduled rules.
    loaded: tuple[LoadedStack, ...] = ()
    is_absent: bool = False  # Unlike an empty file, no file at all deletes nothing.
    recorder: Callable[[str], Target] | None = None  # In tests, serves the ARNs that nothing does.
    notes: tuple[str, ...] = ()  # Warnings from whoever altered it.
    patterns: _Patterns = field(default_factory=_Patterns, compare=False, repr=False)

    def resources(self) -> list[Resource]:
        """Those that the catalog holds, which is all but the schedules."""
        return [*self.buses.values(), *self.queues.values(), *self.rules.values(), *self.others]

    def warnings(self, now_ms: int) -> list[str]:
        senders: list[Rule | Schedule] = [*self.rules.values(), *self.schedules.values()]
        used = {route.target for sender in senders for route in sender.routes}
        found = [
            f"rules.{name} has no target" for name, rule in self.rules.items() if not rule.routes
        ]
        found += [
            f"targets.{name} has no rule"
            for name, target in self.targets.items()
            if name not in used and target.arn is None and not isinstance(target, FunctionTarget)
        ]
        found += [
            f"targets.{name}: {warning}"
            for name, target in self.targets.items()
            if (warning := target.warning())
        ]
        found += [
            f"targets.{name}: the file has no queue {target.queue}, so the AWS API must make it"
            for name, target in self.targets.items()
            if isinstance(target, QueueTarget) and target.queue not in self.queues
        ]
        for name, rule in self.rules.items():
            for warning in self.patterns.warnings.get(name, ()):
                found.append(f"rules.{name}.pattern: {warning}")
            for warning in route_warnings(rule.routes):
                found.append(f"rules.{name}.{warning}")
        for name, schedule in self.schedules.items():
            found += [f"schedules.{name}: {x}" for x in warnings_for(schedule, now_ms)]
        found += source_warnings(self.sources, self.daemon)
        for stack in self.loaded:
            found += stack.warnings
        return [*self.notes, *found, *self.api.warnings()]


def load_config(path: Path, *, read_secrets: bool = True) -> Config:
    """Raises ConfigError, naming the file and the key."""
    try:
        with path.open("rb") as file:
            data = bytearray()  # One read of the limit would reserve all that memory.
            while len(data) <= MAX_FILE_BYTES and (chunk := file.read(1024**2)):
                data += chunk
        if len(data) > MAX_FILE_BYTES:
            raise ConfigError("the file is larger than the limit of 256MiB")
        document = parse_toml(data.decode("utf-8-sig"))
        try:
            return read_config(document, Converter(path.absolute().parent, read_secrets))
        except ConfigError as error:
            raise ConfigError(f"{error}{value_cause(document, str(error))}") from None
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeError as error:
        raise ConfigError(f"{path}: save the file as UTF-8 ({error})") from None
    except RecursionError:
        raise ConfigError(f"{path}: a value is nested too deeply") from None
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None


def read_config(document: dict[str, Any], converter: Converter) -> Config:
    file = converter.convert(document, _File, "")
    daemon = converter.convert(file.daemon, DaemonSettings, "daemon")
    for section in ("buses", "targets", "rules"):
        for name in getattr(file, section):
            check_name(section, name)
    for name, table in file.buses.items():
        converter.convert(table, Settings, f"buses.{name}")
    bus_names = {DEFAULT_BUS, *file.buses}
    targets = {
        name: _read_target(table, f"targets.{name}", converter, bus_names)
        for name, table in file.targets.items()
    }
    _check_files_differ(targets)
    sources = read_sources(file.sources, converter, daemon)
    for name, source in sources.items():
        _check_bus(source.settings.bus, f"sources.{name}.bus", bus_names)
    bus_targets = {name for name, target in targets.items() if isinstance(target, BusTarget)}
    known = ScheduleReader(daemon, bus_names, targets, bus_targets)
    patterns = _Patterns()
    return Config(
        patterns=patterns,
        daemon=daemon,
        api=_read_api(file.api, converter),
        aws=None if file.aws is None else converter.convert(file.aws, AwsSettings, "aws"),
        buses={name: Bus(name=name, owner="file") for name in file.buses if name != DEFAULT_BUS},
        sources=sources,
        queues=read_queues(file.queues),
        targets=targets,
        rules={
            name: _read_rule(name, table, known, patterns) for name, table in file.rules.items()
        },
        schedules={
            name: known.read(
                converter.convert(table, dict, f"schedules.{name}") | {"name": name},
                f"schedules.{name}",
                "file",
            )
            for name, table in file.schedules.items()
        },
        stacks=read_stacks(file.stacks, converter),
    )


def _read_api(table: dict[str, Any], converter: Converter) -> ApiSettings:
    if isinstance(tokens := table.get("tokens"), dict):  # Singly, for an error to name its token.
        for name, token in tokens.items():
            converter.convert(token, ApiToken, f"api.tokens.{name}")
    return converter.convert(table, ApiSettings, "api")


def _read_target(table: object, key: str, converter: Converter, buses: set[str]) -> Target:
    settings = dict(converter.convert(table, dict, key))
    kind = settings.pop("type", None)
    if not isinstance(kind, str) or kind not in CONFIGURABLE:
        raise ConfigError(
            f'{key}.type: must be "http", "exec", "function", "file", "bus" or "queue"'
        )
    target = converter.convert(settings, CONFIGURABLE[kind], key)
    if isinstance(target, BusTarget):
        _check_bus(target.bus, f"{key}.bus", buses)
    if isinstance(target, QueueTarget):
        check_queue_name(f"{key}.queue", target.queue)
    if isinstance(target, ExecTarget | FunctionTarget) and target.directory is None:
        return msgspec.structs.replace(target, directory=converter.directory)
    return target


def _check_files_differ(targets: dict[str, Target]) -> None:
    """Each file target repairs its own torn lines, which is safe only if it is the one writer."""
    writers: dict[Path, str] = {}
    for name, target in targets.items():
        if isinstance(target, FileTarget):
            first = writers.setdefault(target.path.resolve(), name)
            if first != name:
                raise ConfigError(
                    f"targets.{name}.path: targets.{first} writes the same file; "
                    "use one target from several rules instead"
                )


def _check_bus(name: str, key: str, buses: Any) -> None:
    if name not in buses:
        hint = suggestion(name, buses) or f"; add [buses.{name}]"
        raise ConfigError(f"{key}: there is no bus {name!r}{hint}")


def _read_rule(name: str, table: object, known: ScheduleReader, patterns: _Patterns) -> Rule:
    key = f"rules.{name}"
    given = convert(table, _RuleSettings, key)
    _check_bus(given.bus, f"{key}.bus", known.buses)
    try:
        pattern = patterns.check(name, given.pattern)
    except PatternError as error:
        raise ConfigError(f"{key}.pattern: {error}") from None
    path = name if given.bus == DEFAULT_BUS else f"{given.bus}/{name}"
    arn = f"arn:aws:events:{known.daemon.region}:{known.daemon.account}:rule/{path}"
    return Rule(
        name=name,
        owner="file",
        bus=given.bus,
        arn=arn,
        pattern=pattern,
        enabled=given.enabled,
        aws={} if given.description is None else {"Description": given.description},
        routes=read_routes(
            given.targets,
            f"{key}.targets",
            rule=name,
            bus=given.bus,
            rule_arn=arn,
            targets=known.targets,
            bus_targets=known.bus_targets,
        ),
    )
