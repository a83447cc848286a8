"""Kills, power cuts and disk faults at random moments. scripts/prove-durability runs many more."""

import pytest

from tests.durability.harness.trial import FAULTS, Trial


def test_kills_under_mixed_load_lose_nothing(launcher):
    with Trial(launcher, seed=1) as trial:
        # On a busy machine it may take longer for each of the four ways in to have had a turn.
        while trial.counts["kills"] < 10 or len(trial.traffic.acknowledged) < 4:
            trial.kill()
        verdict = trial.verdict()
    assert verdict.is_clean, verdict
    assert not trial.counts["damaged lines in files"]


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
