"""Bad events never hold up good ones, and a target that is really down gets only probes."""

import pytest

from tests.support.daemon import event, routed_to
from tests.support.webhook import HANG

GOOD, BAD = event(source="good"), event(source="bad")
ONE_IN_TEN = [BAD, *[GOOD] * 9]


def choking(answer):
    return lambda request: answer if request.json["source"] == "bad" else 200


def put_mixed(daemon, events):
    """The ids of the good ones."""
    return {id_ for id_, each in zip(daemon.put(*events), events, strict=True) if each is GOOD}


def put_each_second(daemon, events, seconds):
    ids = set()
    for _ in range(seconds):
        ids |= put_mixed(daemon, events)
        daemon.advance("1s")
    return ids


def arrived(webhook):
    return {body["id"] for body in webhook.delivered()}


def outages(daemon):
    """It stops the daemon, since only then is the log sure to be whole."""
    assert daemon.stop() == 0
    return len(daemon.log("target down"))


def test_retries_of_six_bad_events_do_not_reopen_the_breaker(start_manual, webhook):
    webhook.answer = choking(500)
    daemon = start_manual(routed_to(hook=webhook.target()))
    daemon.put(*[BAD] * 6)
    daemon.wait()
    ids = put_each_second(daemon, [GOOD] * 10, 30)
    assert len(ids - arrived(webhook)) == 0
    assert daemon.target("hook")["backlog"] == 6
    assert outages(daemon) <= 1  # Until the first success, they look like an outage.


@pytest.mark.parametrize("keys", [{}, {"order_by": "$.id"}], ids=["unordered", "order_by"])
@pytest.mark.parametrize("lull", ["1s", "10m"])
def test_a_good_event_arrives_within_ten_seconds_behind_a_burst(start_manual, webhook, keys, lull):
    webhook.answer = choking(500)
    daemon = start_manual(routed_to(hook=webhook.target(**keys)))
    daemon.put(*[BAD] * 100)
    daemon.advance(lull)
    for _ in range(3):
        (good,) = daemon.put(GOOD)
        daemon.advance("10s")
        assert good in arrived(webhook)
    assert (daemon.target("hook")["backlog"], daemon.target("hook")["dead"]) == (100, 0)


def test_steady_traffic_gets_past_a_burst(start_manual, webhook):
    webhook.answer = choking(500)
    daemon = start_manual(routed_to(hook=webhook.target()))
    daemon.put(*[BAD] * 100)
    daemon.wait()
    ids = put_each_second(daemon, [GOOD] * 5, 30)
    daemon.advance("10s")
    assert len(ids - arrived(webhook)) == 0


def test_a_good_event_gets_past_a_burst_after_a_restart(start_manual, webhook):
    webhook.answer = choking(500)
    daemon = start_manual(routed_to(hook=webhook.target()))
    daemon.put(*[BAD] * 100)
    daemon.advance("10m")
    daemon.crash_and_restart().wait()
    (good,) = daemon.put(GOOD)
    daemon.advance("10s")
    assert arrived(webhook) == {good}


def test_a_good_event_gets_past_a_burst_that_hangs(start_manual, webhook):
    def hang_until_a_good_one(request):
        if request.json["source"] == "bad":
            return HANG
        webhook.answer = 200  # Each further timeout would only cost real time.
        return 200

    webhook.answer = hang_until_a_good_one
    daemon = start_manual(routed_to(hook=webhook.target(timeout="2s", backoff_first="1m")))
    daemon.put(*[BAD] * 40)
    daemon.wait()
    (good,) = daemon.put(GOOD)
    daemon.advance("10s")
    assert good in arrived(webhook)


@pytest.mark.parametrize(
    "keys", [{}, {"concurrency": 1}, {"max_retries": 10}], ids=["default", "serial", "few retries"]
)
def test_one_bad_event_in_ten_does_not_open_the_breaker(start_manual, webhook, keys):
    webhook.answer = choking(500)
    daemon = start_manual(routed_to(hook=webhook.target(**keys)))
    ids = put_each_second(daemon, ONE_IN_TEN, 30)
    assert outages(daemon) == 0
    assert arrived(webhook) == ids


def test_one_hanging_event_in_ten_does_not_open_the_breaker(start_manual, webhook):
    """The good ones are long done when the ten bad ones time out, all in a row."""
    webhook.answer = choking(HANG)
    daemon = start_manual(routed_to(hook=webhook.target(timeout="3s")))
    ids = put_mixed(daemon, ONE_IN_TEN * 10)
    daemon.wait()
    ids |= put_mixed(daemon, [GOOD])
    daemon.wait()
    assert outages(daemon) == 0
    assert arrived(webhook) == ids


def test_a_target_that_is_down_gets_only_probes_under_steady_traffic(start_manual, webhook):
    daemon = start_manual(routed_to(hook=webhook.target()))
    ids = put_each_second(daemon, [GOOD] * 10, 2)
    webhook.answer = 503
    ids |= put_each_second(daemon, [GOOD] * 10, 2)
    daemon.advance("5m")
    before = len(webhook.requests)
    ids |= put_each_second(daemon, [GOOD] * 10, 60)
    # New events bring a probe within ten seconds, sooner at first; the timer adds two or three.
    assert 5 <= len(webhook.requests) - before <= 20
    webhook.answer = 200
    daemon.advance("1m")
    assert arrived(webhook) == ids
    assert outages(daemon) == 1


def test_an_outage_is_still_noticed_among_bad_events(start_manual, webhook):
    webhook.answer = choking(500)
    daemon = start_manual(routed_to(hook=webhook.target()))
    put_each_second(daemon, ONE_IN_TEN, 15)
    webhook.answer = 503
    put_each_second(daemon, ONE_IN_TEN, 3)
    assert daemon.target("hook")["state"] == "down"
    daemon.advance("5m")
    before = len(webhook.requests)
    daemon.advance("10m")
    assert 10 <= len(webhook.requests) - before <= 21  # Probes are 30 to 60 seconds apart.
