import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventd.core.envelope import EventReader, event_time_ms, parse_body, with_replay_name
from eventd.core.model import Refused, event_id

READER = EventReader("123456789012", "us-east-1", lambda: "new")
NOW = "2027-01-05T09:05:00Z"
SAMPLES = [
    b'{"id":"a\\"b","source":"s","detail-type":"t","detail":{"a":[1.10,"\\u00e9"]},"resources":["r"],'
    b'"time":"2027-01-01T00:00:00Z","deliver-at":"2027-01-01T00:00:00Z","bus":"b","dedup-key":"k"}',
    b'{"Source":"s","DetailType":"t","Detail":"{\\"a\\":\\n1}","Time":1.5e9,"EventBusName":"b"}',
]
DAMAGE = [
    b"",
    b'"',
    b"\\",
    b"\\ud800",
    b"\xff",
    b"\r",
    b"1e999",
    b"9" * 400,
    b"null",
    b"[",
    b"}",
    b"-",
]


@settings(derandomize=True, max_examples=1500, deadline=None)
@given(
    st.sampled_from(SAMPLES),
    st.lists(
        st.tuples(st.integers(0, 190), st.integers(0, 8), st.sampled_from(DAMAGE)), max_size=2
    ),
)
def test_any_line_is_refused_in_words_or_becomes_one_line_of_json(line, edits):
    for start, length, replacement in edits:
        line = line[:start] + replacement + line[start + length :]
    event = READER.read(line, NOW)
    result = event if isinstance(event, Refused) else parse_body(event.body)
    if isinstance(result, Refused):
        assert result.error in ("MalformedJson", "InvalidEvent")
        assert result.message.encode()
    else:
        json.loads(line)  # Nothing that was not JSON has been mended into it.
        assert len(event.body.splitlines()) == 1
        assert event_id(event.body) == event.id == result["id"]


def test_a_key_given_twice_keeps_its_last_value():
    event = READER.read(
        b'{"source":"a","source":"b","detail-type":"t","detail":{"n":1,"n":2}}', NOW
    )
    fields = parse_body(event.body)
    assert (fields["source"], fields["detail"]) == ("b", {"n": 2})


def test_a_replay_name_goes_after_the_region_and_leaves_detail_alone():
    body = with_replay_name(READER.read(SAMPLES[0], NOW).body, "again")
    assert b'"region":"us-east-1","replay-name":"again","resources"' in body
    assert body.endswith(b'{"a":[1.10,"\\u00e9"]}}')


def time_delivered(key, time):
    forms = {"time": {"source": "s", "detail-type": "t", "detail": {}}}
    forms["Time"] = {"Source": "s", "DetailType": "t", "Detail": "{}"}
    event = READER.read(json.dumps(forms[key] | {key: time}).encode(), NOW)
    return event.message if isinstance(event, Refused) else json.loads(event.body)["time"]


@pytest.mark.parametrize(
    "time",
    [
        "2026-03-04T05:30:00Z",
        "2026-03-04T06:30:00.123456789+01:00",
        "2024-02-29T05:30:00-00:00",
        "1969-07-20T20:17:40Z",
        "0001-01-01T00:00:00+14:00",
    ],
)
def test_a_valid_time_is_untouched(time):
    assert time_delivered("time", time) == time


@pytest.mark.parametrize(
    ("time", "delivered"),
    [
        ("2026-03-04T05:30:00", "05:30:00"),
        ("2026-03-04 05:30:00Z", "05:30:00"),
        ("2026-03-04t05:30:00z", "05:30:00"),
        ("2026-03-04T06:30:00+0100", "05:30:00"),
        ("2026-03-03T23:30-06", "05:30:00"),
        ("2026-03-04T05:30:30+00:00:30", "05:30:00"),
        (" 20260304T053000Z ", "05:30:00"),
        ("2026-W10-3T05:30:00Z", "05:30:00"),
        ("2026-03-04 05:30:00,123456789", "05:30:00.123456789"),
        ("2026-03-04T05:30:00:250Z", "05:30:00.250"),
        ("2026-03-04 06:30:00 +0100", "05:30:00"),
        ("2026-03-04", "00:00:00"),
    ],
)
def test_another_spelling_becomes_rfc_3339_in_utc(time, delivered):
    assert time_delivered("time", time) == f"2026-03-04T{delivered}Z"
    assert time_delivered("Time", time) == f"2026-03-04T{delivered[:8]}Z"


@pytest.mark.parametrize("key", ["time", "Time"])
@pytest.mark.parametrize(
    "time",
    [
        *("", "03/04/2026", "2026-02-30T00:00:00Z", "1701011200123", "2026-03-04+01:00"),
        *("2026-03-04T05:30:00Z\0", "0001-01-01 00:00+01"),
        *("2026-03-04T05:30.5Z", "2026-03-04T05:30:00+00:99", "2026-03-04T05:30:00.1234567 PMZ"),
    ],
)
def test_what_is_no_time_is_refused(key, time):
    assert time_delivered(key, time).startswith(f"{key}: {time!r} is ")


@settings(derandomize=True, max_examples=2000, deadline=None)
@given(st.integers(0, 28), st.integers(0, 7), st.text("0469:-+., TZz\0\n\u0663", max_size=3))
def test_a_delivered_time_is_always_rfc_3339(start, length, replacement):
    time = "2026-03-04T05:30:00.250+01:00"
    found = time_delivered("time", time[:start] + replacement + time[start + length :])
    clock = r"([01]\d|2[0-3]):[0-5]\d"
    rfc_3339 = rf"\d{{4}}-\d\d-\d\dT{clock}:[0-5]\d(\.\d+)?(Z|[+-]{clock})"
    assert found.startswith("time: ") or re.fullmatch(rfc_3339, found, re.ASCII)


def test_a_stored_time_with_no_zone_is_utc_in_an_archive_and_a_replay():
    body = b'{"detail-type":"t","source":"s","time":"1970-01-01 00:00:05","detail":{}}'
    assert event_time_ms(body, default_ms=0) == 5000
    assert json.loads(with_replay_name(body, "r"))["time"] == "1970-01-01T00:00:05Z"
