import pytest

from eventd.core.retry import (
    MAX_PAUSES,
    Pacer,
    backoff_ms,
    expired_through_ms,
    expires_ms,
    with_pause,
)


def test_the_backoff_ceiling_doubles_up_to_its_limit_and_jitter_is_full():
    assert [backoff_ms(n, 1000, 5000, 1.0) for n in (1, 2, 3, 4, 10**6)] == [
        *(1000, 2000, 4000, 5000, 5000)
    ]
    assert [backoff_ms(3, 1000, 5000, jitter) for jitter in (0.0, 0.5)] == [1, 2000]


@pytest.mark.parametrize(
    ("born_ms", "expected_ms"),
    [(0, 100), (50, 350), (150, 400), (250, 400), (350, 450), (420, 620), (700, 800)],
)
def test_time_spent_paused_is_not_age(born_ms, expected_ms):
    assert expires_ms(born_ms, 100, ((100, 300), (500, 600))) == expected_ms


@pytest.mark.parametrize("pauses", [(), ((100, 300), (500, 600))])
def test_the_expiry_cutoff_takes_in_exactly_the_ages_that_have_run_out(pauses):
    for now_ms in range(0, 900, 25):
        expired = [ms for ms in range(900) if expires_ms(ms, 100, pauses) <= now_ms]
        assert expired_through_ms(now_ms, 100, pauses) == max(expired, default=-1)


def test_forgetting_old_pauses_never_shortens_a_life():
    pauses = ()
    for n in range(200):
        pauses = with_pause(pauses, 10 * n, 10 * n + 5)
    assert len(pauses) == MAX_PAUSES
    assert expires_ms(0, 1500, pauses) >= 1500 + 200 * 5


@pytest.mark.parametrize("rate", [0.5, 30, 5000])
def test_the_pacer_keeps_its_rate_on_a_coarse_timer_and_saves_nothing_up(rate):
    pacer, sent = Pacer(rate), 0
    for tick in range(2000):
        if count := pacer.allowance(tick / 100):
            pacer.spend(count, tick / 100)
            sent += count
    assert sent == pytest.approx(20 * rate, rel=0.01, abs=1)
    assert pacer.allowance(1000) <= 1 + rate / 20


def test_the_pacer_says_how_long_a_batch_must_be_paid_off():
    pacer = Pacer(2)
    assert pacer.wait_s(10) == 0
    pacer.spend(3, 10)
    assert (pacer.wait_s(11), pacer.allowance(11), pacer.allowance(11.5)) == (0.5, 0, 1)
