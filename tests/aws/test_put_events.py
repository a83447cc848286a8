import json
from datetime import UTC, datetime

import pytest

from tests.aws.support import ROLE, entry, events_arn, file_target, function, refused
from tests.support.daemon import eventually

OUT = {"Arn": function("out")}


def test_an_entry_becomes_the_envelope_that_aws_sends(aws):
    source = aws.rule(OUT)
    given = entry(source, Time=datetime(2020, 2, 3, 4, 5, 6, 900_000, UTC), Resources=["a", "é"])
    given["Detail"] = (
        '{\r\n  "price": 1.10,\n  "note": "two  spaces",\n  "big": 1' + "0" * 29 + "}\n"
    )
    answer = aws.client("events", region="eu-west-3").put_events(Entries=[given])
    aws.wait()

    expected = (
        f'{{"version":"0","id":"{answer["Entries"][0]["EventId"]}","detail-type":"Test",'
        f'"source":"{source}","account":"123456789012","time":"2020-02-03T04:05:06Z",'
        '"region":"eu-west-3","resources":["a","é"],'
        '"detail":{"price":1.10,"note":"two  spaces","big":1' + "0" * 29 + "}}"
    )
    assert expected in (aws.directory / "out.jsonl").read_text(encoding="utf-8").splitlines()


def test_a_bad_entry_fails_alone_and_results_keep_their_order(aws):
    source = aws.rule(OUT)
    entries = [entry(source), {"DetailType": "Test", "Detail": "{}"}, entry(source, Detail="[]")]
    answer = aws.events.put_events(Entries=[*entries, entry(source)])

    first, second, third, fourth = answer["Entries"]
    assert answer["FailedEntryCount"] == 2
    assert second == {
        "ErrorCode": "InvalidArgument",
        "ErrorMessage": "Parameter Source is not valid. Reason: Source is a required argument.",
    }
    assert third["ErrorCode"] == "MalformedDetail"
    assert [e["id"] for e in aws.received(source)] == [first["EventId"], fourth["EventId"]]


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


@pytest.mark.parametrize(
    ("members", "code"),
    [
        ({"DetailType": ""}, "InvalidArgument"),
        ({"Detail": ""}, "InvalidArgument"),
        ({"Source": "aws.ec2"}, "NotAuthorizedForSourceException"),
        ({"Detail": "{"}, "MalformedDetail"),
        ({"Detail": " "}, "MalformedDetail"),
        ({"Detail": '"text"'}, "MalformedDetail"),
        ({"Detail": '{},"source":"aws.ec2"'}, "MalformedDetail"),
        ({"Detail": '{"a": "line\nbreak"}'}, "MalformedDetail"),
        ({"Detail": '{"a": "\\ud800"}'}, "MalformedDetail"),
        ({"Detail": '{"a": 1\n2}'}, "MalformedDetail"),
        ({"Detail": nested(1001)}, "MalformedDetail"),
        ({"Detail": nested(100_000)}, "MalformedDetail"),
        ({"Detail": nested(1000)}, None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_entry_errors(aws, members, code):
    answer = aws.events.put_events(Entries=[entry() | members])
    assert answer["Entries"][0].get("ErrorCode") == code
    assert ("EventId" in answer["Entries"][0]) == (code is None)
    assert answer["FailedEntryCount"] == (code is not None)


def test_a_call_has_one_to_ten_entries_and_a_mebibyte_in_all(aws):
    for count in (0, 11):
        with refused("ValidationException", "at 'entries'"):
            aws.events.put_events(Entries=[entry()] * count)

    def half(extra=""):  # Two bytes a character, which boto3 sends as six.
        fixed = len("shop" + "Test" + '{"a":""}')
        return entry(Detail='{"a":"' + "é" * ((2**19 - fixed) // 2) + extra + '"}')

    assert aws.events.put_events(Entries=[half(), half()])["FailedEntryCount"] == 0
    with refused("ValidationException", "1,048,577 bytes"):
        aws.events.put_events(Entries=[half(), half("x")])


def test_an_unknown_bus_answers_success_but_is_logged_and_counted(start_aws):
    aws = start_aws()
    aws.events.create_event_bus(Name="parcels")
    source = aws.rule(OUT, bus="parcels")
    answer = aws.events.put_events(Entries=[entry(source, EventBusName="parcles")])
    right = aws.publish(source, EventBusName=events_arn("event-bus/parcels"))

    assert answer["FailedEntryCount"] == 0
    assert list(answer["Entries"][0]) == ["EventId"]
    assert [event["id"] for event in aws.received()] == [right]
    assert "parcles" in eventually(lambda: aws.log("refused"))[0]["message"]
    assert aws.status()["refused"] == 1


def test_the_daemon_settings_reach_the_api(start_aws):
    aws = start_aws(
        '[daemon]\nallow_aws_sources = true\naccount = "210987654321"\n'
        'region = "ap-south-1"\nmax_event_size = "1KiB"\n'
    )
    rule = aws.events.put_rule(Name="ec2", EventPattern='{"source": ["aws.ec2"]}')
    aws.events.put_targets(Rule="ec2", Targets=[{"Id": "t"} | OUT])
    aws.post("PutEvents", json.dumps({"Entries": [entry("aws.ec2")]}))
    large = aws.events.put_events(Entries=[entry("aws.ec2", {"a": "x" * 1024})])["Entries"][0]

    assert rule["RuleArn"] == "arn:aws:events:us-east-1:210987654321:rule/ec2"
    assert aws.client("sts").get_caller_identity()["Account"] == "210987654321"
    assert [(e["account"], e["region"]) for e in aws.received()] == [("210987654321", "ap-south-1")]
    assert large["ErrorCode"] == "InvalidArgument"
    assert "1,024 bytes" in large["ErrorMessage"]


def test_full_storage_is_an_error_that_sdks_retry(start_aws):
    aws = start_aws(file_target("slow") + "max_backlog = 2\n")
    source = aws.rule({"Arn": function("slow")})
    aws.control.call("target/pause", name="slow")

    # Two of these are stored, so sending the whole call again would repeat them.
    answer = aws.events.put_events(Entries=[entry(source)] * 3)
    assert [e.get("ErrorCode") for e in answer["Entries"]] == [None, None, "ThrottlingException"]
    with refused("ThrottlingException", "StorageFull: target slow"):
        aws.publish(source)

    aws.control.call("target/resume", name="slow")
    aws.wait()
    aws.publish(source)
    assert len(aws.received(name="slow")) == 3


def test_a_bus_target_forwards_the_event_unchanged_for_one_hop_only(aws):
    second, third = aws.bus(), aws.bus()
    source = aws.rule(OUT, {"Arn": events_arn(f"event-bus/{second}"), "RoleArn": ROLE})
    onward = {"Id": "on", "Arn": events_arn(f"event-bus/{third}"), "RoleArn": ROLE}
    aws.events.put_rule(
        Name="all", EventBusName=second, EventPattern=json.dumps({"source": [source]})
    )
    aws.events.put_targets(Rule="all", EventBusName=second, Targets=[{"Id": "t"} | OUT, onward])
    aws.publish(source)

    direct, forwarded = aws.received(source)
    assert direct == forwarded
    (letter,) = aws.dead_letters(target=onward["Arn"])
    assert "one hop" in letter["reason"]
