"""Put back the part of a listed schedule that Scheduler made, with CreateSchedule's own checks."""

from functools import cache
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw
from msgspec.structs import replace

from eventd.api.aws.call import Call, Members, pick, present
from eventd.api.aws.errors import ApiError
from eventd.api.aws.routes import route_to
from eventd.api.aws.scheduler import definition, own_target
from eventd.api.aws.shapes import Model
from eventd.config.values import ConfigError, Converter, Settings
from eventd.core.resources import Schedule
from eventd.core.units import LAST_MS, shorten
from eventd.service.services import Services

_Seconds = Annotated[float, Meta(ge=0, le=LAST_MS // 1000)]
# The schedule's own name and times have been checked already, and may be ones that AWS refuses.
_REQUEST = {"Name": "-", "ScheduleExpression": "rate(1 day)", "FlexibleTimeWindow": {"Mode": "OFF"}}
_STAND_INS = {"Arn": "-", "RoleArn": "arn:aws:iam::000000000000:role/-"}


class _Members(Settings, frozen=True, rename="pascal"):
    creation_date: _Seconds | None = None
    last_modification_date: _Seconds | None = None
    description: str | None = None
    kms_key_arn: str | None = None
    target: dict[str, Any] = {}


class _OwnEvent(msgspec.Struct):
    source: Literal["aws.scheduler"]
    detail: Literal["{}"]
    region: Annotated[str, Meta(pattern=r"\A[\w-]{1,64}\Z")]


def own_region(event: Raw | None) -> str | None:
    """The region that the event names, if it is the one that Scheduler gives every schedule."""
    try:
        return msgspec.json.decode(event or b"null", type=_OwnEvent).region
    except (ValueError, RecursionError):
        return None


def target_named(aws: Members) -> object:
    return Converter().convert(aws, _Members, "aws").target.get("Arn")


def restore(
    services: Services, schedule: Schedule, aws: Members, region: str | None, *, new_event: bool
) -> Schedule:
    """Raises ConfigError."""
    aws = present(aws)
    target = present(aws.get("Target", {}))
    call = Call(services, region or services.catalog.config.daemon.region, key_id="")
    try:
        given = _model().check("CreateSchedule", aws | _REQUEST | {"Target": _STAND_INS | target})
        if unknown := target.keys() - given["Target"].keys():  # The model only drops those.
            raise ConfigError(f"aws.Target.{shorten(min(unknown))}: unknown key")
        given["Target"] = pick(given["Target"], *target)
        if "Arn" not in target:  # Its targets are configured ones, or it has none.
            schedule = own_target.with_retries_of(route_to(_STAND_INS | given["Target"]), schedule)
            return replace(schedule, aws=aws | pick(given, *aws))
        given["Name"] = schedule.name
        made = definition.read_schedule(call, given, schedule.group, call.now_s)
    except ApiError as error:
        raise ConfigError(f"aws: {error.message}") from None
    return replace(
        schedule,
        event=made.event if new_event else schedule.event,
        routes=made.routes + schedule.routes,
        aws=made.aws | pick(aws, *definition.DATES),
    )


def in_region(services: Services, schedule: Schedule, region: str) -> Schedule:
    """For one that was listed in another region's group. Raises ConfigError."""
    call = Call(services, region, key_id="")
    if not call.settings.aws_strict:
        raise ConfigError(f"group: only aws_strict keeps {shorten(region)} apart; drop the @ part")
    if call.key(schedule.group) not in call.catalog.groups:
        raise ConfigError(
            f"group: there is no {schedule.group} in {shorten(region)}; "
            "create it, or anything else there for `default`, through the AWS API"
        )
    return call.placed(schedule)


@cache
def _model() -> Model:
    return Model("scheduler")
