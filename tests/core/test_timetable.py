import pytest

from eventd.core.resources import Schedule
from eventd.core.timetable import Timing, fire, first_occurrence, timing_of_copy, timing_on_save

MINUTE = 60_000


def schedule(expression="rate(1 minute)", **keys):
    return Schedule(name="s", expression=expression, event=b"{}", **keys)


@pytest.mark.parametrize(
    ("keys", "expected_ms"),
    [
        ({}, 90_000),
        ({"start_ms": 5_000}, 125_000),
        ({"start_ms": 500_000}, 500_000),
        ({"end_ms": 80_000}, None),
        ({"expression": "cron(* * * * ? *)"}, 120_000),
        ({"expression": "cron(* * * * ? *)", "start_ms": 180_000}, 180_000),
        ({"expression": "at(1970-01-01T00:00:10)"}, 10_000),
    ],
)
def test_the_first_occurrence(keys, expected_ms):
    assert first_occurrence(schedule(**keys), 90_500) == expected_ms


@pytest.mark.parametrize("expression", ["rate(1 minute)", "cron(* * * * ? *)"])
@pytest.mark.parametrize(
    ("keys", "fired", "skipped", "following"),
    [
        ({"missed": "once"}, 10, 9, 11),
        ({"missed": "all"}, 1, 0, 2),
        ({"missed": "skip"}, None, 10, 11),
        ({"missed": "once", "max_late_ms": 1000}, None, 10, 11),
        ({"missed": "all", "max_late_ms": 3 * MINUTE}, None, 7, 8),
        ({"missed": "once", "end_ms": 4 * MINUTE}, 4, 3, None),
    ],
)
def test_after_downtime(expression, keys, fired, skipped, following):
    now_ms = 10 * MINUTE + 30_000
    firing = fire(schedule(expression, **keys), MINUTE, MINUTE, now_ms, now_ms, jitter=0)
    assert firing == (fired and fired * MINUTE, skipped, (following and following * MINUTE,) * 2)


def test_waiting_ones_turn_is_not_missing_it():
    firing = fire(schedule(missed="skip"), MINUTE, MINUTE, MINUTE + 50_000, 0, jitter=0)
    assert (firing.occurrence_ms, firing.skipped) == (MINUTE, 0)


def test_a_window_never_reaches_the_next_occurrence():
    timing = timing_on_save(schedule(window_ms=15 * MINUTE), None, 0, jitter=0.999)
    assert 50_000 < timing.due_ms < MINUTE


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (schedule(), schedule(missed="all"), (70_000, 70_000)),
        (schedule(), schedule(end_ms=60_000), (None, None)),
        (schedule(), schedule(enabled=False), (None, None)),
        (schedule(), schedule("rate(2 minutes)"), (20_000, 20_000)),
        (schedule(enabled=False), schedule(), (20_000, 20_000)),
    ],
)
def test_saving_again_keeps_the_phase_unless_the_times_change(old, new, expected):
    assert timing_on_save(new, (old, Timing(70_000, 70_000)), 20_000, jitter=0) == expected


def test_saving_again_moves_a_waiting_time_to_where_the_zones_rules_now_put_it():
    once = schedule("at(1970-01-01T11:00:00)", timezone="Asia/Tokyo")
    by_old_rules = Timing(60 * MINUTE, 60 * MINUTE)
    assert timing_on_save(once, (once, by_old_rules), 0, 0) == Timing(120 * MINUTE, 120 * MINUTE)


@pytest.mark.parametrize(("listed_s", "next_s"), [(5, 125), (100, 100), (150, 150), (9005, 125)])
def test_a_copy_of_a_rate_keeps_its_phase(listed_s, next_s):
    listed = Timing(listed_s * 1000, listed_s * 1000)
    assert timing_of_copy(schedule(), listed, 90_500) == Timing(next_s * 1000, next_s * 1000)


@pytest.mark.parametrize(
    "keys", [{}, {"start_ms": 0}, {"expression": "cron(* * * * ? *)"}, {"end_ms": 70_000}]
)
def test_a_copy_keeps_an_occurrence_that_is_waiting_out_its_window(keys):
    copy, listed = schedule(window_ms=50_000, **keys), Timing(60_000, 100_000)
    assert timing_of_copy(copy, listed, 90_500) == listed
    assert timing_of_copy(copy, listed, 100_500) != listed
