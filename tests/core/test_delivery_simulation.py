"""The delivery policy against receivers that fail in every way. See `simulation` for the rig."""

import random
from functools import partial

import pytest

from eventd.core.delivery import TargetState
from eventd.core.model import Outcome, Verdict
from tests.core.simulation import (
    DAY,
    GOOD,
    HOUR,
    INVALID,
    MINUTE,
    POISON,
    SECOND,
    TIMEOUT_MS,
    Receiver,
    Simulation,
    burst,
    spoiled,
    steady,
)

ONE_SUCCESS = burst(0, 1)
PROBES_A_MINUTE = 10  # About eight for arrivals, and one or two by the timer.


@pytest.fixture(params=[1, 16], ids="concurrency={}".format)
def simulate(request):
    return partial(Simulation, concurrency=request.param, seed=request.param)


def down(start_ms, end_ms, **rest):
    return Receiver(outages=((start_ms, end_ms),), **rest)


def busy_for(wait_ms):
    return Outcome(Verdict.RETRY, "429", retry_after_ms=wait_ms)


def most_attempts(run):
    return max(delivery.attempts for delivery in run.deliveries if delivery.event == GOOD)


@pytest.mark.parametrize("every_ms", [70, 5 * SECOND, 5 * MINUTE])
def test_six_poison_events_do_not_throttle_healthy_ones(simulate, every_ms):
    run = simulate(burst(0, 6, POISON) + steady(0, 400 * every_ms, every_ms)).run()
    assert max(run.waits_ms()) < 2 * SECOND
    assert max(run.waits_ms(since_ms=5 * SECOND)) < 200
    assert len(run.down_ms) <= 1
    assert sorted(run.dead) == list(range(6))


@pytest.mark.parametrize("poison", [100, 1000])
@pytest.mark.parametrize("good", [1, 50])
@pytest.mark.parametrize("later_ms", [0, 3 * SECOND, HOUR])
def test_good_events_get_past_a_poison_burst_in_seconds(simulate, poison, good, later_ms):
    events = ONE_SUCCESS + burst(SECOND, poison, POISON) + burst(SECOND + later_ms, good)
    assert max(simulate(events).run(later_ms + MINUTE).waits_ms()) < 3 * SECOND


@pytest.mark.parametrize("poison", [100, 1000])
@pytest.mark.parametrize("every_ms", [500, 30 * SECOND])
def test_steady_traffic_flows_while_a_poison_burst_is_sifted(simulate, poison, every_ms):
    events = ONE_SUCCESS + burst(SECOND, poison, POISON) + steady(SECOND, 5 * MINUTE, every_ms)
    run = simulate(events, Receiver(poison_ms=200)).run(6 * MINUTE)
    assert max(run.waits_ms()) < 3 * SECOND
    assert len(run.down_ms) <= 1 + poison // 100


def test_three_poison_events_in_a_row_in_sparse_traffic_are_no_outage(simulate):
    known = burst(0, 1, POISON) + steady(0, MINUTE, 100)
    events = known + steady(2 * MINUTE, 5 * MINUTE, MINUTE, POISON) + burst(5 * MINUTE, 1)
    assert simulate(events).run(6 * MINUTE).down_ms == []


def test_a_good_event_after_a_long_trickle_of_poison_waits_ten_seconds_at_most(simulate):
    events = steady(0, 10 * MINUTE, SECOND, POISON) + burst(10 * MINUTE, 1)
    assert max(simulate(events).run(11 * MINUTE).waits_ms()) < 10.1 * SECOND


def test_a_sifted_burst_does_not_take_the_target_down_again(simulate):
    run = simulate(burst(0, 100, POISON) + steady(0, 2 * HOUR, 5 * MINUTE), max_age_ms=HOUR).run()
    assert (len(run.down_ms), len(run.recovered_ms), len(run.dead)) == (1, 1, 100)


@pytest.mark.parametrize("every_ms", [10, 100, SECOND, 10 * SECOND])
@pytest.mark.parametrize("seed", range(3))
def test_a_steady_tenth_of_poison_never_opens_the_breaker(simulate, every_ms, seed):
    events = ONE_SUCCESS + spoiled(steady(every_ms, 400 * every_ms, every_ms), 0.1, seed)
    run = simulate(events, Receiver(success_ms=5, poison_ms=2), seed=seed).run(401 * every_ms)
    assert run.down_ms == []
    assert max(run.waits_ms()) < 100


def test_in_sparse_traffic_only_the_first_poison_event_is_taken_for_an_outage(simulate):
    run = simulate(spoiled(steady(0, 5 * HOUR, 90 * SECOND), 0.1, seed=0)).run(5 * HOUR)
    assert len(run.down_ms) == 1
    assert max(run.waits_ms()) < 100


@pytest.mark.parametrize("answer_ms", [2, TIMEOUT_MS], ids=["refusing", "hanging"])
@pytest.mark.parametrize(
    ("outage_ms", "every_ms"), [(3 * MINUTE, 200), (HOUR, 3 * SECOND), (23 * HOUR, 10 * MINUTE)]
)
def test_a_target_that_is_down_gets_only_probes_and_then_its_backlog(
    simulate, answer_ms, outage_ms, every_ms
):
    receiver = down(SECOND, outage_ms, outage_ms=answer_ms)
    run = simulate(steady(0, outage_ms, every_ms), receiver).run()
    (down_ms,), (recovered_ms,) = run.down_ms, run.recovered_ms
    assert down_ms < every_ms + 2 * MINUTE
    assert run.sent_between(down_ms, outage_ms) <= 10 + PROBES_A_MINUTE * outage_ms / MINUTE
    assert most_attempts(run) <= 10
    assert recovered_ms < outage_ms + MINUTE + answer_ms
    assert run.now_ms <= recovered_ms + 20 * len(run.deliveries)
    assert not run.dead


@pytest.mark.parametrize("count", [1, 500])
def test_without_arrivals_probes_come_once_or_twice_a_minute(simulate, count):
    run = simulate(burst(0, count), down(0, 2 * HOUR)).run()
    assert 60 <= run.sent_between(HOUR, 2 * HOUR) <= 120
    assert run.recovered_ms[0] < 2 * HOUR + MINUTE
    assert most_attempts(run) <= 5


def test_events_expire_on_time_during_an_outage_of_over_a_day(simulate):
    run = simulate(steady(0, 4 * HOUR, HOUR), down(0, DAY + 90 * MINUTE)).run()
    assert {n: failure.exhausted for n, failure in run.dead.items()} == dict.fromkeys(
        (0, 1), "MaximumEventAgeInSeconds"
    )
    assert sorted(run.delivered_ms) == [2, 3]


def test_an_outage_of_seconds_costs_seconds(simulate):
    run = simulate(steady(0, 20 * SECOND, 100), down(5 * SECOND, 8 * SECOND)).run()
    assert max(run.waits_ms()) < 10 * SECOND


def test_a_flapping_target_is_used_whenever_it_is_up(simulate):
    outages = tuple((ms, ms + 20 * SECOND) for ms in range(10 * SECOND, 5 * MINUTE, 40 * SECOND))
    run = simulate(steady(0, 6 * MINUTE, 500), Receiver(outages=outages)).run()
    assert len(run.down_ms) == len(run.recovered_ms) == len(outages)
    assert max(run.waits_ms()) < 35 * SECOND


def test_one_stray_success_does_not_let_the_whole_backlog_at_a_target_that_is_down(simulate):
    class OneSuccess(Receiver):
        def answer(self, event, now_ms, chance):
            return super().answer(event, -1 if event == b"lucky" else now_ms, chance)

    events = burst(0, 2000) + burst(MINUTE, 1, b"lucky")
    run = simulate(events, OneSuccess(outages=((0, HOUR),))).run()
    assert len(run.down_ms) == 2
    assert run.sent_between(MINUTE, 2 * MINUTE) < 200
    assert not run.dead


def test_a_slow_target_is_kept_busy(simulate):
    run = simulate(burst(0, 160), Receiver(success_ms=4 * SECOND)).run()
    assert run.now_ms <= 160 * 4 * SECOND / run.policy.concurrency


@pytest.mark.parametrize(("share", "most_outages"), [(0.1, 0), (0.5, 1), (0.8, 10)])
def test_a_target_that_fails_at_random_gets_everything(simulate, share, most_outages):
    run = simulate(steady(0, MINUTE, 200), Receiver(failing_share=share)).run()
    assert len(run.down_ms) <= most_outages
    assert not run.dead


def test_final_answers_are_dead_at_once_and_never_open_the_breaker(simulate):
    run = simulate(burst(0, 200, INVALID) + burst(0, 1)).run()
    assert (run.down_ms, len(run.dead), len(run.sent_ms)) == ([], 200, 201)


def test_final_answers_to_probes_do_not_delay_recovery(simulate):
    events = burst(0, 50, INVALID) + burst(0, 1) + burst(0, 50, INVALID)
    run = simulate(events, down(0, HOUR)).run()
    assert run.recovered_ms[0] < HOUR + MINUTE + 2 * SECOND


def test_retry_after_is_waited_out_and_no_longer(simulate):
    run = simulate(burst(0, 8), down(0, 10 * MINUTE, outage_answer=busy_for(HOUR))).run()
    assert len(run.sent_ms) == 16
    assert HOUR <= min(run.waits_ms()) <= max(run.waits_ms()) < HOUR + MINUTE


def test_one_long_retry_after_does_not_stop_probes_with_other_events(simulate):
    class BusyAtFirst(Receiver):
        def answer(self, event, now_ms, chance):
            return (2, busy_for(HOUR)) if now_ms < MINUTE else super().answer(event, now_ms, chance)

    events = burst(0, 5) + burst(5 * MINUTE, 1)
    run = simulate(events, BusyAtFirst(outages=((0, 10 * MINUTE),))).run()
    assert run.recovered_ms[0] < 11 * MINUTE


def test_an_outage_amid_poison_is_noticed_and_so_is_its_end(simulate):
    events = spoiled(steady(0, 20 * MINUTE, SECOND), 0.1, seed=1)
    run = simulate(events, down(5 * MINUTE, 15 * MINUTE)).run(21 * MINUTE)
    (down_ms,), (recovered_ms,) = run.down_ms, run.recovered_ms
    assert down_ms < 5.5 * MINUTE
    assert run.sent_between(down_ms, 15 * MINUTE) <= 10 + 10 * PROBES_A_MINUTE
    assert recovered_ms < 16 * MINUTE
    assert max(run.waits_ms()) < 11 * MINUTE


def test_old_poison_does_not_hide_an_outage_that_only_one_event_meets(simulate):
    events = burst(0, 6, POISON) + steady(0, 5 * MINUTE + 1, 10 * SECOND)
    run = simulate(events, down(5 * MINUTE, HOUR)).run(2 * HOUR)
    assert 5 * MINUTE < run.down_ms[-1] < 25 * MINUTE
    assert HOUR < run.recovered_ms[-1] < HOUR + 5 * MINUTE
    assert max(run.waits_ms()) < HOUR


def test_retries_of_old_poison_do_not_hammer_a_target_that_is_down(simulate):
    events = burst(0, 500, POISON) + steady(0, 30 * SECOND, 200)
    run = simulate(events, down(30 * SECOND, HOUR)).run(3 * MINUTE)
    assert 30 < run.sent_between(MINUTE, 2 * MINUTE) <= 61


def test_a_target_that_was_down_before_a_restart_is_probed_at_once(simulate):
    run = simulate(burst(0, 20), state=TargetState(is_down=True)).run()
    assert run.now_ms < SECOND


def test_a_target_with_few_retries_gets_exactly_its_attempts(simulate):
    run = simulate(burst(0, 30), down(0, DAY), max_retries=3).run()
    assert (len(run.sent_ms), len(run.dead), len(run.down_ms)) == (120, 30, 1)


@pytest.mark.parametrize("seed", range(60))
def test_any_mixture_of_faults_ends_with_every_event_delivered_or_dead(seed):
    chance = random.Random(seed)
    events = steady(0, 5 * MINUTE, chance.choice([5 * SECOND, MINUTE]))
    for _ in range(chance.randrange(5)):
        kind = chance.choice([GOOD, POISON, INVALID])
        events += burst(chance.randrange(10 * MINUTE), chance.choice([1, 6, 40]), kind)
    starts_ms = [chance.randrange(10 * MINUTE) for _ in range(chance.randrange(4))]
    receiver = Receiver(
        outages=tuple((ms, ms + chance.choice([SECOND, MINUTE, HOUR])) for ms in starts_ms),
        outage_answer=busy_for(chance.choice([0, 0, 30 * SECOND, DAY])),
        outage_ms=chance.choice([2, TIMEOUT_MS]),
        success_ms=chance.choice([2, SECOND]),
        poison_ms=chance.choice([2, TIMEOUT_MS]),
        failing_share=chance.choice([0, 0, 0.3]),
    )
    run = Simulation(
        events,
        receiver,
        seed=seed,
        concurrency=chance.choice([1, 2, 16]),
        max_retries=chance.choice([2, 185, 185, 185]),
        max_age_ms=20 * MINUTE,
    ).run()
    assert run.now_ms <= run.deliveries[-1].accepted_ms + 20 * MINUTE + TIMEOUT_MS
    assert all(run.deliveries[number].event == GOOD for number in run.delivered_ms)
