"""GetSchedule and then UpdateSchedule, on schedules that a command made."""

import json

import boto3
import pytest

from eventd.core.units import format_time
from tests.aws.support import ADMIN, ROLE, Aws, file_target, function, refused
from tests.support.moto_server import REGION, unique_name

CONFIG = """
[buses.orders]
[targets.tape]
type = "file"
path = "tape.jsonl"
[rules.all]
bus = "orders"
pattern = '{"source": [{"prefix": ""}]}'
targets = ["tape"]
"""
FUTURE = "at(2131-01-01T00:00:00)"
EVENT = {"source": "app", "detail-type": "Reminder", "resources": ["r"], "detail": {"user": 9}}
TIMING = {"missed": "skip", "max_late": "1h", "window": "90s", "delete_after_completion": True}
KINDS = {
    "bus": {"event": EVENT},
    "other bus": {"event": EVENT, "bus": "orders", "timezone": "Asia/Tokyo"} | TIMING,
    "entry": {"event": {"Source": "app", "DetailType": "T", "Detail": '{"n": 1.10}'}},
    "source that AWS refuses": {"event": EVENT | {"source": "aws.ec2"}},
    "long type": {"event": EVENT | {"detail-type": "t" * 200}},
    "placeholder": {"event": EVENT | {"detail": {"text": "<aws.scheduler.execution-id>"}}},
    "target": {"targets": ["tape"]},
    "targets": {"event": EVENT, "targets": [{"name": "out", "input": "[1]"}, "tape"]} | TIMING,
    "seconds": {
        "event": EVENT,
        "expression": "rate(90 seconds)",
        "start": "2131-01-01T00:00:00.5Z",
    },
    "over": {"event": EVENT, "expression": "cron(0 0 1 1 ? 2001)", "end": "2002-01-01T00:00:00Z"},
    "group": {"event": EVENT, "group": "reminders", "enabled": False},
}


@pytest.fixture(scope="module", params=["false", "true"], ids=["usual", "strict"])
def daemon(request, _no_real_aws):
    config = f"[daemon]\naws_strict = {request.param}\n{CONFIG}{file_target()}"
    with Aws(config, "--clock", "manual") as started:
        # Unlike the other tests' clients, this one checks requests, as a user's does.
        started.checked = boto3.Session(*ADMIN, region_name=REGION).client(
            "scheduler", endpoint_url=started.http_url
        )
        yield started


def imported(daemon, keys):
    name = unique_name()
    line = json.dumps({"name": name, "expression": FUTURE} | keys)
    assert daemon.control.call("schedule/import", documents=[line])["saved"] == 1
    return name


def listed(daemon, name):
    (found,) = daemon.control.stream("schedule/list", prefix=name)
    found.pop("aws", None)  # What Scheduler was told, which any update changes.
    return found


def update(daemon, name, target=None, group="default", **members):
    got = daemon.checked.get_schedule(Name=name, GroupName=group)
    for member in ("ResponseMetadata", "Arn", "CreationDate", "LastModificationDate"):
        got.pop(member, None)
    daemon.checked.update_schedule(**got | members | {"Target": got["Target"] | (target or {})})


def fired(daemon, name, target=None):
    """Move it to now. Gives what `tape` and `out` then get."""
    before = [len(daemon.received(name=each)) for each in ("tape", "out")]
    now = f"at({format_time(daemon.now_ms())[:-1]})"
    update(daemon, name, target, ScheduleExpression=now)
    return daemon.received(name="tape")[before[0] :], daemon.received(name="out")[before[1] :]


@pytest.mark.parametrize("kind", KINDS)
def test_an_update_changes_only_what_it_is_asked_to(daemon, kind):
    name, group = imported(daemon, KINDS[kind]), KINDS[kind].get("group", "default")
    before = listed(daemon, name)
    for target in ({}, {"RoleArn": ROLE}):
        update(daemon, name, target, group, Description="seen")
        assert listed(daemon, name) == before
    got = daemon.checked.get_schedule(Name=name, GroupName=group)
    assert (got["Description"], got["Target"]["RoleArn"]) == ("seen", ROLE)


def test_a_rescheduled_event_is_still_published(daemon):
    name = imported(daemon, {"event": EVENT, "bus": "orders"})
    target = daemon.checked.get_schedule(Name=name)["Target"]
    assert json.loads(target["Input"]) == {"user": 9}
    assert target["EventBridgeParameters"] == {"Source": "app", "DetailType": "Reminder"}
    (event,), _ = fired(daemon, name)
    assert event == event | EVENT


def test_the_shown_parts_of_an_event_can_be_edited(daemon):
    name = imported(daemon, {"event": EVENT, "bus": "orders"})
    names = {"Source": "new", "DetailType": "Later"}
    (event,), _ = fired(daemon, name, {"Input": '{\n"user": 10}', "EventBridgeParameters": names})
    assert event == event | EVENT | {
        "source": "new",
        "detail-type": "Later",
        "detail": {"user": 10},
    }
    assert daemon.checked.get_schedule(Name=name)["Target"]["EventBridgeParameters"] == names


def test_a_placeholder_put_into_an_event_is_filled(daemon):
    name = imported(daemon, {"event": EVENT, "bus": "orders"})
    (event,), _ = fired(daemon, name, {"Input": '{"try": <aws.scheduler.attempt-number>}'})
    assert (event["source"], event["detail"]) == ("app", {"try": 1})


@pytest.mark.parametrize("text", ["[1]", "{", '{"a": "%s"}' % ("x" * 1_100_000)], ids=len)
def test_an_edit_that_is_no_event_is_refused(daemon, text):
    name = imported(daemon, {"event": EVENT})
    before = listed(daemon, name)
    with refused("ValidationException", "Input"):
        update(daemon, name, {"Input": text})
    assert listed(daemon, name) == before


def test_every_target_keeps_its_event_and_its_transform(daemon):
    targets = [{"name": "out", "input_path": "$.detail"}, "tape"]
    (event,), out = fired(daemon, imported(daemon, {"event": EVENT, "targets": targets}))
    assert (event, out) == (event | EVENT, [{"user": 9}])


def test_another_arn_replaces_only_the_target_that_was_shown(daemon):
    name = imported(daemon, {"event": EVENT, "targets": ["tape", "tape"]})
    update(daemon, name, {"Arn": function("out"), "Input": "[2]"})
    (event,), out = fired(daemon, name)
    assert (event, out) == (event | EVENT, [[2]])


@pytest.mark.parametrize(
    "change",
    [{"Input": "[2]"}, {"DeadLetterConfig": {"Arn": "arn:aws:sqs:us-east-1:123456789012:q"}}],
    ids=str,
)
def test_the_api_cannot_choose_what_a_configured_target_is_sent(daemon, change):
    name = imported(daemon, {"targets": [{"name": "tape", "input": "[1]"}]})
    with refused("ValidationException", "the target is a configured one"):
        update(daemon, name, change)
    assert fired(daemon, name) == ([[1]], [])


def test_a_window_and_dates_that_are_changed_do_change(daemon):
    name = imported(daemon, KINDS["seconds"] | TIMING)
    window = {"Mode": "FLEXIBLE", "MaximumWindowInMinutes": 1}
    update(daemon, name, FlexibleTimeWindow=window, StartDate="2132-01-01T00:00:00Z")
    found = listed(daemon, name)
    assert (found["window"], found["start"]) == ("1m", "2132-01-01T00:00:00.000Z")
    with refused("ValidationException", "Invalid Schedule Expression"):
        update(daemon, name, ScheduleExpression="rate(5 seconds)")
