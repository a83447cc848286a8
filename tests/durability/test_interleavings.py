"""Orders of events that once broke an invariant in the model, each by itself on a real daemon."""

import json

import pytest

from tests.durability.harness.aws import events_client
from tests.support.daemon import event, eventually, routed_to

ARN = "arn:aws:lambda:us-east-1:123456789012:function:hook"


def add_route_with_own_policy(daemon):
    client = events_client(daemon)
    client.put_rule(Name="own", EventPattern=json.dumps({"source": ["own"]}))
    policy = {"MaximumRetryAttempts": 1, "MaximumEventAgeInSeconds": 3600}
    client.put_targets(Rule="own", Targets=[{"Id": "1", "Arn": ARN, "RetryPolicy": policy}])


@pytest.mark.parametrize("change", ["deleted", "edited"])
def test_an_attempt_that_succeeds_during_a_reload_is_not_taken_up_again(start, webhook, change):
    webhook.delay_s = 0.5
    daemon = start(routed_to(hook=webhook.target(concurrency=1)))
    daemon.put(event())
    eventually(lambda: webhook.requests)
    daemon.reload("" if change == "deleted" else routed_to(hook=webhook.target()))
    daemon.wait()
    assert (len(webhook.requests), daemon.dead_letters()) == (1, [])


def test_deleting_an_ordered_target_does_not_wait_out_a_retry_after(start, webhook):
    webhook.answer = (503, {"Retry-After": "600"})
    daemon = start(routed_to(hook=webhook.target(ordered=True)), "--clock", "manual")
    daemon.put(event(), event())
    daemon.wait()
    daemon.reload("")
    daemon.wait()
    assert len(daemon.dead_letters()) == 2


def test_order_holds_across_routes_with_different_retry_policies(start, webhook):
    config = routed_to(hook=webhook.target(ordered=True, arn=ARN))
    daemon = start(config.replace('"eventd"', '["eventd", "own"]'), "--http", "127.0.0.1:0")
    add_route_with_own_policy(daemon)
    ids = daemon.put(event(), event(source="own"), event(), event(source="own"))
    daemon.wait()
    assert [body["id"] for body in webhook.delivered()] == ids
