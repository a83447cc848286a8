"""Regions: apart under aws_strict, one namespace without it, and the changes between the two."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from eventd.actors.delivery.forwards import forward
from eventd.client.control import CommandFailed
from eventd.config.catalog import Catalog
from eventd.config.daemon import DaemonSettings
from eventd.config.load import Config
from eventd.core.model import Delivery, Route
from tests.aws.support import (
    BASIC,
    ROLE,
    at,
    entry,
    events_arn,
    function,
    refused,
    schedule_request,
)
from tests.support.daemon import event, eventually

EAST, WEST, SOUTH = "us-east-1", "eu-west-1", "ap-south-1"
SHARED = "changed another region's resource; set aws_strict to keep regions apart"
PAST = "at(2020-01-01T00:00:00)"


def config(strict, region=EAST):
    """What goes to a function `a` or `b`, in any region, is written to a file of that name."""
    text = f'[daemon]\naws_strict = {json.dumps(strict)}\nregion = "{region}"\n'
    for name in "ab":
        text += (
            f'[targets.{name}]\ntype = "file"\npath = "{name}.jsonl"\narn = "*:function:{name}"\n'
        )
    return text


def fn(name, region):
    return function(name).replace(EAST, region)


def add_rule(events, name, *arns, bus="default", source="shop"):
    events.put_rule(Name=name, EventBusName=bus, EventPattern=json.dumps({"source": [source]}))
    targets = [{"Id": f"t{n}", "Arn": arn, "RoleArn": ROLE} for n, arn in enumerate(arns)]
    events.put_targets(Rule=name, EventBusName=bus, Targets=targets)


def put(events, **members):
    return events.put_events(Entries=[entry(**members)])["Entries"][0]["EventId"]


def ids(aws, name):
    return [each["id"] for each in aws.received(name=name)]


def names(answer, listing, member="Name"):
    return [each[member] for each in answer[listing]]


def add_destination(events, url):
    connection = events.create_connection(Name="c", AuthorizationType="BASIC", AuthParameters=BASIC)
    return events.create_api_destination(
        Name="d",
        ConnectionArn=connection["ConnectionArn"],
        InvocationEndpoint=url,
        HttpMethod="PUT",
    )["ApiDestinationArn"]


def replay(events, region, name="again"):
    return events.start_replay(
        ReplayName=name,
        EventSourceArn=events_arn("archive/kept", region),
        Destination={"Arn": events_arn("event-bus/orders", region)},
        EventStartTime=0,
        EventEndTime=4_000_000_000,
    )


def test_each_region_has_its_own_of_everything(start_aws, webhook):
    aws, answers, sent = start_aws(config(True)), [], {}
    for region, name in ((EAST, "a"), (WEST, "b")):
        events, scheduler = (
            aws.client("events", region=region),
            aws.client("scheduler", region=region),
        )
        bus = events.create_event_bus(Name="orders")["EventBusArn"]
        assert bus == events_arn("event-bus/orders", region)
        destination = add_destination(events, f"{webhook.url}/{region}")
        add_rule(events, "audit", fn(name, region), destination, bus=bus)
        events.create_archive(ArchiveName="kept", EventSourceArn=bus)
        scheduler.create_schedule_group(Name="jobs")
        for group in ("default", "jobs"):
            target = {"Arn": fn(name, region), "Input": json.dumps({"id": group})}
            scheduler.create_schedule(**schedule_request(PAST, target, Name="n", GroupName=group))
        aws.wait()
        sent[name] = put(events, EventBusName="orders")
    aws.wait()
    aws.crash_and_restart()

    for region, name in ((EAST, "a"), (WEST, "b")):
        events, scheduler = (
            aws.client("events", region=region),
            aws.client("scheduler", region=region),
        )
        assert replay(events, region)["ReplayArn"] == events_arn("replay/again", region)
        got = aws.received(name=name)
        assert [each["id"] for each in got] == ["default", "jobs", sent[name], sent[name]]
        assert (got[-1]["region"], got[-1]["replay-name"]) == (region, "again")
        answers = {
            "EventBuses": (events.list_event_buses(), ["default", "orders"]),
            "Rules": (events.list_rules(EventBusName="orders"), ["Events-Archive-kept", "audit"]),
            "Connections": (events.list_connections(), ["c"]),
            "ApiDestinations": (events.list_api_destinations(), ["d"]),
            "ScheduleGroups": (scheduler.list_schedule_groups(), ["default", "jobs"]),
            "Schedules": (scheduler.list_schedules(), ["n", "n"]),
        }
        for listing, (answer, wanted) in answers.items():
            assert names(answer, listing) == wanted
        others = [
            events.list_archives(),
            events.list_replays(),
            events.describe_archive(ArchiveName="kept"),
            events.describe_replay(ReplayName="again"),
            events.describe_connection(Name="c"),
            events.list_targets_by_rule(Rule="Events-Archive-kept", EventBusName="orders"),
            scheduler.get_schedule(Name="n", GroupName="jobs"),
        ]
        assert names(others[0], "Archives", "EventCount") == [1]
        assert names(others[1], "Replays", "ReplayName") == ["again"]
        shown = json.dumps([answers, others], default=str)
        assert "@" not in shown
        assert {EAST: WEST, WEST: EAST}[region] not in shown
    assert sorted(r.path.rpartition("/")[2] for r in webhook.requests) == [WEST, WEST, EAST, EAST]

    south = aws.client("events", region=SOUTH)
    assert names(south.list_event_buses(), "EventBuses") == ["default"]
    assert aws.client("scheduler", region=SOUTH).list_schedules()["Schedules"] == []
    with refused("ResourceNotFoundException"):
        aws.events.list_tags_for_resource(ResourceARN=events_arn(f"event-bus/orders@{WEST}"))
    aws.client("scheduler", region=WEST).delete_schedule_group(Name="jobs")
    assert names(aws.scheduler.list_schedules(), "Schedules", "GroupName") == ["default", "jobs"]
    assert aws.log(SHARED) == []


def test_the_files_and_the_sockets_are_in_the_configured_region(start_aws):
    rule = '[rules.mine]\npattern = \'{"source": ["shop"]}\'\ntargets = ["a"]\n'
    aws = start_aws(config(True, WEST) + rule)
    west = aws.client("events", region=WEST)
    assert (names(west.list_rules(), "Rules"), aws.events.list_rules()["Rules"]) == (["mine"], [])
    add_rule(aws.events, "mine", fn("b", EAST))
    at_home, away = [*aws.put(event(source="shop")), put(west)], put(aws.events)
    assert (ids(aws, "a"), ids(aws, "b")) == (at_home, [away])


def test_the_commands_reach_another_regions_resources(start_aws):
    aws = start_aws(config(True))
    west, bus = aws.client("events", region=WEST), f"default@{WEST}"
    add_rule(west, "audit", fn("later", WEST))
    request = schedule_request(at(4_000_000_000), {"Arn": fn("a", WEST)}, Name="nightly")
    aws.client("scheduler", region=WEST).create_schedule(**request)
    event_id = put(west)
    aws.wait()

    for words, wanted in (
        (["status"], "function:later"),
        (["graph"], bus),
        (["trace", event_id], bus),
        (["explain", event_id], "audit"),
        (["dlq", "list"], "function:later"),
        (["schedule", "list"], bus),
        (["schedule", "run", "nightly", "--group", bus], ""),
    ):
        result = aws.cli(*words)
        assert (result.returncode, wanted in result.stdout) == (0, True), (words, result)
    assert [each["region"] for each in aws.received(name="a")] == [WEST]
    aws.reload(config(True).replace("function:b", "function:later"))
    assert (aws.redrive(), ids(aws, "b")) == (1, [event_id])


def test_a_forward_gets_a_new_id_only_across_regions(start_aws):
    aws = start_aws(config(True))
    aws.events.create_event_bus(Name="near")
    buses = [events_arn("event-bus/default", region) for region in (WEST, SOUTH)]
    add_rule(aws.events, "forward", *buses, events_arn("event-bus/near"))
    add_rule(aws.events, "receive", fn("a", EAST), bus="near")
    add_rule(aws.client("events", region=WEST), "receive", fn("b", WEST))
    event_id = put(aws.events)

    (near,), (far,) = aws.received(name="a"), aws.received(name="b")
    assert near["id"] == event_id != far["id"]
    assert far | {"id": event_id} == near
    assert aws.dead_letters() == []


def test_a_forward_across_regions_does_not_check_a_stored_event_again():
    catalog = Catalog()
    catalog.configure(Config(daemon=DaemonSettings(aws_strict=True)))
    stored = {"version": "0", "id": "old", "time": "2026-03-04x05:30:00,5"} | event()
    route = Route(target=(arn := events_arn("event-bus/default", WEST)), arn=arn, bus="default")
    delivery = Delivery(1, 0, json.dumps(stored).encode(), route, accepted_ms=0, age_start_ms=0)
    (sent,) = forward(SimpleNamespace(catalog=catalog), f"default@{WEST}", delivery)
    assert sent.id != "old"
    assert json.loads(sent.body) == stored | {"id": sent.id}


def test_in_one_namespace_a_forward_to_another_region_runs_no_rule_twice(start_aws):
    aws = start_aws(config(False))
    far = {"Id": "far", "Arn": events_arn("event-bus/default", WEST), "RoleArn": ROLE}
    add_rule(aws.events, "forward", far["Arn"])
    add_rule(aws.client("events", region=WEST), "receive", fn("a", WEST))
    add_rule(aws.events, "ticks", fn("b", EAST), source="aws.events")
    event_id = put(aws.events)
    assert ids(aws, "a") == [event_id]
    aws.control.call("replay/start", since="1w", target="a")
    assert ids(aws, "a") == [event_id] * 2

    # A scheduled rule's event has met no rules yet, so it is still forwarded.
    aws.events.put_rule(Name="tick", ScheduleExpression="rate(1 day)", State="DISABLED")
    aws.events.put_targets(Rule="tick", Targets=[far])
    aws.events.enable_rule(Name="tick")
    assert (len(ids(aws, "b")), aws.dead_letters()) == (1, [])


def test_in_one_namespace_a_rule_that_forwards_to_many_regions_reaches_a_bus_once(start_aws):
    aws = start_aws(config(False))
    aws.events.create_event_bus(Name="hub")
    hubs = [events_arn("event-bus/hub", region) for region in (EAST, WEST, SOUTH)]
    add_rule(aws.events, "receive", fn("a", EAST), bus="hub")
    add_rule(aws.events, "forward", *hubs)
    first = put(aws.events)
    assert ids(aws, "a") == [first]

    # A target that is new to the rule cannot stand in for one whose delivery is waiting.
    add_rule(aws.events, "later", fn("b", EAST), hubs[1], source="other")
    aws.control.call("target/pause", name=hubs[1])
    second = put(aws.events, source="other")
    add_rule(aws.events, "later", hubs[0], hubs[1], source="other")
    add_rule(aws.events, "receive", fn("a", EAST), bus="hub", source="other")
    aws.control.call("target/resume", name=hubs[1])
    assert ids(aws, "a") == [first, second]


@pytest.mark.parametrize("strict", [False, True])
def test_another_accounts_bus_of_the_same_name_is_not_this_one(start_aws, strict):
    aws, theirs = start_aws(config(strict)), f"arn:aws:events:{EAST}:222233334444:event-bus/orders"
    aws.events.create_event_bus(Name="orders")
    add_rule(aws.events, "both", theirs, fn("a", EAST), bus="orders")
    event_id = put(aws.events, EventBusName="orders")
    assert ids(aws, "a") == [event_id]
    (letter,) = aws.dead_letters()
    assert f'arn = "{theirs}"' in letter["reason"]


def test_in_one_namespace_a_change_from_another_region_draws_a_warning(start_aws):
    aws = start_aws(config(False))
    west, request = aws.client("events", region=WEST), schedule_request(Name="n", State="DISABLED")
    for events in (aws.events, aws.events, west, west, aws.events):
        events.put_rule(Name="audit", EventPattern='{"source": ["shop"]}')
    aws.scheduler.create_schedule(**request)
    aws.client("scheduler", region=WEST).update_schedule(**request)
    aws.events.create_event_bus(Name="orders")
    west.delete_event_bus(Name="orders")
    aws.stop()
    assert [(x["name"], x["its_region"], x["caller_region"]) for x in aws.log(SHARED)] == [
        ("audit", EAST, WEST),
        ("audit", WEST, EAST),
        ("n", EAST, WEST),
        ("orders", EAST, WEST),
    ]


def test_turning_it_on_puts_what_exists_in_the_configured_region(start_aws, webhook):
    aws = start_aws(config(False))
    west = aws.client("events", region=WEST)
    bus = west.create_event_bus(Name="orders")["EventBusArn"]
    west.create_archive(ArchiveName="kept", EventSourceArn=bus)
    add_rule(west, "forward", bus)
    add_rule(west, "audit", fn("a", WEST), add_destination(west, webhook.url), bus="orders")
    aws.reload(config(True))

    assert west.list_rules()["Rules"] == []
    west.create_archive(ArchiveName="kept", EventSourceArn=events_arn("event-bus/default", WEST))
    put(west)
    event_id = put(aws.events)
    assert (ids(aws, "a"), len(webhook.requests), aws.dead_letters()) == ([event_id], 1, [])
    for events in (aws.events, west):
        assert events.describe_archive(ArchiveName="kept")["EventCount"] == 1


def test_after_turning_it_on_what_is_described_can_be_given_back(start_aws, webhook):
    aws = start_aws(config(False))
    west = aws.client("events", region=WEST)
    bus = west.create_event_bus(Name="orders")["EventBusArn"]
    west.create_archive(ArchiveName="kept", EventSourceArn=bus)
    add_destination(west, webhook.url)
    aws.reload(config(True))

    source = aws.events.describe_archive(ArchiveName="kept")["EventSourceArn"]
    assert source == events_arn("event-bus/orders")
    connection = aws.events.describe_api_destination(Name="d")["ConnectionArn"]
    assert connection == aws.events.describe_connection(Name="c")["ConnectionArn"]
    aws.events.update_api_destination(Name="d", ConnectionArn=connection)


def test_after_turning_it_on_an_update_leaves_a_schedules_target_where_it_was(start_aws):
    aws = start_aws(config(False))
    add_rule(aws.events, "audit", fn("a", EAST), bus=(bus := aws.bus()), source="aws.scheduler")
    request = schedule_request(at(4_000_000_000), {"Arn": events_arn(f"event-bus/{bus}", WEST)})
    aws.client("scheduler", region=WEST).create_schedule(**request)
    aws.reload(config(True))

    aws.scheduler.update_schedule(**request | {"ScheduleExpression": PAST})
    assert ([each["region"] for each in aws.received(name="a")], aws.dead_letters()) == ([WEST], [])


@pytest.mark.parametrize("how", ["reload", "start", "new region"])
def test_merging_regions_keeps_everything_working(start_aws, webhook, how):
    aws = start_aws(config(True))
    west, scheduler = aws.client("events", region=WEST), aws.client("scheduler", region=WEST)
    bus = west.create_event_bus(Name="orders")["EventBusArn"]
    west.create_archive(ArchiveName="kept", EventSourceArn=bus)
    add_rule(west, "forward", bus)
    add_rule(west, "audit", fn("a", WEST), add_destination(west, webhook.url), bus="orders")
    scheduler.create_schedule_group(Name="jobs")
    now_s = aws.now_ms() // 1000
    timed = {
        "done": PAST,
        "once": at(now_s + 7200),
        "rate": "rate(1 day)",
        "cron": "cron(5 4 * * ? *)",
    }
    for name, expression in timed.items():
        target = {"Arn": fn("b", WEST), "Input": json.dumps({"id": name})}
        group = "jobs" if name == "rate" else "default"
        scheduler.create_schedule(
            **schedule_request(expression, target, Name=name, GroupName=group)
        )
    west.put_rule(Name="tick", ScheduleExpression="rate(1 day)")
    aws.wait()
    west.put_targets(
        Rule="tick", Targets=[{"Id": "1", "Arn": fn("b", WEST), "Input": '{"id":"tick"}'}]
    )
    aws.control.call("target/pause", name="a")
    waiting = put(west)
    before = len(ids(aws, "b"))

    def due():
        return {each["name"]: each["next"] for each in aws.control.stream("schedule/list")}

    were_due, merged = due(), config(True, WEST) if how == "new region" else config(False)
    if how == "start":
        aws.kill()
        aws.config_path.write_text(merged)
        aws.start()
    else:
        aws.reload(merged)
    aws.control.call("target/resume", name="a")
    assert (due(), ids(aws, "b")[before:], ids(aws, "a")) == (were_due, [], [waiting])

    aws.crash_and_restart()
    region = WEST if how == "new region" else EAST
    events = aws.client("events", region=region)
    assert names(events.list_rules(), "Rules") == ["forward", "tick"]
    replay(events, region)
    aws.wait()
    (later,) = aws.put(event(source="shop"))
    aws.advance("1d")
    assert ids(aws, "a")[-2:] == [waiting, later]
    assert sorted(ids(aws, "b")[before:]) == ["cron", "once", "rate", "tick"]
    assert (len(webhook.requests), aws.dead_letters()) == (3, [])
    assert "@" not in aws.cli("schedule", "list").stdout

    aws.reload(config(True, SOUTH))  # The archive's old region can have another of its name.
    west = aws.client("events", region=WEST)
    west.create_archive(ArchiveName="kept", EventSourceArn=events_arn("event-bus/default", WEST))
    assert names(west.list_archives(), "Archives", "EventCount") == [0]
    assert names(aws.client("events", region=SOUTH).list_archives(), "Archives", "EventCount") == [
        2
    ]


@pytest.mark.parametrize("merged", [config(False), config(True, WEST)], ids=["off", "new region"])
def test_a_forward_that_waits_while_its_two_buses_merge_is_not_lost(start_aws, merged):
    aws = start_aws(config(True))
    there = events_arn("event-bus/default", WEST)
    add_rule(aws.events, "forward", there)
    add_rule(aws.client("events", region=WEST), "audit", fn("a", WEST))
    aws.control.call("target/pause", name=there)
    waiting = put(aws.events)
    aws.reload(merged)
    aws.crash_and_restart()
    (later,) = aws.put(event(source="shop"))
    aws.control.call("target/resume", name=there)

    assert ids(aws, "a") == [later]
    (letter,) = aws.dead_letters()
    assert "regions were merged" in letter["reason"]
    aws.redrive()
    assert ids(aws, "a") == [later, waiting]


def test_a_forward_that_waits_while_its_bus_merges_with_its_siblings_is_not_lost(start_aws):
    aws = start_aws(config(True))
    buses = [events_arn("event-bus/default", region) for region in (WEST, SOUTH)]
    add_rule(aws.events, "forward", *buses, bus=(bus := aws.bus()))
    add_rule(aws.client("events", region=SOUTH), "audit", fn("a", SOUTH))
    aws.control.call("target/pause", name=buses[1])
    waiting = put(aws.events, EventBusName=bus)
    aws.wait()
    aws.reload(config(False))
    aws.control.call("target/resume", name=buses[1])
    aws.wait()
    assert (aws.redrive(), ids(aws, "a")) == (1, [waiting])


def test_turning_it_off_is_refused_while_names_collide(start_aws):
    aws = start_aws(config(True))

    def tag(events, region):
        tags = [{"Key": "k", "Value": region}]
        events.tag_resource(ResourceARN=events_arn("event-bus/default", region), Tags=tags)

    collisions = {
        "the bus orders": (
            lambda e, s, r: e.create_event_bus(Name="orders"),
            lambda e, s: e.delete_event_bus(Name="orders"),
        ),
        "the rule audit": (
            lambda e, s, r: e.put_rule(Name="audit", EventPattern='{"a": [1]}'),
            lambda e, s: e.delete_rule(Name="audit"),
        ),
        "the schedule default/n": (
            lambda e, s, r: s.create_schedule(**schedule_request(Name="n", State="DISABLED")),
            lambda e, s: s.delete_schedule(Name="n"),
        ),
        "the archive kept": (
            lambda e, s, r: e.create_archive(
                ArchiveName="kept",
                EventSourceArn=e.create_event_bus(Name=f"in-{r}")["EventBusArn"],
            ),
            lambda e, s: e.delete_archive(ArchiveName="kept"),
        ),
        "the bus default": (
            lambda e, s, r: tag(e, r),
            lambda e, s: e.untag_resource(
                ResourceARN=events_arn("event-bus/default", WEST), TagKeys=["k"]
            ),
        ),
    }
    clients = {r: [aws.client(s, region=r) for s in ("events", "scheduler")] for r in (WEST, SOUTH)}
    for what, (make, unmake) in collisions.items():
        for region, pair in clients.items():
            make(*pair, region)
        with pytest.raises(CommandFailed, match=f"aws_strict cannot be turned off.*{what} is in"):
            aws.reload(config(False))
        unmake(*clients[WEST])
    assert names(aws.events.list_event_buses(), "EventBuses") == ["default"]

    aws.stop()
    aws.config_path.write_text(config(False) + "[buses.orders]\n")
    aws.spawn()
    assert aws.process.wait(60) == 1
    assert "the bus orders is in" in aws.log_path.read_text()
    aws.config_path.write_text(config(False))
    assert names(aws.start().events.list_rules(), "Rules") == ["audit"]


def test_a_start_with_no_file_merges_nothing(start_aws):
    aws = start_aws(config(True))
    aws.client("events", region=WEST).create_event_bus(Name="orders")
    aws.config_path, aws.env = None, {"XDG_CONFIG_HOME": str(aws.directory / "none")}
    aws.crash_and_restart()
    assert names(aws.events.list_event_buses(), "EventBuses") == ["default"]
    assert aws.client("events", region=WEST).describe_event_bus(Name="orders")["Name"] == "orders"


def test_no_event_is_lost_while_regions_merge(start_aws):
    aws = start_aws(config(True))
    west, scheduler = aws.client("events", region=WEST), aws.client("scheduler", region=WEST)
    add_rule(west, "audit", fn("a", WEST))
    for _ in range(300):
        scheduler.create_schedule(**schedule_request(at(4_000_000_000)))
    sent, stop = [], threading.Event()

    def send():
        while not stop.is_set():
            sent.append(put(west))

    with ThreadPoolExecutor() as pool:
        senders = [pool.submit(send) for _ in range(4)]
        try:
            eventually(lambda: len(sent) > 20)
            aws.reload(config(False))
        finally:
            stop.set()
    assert [sender.exception() for sender in senders] == [None] * 4
    assert sorted(ids(aws, "a")) == sorted(sent)
    assert len(list(aws.control.stream("schedule/list", group="default"))) == 300


def test_regions_have_a_limit(start_aws):
    aws = start_aws(config(True))

    def call(region):
        credential = f"k/20270101/{region}/events/aws4_request, SignedHeaders=host"
        header = f"AWS4-HMAC-SHA256 Credential={credential}, Signature={'0' * 64}"
        return aws.post("ListRules", Authorization=header).code

    assert [call(f"r{n}") for n in range(100)] == [None] * 99 + ["LimitExceededException"]
    assert call("r0") is None
