"""Any node takes any AWS call, and what one has answered holds on all."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from botocore.exceptions import ClientError

from tests.aws.support import BASIC, OFF, ROLE, events_arn, file_target, function, refused
from tests.support.cluster import Nodes, written
from tests.support.daemon import event, eventually
from tests.support.moto_server import unique_name
from tests.support.postgres import shared_server
from tests.support.proxy import Proxy

OUT = {"Arn": function("out")}
CONFIG = '[api]\nallow_networks = ["127.0.0.0/8"]\n' + file_target()
ALL_TIME = {"EventStartTime": 0, "EventEndTime": 4e9}


@pytest.fixture(scope="module")
def trio():
    with Nodes() as nodes:
        yield nodes.start(CONFIG, CONFIG, CONFIG)


def at_once(nodes, call):
    """What `call(node)` gives on each, or the code that it is refused with."""
    ready = threading.Barrier(len(nodes))

    def attempt(node):
        ready.wait()
        try:
            return call(node)
        except ClientError as error:
            return error.response["Error"]["Code"]

    with ThreadPoolExecutor(len(nodes)) as threads:
        return list(threads.map(attempt, nodes))


def schedule(name, **members):
    timing = {"ScheduleExpression": "rate(1 day)", "StartDate": 4e9, "FlexibleTimeWindow": OFF}
    return {"Name": name, "Target": OUT | {"RoleArn": ROLE}} | timing | members


def test_a_rule_holds_on_every_node_from_its_answer_until_its_removal(trio):
    wanted, unwanted = set(), set()
    for turn in range(3):
        a, b, c = trio[turn:] + trio[:turn]
        rule = a.rule(OUT)
        wanted |= {*b.put(event(source=rule)), c.publish(rule)}
        b.events.disable_rule(Name=rule)
        unwanted |= {*a.put(event(source=rule)), c.publish(rule)}
        assert c.events.describe_rule(Name=rule)["State"] == "DISABLED"
    assert {line["id"] for line in written(trio)} & (wanted | unwanted) == wanted


def test_a_new_bus_takes_events_at_once_everywhere(trio):
    a, b, c = trio
    for _ in range(5):
        bus = a.bus()
        b.put(event(bus=bus))
        c.events.delete_event_bus(Name=bus)
        assert b.send(event(bus=bus))[0]["error"] == "UnknownBus"


def test_changes_to_one_rule_from_all_nodes_at_once_are_all_kept(trio):
    rule = trio[0].rule()

    def add_targets(node):
        for number in range(5):
            node.events.put_targets(Rule=rule, Targets=[OUT | {"Id": f"{node.port}-{number}"}])
            node.events.put_rule(Name=rule, EventPattern='{"source": ["none"]}')

    assert at_once(trio, add_targets) == [None] * 3
    for node in trio:
        assert len(node.events.list_targets_by_rule(Rule=rule)["Targets"]) == 15


def test_a_distant_nodes_change_is_not_starved_by_a_near_ones(nodes):
    def keep_changing():
        while not is_done.is_set():
            near.rule()

    with Proxy(urlsplit(nodes.url).port) as proxy, ThreadPoolExecutor(3) as threads:
        near, is_done = nodes.make().start(), threading.Event()
        far = nodes.make(url=shared_server().url(nodes.url, proxy.port)).start()
        near.rule()
        proxy.delay_s = 0.05
        changing = [threads.submit(keep_changing) for _ in range(3)]
        try:
            rule = far.rule()
        finally:
            is_done.set()
    assert [each.exception() for each in changing] == [None] * 3
    assert near.events.describe_rule(Name=rule)["Name"] == rule


def test_only_one_node_creates_a_name(trio):
    def winner_of(answers, code):
        assert answers.count(code) == 2, answers
        return next(node for node, answer in zip(trio, answers, strict=True) if answer != code)

    for name in [unique_name() for _ in range(5)]:

        def create(node, name=name):
            return node.scheduler.create_schedule(**schedule(name, Description=str(node.port)))

        winner = winner_of(at_once(trio, create), "ConflictException")
        assert trio[0].scheduler.get_schedule(Name=name)["Description"] == str(winner.port)
    answers = at_once(trio, lambda node: node.events.create_event_bus(Name=name))
    winner_of(answers, "ResourceAlreadyExistsException")


def test_a_creation_that_is_retried_on_other_nodes_succeeds_on_all(trio):
    for request in [schedule(unique_name(), ClientToken="once") for _ in range(3)]:
        answers = at_once(trio, lambda node, r=request: node.scheduler.create_schedule(**r))
        assert [type(answer) for answer in answers] == [dict] * 3, answers


def test_an_update_does_not_bring_back_a_schedule_that_another_node_deletes(trio):
    a, b, _ = trio
    for name in [unique_name() for _ in range(8)]:
        a.scheduler.create_schedule(**schedule(name))

        def update_or_delete(node, name=name):
            if node is a:
                return node.scheduler.update_schedule(**schedule(name, Description="new"))
            return node.scheduler.delete_schedule(Name=name)

        updated, deleted = at_once([a, b], update_or_delete)
        assert isinstance(deleted, dict)
        assert isinstance(updated, dict) or updated == "ResourceNotFoundException"
        with refused("ResourceNotFoundException"):
            a.scheduler.get_schedule(Name=name)


def test_a_destination_can_be_made_a_step_on_each_node(trio, webhook):
    a, b, c = trio
    name = unique_name()
    connection = a.events.create_connection(
        Name=name, AuthorizationType="BASIC", AuthParameters=BASIC
    )["ConnectionArn"]
    destination = b.events.create_api_destination(
        Name=name, ConnectionArn=connection, InvocationEndpoint=webhook.url, HttpMethod="POST"
    )["ApiDestinationArn"]
    rule = c.rule({"Arn": destination, "RoleArn": ROLE})
    ids = {node.publish(rule) for node in trio}
    a.wait()
    assert {body["id"] for body in webhook.delivered()} == ids


def test_an_archive_holds_every_nodes_events_and_any_node_replays_it(trio):
    a, b, c = trio
    bus = a.bus()
    bus_arn, rule = events_arn(f"event-bus/{bus}"), b.rule(OUT, bus=bus)
    archive = c.events.create_archive(ArchiveName=bus, EventSourceArn=bus_arn)["ArchiveArn"]
    ids = [node.publish(rule, EventBusName=bus) for node in trio]
    a.wait()
    assert b.events.describe_archive(ArchiveName=bus)["EventCount"] == 3
    c.events.start_replay(
        ReplayName=bus, EventSourceArn=archive, Destination={"Arn": bus_arn}, **ALL_TIME
    )
    replayed = [line["id"] for line in written(trio) if line.get("replay-name") == bus]
    assert sorted(replayed) == sorted(ids)
    assert b.events.describe_replay(ReplayName=bus)["State"] == "COMPLETED"


def test_schedules_and_scheduled_rules_made_on_a_follower_are_the_leaders_to_fire(trio):
    a, b, c = trio
    name = unique_name()
    target = OUT | {"RoleArn": ROLE, "Input": json.dumps({"id": name})}
    request = {"ScheduleExpression": "rate(1 day)", "FlexibleTimeWindow": OFF, "Target": target}
    c.scheduler.create_schedule(Name=name, **request)  # With no start, it fires at once.
    eventually(lambda: {"id": name} in written(trio))
    assert written(trio).count({"id": name}) == 1

    b.scheduler.delete_schedule(Name=name)
    b.events.put_rule(Name=name, ScheduleExpression="cron(0 0 1 1 ? 2090)")
    assert a.status()["schedules"]["next_due"].startswith("2090-01-01")
    c.events.delete_rule(Name=name)
    assert not (a.status()["schedules"]["next_due"] or "").startswith("2090")


def test_a_dead_letter_reaches_its_queue_whichever_nodes_have_the_two(trio):
    a, b, _ = trio
    queue = "arn:aws:sqs:us-east-1:000000000000:dead"
    a.reload(CONFIG + f'[targets.dead]\ntype = "file"\npath = "dead.jsonl"\narn = "{queue}"\n')
    unserved = [{"Arn": function(f"no-{n}"), "DeadLetterConfig": {"Arn": queue}} for n in range(6)]
    sent = b.publish(b.rule(*unserved))
    assert [line["id"] for line in written(trio, "dead.jsonl")] == [sent] * 6


def test_strict_mode_is_the_clusters_and_ending_it_merges_regions_on_every_node(nodes):
    far_function = function("out").replace("us-east-1", "eu-west-1")
    lax = file_target().replace("us-east-1", "*")
    strict = "[daemon]\naws_strict = true\n" + lax
    a, b = nodes.start(strict, strict)
    far_a, far_b = (node.client("events", region="eu-west-1") for node in (a, b))
    far_a.put_rule(Name="far", EventPattern='{"source": ["far"]}')
    far_b.put_targets(Rule="far", Targets=[{"Id": "1", "Arn": far_function}])
    assert b.events.list_rules()["Rules"] == []
    a.reload(lax)
    sent = b.publish("far")
    assert [rule["Name"] for rule in b.events.list_rules()["Rules"]] == ["far"]
    assert [line["id"] for line in written([a, b])] == [sent]
