"""Kills, power cuts and disk faults at random moments. scripts/prove-durability runs many more."""

import pytest

from tests.durability.harness.queue_sabotage import QUEUE_SABOTAGE
from tests.durability.harness.trial import FAULTS, Trial
from tests.durability.harness.webhook_traffic import WEBHOOK_SABOTAGE


def test_kills_under_mixed_load_lose_nothing(launcher):
    with Trial(launcher, seed=1) as trial:
        # On a busy machine it may take longer for each of the ways in to have had a turn.
        while (
            trial.counts["kills"] < 10
            or len(trial.traffic.acknowledged) < 5
            or not trial.traffic.webhooks.repeats_sent
            or not trial.endpoint.verified
            or not trial.pipes.owed
            or not trial.queues.has_used_every_way
            or not trial.queues.ledger.figures()["deletes acknowledged"]
        ):
            trial.kill()
        verdict = trial.verdict()
    assert verdict.is_clean, verdict
    assert not trial.counts["damaged lines in files"]


@pytest.mark.parametrize("breach", QUEUE_SABOTAGE)
def test_a_build_whose_queues_break_a_promise_is_caught(launcher, breach):
    with Trial(launcher, seed=5, sabotage=breach) as trial:
        assert trial.breaches_within(kills=100, name=breach)


@pytest.mark.slow
@pytest.mark.parametrize("breach", WEBHOOK_SABOTAGE)
def test_a_build_whose_webhooks_break_a_promise_is_caught(launcher, breach):
    with Trial(launcher, seed=6, sabotage=breach) as trial:
        assert trial.webhook_breaches_within(kills=100, name=breach)


@pytest.mark.usefixtures("shim")
def test_power_cuts_lose_nothing(launcher):
    with Trial(launcher, seed=2, faulty=True) as trial:
        for _ in range(6):
            trial.cut_power()
        verdict = trial.verdict()
    assert verdict.is_clean, verdict


@pytest.mark.usefixtures("shim")
def test_failed_writes_and_syncs_lose_nothing(launcher):
    with Trial(launcher, seed=3, faulty=True) as trial:
        for fault in FAULTS:
            trial.inject_fault(*fault)
        verdict = trial.verdict()
    assert verdict.is_clean, verdict
