"""A removed target leaves nothing behind but what still waits for someone."""

from tests.aws.support import ROLE, events_arn, function
from tests.support.daemon import event, eventually, routed_to


def names(daemon):
    return set(daemon.status()["targets"])


def test_used_and_removed_targets_leave_the_status(start_with_api):
    daemon = start_with_api()
    arns = {events_arn(f"event-bus/{daemon.bus()}") for _ in range(5)}
    source = daemon.rule(*({"Arn": arn, "RoleArn": ROLE} for arn in arns))
    daemon.publish(source)
    daemon.wait()
    assert {daemon.target(arn)["delivered"] for arn in arns} == {1}
    daemon.events.remove_targets(Rule=source, Ids=[f"t{n}" for n in range(1, 6)])
    assert eventually(lambda: not names(daemon))


def test_a_removed_target_stays_only_as_long_as_its_dead_letters(start_with_api):
    daemon, arn = start_with_api(), function("unserved")
    source = daemon.rule({"Arn": arn})
    daemon.publish(source)
    daemon.wait()
    daemon.events.remove_targets(Rule=source, Ids=["t1"])
    daemon.advance("1h")
    assert daemon.target(arn)["dead"] == 1
    daemon.control.call("dlq/purge", target=arn)
    assert eventually(lambda: not names(daemon))


def test_a_target_that_comes_back_starts_afresh(start_manual, webhook):
    webhook.answer, config = 503, routed_to(hook=webhook.target())
    daemon = start_manual(config)
    daemon.put(*[event()] * 10)
    daemon.advance("5m")
    daemon.reload("")
    daemon.wait()
    assert daemon.control.call("dlq/purge", target="hook")["count"] == 10
    eventually(lambda: not names(daemon))
    webhook.answer = 200
    daemon.reload(config)
    ids = daemon.put(event())
    daemon.wait()
    assert [body["id"] for body in webhook.delivered()] == ids
