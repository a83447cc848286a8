"""A rate holds through failures, and failures do not use it all up."""

from tests.support.daemon import event, eventually, numbered, routed_to
from tests.support.webhook import HANG


def test_probes_keep_to_the_rate(start_manual, webhook):
    webhook.answer = 503
    daemon = start_manual(routed_to(hook=webhook.target(rate=20)))
    daemon.put(*numbered(25))
    daemon.wait()
    assert daemon.target("hook")["state"] == "down"
    webhook.answer = 404
    daemon.advance("1m")
    refused_s = [request.at_s for request in webhook.requests if request.status == 404]
    # A slow machine can only widen the span.
    assert len(refused_s) == 25
    assert refused_s[-1] - refused_s[0] > 0.8


def test_one_failure_does_not_end_an_ordered_targets_catch_up_rate(start_manual, webhook):
    webhook.answer = 503
    daemon = start_manual(routed_to(hook=webhook.target(ordered=True)))
    daemon.control.call("target/pause", name="hook")
    daemon.put(*numbered(5))
    daemon.control.call("target/resume", name="hook", rate=50)
    daemon.wait()
    assert daemon.target("hook")["catch_up_rate"] == 50
    webhook.answer = 200
    daemon.advance("1m")
    hook = daemon.target("hook")
    assert (hook["delivered"], hook["catch_up_rate"]) == (5, None)


def test_a_new_key_does_not_wait_for_all_the_retries_that_are_due(start_manual, webhook):
    webhook.answer = lambda request: 500 if request.json["detail"]["n"] % 2 else 200
    keys = {"order_by": "$.detail.n"}
    daemon = start_manual(routed_to(hook=webhook.target(**keys)))
    daemon.put(*numbered(80))
    daemon.wait()
    daemon.control.call("target/pause", name="hook")
    webhook.requests.clear()
    daemon.control.call("target/resume", name="hook", rate=20)
    eventually(lambda: len(webhook.requests) >= 3)
    (late,) = daemon.put(event({"n": 1000}))
    sent_by_then = len(webhook.requests)
    daemon.wait()
    assert [request.json["id"] for request in webhook.requests].index(late) < sent_by_then + 20


def test_drop_oldest_keeps_the_newest_beside_those_in_flight(start_manual, webhook):
    webhook.answer = HANG
    keys = {"max_backlog": 2, "when_full": "drop-oldest", "concurrency": 2, "timeout": "1h"}
    daemon = start_manual(routed_to(hook=webhook.target(**keys)))
    daemon.put(*numbered(2))
    eventually(lambda: webhook.in_flight == 2)
    ids = daemon.put(*numbered(6))
    eventually(lambda: daemon.target("hook")["dropped"] >= 4)
    states = [daemon.trace(each)["deliveries"][0]["state"] for each in ids]
    assert [state == "dropped" for state in states] == [True] * 4 + [False] * 2
