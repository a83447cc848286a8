"""Answers recorded from AWS and event-ruler, asked for as an AWS client would ask."""

import json

import pytest
from botocore.exceptions import ClientError

from eventd.core.units import format_time
from tests.aws.support import function, refused
from tests.support.moto_server import unique_name
from tests.support.shared import cases

DEPARTURES = {"wildcard-complex-exc"}  # Only aws_strict limits wildcards' complexity.


def text_of(case, key):
    return case[f"{key}_text"] if f"{key}_text" in case else json.dumps(case[key])


def error_code(call, **members):
    try:
        call(**members)
    except ClientError as error:
        return error.response["Error"]["Code"]
    return None


@pytest.mark.parametrize(
    ("file_name", "wanted"),
    [
        ("patterns-aws.jsonl", {}),
        ("patterns-ruler.jsonl", {}),
        ("reports.jsonl", {"kind": "pattern"}),
    ],
)
def test_patterns(aws, file_name, wanted):
    wrong = []
    for case in cases(file_name, **wanted):
        try:
            got = aws.events.test_event_pattern(
                EventPattern=text_of(case, "pattern"), Event=text_of(case, "event")
            )["Result"]
        except aws.events.exceptions.InvalidEventPatternException:
            got = "invalid"
        if (got == case["result"]) == (case["name"] in DEPARTURES):
            wrong.append((case["name"], got))
    assert wrong == []


def test_the_event_to_test_needs_its_envelope(aws):
    event = dict.fromkeys(("id", "account", "source", "time", "region", "detail-type"), "a")
    for source, result in (("a", True), ("b", False)):
        pattern = json.dumps({"source": [source]})
        answer = aws.events.test_event_pattern(EventPattern=pattern, Event=json.dumps(event))
        assert answer["Result"] is result
    for text in ("[]", "{", '{"source": "a"}'):
        with refused("ValidationException", "Parameter Event is not valid."):
            aws.events.test_event_pattern(EventPattern=pattern, Event=text)


def test_schedule_validity(aws):
    found = cases("schedules-aws.jsonl") + cases("reports.jsonl", kind="schedule")
    wrong = []
    for case in (case for case in found if "valid" in case):
        expression = case["expression"]
        if case["api"] == "events":
            code = error_code(
                aws.events.put_rule,
                Name=unique_name(),
                ScheduleExpression=expression,
                State="DISABLED",
            )
        else:
            code = error_code(aws.schedule, expression=expression, State="DISABLED")
        if code != (None if case["valid"] else "ValidationException"):
            wrong.append((case["name"], code))
    assert wrong == []


def test_target_inputs(start_aws, webhook):
    found = cases("inputs-aws.jsonl") + cases("reports.jsonl", kind="transform")
    aws = start_aws(
        '[daemon]\naccount = "111111111111"\n'
        f'[targets.hook]\ntype = "http"\nurl = "{webhook.url}"\narn = "{function("hook")}"\n'
    )
    aws.events.create_event_bus(Name="my-bus")
    rule = {"EventBusName": "my-bus", "Rule": "my-rule"}
    everything = '{"source": [{"prefix": ""}]}'
    aws.events.put_rule(Name="my-rule", EventBusName="my-bus", EventPattern=everything)
    for case in found:
        targets = [{"Id": "t1", "Arn": function("hook")} | case["target"]]
        if case.get("error") == "ValidationException":
            with refused("ValidationException", case["message"]):
                aws.events.put_targets(**rule, Targets=targets)
            continue
        aws.events.put_targets(**rule, Targets=targets)
        webhook.requests.clear()
        dead = aws.status()["targets"].get("hook", {}).get("dead", 0)
        aws.put(case["event"] | {"bus": "my-bus"})  # On the socket, where it keeps its id.
        aws.wait()
        if "error" in case:
            assert (webhook.requests, aws.target("hook")["dead"]) == ([], dead + 1), case["name"]
            continue
        (request,) = webhook.requests
        expected = case["output"]
        if case.get("compare") == "text":
            if recorded := case.get("context", {}).get("ingestion_time"):
                expected = expected.replace(recorded, format_time(aws.now_ms(), milliseconds=True))
            assert request.body.decode() == expected, case["name"]
        else:
            parsed = json.loads(expected) if "compare" in case else expected
            assert request.json == parsed, case["name"]
