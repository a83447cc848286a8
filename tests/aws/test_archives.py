import json
from datetime import UTC, datetime

import pytest

from tests.aws.support import entry, events_arn, function, refused
from tests.support.moto_server import unique_name

OUT = {"Arn": function("out")}
INVALID = "ValidationException"
MISSING = "ResourceNotFoundException"


def day(number):
    return datetime(2024, 1, number, tzinfo=UTC)


def archive_on(aws, bus, **members):
    name = unique_name()
    aws.events.create_archive(
        ArchiveName=name, EventSourceArn=events_arn(f"event-bus/{bus}"), **members
    )
    return name


def replay(aws, archive, bus, *rules, **members):
    destination = {"Arn": events_arn(f"event-bus/{bus}")}
    destination["FilterArns"] = [events_arn(f"rule/{bus}/{rule}") for rule in rules]
    request = {
        "ReplayName": unique_name(),
        "EventSourceArn": events_arn(f"archive/{archive}"),
        "EventStartTime": day(2),
        "EventEndTime": day(4),
        "Destination": destination,
    } | members
    assert aws.events.start_replay(**request)["State"] == "STARTING"
    return request["ReplayName"]


def count(aws, archive):
    return aws.events.describe_archive(ArchiveName=archive)["EventCount"]


def test_a_replay_sends_the_archived_events_of_a_time_range_through_todays_rules(aws):
    bus = aws.bus()
    archive = archive_on(aws, bus, EventPattern='{"detail": {"keep": [true]}} \n')
    source = aws.rule(bus=bus)
    ids = [
        aws.publish(source, {"keep": keep}, EventBusName=bus, Time=day(number))
        for number, keep in ((5, True), (3, True), (1, True), (2, True), (3, False))
    ]
    aws.events.put_targets(Rule=source, EventBusName=bus, Targets=[{"Id": "t"} | OUT])
    name = replay(aws, archive, bus, Description="again")

    replayed = aws.received(source)
    assert [(e["time"][:10], e["replay-name"]) for e in replayed] == [
        ("2024-01-02", name),
        ("2024-01-03", name),
    ]
    assert [event["id"] for event in replayed] == [ids[3], ids[1]]
    assert list(replayed[0])[-4:] == ["region", "replay-name", "resources", "detail"]
    assert count(aws, archive) == 4  # The replayed ones were not archived again.
    shown = aws.events.describe_replay(ReplayName=name)
    assert (shown["State"], shown["Description"]) == ("COMPLETED", "again")
    assert (shown["EventStartTime"], shown["EventLastReplayedTime"]) == (day(2), day(3))
    listed = aws.events.list_replays(EventSourceArn=shown["EventSourceArn"], State="COMPLETED")
    assert [each["ReplayName"] for each in listed["Replays"]] == [name]
    with refused("IllegalStatusException"):
        aws.events.cancel_replay(ReplayName=name)
    with refused("ResourceAlreadyExistsException"):
        replay(aws, archive, bus, ReplayName=name)


def test_filter_arns_limit_a_replay_to_those_rules(aws):
    bus, source = aws.bus(), unique_name()
    archive = archive_on(aws, bus)
    aws.publish(source, EventBusName=bus, Time=day(3))
    for rule in ("wanted", "other"):
        target = {"Id": "t", "Input": json.dumps({"source": source, "rule": rule})} | OUT
        aws.events.put_rule(
            Name=rule, EventBusName=bus, EventPattern=json.dumps({"source": [source]})
        )
        aws.events.put_targets(Rule=rule, EventBusName=bus, Targets=[target])
    replay(aws, archive, bus, "wanted")
    assert [each["rule"] for each in aws.received(source)] == ["wanted"]


def test_what_start_replay_refuses(aws):
    bus = aws.bus()
    archive = archive_on(aws, bus)
    with refused(INVALID, "Cross event bus"):
        replay(aws, archive, "default")
    with refused(MISSING, "Event bus nowhere"):
        replay(aws, archive, "nowhere")
    with refused(INVALID, "Archive nothing does not exist"):
        replay(aws, "nothing", bus)
    with refused(INVALID, "before"):
        replay(aws, archive, bus, EventEndTime=day(2))
    with refused(MISSING, "Rule typo"):
        replay(aws, archive, bus, "typo")


def test_an_archive_owns_a_managed_rule_and_takes_it_along(aws):
    bus = aws.bus()
    archive = archive_on(aws, bus, EventPattern='{"source": ["a"]}')
    rule = {"Name": f"Events-Archive-{archive}", "EventBusName": bus}
    aws.events.update_archive(ArchiveName=archive, EventPattern='{"source": ["b"]}')
    aws.events.put_events(Entries=[entry(source, EventBusName=bus) for source in "abb"])

    shown = aws.events.describe_rule(**rule)
    assert json.loads(shown["EventPattern"]) == {
        "source": ["b"],
        "replay-name": [{"exists": False}],
    }
    assert shown["ManagedBy"] == "prod.vhs.events.aws.internal"
    (listed,) = aws.events.list_archives(EventSourceArn=events_arn(f"event-bus/{bus}"))["Archives"]
    assert (listed["ArchiveName"], listed["State"], count(aws, archive)) == (archive, "ENABLED", 2)
    with refused("ManagedRuleException"):
        aws.events.disable_rule(**rule)
    with refused(INVALID):
        aws.events.update_archive(ArchiveName=archive)
    with refused("InvalidEventPatternException"):
        aws.events.update_archive(ArchiveName=archive, EventPattern="{}")
    same = {"ArchiveName": archive, "EventSourceArn": listed["EventSourceArn"]}
    with refused("ResourceAlreadyExistsException"):
        aws.events.create_archive(**same)

    aws.events.delete_archive(ArchiveName=archive)
    assert aws.events.list_rules(EventBusName=bus)["Rules"] == []
    with refused(MISSING):
        aws.events.delete_archive(ArchiveName=archive)
    aws.events.create_archive(**same)
    assert count(aws, archive) == 0


@pytest.mark.both_stores
def test_retention_expires_events_and_a_change_of_it_applies_to_those_already_there(start_aws):
    aws = start_aws('[daemon]\nhistory = "30d"\n')
    short, changed = archive_on(aws, "default", RetentionDays=2), archive_on(aws, "default")
    longest = archive_on(aws, "default", RetentionDays=2**31 - 1)
    aws.publish("shop")
    aws.advance("47h")
    assert [count(aws, each) for each in (short, changed, longest)] == [1, 1, 1]
    aws.advance("2h")
    assert [count(aws, each) for each in (short, changed, longest)] == [0, 1, 1]
    aws.events.update_archive(ArchiveName=changed, RetentionDays=3)
    aws.advance("1d")
    assert [count(aws, each) for each in (short, changed, longest)] == [0, 0, 1]


def test_a_replay_held_up_by_storage_can_be_cancelled_and_ten_is_the_limit(start_aws):
    aws = start_aws()
    archive, source = archive_on(aws, "default"), aws.rule(OUT)
    for _ in range(3):
        aws.publish(source, {"text": "x" * 900_000}, Time=day(3))
    aws.wait()
    aws.reload('[daemon]\nmax_storage = "1MB"\n' + aws.config_path.read_text())
    with refused("ThrottlingException", "StorageFull"):
        aws.publish(source)

    names = [replay(aws, archive, "default") for _ in range(10)]
    with refused("LimitExceededException"):
        replay(aws, archive, "default")
    assert aws.events.cancel_replay(ReplayName=names[0])["State"] == "CANCELLING"
    states = [aws.events.describe_replay(ReplayName=name)["State"] for name in names[:2]]
    assert states == ["CANCELLED", "RUNNING"]
