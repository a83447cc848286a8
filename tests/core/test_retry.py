import pytest

from eventd.core.retry import MAX_PAUSES, Breaker, Pacer, backoff_ms, expires_ms, with_pause


def test_the_backoff_ceiling_doubles_up_to_its_limit_and_jitter_is_full():
    assert [backoff_ms(n, 1000, 5000, 1.0) for n in (1, 2, 3, 4, 10**6)] == [
        *(1000, 2000, 4000, 5000, 5000)
    ]
    assert [backoff_ms(3, 1000, 5000, jitter) for jitter in (0.0, 0.5)] == [1, 2000]


@pytest.mark.parametrize(("max_ms", "longest_ms"), [(900_000, 60_000), (50, 50)])
def test_the_fifth_failure_opens_the_breaker_and_probes_stay_close(max_ms, longest_ms):
    breaker, pauses = Breaker(), []
    for now_ms in range(100, 130):
        breaker = breaker.after_failure(now_ms, 1000, max_ms, jitter=0)
        pauses.append(breaker.probe_at_ms and breaker.probe_at_ms - now_ms)
    assert pauses[:5] == [None] * 4 + [min(1000, max_ms)]
    assert (max(pauses[4:]), breaker.failing_since_ms) == (longest_ms, 100)


@pytest.mark.parametrize(
    ("born_ms", "expected_ms"),
    [(0, 100), (50, 350), (150, 400), (250, 400), (350, 450), (420, 620), (700, 800)],
)
def test_time_spent_paused_is_not_age(born_ms, expected_ms):
    assert expires_ms(born_ms, 100, ((100, 300), (500, 600))) == expected_ms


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
