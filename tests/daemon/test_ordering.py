"""`ordered` and `order_by`."""

import random
from itertools import groupby

import pytest

from tests.support.daemon import event, eventually, routed_to

pytestmark = pytest.mark.both_stores


def deploys(count, keys):
    return [event({"key": f"k{n % keys}", "n": n}) for n in range(count)]


def by_key(bodies):
    """Each key's numbers in order of arrival, with the repeats a crash allows as one."""
    arrived = {}
    for body in bodies:
        arrived.setdefault(body["detail"]["key"], []).append(body["detail"]["n"])
    return {key: [n for n, _ in groupby(numbers)] for key, numbers in arrived.items()}


def test_order_holds_through_retries_and_crashes(start, webhook):
    chance = random.Random(7)
    webhook.answer = lambda _: 500 if chance.random() < 0.2 else 200
    target = webhook.target(order_by="$.detail.key", backoff_first="2ms", backoff_max="10ms")
    daemon = start(routed_to(hook=target))
    events = deploys(600, keys=7)
    daemon.put(*events)
    for progress in (100, 300):
        eventually(lambda progress=progress: len(webhook.delivered()) >= progress)
        daemon.crash_and_restart()
    eventually(lambda: daemon.target("hook")["backlog"] == 0)
    assert by_key(webhook.delivered()) == by_key(events)


def test_ordered_allows_one_in_flight(start, webhook):
    webhook.delay_s = 0.002
    daemon = start(routed_to(hook=webhook.target(ordered=True)))
    ids = daemon.put(*deploys(50, keys=5))
    daemon.wait()
    assert ([body["id"] for body in webhook.delivered()], webhook.most_in_flight) == (ids, 1)


def test_a_stuck_key_holds_only_its_own_followers(start_manual, webhook):
    webhook.answer = lambda request: 500 if request.json["detail"]["n"] == 0 else 200
    daemon = start_manual(routed_to(hook=webhook.target(order_by="$.detail.key", max_retries=2)))
    stuck = [event({"key": "stuck", "n": n}) for n in range(600)]
    daemon.put(*stuck, event({"key": "free", "n": 1}))
    daemon.wait()
    assert by_key(webhook.delivered()) == {"free": [1]}
    daemon.advance("1m")
    assert by_key(webhook.delivered())["stuck"] == list(range(1, 600))
    assert daemon.target("hook")["dead"] == 1


def test_a_redriven_event_goes_before_newer_ones_that_still_wait(start_manual, webhook):
    webhook.answer = lambda request: 400 if request.json["detail"]["n"] < 2 else 503
    daemon = start_manual(routed_to(hook=webhook.target(ordered=True)))
    daemon.put(*deploys(5, keys=1))
    daemon.wait()
    daemon.control.call("target/pause", name="hook")
    webhook.answer = 200
    assert daemon.redrive() == 2
    daemon.control.call("target/resume", name="hook")
    daemon.advance("1m")
    assert by_key(webhook.delivered()) == {"k0": [0, 1, 2, 3, 4]}


def test_turning_order_on_applies_to_the_backlog(start_manual, webhook):
    webhook.answer = 503
    daemon = start_manual(routed_to(hook=webhook.target()))
    ids = daemon.put(*deploys(100, keys=1))
    daemon.advance("2m")
    daemon.reload(routed_to(hook=webhook.target(ordered=True)))
    daemon.wait()
    webhook.answer = 200
    daemon.advance("1m")
    assert [body["id"] for body in webhook.delivered()] == ids


def test_turning_order_off_frees_what_waited_in_line(start_manual, webhook):
    webhook.answer = lambda request: 503 if request.json["detail"]["n"] == 0 else 200
    daemon = start_manual(routed_to(hook=webhook.target(ordered=True)))
    daemon.put(*deploys(10, keys=1))
    daemon.wait()
    assert webhook.delivered() == []
    daemon.reload(routed_to(hook=webhook.target()))
    daemon.wait()
    assert len(webhook.delivered()) == 9
