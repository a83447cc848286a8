"""From a queue, through each stage, to each kind of target."""

import json

import pytest

from tests.aws.support import ROLE, events_arn, function
from tests.pipes.support import LOGS, batching, fill
from tests.queues.support import MIB, redrive_policy
from tests.support.cluster import metrics
from tests.support.daemon import eventually

pytestmark = pytest.mark.both_stores
BODY = "<$.body>"


def events_on(daemon, bus):
    """A queue that gets all of a bus's events."""
    queue, pattern = daemon.queue(), '{"source": [{"exists": true}]}'
    daemon.events.put_rule(Name="all", EventBusName=bus, EventPattern=pattern)
    daemon.events.put_targets(Rule="all", EventBusName=bus, Targets=[{"Id": "a", "Arn": queue.arn}])
    return queue


def test_a_failure_is_left_to_the_visibility_and_the_redrive_policy(daemon):
    dead = daemon.queue()
    source = daemon.queue(VisibilityTimeout="60", RedrivePolicy=redrive_policy(dead.arn, 2))
    pipe = daemon.pipe(source, function("work"))
    source.send("raise")
    daemon.advance("59s")
    assert daemon.left(source) == [("raise", 1)]
    assert daemon.facts(pipe)["last_error"].startswith("RuntimeError: as asked")
    daemon.advance("61s")
    assert (daemon.calls("work", source), daemon.bodies(dead)) == ([["raise"]] * 2, ["raise"])
    source.send("fine")
    assert daemon.facts(pipe)["state"] == "ok"


def test_with_no_visibility_a_failure_still_rests(daemon):
    source = daemon.queue(VisibilityTimeout="0")
    daemon.pipe(source, function("work"))
    fill(source, "fail", "fine")
    daemon.advance("2s")
    assert daemon.left(source) == [("fail", 3)]


def test_an_item_with_half_a_surrogate_pair_does_not_fail_its_batch(daemon):
    source = daemon.queue()
    daemon.pipe(source, function("work"), InputTemplate='{"name": <$.body.name>}')
    fill(source, '{"name": "cut \\ud83d"}', '{"name": "whole"}')
    assert daemon.left(source) == []
    assert daemon.noted("work")[-1] == [{"name": "cut \ud83d"}, {"name": "whole"}]


def test_items_become_events_and_a_bad_one_stays_alone(daemon):
    source, bus = daemon.queue(), daemon.bus()
    seen = events_on(daemon, bus)
    given = {"DetailType": "$.body.kind", "Time": "$.body.at", "Resources": [function("a")]}
    pipe = daemon.pipe(
        source,
        events_arn(f"event-bus/{bus}"),
        InputTemplate='{"total": <$.body.total>}',
        EventBridgeEventBusParameters=given,
    )
    fill(source, "{}", '{"kind": "Sale", "at": "2020-01-02T03:04:05Z", "total": 1.10}')
    assert daemon.left(source) == [("{}", 1)]
    assert daemon.facts(pipe)["last_error"] == "DetailType: the item has nothing at $.body.kind"
    (body,) = daemon.bodies(seen)
    event = json.loads(body)
    assert '"detail":{"total": 1.10}' in body
    assert (event["source"], event["detail-type"]) == (f"Pipe {pipe}", "Sale")
    assert (event["time"], event["resources"]) == ("2020-01-02T03:04:05Z", [function("a")])


def test_a_fifo_target_takes_its_group_and_deduplication_id_from_the_message(daemon):
    source, target = daemon.fifo(), daemon.fifo()
    paths = {"MessageGroupId": "$.body.group", "MessageDeduplicationId": "$.body.id"}
    daemon.pipe(source, target, InputTemplate="<$.body.n>", SqsQueueParameters=paths)
    for n, (group, key) in enumerate(["ax", "by", "ax", "az"]):
        source.send(json.dumps({"n": n, "group": group, "id": key}), "all")
        daemon.advance("1s")
    found = [(x["Attributes"]["MessageGroupId"], x["Body"]) for x in target.receive()]
    assert (found, daemon.left(source)) == ([("a", "0"), ("a", "3"), ("b", "1")], [])


def test_a_fifo_group_waits_behind_its_failure_without_sharing_its_fate(daemon):
    dead = daemon.fifo()
    source = daemon.fifo(RedrivePolicy=redrive_policy(dead.arn, 2))
    target = daemon.fifo(MaximumMessageSize="1024")
    fill(source, "a1", "x" * 2000, "a2", "a3", group="a")
    fill(source, "b1", group="b")
    daemon.pipe(source, target, InputTemplate=BODY)
    assert daemon.bodies(target) == ["a1", "b1"]
    daemon.advance("1m")
    assert (daemon.bodies(target), daemon.bodies(dead)) == (["a1", "b1", "a2", "a3"], ["x" * 2000])


def test_a_fifo_group_stays_in_order_across_batches(daemon):
    source, bodies = daemon.fifo(), list(map(str, range(20)))
    fill(source, *bodies, group="a")
    daemon.pipe(source, function("work"), batching(3, 60))
    assert [body for call in daemon.calls("work", source) for body in call] == bodies


def test_a_function_enriches_with_more_items_fewer_or_none(daemon):
    source, target = daemon.queue(), daemon.queue()
    pipe = daemon.pipe(source, target, Enrichment=function("double"), InputTemplate="<$.was><$.n>")
    fill(source, "a", "b")
    assert (daemon.bodies(target), daemon.left(source)) == (["a1", "a2", "b1", "b2"], [])
    fill(source, *"cdefgh")
    assert len(daemon.left(source)) == 6
    assert "12 items, and the target takes 10" in daemon.facts(pipe)["last_error"]

    source, target = daemon.queue(), daemon.queue()
    daemon.pipe(source, target, batching(1), Enrichment=function("work"))
    fill(source, "answer []", "answer [{}]", "raise")
    assert (daemon.bodies(target), daemon.bodies(source)) == (["{}"], ["raise"])


def test_an_api_destination_enriches_with_its_whole_answer(daemon, webhook):
    answers = {"/us/1": (200, {}, json.dumps({"place": "p" * 100_000})), "/us/2": 404}
    webhook.answer = lambda request: answers[request.path]
    source, destination = daemon.queue(), daemon.destination(f"{webhook.url}/us/*")
    http = {"PathParameterValues": ["$.body.zip"], "HeaderParameters": {"Id": "$.messageId"}}
    pipe = daemon.pipe(
        source,
        f"{LOGS}out-a",
        Enrichment=destination,
        EnrichmentParameters={"HttpParameters": http, "InputTemplate": '{"z": <$.body.zip>}'},
    )
    sent = source.send('{"zip": 1}')["MessageId"]
    source.send('{"zip": 2}')
    assert daemon.bodies(source) == ['{"zip": 2}']
    assert daemon.facts(pipe)["last_error"] == "enrichment: 404: Not Found"
    assert daemon.written()[-1] == {"place": "p" * 100_000}
    (request,) = [each for each in webhook.requests if each.status == 200]
    assert request.json == {"z": 1}
    assert request.headers["Id"] == request.headers["webhook-id"] == sent


def test_an_http_target_may_report_a_failure_or_ask_for_a_wait(daemon, webhook):
    def answer(request):
        report = json.dumps({"batchItemFailures": [{"itemIdentifier": request.json["messageId"]}]})
        answers = {"report": (200, {}, report), "wait": (429, {"Retry-After": "100"})}
        return answers.get(request.json["body"], (200, {}, "OK"))

    webhook.answer, source = answer, daemon.queue()
    daemon.pipe(source, daemon.destination(webhook.url))
    fill(source, "report", "wait", "fine")
    daemon.advance("99s")
    assert daemon.left(source) == [("report", 4), ("wait", 1)]


def test_fire_and_forget_leaves_a_failure_to_the_functions_own_retries(daemon):
    source = daemon.queue()
    daemon.pipe(
        source, function("work"), LambdaFunctionParameters={"InvocationType": "FIRE_AND_FORGET"}
    )
    source.send("raise")
    assert (daemon.left(source), daemon.target("work")["backlog"]) == ([], 1)
    daemon.advance("2s")
    assert daemon.calls("work", source)[:2] == [["raise"]] * 2


def test_fire_and_forget_keeps_only_the_items_that_cannot_be_stored(daemon):
    source, forget = daemon.queue(), {"InvocationType": "FIRE_AND_FORGET"}
    daemon.pipe(source, function("double"), InputTemplate=BODY, LambdaFunctionParameters=forget)
    good, bad = '{"messageId": "a", "body": "b"}', '{"n": 1e999}'
    before = daemon.target("double")["delivered"]
    fill(source, good, bad, good)
    assert daemon.bodies(source) == [bad]
    assert daemon.target("double")["delivered"] == before + 2


def test_large_messages_go_in_calls_of_six_mebibytes_at_most(daemon):
    source = daemon.fifo()
    for letter in "abcdefg":
        source.send(letter * MIB, "a")
    daemon.pipe(source, function("work"))
    calls = daemon.calls("work", source)
    assert ["".join(body[0] for body in call) for call in calls] == ["abcde", "fg"]
    (daemon.notes / "work.jsonl").unlink()


@pytest.mark.parametrize("way", ["queue", "bus"])
def test_a_pipe_that_feeds_itself_comes_to_rest(daemon, way):
    bus = daemon.bus()
    source = events_on(daemon, bus)
    target = source if way == "queue" else events_arn(f"event-bus/{bus}")
    pipe = daemon.pipe(source, target, InputTemplate="{}")
    source.send("a")
    assert daemon.facts(pipe)["delivered"] == 16
    daemon.advance("1s")
    assert daemon.facts(pipe)["delivered"] == 32


def test_stopping_and_pausing_give_back_what_was_gathered(daemon):
    source, target = daemon.queue(), daemon.queue()
    pipe = daemon.pipe(source, target, batching(5, 60), InputTemplate=BODY)
    source.send("a")
    assert daemon.left(source) == [("a", 1)]
    daemon.pipes.stop_pipe(Name=pipe)
    assert daemon.left(source) == [("a", 0)]
    daemon.pipes.start_pipe(Name=pipe)
    assert daemon.left(source) == [("a", 1)]
    daemon.control.call("target/pause", name=target.arn)
    daemon.advance("2m")
    assert (daemon.left(source), daemon.facts(pipe)["state"]) == ([("a", 0)], "paused")
    daemon.control.call("target/resume", name=target.arn)
    daemon.pipes.update_pipe(Name=pipe, RoleArn=ROLE, SourceParameters=batching(1))
    assert daemon.bodies(target) == ["a"]


def test_messages_stay_while_nothing_serves_a_stage(daemon):
    source, target = daemon.queue(), daemon.named("not-yet")
    pipe = daemon.pipe(source, target, InputTemplate=BODY)
    source.send("a")
    assert (daemon.left(source), daemon.facts(pipe)["state"]) == ([("a", 0)], "missing")
    assert "nothing serves this ARN" in daemon.pipes.describe_pipe(Name=pipe)["StateReason"]
    assert daemon.bodies(target.create()) == ["a"]


def test_pipes_show_in_status_metrics_and_the_graph(daemon, cli, use):
    source = use(daemon).queue()
    daemon.pipe(source, function("work"), Name="shown")
    fill(source, "fail", "fine")
    daemon.wait()
    lines = cli("status").lines
    assert ["shown", "failing", "1", "0", "1", "0"] in map(str.split, lines)
    assert any(x.startswith("pipe shown: the target named it in batchItemFailures") for x in lines)
    assert "pipe shown: the target named it" in cli("status", "work").out
    assert "shown" not in cli("status", "double").out
    found = metrics(daemon)
    assert [found[f"pipe_{x} shown"] for x in ("delivered_total", "failing", "paused")] == [1, 1, 0]
    drawn = {"name": "shown", "enabled": True, "source": source.name, "enrichment": None}
    assert drawn | {"target": "work"} in cli("graph", "--json").json[0]["pipes"]
    assert '[label="work:plain", shape=rarrow]' in cli("graph", "--config", daemon.config_path).out
    assert eventually(lambda: [x for x in daemon.log("pipe failed") if x["pipe"] == "shown"])


def test_an_enrichment_that_cannot_answer_deletes_nothing(daemon):
    source, machine = daemon.queue(), "arn:aws:states:us-east-1:123456789012:stateMachine:out-a"
    pipe = daemon.pipe(source, daemon.queue(), Enrichment=machine)
    source.send("a")
    assert daemon.left(source) == [("a", 0)]
    assert daemon.facts(pipe)["last_error"].startswith("out gives no answer")
