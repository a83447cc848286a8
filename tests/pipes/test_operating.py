"""Pipes that share a target, and triggers under the pytest fixture."""

from eventd import Client
from tests.aws.support import function
from tests.pipes.support import batching, fill, function_table
from tests.support.cluster import target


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


def test_the_fixture_records_a_triggers_batches_as_its_clock_closes_them(start_eventd):
    trigger = 'triggers = [{ queue = "q", window = "1m" }]'
    daemon = start_eventd("[queues.q]\n" + function_table("work", "", more=trigger))
    with Client() as client:
        client.send_many("q", ["a", "b"])
    assert daemon.delivered("work") == []
    daemon.advance("1m")
    (event,) = daemon.delivered("work")
    assert [record["body"] for record in event["Records"]] == ["a", "b"]
