"""Scheduler's universal target for PutEvents."""

import json

import pytest

from tests.aws.support import entry, events_arn, file_target, function, schedule_request

PUT_EVENTS = "arn:aws:scheduler:::aws-sdk:eventbridge:putEvents"
PAST = "at(2020-01-01T00:00:00)"


def putting(*entries):
    return {"Arn": PUT_EVENTS, "Input": json.dumps({"Entries": entries})}


def test_entries_are_published_on_their_buses(aws):
    bus = aws.bus()
    first, second = aws.rule({"Arn": function("out")}), aws.rule({"Arn": function("out")}, bus=bus)
    more = {"EventBusName": events_arn(f"event-bus/{bus}"), "Time": "2021-02-03T04:05:06Z"}
    due = entry(first, {"due": "<aws.scheduler.scheduled-time>"}, Resources=["r"])
    aws.schedule(PAST, putting(due, due, entry(second, **more)))

    one, twin = aws.received(first)
    assert (one["detail"], one["resources"]) == ({"due": "2020-01-01T00:00:00Z"}, ["r"])
    assert one["id"] != twin["id"]
    assert [each["time"] for each in aws.received(second)] == [more["Time"]]


def test_bad_entries_are_dead_lettered_alone_and_can_be_redriven(start_aws):
    aws = start_aws()
    source = aws.rule({"Arn": function("out")})
    bad = [
        entry(source, {"n": 2}, EventBusName="later"),
        entry(source, Detail="[]"),
        entry(source, Detail='{},"source":"forged"'),
        entry(source, Detail={}),
        entry(source, Time="soon"),
        entry(source, bus="default"),
        entry("aws.ec2"),
        7,
    ]
    aws.schedule(PAST, putting(entry(source, {"n": 1}), *bad, entry(source, {"n": 3})))
    assert [each["detail"]["n"] for each in aws.received()] == [1, 3]
    (letter,) = aws.dead_letters()
    assert "8 entries were not published" in letter["reason"]
    assert "there is no bus 'later'" in letter["reason"]

    aws.crash_and_restart()
    aws.events.create_event_bus(Name="later")
    aws.events.put_rule(Name="r", EventBusName="later", EventPattern='{"detail": {"n": [2]}}')
    targets = [{"Id": "1", "Arn": function("out")}]
    aws.events.put_targets(Rule="r", EventBusName="later", Targets=targets)
    assert aws.redrive() == 1
    assert [each["detail"]["n"] for each in aws.received()] == [1, 3, 2]
    assert ["7 entries were" in letter["reason"] for letter in aws.dead_letters()] == [True]


@pytest.mark.parametrize("text", ['{"Entries": []}', json.dumps({"Entries": [entry()] * 11})])
def test_a_bad_request_is_dead_lettered_whole(start_aws, text):
    aws = start_aws()
    aws.schedule(PAST, {"Arn": PUT_EVENTS, "Input": text})
    aws.wait()
    assert ["$.Entries" in letter["reason"] for letter in aws.dead_letters()] == [True]


def test_a_rule_cannot_call_it(start_aws):
    aws = start_aws()
    aws.publish(aws.rule(putting(entry())))
    aws.wait()
    assert ["only a schedule" in letter["reason"] for letter in aws.dead_letters()] == [True]


def test_a_configured_target_can_claim_it(start_aws):
    aws = start_aws(file_target("own").replace(function("own"), "*:aws-sdk:*"))
    source = aws.rule({"Arn": function("out")})
    aws.schedule(PAST, putting(entry(source)))
    assert (aws.received(name="own"), aws.received()) == ([{"Entries": [entry(source)]}], [])


def test_under_aws_strict_entries_stay_in_the_schedules_region(start_aws):
    aws = start_aws("[daemon]\naws_strict = true\n")
    source = aws.rule({"Arn": function("out")})
    elsewhere = entry(source, EventBusName=events_arn("event-bus/default"))
    request = schedule_request(PAST, putting(entry(source), elsewhere))
    aws.client("scheduler", region="eu-west-1").create_schedule(**request)
    assert (aws.received(), aws.status()["unmatched"], len(aws.dead_letters())) == ([], 1, 1)


def test_firings_that_span_commits_publish_each_entry_once(start_aws):
    aws = start_aws('[daemon]\nmax_storage = "2MB"\n')  # A batch is then cut at 120 deliveries.
    source = aws.rule(*[{"Arn": function("out"), "InputPath": "$.detail"}] * 7)
    aws.schedule(PAST, putting(entry("other")))
    aws.wait()
    aws.control.call("target/pause", name=PUT_EVENTS)
    for first in range(0, 60, 10):
        aws.schedule(PAST, putting(*(entry(source, {"n": n}) for n in range(first, first + 10))))
    aws.wait()
    aws.crash_and_restart().control.call("target/resume", name=PUT_EVENTS)
    assert sorted(each["n"] for each in aws.received()) == sorted([*range(60)] * 7)
    assert (aws.target(PUT_EVENTS)["delivered"], aws.target(PUT_EVENTS)["backlog"]) == (7, 0)
