"""Pipes in a cluster."""

from tests.aws.support import ROLE, function
from tests.pipes.support import fill
from tests.queues.support import Queue
from tests.support.cluster import Nodes, target
from tests.support.daemon import eventually
from tests.support.webhook import HANG


def test_only_nodes_with_the_target_take_messages_and_a_dead_ones_come_back(webhook):
    config = target("far", **webhook.target(arn=function("far"), timeout="1m"))
    with Nodes() as nodes:
        first, without = nodes.start(config, None)
        source = Queue(without.client("sqs"), "work").create()
        without.client("pipes").create_pipe(
            Name="a", Source=source.arn, Target=function("far"), RoleArn=ROLE
        )
        webhook.delay_s = 0.1
        fill(source, "a", "b")
        without.wait()
        assert without.status()["queues"]["work"]["oldest_age_s"] is None
        states = [node.status()["pipes"]["a"] for node in (first, without)]
        assert [(x["state"], x["delivered"]) for x in states] == [("ok", 2), ("missing", 0)]

        webhook.answer = HANG
        source.set(VisibilityTimeout="1")  # So a stall can now repeat a message.
        source.send("c")
        eventually(lambda: webhook.in_flight)
        first.kill()
        webhook.answer = 200
        nodes.start(config)
        eventually(lambda: len(webhook.delivered()) >= 2)
        bodies = [x["body"] for batch in webhook.delivered() for x in batch]
        assert (bodies[:2], set(bodies[2:])) == (["a", "b"], {"c"})
