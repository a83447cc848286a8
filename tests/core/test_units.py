import pytest

from eventd.core import units
from eventd.core.terminal import escape_controls, escape_json_controls


@pytest.mark.parametrize(
    ("text", "ms", "shown"),
    [
        ("50ms", 50, "50ms"),
        ("1.5s", 1500, "1s500ms"),
        ("1h 30m", 5_400_000, "1h30m"),
        ("0", 0, "0s"),
    ],
)
def test_durations(text, ms, shown):
    assert (units.parse_duration_ms(text), units.format_duration(ms)) == (ms, shown)


def test_sizes():
    assert [units.parse_size(x) for x in ("1GiB", "1.5 kb", "12B")] == [2**30, 1500, 12]


@pytest.mark.parametrize(
    "text",
    [
        "2027-01-05T09:05:00Z",
        "2027-01-05 18:05+09:00",
        "2027-01-05t09:05:00.000z",
        "20270105T0905Z",
    ],
)
def test_spellings_of_one_time(text):
    assert units.format_time(units.parse_time_ms(text)) == "2027-01-05T09:05:00Z"


@pytest.mark.parametrize(
    ("parse", "text", "words"),
    [
        (units.parse_duration_ms, "5", 'write "50ms"'),
        (units.parse_duration_ms, "-5s", "not a duration"),
        (units.parse_duration_ms, "99999w", "100 years"),
        (units.parse_size, "1 gig", "not a size"),
        (units.parse_time_ms, "01/02/2027", "write it as 2027-01-05T09:05:00Z"),
        (units.parse_time_ms, "2027-01-05", "write 2027-01-05T00:00:00Z"),
        (units.parse_time_ms, "0001-01-01T00:00:00+09:00", "outside the years"),
    ],
)
def test_a_refusal_shows_the_fix(parse, text, words):
    with pytest.raises(ValueError, match=words):
        parse(text)


def test_control_characters_are_spelt_out():
    assert escape_controls("é\x1b[2J\n\x9b\u202e") == r"é\x1b[2J\n\x9b\u202e"
    assert escape_json_controls('"é\x9b"') == r'"é\u009b"'
