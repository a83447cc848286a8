"""While the shared budgets are short, every target gets its turn, and small events pass."""

import pytest

from scripts.bench.daemon import rule, toml
from tests.support.daemon import event, eventually
from tests.support.webhook import HANG

LARGE = event({"pad": "x" * 1_000_000})
FILE = {"type": "file", "path": "out.jsonl"}
AS_IT_IS, RENDERED = {}, {"input_path": "$.detail"}


def answering(status):
    def answer(request):
        request.body = b"{}"  # The test need not hold it.
        return status

    return answer


def hooks(webhook, count, **keys):
    return {f"t{n}": webhook.target(f"/{n}", **keys) for n in range(count)}


def sending(source, names, keys):
    return rule({"source": [source]}, *({"name": name} | keys for name in names))


def test_targets_that_are_short_of_two_budgets_all_deliver(start_manual, webhook):
    webhook.answer, webhook.delay_s = answering(200), 1
    targets = hooks(webhook, 100, timeout="1m")
    daemon = start_manual(toml(targets=targets, rules={"r": sending("test", targets, RENDERED)}))
    daemon.put(LARGE)
    eventually(lambda: len(webhook.delivered()) == 100)


def test_down_targets_that_are_short_of_a_budget_are_all_probed(start, webhook):
    webhook.answer, webhook.delay_s = answering(503), 0.5
    targets = hooks(webhook, 40, timeout="1m", backoff_first="100ms", backoff_max="200ms")
    daemon = start(toml(targets=targets, rules={"r": sending("test", targets, RENDERED)}))
    daemon.put(LARGE)
    eventually(lambda: {each["state"] for each in daemon.status()["targets"].values()} == {"down"})
    sent = len(webhook.requests)
    eventually(lambda: len(webhook.requests) > sent + 80)
    webhook.answer = answering(200)
    eventually(lambda: len(webhook.delivered()) == 40)


@pytest.mark.parametrize("settings", [{}, {"ordered": True}], ids=["unordered", "ordered"])
@pytest.mark.parametrize("keys", [AS_IT_IS, RENDERED], ids=["as it is", "rendered"])
def test_first_attempts_that_hang_leave_room_for_an_untried_target(
    start_manual, webhook, keys, settings
):
    webhook.answer = answering(HANG)
    targets = hooks(webhook, 70, timeout="1h")
    rules = {"large": sending("test", targets, keys), "small": sending("small", ["out"], keys)}
    daemon = start_manual(toml(targets=targets | {"out": FILE | settings}, rules=rules))
    daemon.put(LARGE)
    eventually(lambda: webhook.in_flight >= (22 if keys else 57))
    daemon.put(*[event({"n": n}, "small") for n in range(3)])
    eventually(lambda: len(daemon.written()) == 3)


@pytest.mark.parametrize("keys", [AS_IT_IS, RENDERED], ids=["as it is", "rendered"])
def test_first_attempts_that_hang_leave_room_to_try_a_small_event_again(start, webhook, keys):
    answers = iter([503] * 7)
    webhook.answer = lambda request: (
        next(answers, 200) if request.path == "/flaky" else answering(HANG)(request)
    )
    targets = hooks(webhook, 70, timeout="1h")
    flaky = webhook.target("/flaky", backoff_first="10ms", backoff_max="10ms")
    rules = {"large": sending("test", targets, keys), "small": sending("small", ["flaky"], keys)}
    daemon = start(toml(targets=targets | {"flaky": flaky}, rules=rules))
    daemon.put(LARGE)
    eventually(lambda: webhook.in_flight >= (22 if keys else 57))
    daemon.put(*[event({"n": n}, "small") for n in range(3)])
    eventually(lambda: len(webhook.delivered("/flaky")) == 3)
