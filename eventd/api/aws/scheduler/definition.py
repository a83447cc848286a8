"""A schedule as Scheduler spells it, to and from eventd's own."""

import re

import orjson

from eventd.api.aws.call import Call, Members, pick, present
from eventd.api.aws.errors import bad_parameter, invalid
from eventd.api.aws.routes import route_to, shown_arn, target_arn
from eventd.core.expression import At, Cron, Dialect, ExpressionError, parse_expression
from eventd.core.model import DEFAULT_BUS, Event, Route
from eventd.core.resources import Schedule
from eventd.core.retry import DEFAULT_MAX_AGE_MS, DEFAULT_MAX_RETRIES
from eventd.targets.payloads import is_json

MAX_INPUT_BYTES = 256 * 1024

_DATES = ("CreationDate", "LastModificationDate")
_ECHOED = ("Description", "KmsKeyArn")
_DEFAULT_POLICY = {
    "MaximumEventAgeInSeconds": DEFAULT_MAX_AGE_MS // 1000,
    "MaximumRetryAttempts": DEFAULT_MAX_RETRIES,
}
_PLACEHOLDER = re.compile(r"<aws\.scheduler\.[a-z-]+>")


def schedule_arn(call: Call, group: str, name: str) -> str:
    return call.arn(f"schedule/{group}/{name}", "scheduler")


def read_schedule(call: Call, given: Members, group: str, created_s: float) -> Schedule:
    name, target = given["Name"], given["Target"]
    arn = schedule_arn(call, group, name)
    event = {
        "source": "aws.scheduler",
        "detail-type": "Scheduled Event",
        "account": call.settings.account,
        "region": call.region,
        "resources": [arn],
        "detail": "{}",  # Text, not an object: AWS's own oddity.
    }
    schedule = Schedule(
        name=name,
        group=group,
        expression=given["ScheduleExpression"],
        timezone=given.get("ScheduleExpressionTimezone", "UTC"),
        event=orjson.dumps(event),
        routes=(_route(target, f"schedule:{group}/{name}", arn),),
        start_ms=_ms(given.get("StartDate")),
        end_ms=_ms(given.get("EndDate")),
        window_ms=_window_minutes(given["FlexibleTimeWindow"]) * 60_000,
        enabled=given.get("State") != "DISABLED",
        delete_after_completion=given.get("ActionAfterCompletion") == "DELETE",
        aws={
            "CreationDate": created_s,
            "LastModificationDate": call.now_s,
            "Target": present(target | {"Arn": None, "Input": None}),  # The route has those.
            **pick(given, *_ECHOED),
        },
    )
    _check_times(schedule, call.services.clock.now_ms())
    return schedule


def summary(call: Call, schedule: Schedule) -> Members:
    return {
        "Arn": schedule_arn(call, schedule.group, schedule.name),
        "Name": schedule.name,
        "GroupName": schedule.group,
        "State": state_of(schedule),
        "Target": {"Arn": _destination(call, schedule)},
        **pick(schedule.aws, *_DATES),
    }


def description(call: Call, schedule: Schedule) -> Members:
    members = summary(call, schedule)
    target = members["Target"] | schedule.aws.get("Target", {})
    target["RetryPolicy"] = _DEFAULT_POLICY | target.get("RetryPolicy", {})
    if schedule.routes and schedule.routes[0].input is not None:
        target["Input"] = schedule.routes[0].input
    window: Members = {"Mode": "OFF"}
    if schedule.window_ms:
        window = {"Mode": "FLEXIBLE", "MaximumWindowInMinutes": -(-schedule.window_ms // 60_000)}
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


def _route(target: Members, rule: str, rule_arn: str) -> Route:
    arn, text = target_arn(target), target.get("Input")
    if text is not None:
        if len(text.encode()) > MAX_INPUT_BYTES:
            raise bad_parameter("Input", f"it is over the limit of {MAX_INPUT_BYTES:,} bytes")
        sample = _PLACEHOLDER.sub("1", text).encode()
        if arn.service in ("lambda", "states", "events") and not is_json(sample):
            raise bad_parameter("Input", f"a target in {arn.service} takes only JSON")
    return route_to(target, rule=rule, rule_arn=rule_arn, input=text, from_scheduler=True)


def _window_minutes(window: Members) -> int:
    minutes: int = window.get("MaximumWindowInMinutes", 0)
    if (window["Mode"] == "FLEXIBLE") != bool(minutes):
        raise invalid("MaximumWindowInMinutes goes with the Mode FLEXIBLE, and only with it.")
    return minutes


def _check_times(schedule: Schedule, now_ms: int) -> None:
    try:
        expression = parse_expression(schedule.expression, schedule.timezone, Dialect.SCHEDULER)
    except ExpressionError as error:
        reason = str(error) if str(error).endswith("?") else f"{error}."
        raise invalid(
            f"Invalid Schedule Expression {schedule.expression}. Reason: {reason}"
        ) from None
    start_ms = schedule.start_ms
    if start_ms is None and not isinstance(expression, At):
        start_ms = now_ms
    if start_ms is not None and schedule.end_ms is not None and schedule.end_ms <= start_ms:
        raise bad_parameter("EndDate", "it must be after the StartDate, which by default is now")
    after_ms = max(now_ms, (schedule.start_ms or 0) - 1)
    if isinstance(expression, Cron) and expression.next_after(after_ms) is None:
        raise bad_parameter("ScheduleExpression", "it names no time in the future")


def _destination(call: Call, schedule: Schedule) -> str:
    """One from the file or a command shows its first target, or else the bus it publishes to."""
    if schedule.routes:
        return shown_arn(call, schedule.routes[0])
    event = call.services.envelopes.read(schedule.event)
    return call.arn(f"event-bus/{event.bus if isinstance(event, Event) else DEFAULT_BUS}")


def _ms(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1000)
