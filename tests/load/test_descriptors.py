"""Descriptors have one budget, and the daemon's own shortage never spends an event's attempt."""

import pytest

from scripts.bench.daemon import rule, toml
from tests.support.daemon import event, eventually, routed_to
from tests.support.resource_limits import ulimit
from tests.support.sender import Sender
from tests.support.webhook import HANG, Webhook

DESCRIPTORS = 512
ONE_ATTEMPT = {"max_retries": 0, "timeout": "1m"}


@pytest.fixture
def hanging():
    with Webhook(HANG) as server:
        yield server


def beside_hanging(hanging, count, healthy):
    stuck = {f"t{n}": hanging.target(timeout="1h") for n in range(count)}
    rules = {
        "stuck": rule({"source": ["stuck"]}, *stuck),
        "healthy": rule({"source": ["test"]}, "healthy"),
    }
    return toml(targets=stuck | {"healthy": healthy}, rules=rules)


def hang_all(sender, hanging):
    """Give each hanging target work for all of its sixteen connections."""
    for _ in range(20):
        assert "id" in sender.send(event(source="stuck"))
    eventually(lambda: hanging.in_flight >= 40)


@pytest.mark.parametrize("kind", ["http", "file", "exec"])
def test_hanging_targets_cannot_starve_a_healthy_one(start_manual, hanging, webhook, kind):
    healthy = {
        "http": webhook.target(),
        "file": {"type": "file", "path": "out.jsonl"},
        "exec": {"type": "exec", "command": ["true"]},
    }[kind]
    config = beside_hanging(hanging, 40, healthy | ONE_ATTEMPT)
    daemon = start_manual(config, prefix=ulimit("-n", DESCRIPTORS))
    with Sender(daemon) as sender:
        hang_all(sender, hanging)
        ids = {sender.send(event())["id"] for _ in range(20)}
        # The log needs no descriptor, so it shows a starved target where `status` could not.
        eventually(lambda: len(daemon.log("delivered") + daemon.log("dead-lettered")) >= 20)
        assert [line["reason"] for line in daemon.log("dead-lettered")] == []
        assert {line["id"] for line in daemon.log("delivered")} == ids


@pytest.mark.parametrize("count", [40, DESCRIPTORS + 100])
def test_hanging_targets_cannot_starve_the_listeners(start_manual, hanging, webhook, count):
    config = beside_hanging(hanging, count, webhook.target())
    daemon = start_manual(config, prefix=ulimit("-n", DESCRIPTORS))
    with Sender(daemon) as first:
        hang_all(first, hanging)
        with Sender(daemon) as second, Sender(daemon) as third:
            assert all("id" in each.send(event(source="unmatched")) for each in (second, third))
            targets = daemon.status()["targets"].values()
    assert {(target["retried"], target["last_error"]) for target in targets} == {(0, None)}


def test_concurrency_past_the_descriptor_limit_spends_no_attempt(start_manual, webhook):
    webhook.delay_s = 0.05
    target = webhook.target(concurrency=300, **ONE_ATTEMPT)
    daemon = start_manual(routed_to(hook=target), prefix=ulimit("-n", 128))
    ids = daemon.put(*[event()] * 300)
    eventually(lambda: len(webhook.requests) == 300 or daemon.log("dead-lettered"))
    assert [line["reason"] for line in daemon.log("dead-lettered")][:1] == []
    assert sorted(body["id"] for body in webhook.delivered()) == sorted(ids)


@pytest.mark.parametrize("kind", ["http", "file", "exec"])
def test_more_healthy_targets_than_descriptors_all_get_their_events(start_manual, webhook, kind):
    """An idle target must give up its kept-alive connection or its open file."""
    settings = {
        "http": lambda n: webhook.target(f"/{n}"),
        "file": lambda n: {"type": "file", "path": f"{n}.jsonl"},
        "exec": lambda _: {"type": "exec", "command": ["sleep", "0.1"]},
    }[kind]
    targets = {f"t{n}": settings(n) | ONE_ATTEMPT for n in range(150)}
    daemon = start_manual(routed_to(**targets), prefix=ulimit("-n", 128))
    daemon.put(event())
    eventually(lambda: len(daemon.log("delivered")) == 150 or daemon.log("dead-lettered"))
    assert [line["reason"] for line in daemon.log("dead-lettered")][:1] == []
    daemon.wait()
    assert {target["delivered"] for target in daemon.status()["targets"].values()} == {1}
