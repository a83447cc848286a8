from bisect import bisect_right
from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventd.core.expression import parse_expression

MINUTE_MS = 60_000
DAY_MS = 86_400_000


def ms(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()) * 1000


@pytest.mark.parametrize(
    ("fields", "days"),
    [
        ("L * ? *", "2028-01-31 2028-02-29 2028-03-31"),
        ("L-30 * ? *", "2028-01-01 2028-03-01 2028-05-01"),
        ("LW 4-9/5 ? *", "2028-04-28 2028-09-29"),
        ("L-1W APR ? *", "2028-04-28 2029-04-30"),
        ("1W * ? *", "2028-01-03 2028-02-01"),
        ("16W * ? *", "2028-01-17 2028-02-16"),
        ("30W 2-4 ? *", "2028-03-30 2028-04-28"),
        ("15,L * ? *", "2028-01-15 2028-01-31 2028-02-15"),
        ("*/15 * ? *", "2028-01-01 2028-01-16 2028-01-31 2028-02-01"),
        ("? * 1 *", "2028-01-02 2028-01-09"),
        ("? * L *", "2028-01-01 2028-01-08"),
        ("? * fri-mon/2 *", "2028-01-02 2028-01-07 2028-01-09"),
        ("? * 2L *", "2028-01-31 2028-02-28"),
        ("? FEB TUE#5 *", "2028-02-29 2056-02-29"),
        ("1 DEC-JAN ? 2030/100", "2030-01-01 2030-12-01 2130-01-01"),
        ("29 2 ? 2095-2105", "2096-02-29 2104-02-29"),
    ],
)
@pytest.mark.parametrize(("zone", "ahead_ms"), [("UTC", 0), ("Asia/Tokyo", 9 * 3_600_000)])
def test_day_fields_name_these_days(fields, days, zone, ahead_ms):
    cron = parse_expression(f"cron(0 0 {fields})", zone)
    start_ms = previous_ms = ms("2027-12-31T01:00")
    for count, day in enumerate(days.split(), 1):
        due_ms = ms(day) - ahead_ms
        assert cron.next_after(previous_ms) == due_ms
        assert cron.last_until(due_ms) == due_ms
        assert count == 1 or cron.last_until(due_ms - 1) == previous_ms
        assert cron.count_between(start_ms, due_ms) == count
        previous_ms = due_ms


@pytest.mark.parametrize(
    "fields",
    ["0 0 30 2 ? *", "0 0 31W 4 ? *", "0 0 29 2 ? 2100", "* 2 ? 3 SUN#2 2007-2199"],
)
def test_a_cron_that_cannot_fire_has_no_occurrence(fields):
    cron = parse_expression(f"cron({fields})", "America/New_York")
    assert cron.next_after(0) is None
    assert cron.last_until(10**15) is None
    assert cron.count_between(0, 10**15) == 0


@pytest.mark.parametrize(("zone", "ahead_hours"), [("Etc/GMT-14", 14), ("Etc/GMT+12", -12)])
def test_occurrences_run_from_1970_to_2199_whatever_is_asked(zone, ahead_hours):
    cron = parse_expression("cron(* * * * ? *)", zone)
    first_ms = -ahead_hours * 3_600_000
    last_ms = first_ms + ms("2199-12-31T23:59")
    assert (cron.last_until(first_ms - 1), cron.next_after(-(10**30))) == (None, first_ms)
    assert (cron.last_until(10**30), cron.next_after(last_ms)) == (last_ms, None)
    assert cron.count_between(-(10**30), 10**30) == (last_ms - first_ms) // MINUTE_MS + 1
    assert cron.count_between(last_ms, first_ms) == 0


def test_every_minute_for_ten_years_loses_only_the_repeated_hours():
    cron = parse_expression("cron(* * * * ? *)", "Europe/Berlin")
    start_ms, end_ms = ms("2015-01-01"), ms("2025-01-01")
    assert cron.count_between(start_ms, end_ms) == (end_ms - start_ms) // MINUTE_MS - 10 * 60


def test_a_repeated_time_has_already_fired_while_clocks_approach_it_again():
    cron = parse_expression("cron(45 1 * * ? *)", "America/New_York")
    second_pass_ms = ms("2024-11-03T06:10")
    assert cron.last_until(second_pass_ms) == ms("2024-11-03T05:45")
    assert cron.next_after(second_pass_ms) == ms("2024-11-04T06:45")


CLOCK_CHANGES = [
    ("America/New_York", "2024-03-10T07:00"),
    ("America/New_York", "2024-11-03T06:00"),
    ("Australia/Lord_Howe", "2024-04-06T15:00"),  # Half an hour.
    ("Australia/Lord_Howe", "2024-10-05T15:30"),
    ("Europe/Dublin", "2024-03-31T01:00"),  # Winter is the shifted time; a month ends too.
    ("America/Sao_Paulo", "2018-02-18T02:00"),  # Back over midnight.
    ("Antarctica/Troll", "2024-10-27T01:00"),  # Two hours.
    ("Pacific/Apia", "2011-12-30T10:00"),  # A whole day skipped.
]


@cache
def first_readings(zone, change):
    """Each minute within two days of `change` that the clock had not shown before."""
    seen = {}
    for at_ms in range(ms(change) - 2 * DAY_MS, ms(change) + 2 * DAY_MS, MINUTE_MS):
        local = datetime.fromtimestamp(at_ms // 1000, ZoneInfo(zone))
        seen.setdefault(local.replace(tzinfo=None), at_ms)
    assert max(seen) - min(seen) != timedelta(days=4, minutes=-1), "the clocks did not change"
    return seen


def field_of(low, high):
    """A field's text, and its values found by counting round."""

    def spell(first, last, step):
        values = [first]
        while values[-1] != last:
            values.append(low if values[-1] == high else values[-1] + 1)
        return f"{first}-{last}/{step}", values[::step]

    value = st.integers(low, high)
    return st.just(("*", range(low, high + 1))) | st.builds(spell, value, value, st.integers(1, 7))


@pytest.mark.parametrize(("zone", "change"), CLOCK_CHANGES)
@settings(derandomize=True, deadline=None, max_examples=20)
@given(field_of(0, 59), field_of(0, 23), field_of(1, 7), st.integers(0, MINUTE_MS - 1))
def test_cron_agrees_with_a_search_minute_by_minute(zone, change, minute, hour, weekday, nudge_ms):
    cron = parse_expression(f"cron({minute[0]} {hour[0]} ? * {weekday[0]} *)", zone)
    fires = [
        at_ms
        for local, at_ms in first_readings(zone, change).items()
        if local.minute in minute[1]
        and local.hour in hour[1]
        and local.isoweekday() % 7 + 1 in weekday[1]
    ]
    start_ms, end_ms = ms(change) - 2 * DAY_MS - 1, ms(change) + 2 * DAY_MS - 1
    probes = [ms(change) + minutes * MINUTE_MS for minutes in range(-150, 151, 10)]
    for probe_ms in [start_ms, *probes, *(at_ms - nudge_ms for at_ms in probes), end_ms]:
        passed = bisect_right(fires, probe_ms)
        assert cron.count_between(start_ms, probe_ms) == passed
        assert cron.count_between(probe_ms, end_ms) == len(fires) - passed
        following, latest = cron.next_after(probe_ms), cron.last_until(probe_ms)
        assert following == fires[passed] if passed < len(fires) else following > end_ms
        assert latest == fires[passed - 1] if passed else latest <= start_ms
