"""What AWS refuses is refused under aws_strict, and taken without it."""

import json
from contextlib import suppress

import pytest

from eventd.core.patterns import PatternError, parse_pattern
from eventd.core.wildcard_complexity import score
from tests.aws.support import (
    ROLE,
    Aws,
    entry,
    events_arn,
    file_target,
    function,
    refused,
    schedule_request,
)
from tests.support.moto_server import ACCOUNT, REGION, unique_name
from tests.support.shared import cases

INVALID = "ValidationException"


@pytest.fixture(scope="module")
def strict(_no_real_aws):
    with Aws("[daemon]\naws_strict = true\n" + file_target(), "--clock", "manual") as daemon:
        yield daemon


def arn(service, resource, region=REGION, account=ACCOUNT):
    return f"arn:aws:{service}:{region}:{account}:{resource}"


def wildcards(*texts):
    return json.dumps({"a": [{"wildcard": text} for text in texts]})


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ({"Arn": arn("codebuild", "project/docs")}, "RoleArn is required"),
        ({"Arn": arn("kinesis", "stream/k")}, "RoleArn is required"),
        ({"Arn": events_arn("api-destination/d/1")}, "RoleArn is required"),
        ({"Arn": arn("sqs", "q", account="222233334444")}, "RoleArn is required"),
        ({"Arn": arn("logs", "log-group:g"), "RoleArn": ROLE}, "RoleArn is not supported"),
        ({"Arn": "arn:aws:s3:::bucket"}, "s3 is not a supported service"),
        ({"Arn": arn("sns", "t.fifo")}, "SNS FIFO"),
        ({"Arn": arn("sqs", "q", "eu-west-1")}, "only a bus may be outside"),
        ({"Arn": events_arn("event-bus/default"), "RoleArn": ROLE}, "must not be the same"),
        (
            {"Arn": function("out"), "DeadLetterConfig": {"Arn": arn("sqs", "q", "eu-west-1")}},
            "DeadLetterConfig.Arn",
        ),
    ],
)
def test_targets(aws, strict, target, words):
    aws.rule(target)
    with refused(INVALID, words):
        strict.rule(target)


def test_good_targets_are_taken_within_the_quota(strict):
    good = [
        {"Arn": arn("codebuild", "project/docs"), "RoleArn": ROLE},
        {"Arn": events_arn("event-bus/default", "eu-west-1"), "RoleArn": ROLE},
        {"Arn": arn("sqs", "q"), "DeadLetterConfig": {"Arn": arn("sqs", "dead")}},
        {"Arn": arn("logs", "log-group:g")},
        {"Arn": arn("sns", "t")},
    ]
    strict.rule(*good)
    with refused("LimitExceededException", "5 targets on one rule, since aws_strict is on"):
        strict.rule(*good, {"Arn": function("out")})


@pytest.mark.parametrize("fields", ["*/60 *", "5,/060 *", "0 */24"])
def test_a_cron_step_of_a_whole_hour_or_day(aws, strict, fields):
    def make_rule(daemon, expression):
        daemon.events.put_rule(Name=unique_name(), ScheduleExpression=expression, State="DISABLED")

    for make in (make_rule, lambda daemon, text: daemon.schedule(text, State="DISABLED")):
        make(aws, f"cron({fields} * * ? *)")
        make(strict, "cron(0/60 */23 * * ? *)")
        with refused(INVALID, "the step in"):
            make(strict, f"cron({fields} * * ? *)")


def test_an_update_may_keep_such_a_step_but_not_bring_one(strict):
    name, request = unique_name(), schedule_request("cron(*/60 * * * ? *)", State="DISABLED")
    line = {
        "name": name,
        "expression": "cron(*/60 * * * ? *)",
        "targets": ["out"],
        "enabled": False,
    }
    assert strict.cli("schedule", "import", stdin=json.dumps(line)).returncode == 0
    strict.scheduler.update_schedule(**request | {"Name": name})
    with refused(INVALID, "the step in"):
        strict.scheduler.update_schedule(**request | {"Name": strict.schedule(State="DISABLED")})


def test_a_call_cannot_cross_regions_or_accounts(aws, strict):
    calls = [
        lambda e, bus: e.put_rule(Name=unique_name(), EventBusName=bus, EventPattern='{"a":[1]}'),
        lambda e, bus: e.put_events(Entries=[entry(), entry(EventBusName=bus)]),
        lambda e, bus: e.describe_event_bus(Name=bus),
        lambda e, bus: e.list_tags_for_resource(ResourceARN=bus),
        lambda e, bus: e.list_archives(EventSourceArn=bus),
    ]
    theirs = arn("events", "event-bus/default", account="222233334444")
    for call in calls:
        call(strict.events, events_arn("event-bus/default"))
        for bus, code in (
            (events_arn("event-bus/default", "eu-west-1"), INVALID),
            (theirs, "AccessDeniedException"),
        ):
            call(aws.events, bus)
            with refused(code, bus):
                call(strict.events, bus)


def test_an_endpoint_beyond_loopback_needs_https(aws, strict):
    aws.destination("http://example.invalid/")
    strict.destination("https://example.invalid/")
    strict.destination("http://127.0.0.1:1/")
    with refused(INVALID, "https://"):
        strict.destination("http://example.invalid/")


def test_detail_is_compact(aws, strict):
    spaced, compact = '{"a b": [1.10, "c \\" d"],\t"e": { }}', '{"a b":[1.10,"c \\" d"],"e":{}}'
    for daemon, wanted in ((aws, spaced), (strict, compact)):
        source = daemon.rule({"Arn": function("out")})
        daemon.publish(source, Detail=spaced)
        parameters = {"EventBridgeParameters": {"Source": source, "DetailType": "T"}}
        target = {"Arn": events_arn("event-bus/default"), "Input": spaced} | parameters
        daemon.schedule("at(2020-01-01T00:00:00)", target)
        daemon.wait()
        lines = (daemon.directory / "out.jsonl").read_text().splitlines()
        assert [x.partition('"detail":')[2] for x in lines if source in x] == [wanted + "}"] * 2


@pytest.mark.parametrize(
    ("texts", "wanted"),
    [
        (["*.png", "*.gif"], 4),
        (["/Users/*/dir/dir/dir/dir/dir/doc.txt"], 7),
        (["*:*:*:*:*:event-bus/*"], 11),
        ([f"*.{letter}" for letter in "abcdef"], 12),
        ([f"{letter}/*.png" for letter in "abcdef"], 2),
    ],
)
def test_wildcards_complexity(aws, strict, texts, wanted):
    pattern = wildcards(*texts)
    assert score(parse_pattern(pattern).clauses[0][0]) == wanted
    aws.events.put_rule(Name=unique_name(), EventPattern=pattern)
    if wanted > 10:
        with refused("InvalidEventPatternException", "too complex at a"):
            strict.events.put_rule(Name=unique_name(), EventPattern=pattern)
    else:
        strict.events.put_rule(Name=unique_name(), EventPattern=pattern)


def test_no_pattern_that_event_ruler_scores_low_is_scored_higher():
    scores = []
    for case in cases("patterns-ruler.jsonl"):
        with suppress(PatternError):
            clauses = parse_pattern(case.get("pattern_text") or json.dumps(case["pattern"])).clauses
            scores += [score(condition) for clause in clauses for condition in clause]
    assert 0 < max(scores) <= 7
