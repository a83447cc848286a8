"""Pipes that share a target, and triggers under the pytest fixture."""

from eventd import Client
from tests.aws.support import function
from tests.pipes.support import batching, fill, function_table
from tests.support.cluster import target
from tests.support.daemon import eventually


def test_pipes_to_one_target_share_its_concurrency_and_its_pause_outlives_a_crash(
    start_pipes, webhook
):
    daemon = start_pipes(target("far", **webhook.target(arn=function("far"), concurrency=2)))
    daemon.control.call("target/pause", name="far")
    for source in (sources := [daemon.queue() for _ in range(3)]):
        daemon.pipe(source, function("far"), batching(1))
        fill(source, "a", "b")
    assert daemon.crash_and_restart().left(sources[0]) == [("a", 0), ("b", 0)]
    webhook.delay_s = 0.02
    daemon.control.call("target/resume", name="far")
    daemon.wait()
    assert len(webhook.delivered()) == 6
    assert webhook.most_in_flight <= 2


def test_a_pipe_with_a_slow_call_takes_the_room_that_another_pipe_leaves(start_pipes):
    daemon = start_pipes(function_table("work", "{notes}", more='concurrency = 2\ntimeout = "5m"'))
    slow, other = (daemon.queue(VisibilityTimeout="3600") for _ in range(2))
    for source, calls in (other, 1), (slow, 2):
        daemon.pipe(source, function("work"), batching(1))
        source.send(f"await {source.name}")
        eventually(lambda calls=calls: len(daemon.noted("work")) == calls)
    slow.send("behind")
    assert daemon.status()["queues"][slow.name]["visible"] == 1
    (daemon.notes / other.name).touch()
    eventually(lambda: len(daemon.noted("work")) == 3)


def test_the_fixture_records_a_triggers_batches_as_its_clock_closes_them(start_eventd):
    trigger = 'triggers = [{ queue = "q", window = "1m" }]'
    daemon = start_eventd("[queues.q]\n" + function_table("work", "", more=trigger))
    with Client() as client:
        client.send_many("q", ["a", "b"])
    assert daemon.delivered("work") == []
    daemon.advance("1m")
    (event,) = daemon.delivered("work")
    assert [record["body"] for record in event["Records"]] == ["a", "b"]
