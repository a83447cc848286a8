import random
from datetime import datetime

import pytest

from eventd.core.expression import At, Cron, Dialect, ExpressionError, Rate, parse_expression
from tests.support.shared import cases


def ms(text):
    return int(datetime.fromisoformat(text).timestamp()) * 1000


def refusal(*arguments):
    with pytest.raises(ExpressionError) as caught:
        parse_expression(*arguments)
    return str(caught.value)


def accepts(text, dialect):
    try:
        parse_expression(text, dialect=dialect)
    except ExpressionError:
        return False
    return True


@pytest.mark.parametrize(
    ("rate", "period_s"),
    [("1 second", 1), ("90 minutes", 5400), ("2 hours", 7200), ("1 day", 86_400)],
)
def test_a_rate_gives_its_period(rate, period_s):
    assert parse_expression(f"rate({rate})") == Rate(period_s * 1000)


@pytest.mark.parametrize(
    ("text", "dialects"),
    [
        ("rate(1 hour)", "eventd scheduler rule"),
        ("rate(5 seconds)", "eventd"),
        ("rate(1 hours)", "eventd scheduler"),
        ("rate(2 hour)", "eventd scheduler"),
        ("cron(0  9 * * ? *)", "eventd scheduler"),
        ("at(2030-01-01T00:00:00)", "eventd scheduler"),
    ],
)
def test_each_dialect_takes_its_own_syntax(text, dialects):
    assert [dialect for dialect in Dialect if accepts(text, dialect)] == dialects.split()


@pytest.mark.parametrize("dialect", Dialect)
@pytest.mark.parametrize(
    ("odd", "usual"),
    [
        ("0/10, 7-17, ?, *, MON-FRI, *", "0/10 7-17 ? * MON-FRI *"),
        ("0,30, 9, L, 1,7, ?, 2031,", "0,30 9 L 1,7 ? 2031"),
        ("15 ? * * * *", "15 * * * ? *"),
        ("15 ? * * ? *", "15 * * * ? *"),
        ("15 ? ? * * *", "15 * * * ? *"),
        ("15 ? 3 * * *", "15 * 3 * ? *"),
        ("15 ? * * SAT *", "15 * ? * SAT *"),
    ],
)
def test_undocumented_spellings_fire_with_their_usual_ones(odd, usual, dialect):
    crons = [parse_expression(f"cron({fields})", dialect=dialect) for fields in (odd, usual)]
    at_ms = ms("2031-01-01T00:00:00Z")
    for _ in range(200):
        (next_ms,) = {cron.next_after(at_ms) for cron in crons}
        at_ms = next_ms or at_ms
    assert bool(crons[0].warning) == odd.startswith("15 ?")


def test_a_rule_runs_only_in_utc():
    assert "runs in UTC" in refusal("cron(0 9 * * ? *)", "Asia/Tokyo", Dialect.RULE)


@pytest.mark.parametrize(
    ("local", "zone", "utc"),
    [
        ("2024-03-31T01:59:59", "Europe/Berlin", "2024-03-31T00:59:59Z"),
        ("2024-03-31T03:00:00", "Europe/Berlin", "2024-03-31T01:00:00Z"),
        ("2024-10-27T02:30:00", "Europe/Berlin", "2024-10-27T00:30:00Z"),
        ("2024-10-27T03:00:00", "Europe/Berlin", "2024-10-27T02:00:00Z"),
        ("9999-12-31T23:59:59", "UTC", "9999-12-31T23:59:59Z"),
    ],
)
def test_a_one_time_schedule_fires_when_clocks_first_show_it(local, zone, utc):
    assert parse_expression(f"at({local})", zone) == At(ms(utc), None)


@pytest.mark.parametrize(
    ("local", "zone", "gap_end"),
    [
        ("2024-03-31T02:00:00", "Europe/Berlin", "2024-03-31T03:00:00+02:00"),
        ("2024-10-06T02:29:59", "Australia/Lord_Howe", "2024-10-06T02:30:00+11:00"),
        ("2011-12-30T12:00:00", "Pacific/Apia", "2011-12-31T00:00:00+14:00"),
    ],
)
def test_a_one_time_schedule_in_the_gap_warns_and_fires_as_it_ends(local, zone, gap_end):
    at = parse_expression(f"at({local})", zone)
    assert at.at_ms == ms(gap_end)
    assert at.warning.startswith(f"{local} does not exist in {zone}")
    assert at.warning.endswith(f"fires at {gap_end[:19]} instead")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cron(60 9 * * ? *)", "minute: '60' is not 0 to 59"),
        ("cron(*/0 9 * * ? *)", "minute: the step in '*/0' is not 1 to 60"),
        ("cron(*/90 * * * ? *)", "use rate()"),
        ("cron(1,,2 9 * * ? *)", "minute: cannot read ''"),
        ("cron(? 9 * * ? *)", "minute: cannot read '?'"),
        ("cron(0 ? 1 * MON *)", "one of the two day fields must be ?"),
        ("cron(0,, 9 * * ? *)", "minute: cannot read ''"),
        ("cron(0 9 0 * ? *)", "day-of-month: '0' is not 1 to 31"),
        ("cron(0 9 L-31 * ? *)", "day-of-month: 'L-31' is before"),
        ("cron(0 9 ? * ? *)", "day-of-month: only one of the two day fields may be ?"),
        ("cron(0 9 * * MON *)", "day-of-month: one of the two day fields must be ?"),
        ("cron(0 9 1 * * *)", "day-of-week: one of the two day fields must be ?"),
        ("cron(0 9 1 JUNE ? *)", "month: 'JUNE' is not 1 to 12 or JAN to DEC"),
        ("cron(0 9 ? * 0 *)", "day-of-week: '0' is not 1 to 7 or SUN to SAT"),
        ("cron(0 9 ? * 2#6 *)", "day-of-week: the week after #"),
        ("cron(0 9 ? * 2#1,3#1 *)", "day-of-week: a term with # must stand alone"),
        ("cron(0 9 * * ? 2200)", "year: '2200' is not 1970 to 2199"),
        ("cron(0 9 * * ? 2040-2030)", "year: '2040-2030' runs backwards; write 2030-2040"),
        ("cron(0 0 9 * * ? *)", "needs six fields"),
        ("0 9 * * ? *", "write cron(0 9 * * ? *)"),
        (" Rate (1 day)", "write rate(1 day)"),
        ("daily", "write one like cron("),
        ("rate(1.5 hours)", "the value '1.5' is not a whole number above 0"),
        ("rate(2 weeks)", "'weeks' is not one of seconds, minutes, hours, days"),
        ("rate(365001 days)", "limit of 365,000 days"),
        ("rate(٣ days)", r"character 6 of the expression is '\u0663'"),
        ("at(2030-01-01T09:00:00Z)", "set the timezone in place of Z"),
        ("at(2030-02-30T09:00:00)", "2030-02-30T09:00:00 does not exist"),
        ("at(0001-01-01T00:00:00)", "before 1970"),
        pytest.param("rate(" + "9" * 10**6 + " days)", "the limit is 256", id="huge"),
    ],
)
def test_an_error_names_the_field_and_the_fix(text, message):
    assert message in refusal(text)


@pytest.mark.parametrize("form", ["%s", "cron(%s)"])
@pytest.mark.parametrize(
    ("unix", "advice"),
    [
        ("*/5 * * * *", "write cron(*/5 * * * ? *)"),
        ("0 9 1 jan *", "write cron(0 9 1 JAN ? *)"),
        ("0 9 * * 1-5", "write cron(0 9 ? * MON-FRI *)"),
        ("0 9 * * 0,6", "write cron(0 9 ? * SUN,SAT *)"),
        ("0 9 * * 5-7", "write cron(0 9 ? * FRI-SUN *)"),
        ("0 9 * * 0-7", "write cron(0 9 ? * SUN-SAT *)"),
        ("0 9 * * */2", "write cron(0 9 ? * SUN,TUE,THU,SAT *)"),
        ("0 9 * * 1#2", "write cron(0 9 ? * MON#2 *)"),
        ("0 9 ? * 2", "write cron(0 9 ? * 2 *)"),
        ("0 9 13 * 5", "two schedules: cron(0 9 13 * ? *) and cron(0 9 ? * FRI *)"),
        ("0 9 */2 * 5", "write one like"),
        ("0 25 * * *", "write one like"),
    ],
)
def test_a_unix_cron_gets_its_aws_spelling(form, unix, advice):
    assert advice in refusal(form % unix)


@pytest.mark.parametrize(
    ("zone", "advice"),
    [
        ("Europe/Berln", "did you mean Europe/Berlin?"),
        ("new york", "did you mean America/New_York?"),
        ("utc", "did you mean UTC?"),
        *[
            (odd, "like Europe/Paris")
            for odd in ["", "GMT+9", "localtime", "zone.tab", "../nowhere", "a\0b", "\ud800"]
        ],
        pytest.param("x" * 10**6, "like Europe/Paris", id="huge"),
    ],
)
def test_an_unknown_zone_gets_a_close_match(zone, advice):
    message = refusal("rate(1 day)", zone)
    assert message.startswith("timezone: ")
    assert advice in message
    assert len(message.encode()) < 200


def test_any_text_is_an_expression_or_an_expression_error():
    chance = random.Random(3)
    seeds = ["cron(0/5 8-17 ? * 2#1 *)", "cron(1,2 * L-3W 1-6 ? 2030)", "cron(0 9 1 * 1-5)"]
    seeds += [
        "0 9 * * 5L",
        "rate(15 minutes)",
        "at(2030-03-10T02:30:00)",
        "at(9999-12-31T23:59:59)",
    ]
    parts = [*"0123456789*?/-,#LW ()_\n\0\ud800٣²ſ", "", "", "SUN", "9" * 200, "9" * 5000]
    accepted = 0
    for _ in range(10_000):
        text = chance.choice(seeds)
        for _ in range(chance.randint(1, 2)):
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(parts) + text[at + chance.randrange(2) :]
        try:
            expression = parse_expression(text, "America/New_York")
        except ExpressionError as error:
            message = str(error)
        else:
            accepted += 1
            message = ""
            if isinstance(expression, Cron) and (due_ms := expression.next_after(0)):
                assert expression.last_until(due_ms) == due_ms
                assert expression.count_between(0, due_ms) == 1
        assert len(message.encode()) < 1000
    assert accepted > 200


@pytest.mark.parametrize(
    ("file_name", "wanted"), [("schedules-aws.jsonl", {}), ("reports.jsonl", {"kind": "schedule"})]
)
def test_conformance_cases_give_the_same_outcome(file_name, wanted):
    for case in cases(file_name, **wanted):
        dialect = {"events": Dialect.RULE, "scheduler": Dialect.SCHEDULER}[case["api"]]
        if "valid" in case:
            assert accepts(case["expression"], dialect) == case["valid"], case["name"]
            continue
        expression = parse_expression(case["expression"], case["timezone"], dialect)
        expected = [ms(text) for text in case["next"]]
        if isinstance(expression, At):
            assert [expression.at_ms] == expected, case["name"]
            continue
        found = [expression.next_after(at_ms) for at_ms in [ms(case["after"]), *expected]]
        assert found[:-1] == expected, case["name"]
        if file_name == "schedules-aws.jsonl" and len(expected) < 3:
            assert found[-1] is None, case["name"]
