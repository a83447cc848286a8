"""Scheduler, and scheduled rules."""

import json
from datetime import UTC, datetime

import pytest

from eventd.core.units import format_time
from tests.aws.support import OFF, ROLE, events_arn, function, plain, refused, schedule_request
from tests.support.daemon import eventually
from tests.support.moto_server import unique_name

INVALID = "ValidationException"
MISSING = "ResourceNotFoundException"
OUT = {"Id": "t", "Arn": function("out")}


def at(ms):
    return f"at({format_time(ms)[:-1]})"


def year(number):
    return datetime(number, 1, 1, tzinfo=UTC)


def marked(source, **more):
    """A target whose input `Aws.received(source)` finds."""
    return {"Input": json.dumps({"source": source} | more)}


def names(aws, **filters):
    pages = aws.scheduler.get_paginator("list_schedules").paginate(
        **filters, PaginationConfig={"PageSize": 2}
    )
    return [f"{each['GroupName']}/{each['Name']}" for page in pages for each in page["Schedules"]]


def test_a_schedule_is_echoed_and_an_update_returns_omitted_members_to_their_defaults(aws):
    policy = {"MaximumEventAgeInSeconds": 60, "MaximumRetryAttempts": 0}
    full = schedule_request(
        "cron(0 3 * * ? *)",
        {"Input": "{}", "RetryPolicy": policy, "SqsParameters": {"MessageGroupId": "g"}},
        ScheduleExpressionTimezone="Asia/Tokyo",
        StartDate=year(2100),
        EndDate=year(2101),
        Description="nightly",
        State="DISABLED",
        ActionAfterCompletion="DELETE",
        FlexibleTimeWindow={"Mode": "FLEXIBLE", "MaximumWindowInMinutes": 15},
    )
    name = full["Name"]
    arn = aws.scheduler.create_schedule(**full)["ScheduleArn"]
    first = plain(aws.scheduler.get_schedule(Name=name))
    assert arn == f"arn:aws:scheduler:us-east-1:123456789012:schedule/default/{name}"
    assert first == first | full | {"Arn": arn, "GroupName": "default"}
    with refused("ConflictException", name, 409):
        aws.scheduler.create_schedule(**full)

    aws.advance("1s")
    aws.scheduler.update_schedule(**schedule_request("at(2100-01-01T00:00:00)", Name=name))
    second = plain(aws.scheduler.get_schedule(Name=name))
    assert second.pop("LastModificationDate") > second.pop("CreationDate") == first["CreationDate"]
    policy = {"MaximumEventAgeInSeconds": 86_400, "MaximumRetryAttempts": 185}
    assert second == {
        "Arn": arn,
        "Name": name,
        "GroupName": "default",
        "ScheduleExpression": "at(2100-01-01T00:00:00)",
        "ScheduleExpressionTimezone": "UTC",
        "State": "ENABLED",
        "ActionAfterCompletion": "NONE",
        "FlexibleTimeWindow": OFF,
        "Target": {"Arn": function("out"), "RoleArn": ROLE, "RetryPolicy": policy},
    }

    aws.scheduler.delete_schedule(Name=name)
    for call in (aws.scheduler.get_schedule, aws.scheduler.delete_schedule):
        with refused(MISSING, name, 404):
            call(Name=name)
    with refused(MISSING, name, 404):
        aws.scheduler.update_schedule(**full)


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"ScheduleExpression": "cron(0 0 30 2 ? *)"}, "no time in the future"),
        ({"ScheduleExpression": "cron(0 0 1 1 ? 2001)"}, "no time in the future"),
        ({"ScheduleExpression": "rate(5 seconds)"}, "Invalid Schedule Expression"),
        ({"ScheduleExpressionTimezone": "Mars/Olympus"}, "Mars/Olympus"),
        ({"ScheduleExpressionTimezone": "../../etc/passwd"}, "Invalid Schedule Expression"),
        ({"StartDate": year(2100), "EndDate": year(2100)}, "EndDate"),
        ({"EndDate": year(2001)}, "EndDate"),
        ({"FlexibleTimeWindow": {"Mode": "FLEXIBLE"}}, "MaximumWindowInMinutes"),
        ({"FlexibleTimeWindow": OFF | {"MaximumWindowInMinutes": 5}}, "MaximumWindowInMinutes"),
        ({"target": {"Arn": "out"}}, "not in correct format"),
        ({"target": {"Input": "text"}}, "only JSON"),
        ({"target": {"Input": "1" * (256 * 1024 + 1)}}, "262,144 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_create_schedule_refuses(aws, members, words):
    with refused(INVALID, words, 400):
        aws.schedule(**members)


@pytest.mark.both_stores
def test_groups_hold_schedules_and_tags_and_take_their_schedules_along(start_aws):
    aws = start_aws()
    scheduler, tags = aws.scheduler, [{"Key": key, "Value": "v"} for key in ("a b&c", "d", "e")]
    arn = scheduler.create_schedule_group(Name="jobs", Tags=tags[:2])["ScheduleGroupArn"]
    scheduler.tag_resource(ResourceArn=arn, Tags=tags[2:])
    scheduler.untag_resource(ResourceArn=arn, TagKeys=["a b&c", "e"])
    assert scheduler.list_tags_for_resource(ResourceArn=arn)["Tags"] == tags[1:2]
    assert scheduler.get_schedule_group(Name="jobs")["State"] == "ACTIVE"

    aws.events.put_rule(Name="hidden", ScheduleExpression="rate(1 day)")
    keys = ["default/a", "default/b", "default/c", "jobs/a", "jobs/ab", "jobs/z"]
    for key in reversed(keys):
        group, name = key.split("/")
        aws.schedule(Name=name, GroupName=group, State="DISABLED" if name == "z" else "ENABLED")
    assert names(aws) == keys
    assert names(aws, GroupName="jobs") == keys[3:]
    assert names(aws, NamePrefix="a") == ["default/a", "jobs/a", "jobs/ab"]
    assert names(aws, State="DISABLED") == ["jobs/z"]

    with refused("ConflictException"):
        scheduler.create_schedule_group(Name="jobs")
    with refused(INVALID):
        scheduler.delete_schedule_group(Name="default")
    with refused(INVALID):
        scheduler.create_schedule_group(Name="eventd.rules")
    scheduler.delete_schedule_group(Name="jobs")
    assert names(aws) == keys[:3]
    for group in ("jobs", "eventd.rules"):
        with refused(MISSING, group, 404):
            aws.schedule(GroupName=group)
        with refused(MISSING, group, 404):
            names(aws, GroupName=group)


def test_one_time_schedules_fire_when_due_and_only_delete_removes_one(aws):
    source, due_ms = unique_name(), aws.now_ms() // 1000 * 1000 + 120_000
    for action in ("DELETE", "NONE"):
        aws.schedule(at(due_ms), marked(source), Name=source + action, ActionAfterCompletion=action)
    aws.advance(f"{due_ms - aws.now_ms() - 1}ms")
    assert aws.received(source) == []
    aws.advance("1ms")
    assert aws.received(source) == [{"source": source}] * 2
    assert names(aws, NamePrefix=source) == [f"default/{source}NONE"]


def test_a_recurring_schedule_is_deleted_only_after_its_end_date(aws):
    source, end = unique_name(), datetime.fromtimestamp(aws.now_ms() / 1000 + 90, UTC)
    delete = {"expression": "rate(1 minute)", "ActionAfterCompletion": "DELETE"}
    aws.schedule(**delete, target=marked(source, end=False), Name=source + "open")
    aws.schedule(**delete, target=marked(source, end=True), Name=source + "ends", EndDate=end)
    aws.advance("3m")
    assert sorted(each["end"] for each in aws.received(source)) == [False] * 4 + [True] * 2
    assert names(aws, NamePrefix=source) == [f"default/{source}open"]
    aws.scheduler.delete_schedule(Name=source + "open")


def test_context_placeholders_are_filled_for_each_attempt(aws, webhook):
    webhook.answer = lambda _: 200 if webhook.requests else 500
    text = (
        '["<aws.scheduler.schedule-arn>", "<aws.scheduler.scheduled-time>", '
        '"<aws.scheduler.execution-id>", <aws.scheduler.attempt-number>]'
    )
    due_ms = aws.now_ms() + 5_000
    name = aws.schedule(at(due_ms), {"Arn": aws.destination(webhook.url), "Input": text})
    aws.advance("1m")

    first, second = (request.json for request in webhook.requests)
    arn = aws.scheduler.get_schedule(Name=name)["Arn"]
    assert first[:2] == second[:2] == [arn, format_time(due_ms)]
    assert first[2] != second[2]
    assert (first[3], second[3]) == (1, 2)


def test_with_no_input_the_target_gets_schedulers_own_envelope(aws):
    request = schedule_request("at(2020-01-01T00:00:00)")
    arn = aws.client("scheduler", region="eu-west-3").create_schedule(**request)["ScheduleArn"]
    (event,) = [each for each in aws.received("aws.scheduler") if each["resources"] == [arn]]
    assert (event["detail-type"], event["detail"]) == ("Scheduled Event", "{}")
    assert (event["time"], event["region"]) == ("2020-01-01T00:00:00Z", "eu-west-3")
    assert aws.trace(event["id"])["deliveries"][0]["state"] == "delivered"


def test_for_a_bus_the_input_becomes_the_detail(aws):
    bus = aws.bus()
    source = aws.rule(OUT, bus=bus)
    target = {"Arn": events_arn(f"event-bus/{bus}"), "Input": '{\n"n": 1}'}
    target["EventBridgeParameters"] = {"Source": source, "DetailType": "Tick"}
    request = schedule_request("at(2020-01-01T00:00:00)", target)
    arn = aws.client("scheduler", region="eu-west-3").create_schedule(**request)["ScheduleArn"]
    (event,) = aws.received(source)
    assert (event["detail-type"], event["detail"], event["resources"]) == ("Tick", {"n": 1}, [arn])
    assert event["region"] == "eu-west-3"


def test_a_job_that_came_due_while_the_daemon_was_down_fires_at_the_start(start_aws):
    aws = start_aws()
    aws.schedule(at(aws.now_ms() + 1_000), marked("late"))  # The manual clock never gets there.
    due_ms = aws.now_ms() + 1_000
    aws.kill()
    eventually(lambda: datetime.now(UTC).timestamp() * 1000 > due_ms)
    aws.flags = aws.flags[:2]
    aws.start()
    assert aws.received() == [{"source": "late"}]


@pytest.mark.both_stores
def test_a_scheduled_rule_fires_for_its_own_targets_until_it_is_disabled(start_aws):
    aws = start_aws()
    aws.events.put_rule(Name="bystander", EventPattern='{"source": ["aws.events"]}')
    aws.events.put_targets(Rule="bystander", Targets=[OUT])
    arn = aws.events.put_rule(Name="tick", ScheduleExpression="rate(5 minutes)")["RuleArn"]
    made_ms = aws.now_ms()
    aws.advance("1m")
    aws.events.put_targets(Rule="tick", Targets=[OUT])  # This must not shift the phase.
    aws.advance("10m")
    aws.events.disable_rule(Name="tick")
    aws.advance("11m")
    aws.events.enable_rule(Name="tick")
    aws.wait()
    aws.events.put_rule(Name="tick", EventPattern='{"source": ["nothing"]}')
    aws.advance("1h")

    events = aws.received()
    assert [e["time"] for e in events] == [format_time(made_ms + m * 60_000) for m in (5, 10, 22)]
    expected = {"source": "aws.events", "detail-type": "Scheduled Event", "resources": [arn]}
    assert events[0] == events[0] | expected | {"detail": {}}
