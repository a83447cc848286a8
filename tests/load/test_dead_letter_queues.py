"""Each `DeadLetterConfig` queue goes at its own pace."""

import pytest

from scripts.bench.daemon import toml
from tests.aws.support import function
from tests.support.daemon import event, eventually
from tests.support.moto_server import ACCOUNT, REGION
from tests.support.webhook import HANG


def queue(name):
    return f"arn:aws:sqs:{REGION}:{ACCOUNT}:{name}"


@pytest.fixture
def start_queues(start_with_api, webhook):
    """A target that refuses everything, and two queues. The webhook's path says which is which."""

    def start_daemon(slow_answer, **slow_keys):
        answers = {"/refuses": 400, "/slow": slow_answer, "/healthy": 200}
        webhook.answer = lambda request: answers[request.path]
        targets = {
            "refuses": webhook.target("/refuses", arn=function("refuses"), timeout="1m"),
            "slow": webhook.target("/slow", arn=queue("slow"), timeout="1h", **slow_keys),
            "healthy": webhook.target("/healthy", arn=queue("healthy"), timeout="1m"),
        }
        return start_with_api(toml(targets=targets))

    return start_daemon


def send_letters(daemon, queue_name, count):
    target = {"Arn": function("refuses"), "DeadLetterConfig": {"Arn": queue(queue_name)}}
    dead_before = daemon.target("refuses")["dead_lettered"]
    ids = daemon.put(*[event(source=daemon.rule(target))] * count)
    eventually(lambda: daemon.target("refuses")["dead_lettered"] == dead_before + count)
    return ids


def taken(webhook, queue_name):
    return [body["id"] for body in webhook.delivered(f"/{queue_name}")]


def hanging(webhook):
    return any(request.status == HANG for request in webhook.requests) and webhook.in_flight


def test_a_hanging_queue_holds_up_no_other(start_queues, webhook):
    daemon = start_queues(HANG)
    send_letters(daemon, "slow", 120)
    eventually(lambda: hanging(webhook))
    ids = send_letters(daemon, "healthy", 1)
    eventually(lambda: taken(webhook, "healthy") == ids)
    assert hanging(webhook)


def test_letters_for_a_hanging_queue_outlive_a_crash(start_queues, webhook):
    daemon = start_queues(HANG)
    ids = send_letters(daemon, "slow", 120)
    eventually(lambda: hanging(webhook))
    daemon.kill()
    webhook.answer = 200
    daemon.start().wait()
    assert set(taken(webhook, "slow")) == set(ids)
    assert daemon.dead_letters() == []


def test_letters_keep_to_their_queues_rate(start_queues, webhook):
    daemon = start_queues(200, rate=0.001)  # The second is not due for a quarter of an hour.
    send_letters(daemon, "slow", 10)
    eventually(lambda: taken(webhook, "slow"))
    ids = send_letters(daemon, "healthy", 10)
    eventually(lambda: set(taken(webhook, "healthy")) == set(ids))
    assert len(taken(webhook, "slow")) == 1
