import pytest

from eventd.core import delivery
from eventd.core.delivery import Disable, Inconclusive, Policy, Succeeded, TargetState
from tests.endpoints.support import ALERTS, OPEN
from tests.support.cluster import get
from tests.support.daemon import routed_to

DAY_MS = 86_400_000


@pytest.mark.both_stores
def test_a_410_disables_it_and_keeps_every_event_through_a_crash(start, webhook):
    daemon = start(OPEN + ALERTS, "--clock", "manual", "--http", "127.0.0.1:0")
    webhook.answer = 410
    daemon.add("acme", webhook, max_retries=0)
    ids = daemon.emit("acme", 20)
    assert len(webhook.requests) <= 2
    assert daemon.alerts("acme") == [{"target": "acme", "reason": "410: Gone"}]

    daemon.crash_and_restart()
    ids += daemon.emit("acme")
    daemon.advance("20d")
    daemon.endpoints.pause("acme")
    shown = daemon.endpoints.get("acme")
    assert (shown["state"], shown["backlog"], shown["dead"]) == ("disabled", 21, 0)
    assert len(webhook.requests) <= 2
    assert 'eventd_target_disabled{target="acme"} 1' in get(daemon, "/metrics")[1]
    (held,) = daemon.trace(ids[-1])["deliveries"]
    assert held["held_because"] == "the target is disabled: 410: Gone"

    webhook.answer = 200
    daemon.endpoints.resume("acme")
    daemon.wait()
    assert sorted(each["id"] for each in webhook.delivered()) == sorted(ids)
    assert (daemon.state("acme"), len(daemon.alerts("acme"))) == ("ok", 1)


@pytest.mark.both_stores
def test_failures_disable_it_on_time_and_a_resume_starts_the_count_again(daemon, webhook, name):
    webhook.answer = 401
    daemon.add(name, webhook, disable_after="10m", backoff_first="1m")
    daemon.emit(name, 6)
    for alerts in 1, 2:
        daemon.advance("9m59s")
        assert daemon.state(name) == "down"
        daemon.advance("1s")
        assert (daemon.state(name), daemon.endpoints.get(name)["backlog"]) == ("disabled", 6)
        assert len(daemon.alerts(name)) == alerts
        daemon.advance("1d")
        daemon.endpoints.resume(name)
    assert "nothing but failures for 10m; last error: 401" in daemon.alerts(name)[0]["reason"]


@pytest.mark.slow
@pytest.mark.sqlite_only("five days of probes take long")
def test_by_default_five_days_of_outage_lose_nothing(start, webhook):
    daemon, webhook.answer = start(OPEN, "--clock", "manual"), 503
    daemon.add("acme", webhook)
    ids = daemon.emit("acme", 3)
    daemon.advance("3d")
    daemon.crash_and_restart()
    daemon.advance("1d23h")
    assert daemon.state("acme") == "down"
    daemon.advance("30d")
    assert daemon.state("acme") == "disabled"
    assert len(webhook.requests) < 1_000  # One a minute would be 7,200.

    webhook.answer = 200
    daemon.endpoints.resume("acme")
    daemon.wait()
    assert sorted(each["id"] for each in webhook.delivered()) == sorted(ids)


@pytest.mark.both_stores
def test_daily_404s_disable_it(daemon, webhook, name):
    webhook.answer, states = 404, []
    daemon.add(name, webhook)
    for _ in range(6):
        daemon.emit(name)
        states.append(daemon.state(name))
        daemon.advance("1d")
    assert states == ["ok"] * 4 + ["failing", "disabled"]


def test_the_keys_work_on_a_target_from_the_file(start, webhook):
    webhook.answer = lambda request: 404 if request.path == "/bounded" else 410
    targets = {"plain": webhook.target(), "strict": webhook.target(disable_on=[410])}
    daemon = start(routed_to(**targets, bounded=webhook.target("/bounded", max_dead_letters=2)))
    daemon.emit("shop", 3)
    found = {name: (x["state"], x["dead"]) for name, x in daemon.status()["targets"].items()}
    assert found == {"plain": ("ok", 3), "strict": ("disabled", 0), "bounded": ("ok", 2)}


@pytest.mark.parametrize(
    ("failed_on", "passed_on", "disabled_on"),
    [
        ([1, 4, 6], [], 6),
        ([1, 7], [], None),  # A silence is no sign of failure.
        ([1, 7, 10, 12], [], 12),
        ([1, 3, 5, 7], [4], None),
    ],
)
def test_only_an_unbroken_spell_of_failures_counts(failed_on, passed_on, disabled_on):
    limits = {"max_age_ms": 7 * DAY_MS, "backoff_first_ms": 1000, "backoff_max_ms": 900_000}
    policy = Policy(concurrency=8, max_retries=185, disable_after_ms=5 * DAY_MS, **limits)
    state, disabled = TargetState(), []
    for day in sorted(failed_on + passed_on):
        message = Succeeded() if day in passed_on else Inconclusive("404")
        state, actions = delivery.step(state, message, policy, day * DAY_MS, 0.5)
        disabled += [day for action in actions if isinstance(action, Disable)]
    assert disabled == ([disabled_on] if disabled_on else [])
