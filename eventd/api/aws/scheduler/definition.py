"""A schedule as Scheduler spells it, to and from eventd's own."""

import orjson
from msgspec.structs import replace

from eventd.api.aws.call import Call, Members, pick, present, warn_if_doubtful
from eventd.api.aws.errors import bad_parameter, invalid
from eventd.api.aws.routes import route_to, target_arn
from eventd.api.aws.scheduler import own_target, strict_checks
from eventd.core.expression import At, Cron, Dialect, ExpressionError, parse_expression
from eventd.core.model import Route
from eventd.core.payload import sample_scheduler_input
from eventd.core.rawjson import is_json
from eventd.core.resources import Schedule
from eventd.core.retry import DEFAULT_MAX_AGE_MS, DEFAULT_MAX_RETRIES
from eventd.core.units import ms_or_none

MAX_INPUT_BYTES = 256 * 1024

DATES = ("CreationDate", "LastModificationDate")
_ECHOED = ("Description", "KmsKeyArn")
_DEFAULT_POLICY = {
    "MaximumEventAgeInSeconds": DEFAULT_MAX_AGE_MS // 1000,
    "MaximumRetryAttempts": DEFAULT_MAX_RETRIES,
}


def schedule_arn(call: Call, group: str, name: str) -> str:
    return call.arn(f"schedule/{group}/{name}", "scheduler")


def read_schedule(
    call: Call, given: Members, group: str, created_s: float, old: Schedule | None = None
) -> Schedule:
    """An update gives the `old` one, and keeps whatever of it GetSchedule could not show."""
    name, target = given["Name"], given["Target"]
    if old is not None and own_target.is_kept(call, old, target):
        sender = own_target.amend(call, old, target)
        event, routes = sender.event, sender.routes
        shown_apart = ["Arn", "Input", *([] if routes else ["EventBridgeParameters"])]
    else:
        # Its ARN tells in which region its target is found, and `aws_strict` may have moved it.
        stays = call.settings.aws_strict and old is not None and _calls(old, target["Arn"])
        arn = old.routes[0].rule_arn if old and stays else schedule_arn(call, group, name)
        route = _route(call, target, f"schedule:{group}/{name}", arn)
        event, routes = _scheduled_event(call, arn), (route,)
        if old is not None and old.routes and (stays or not _has_scheduled_event(old)):
            event, routes = old.event, (route, *old.routes[1:])
        shown_apart = ["Arn", "Input"]
    schedule = Schedule(
        name=name,
        group=group,
        expression=given["ScheduleExpression"],
        timezone=given.get("ScheduleExpressionTimezone", "UTC"),
        event=event,
        routes=routes,
        start_ms=ms_or_none(given.get("StartDate")),
        end_ms=ms_or_none(given.get("EndDate")),
        window_ms=_window_minutes(given["FlexibleTimeWindow"]) * 60_000,
        enabled=given.get("State") != "DISABLED",
        delete_after_completion=given.get("ActionAfterCompletion") == "DELETE",
        aws={
            "CreationDate": created_s,
            "LastModificationDate": call.now_s,
            "Target": present(target | dict.fromkeys(shown_apart)),
            **pick(given, *_ECHOED),
        },
    )
    if old is not None:
        schedule = _with_unshown_timing(schedule, old)
    _check_times(call, schedule, old)
    return schedule


def summary(call: Call, schedule: Schedule) -> Members:
    return {
        "Arn": schedule_arn(call, schedule.group, schedule.name),
        "Name": schedule.name,
        "GroupName": schedule.group,
        "State": state_of(schedule),
        "Target": {"Arn": own_target.arn_of(call, schedule)},
        **pick(schedule.aws, *DATES),
    }


def description(call: Call, schedule: Schedule) -> Members:
    members = summary(call, schedule)
    target = members["Target"]
    if own_target.is_own(schedule):
        target |= own_target.show(call, schedule)
    elif schedule.routes[0].input is not None:
        target["Input"] = schedule.routes[0].input
    target |= schedule.aws.get("Target", {})
    target["RetryPolicy"] = _DEFAULT_POLICY | target.get("RetryPolicy", {})
    window: Members = {"Mode": "OFF"}
    if schedule.window_ms:
        window = {"Mode": "FLEXIBLE", "MaximumWindowInMinutes": _minutes(schedule.window_ms)}
    return members | {
        "ScheduleExpression": schedule.expression,
        "ScheduleExpressionTimezone": schedule.timezone,
        "StartDate": None if schedule.start_ms is None else schedule.start_ms / 1000,
        "EndDate": None if schedule.end_ms is None else schedule.end_ms / 1000,
        "FlexibleTimeWindow": window,
        "ActionAfterCompletion": "DELETE" if schedule.delete_after_completion else "NONE",
        "Target": target,
        **pick(schedule.aws, *_ECHOED),
    }


def state_of(schedule: Schedule) -> str:
    return "ENABLED" if schedule.enabled else "DISABLED"


def _scheduled_event(call: Call, arn: str) -> bytes:
    return orjson.dumps(
        {
            "source": "aws.scheduler",
            "detail-type": "Scheduled Event",
            "account": call.settings.account,
            "region": call.region,
            "resources": [arn],
            "detail": "{}",  # Text, not an object: AWS's own oddity.
        }
    )


def _calls(schedule: Schedule, arn: str) -> bool:
    return not own_target.is_own(schedule) and schedule.routes[0].arn == arn


def _has_scheduled_event(schedule: Schedule) -> bool:
    """No event that a user writes can have text for its detail."""
    return schedule.event.endswith(b',"detail":"{}"}')


def _route(call: Call, target: Members, rule: str, rule_arn: str) -> Route:
    arn, text, sample = target_arn(target), target.get("Input"), None
    if text is not None:
        if len(text.encode()) > MAX_INPUT_BYTES:
            raise bad_parameter("Input", f"it is over the limit of {MAX_INPUT_BYTES:,} bytes")
        sample = sample_scheduler_input(text)
        if arn.service in ("lambda", "states", "events") and not is_json(sample.encode()):
            raise bad_parameter("Input", f"a target in {arn.service} takes only JSON")
    if call.settings.aws_strict:
        strict_checks.check_target(target["Arn"], sample)
    return route_to(target, rule=rule, rule_arn=rule_arn, input=text, from_scheduler=True)


def _with_unshown_timing(new: Schedule, old: Schedule) -> Schedule:
    """Scheduler has no `missed` or `max_late`, and rounds windows and dates."""
    same_window = _minutes(new.window_ms) == _minutes(old.window_ms)
    return replace(
        new,
        missed=old.missed,
        max_late_ms=old.max_late_ms,
        window_ms=old.window_ms if same_window else new.window_ms,
        start_ms=_unless_cut_short(new.start_ms, old.start_ms),
        end_ms=_unless_cut_short(new.end_ms, old.end_ms),
    )


def _unless_cut_short(new_ms: int | None, old_ms: int | None) -> int | None:
    return old_ms if old_ms is not None and new_ms == old_ms - old_ms % 1000 else new_ms


def _minutes(ms: int) -> int:
    return -(-ms // 60_000)


def _window_minutes(window: Members) -> int:
    minutes: int = window.get("MaximumWindowInMinutes", 0)
    if (window["Mode"] == "FLEXIBLE") != bool(minutes):
        raise invalid("MaximumWindowInMinutes goes with the Mode FLEXIBLE, and only with it.")
    return minutes


def _check_times(call: Call, schedule: Schedule, old: Schedule | None) -> None:
    """What an update leaves alone stays valid, even if it has passed or is eventd's own syntax."""
    if old is not None and _times(old) == _times(schedule):
        return
    now_ms = call.services.clock.now_ms()
    is_unchanged = old is not None and old.expression == schedule.expression
    dialect = Dialect.EVENTD if is_unchanged else Dialect.SCHEDULER
    try:
        expression = parse_expression(schedule.expression, schedule.timezone, dialect)
    except ExpressionError as error:
        reason = str(error) if str(error).endswith("?") else f"{error}."
        raise invalid(
            f"Invalid Schedule Expression {schedule.expression}. Reason: {reason}"
        ) from None
    warn_if_doubtful(call, expression, schedule.expression)
    start_ms = schedule.start_ms
    if start_ms is None and not isinstance(expression, At):
        start_ms = now_ms
    if start_ms is not None and schedule.end_ms is not None and schedule.end_ms <= start_ms:
        raise bad_parameter("EndDate", "it must be after the StartDate, which by default is now")
    after_ms = max(now_ms, (schedule.start_ms or 0) - 1)
    if isinstance(expression, Cron) and expression.next_after(after_ms) is None:
        raise bad_parameter("ScheduleExpression", "it names no time in the future")
    is_new_start = old is None or old.start_ms != schedule.start_ms
    if call.settings.aws_strict and isinstance(expression, Cron) and is_new_start:
        strict_checks.check_cron_start(now_ms if start_ms is None else start_ms, now_ms)


def _times(schedule: Schedule) -> object:
    return schedule.expression, schedule.timezone, schedule.start_ms, schedule.end_ms
