import json

from hypothesis import given, settings
from hypothesis import strategies as st

from eventd.core.envelope import EventReader, parse_body, with_replay_name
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
