"""Pipes in a cluster."""

import pytest

from tests.aws.support import ROLE, function
from tests.pipes.support import fill
from tests.queues.support import Queue
from tests.support.cluster import Nodes, target
from tests.support.daemon import eventually
from tests.support.webhook import HANG

THREES = {"SqsQueueParameters": {"BatchSize": 3}}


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


@pytest.mark.slow
def test_fifo_groups_keep_their_order_through_two_pipes_while_nodes_are_killed(webhook):
    def first_arrivals():
        return list(dict.fromkeys(x["body"] for batch in webhook.delivered() for x in batch))

    queues = "".join(f'[queues."{name}.fifo"]\nvisibility = "1s"\n' for name in "ab")
    config = queues + target("far", **webhook.target(arn=function("far")))
    webhook.answer, webhook.delay_s = lambda _: 500 if len(webhook.requests) % 9 == 8 else 200, 0.05
    with Nodes() as nodes:
        pair = nodes.start(config, config)
        a, b = (Queue(pair[0].client("sqs"), f"{name}.fifo") for name in "ab")
        sent = {group: [f"{group}{n}" for n in range(60)] for group in "wxyz"}
        for group, bodies in sent.items():
            for body in bodies:
                a.send(body, group, body)
        pipes, common = pair[1].client("pipes"), {"RoleArn": ROLE, "SourceParameters": THREES}
        pipes.create_pipe(Name="out", Source=b.arn, Target=function("far"), **common)
        body_only = {"InputTemplate": "<$.body>"}
        pipes.create_pipe(
            Name="in", Source=a.arn, Target=b.arn, TargetParameters=body_only, **common
        )
        for turn in range(4):
            eventually(lambda turn=turn: len(first_arrivals()) > 50 * turn)
            pair[turn % 2].crash_and_restart()
        eventually(lambda: len(first_arrivals()) == 240)
    assert {group: [x for x in first_arrivals() if x[0] == group] for group in sent} == sent
