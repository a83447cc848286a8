"""Whatever the headers and the body hold, the answer is a result or a named refusal."""

import json
import tomllib
from contextlib import suppress
from urllib.parse import parse_qs, quote, urlencode

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from multidict import CIMultiDict

from eventd.config.load import read_config
from eventd.config.values import Converter
from eventd.core import cloudevents
from eventd.core.envelope import EventReader, parse_body
from eventd.core.model import Event, Refused
from eventd.core.webhooks.forms import MAX_FIELDS, InvalidForm, parse_form
from eventd.core.webhooks.pace import Pace
from eventd.core.webhooks.reading import BadBody
from eventd.core.webhooks.verifying import NotVerified
from tests.webhooks import senders
from tests.webhooks.senders import FORM, JSON, source

quick = settings(
    derandomize=True, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
SIGNERS = {
    "github": senders.github,
    "stripe": senders.stripe,
    "slack": senders.slack,
    "shopify": senders.shopify,
    "gitlab": senders.gitlab_token,
    "standard-webhooks": senders.standard,
}
TABLES = "".join(source(name, name, tolerance="36500d") for name in SIGNERS)
TABLES += source("rows", split="$.a", detail_type="$.type", dedup_key="$.id")
TABLES += source("cloud", format="cloudevents", keep_headers=["ce-id"])
SOURCES = read_config(tomllib.loads(TABLES), Converter()).sources
EVENTS = EventReader("1", "here", lambda: "own")
CLOUD = {"specversion": "1.0", "id": "1", "source": "s", "type": "t"}


def joined(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=8).map("".join)


HEADER_TEXT = joined(
    *' ,=".%\\{}-', "v1", "v0=", "t=", "sha256=", "é", "\udcff", "٣", "9" * 30, "%ff"
)
BODY_TEXT = joined(
    *'{}[],:"&=+% \n\\', '"a":', '"id":', '"type":', "\\ud800", "\udcff", "1e999", "payload=", "%ff"
)


def verify(verifier, headers, body, now_ms=0):
    if claim := verifier.read(CIMultiDict(headers).get):
        verifier.check(claim, body, now_ms)


def events_of(name, headers, body):
    headers = CIMultiDict(headers)
    reading = SOURCES[name].reader.read(headers.get, headers.items, body, None)
    return [
        x for x in EVENTS.complete(reading.envelopes, "2027-01-01T00:00:00Z") if type(x) is Event
    ]


@settings(quick, max_examples=300)
@given(st.sampled_from(list(SIGNERS)), st.integers(0, 99), st.integers(0, 99), HEADER_TEXT)
def test_a_damaged_header_never_verifies_another_body(name, which, place, text):
    headers = SIGNERS[name](b"{}")
    verify(SOURCES[name].verifier, headers, b"{}")
    key = sorted(headers)[which % len(headers)]
    if name == "gitlab":  # It signs nothing, so the damage is to the token itself.
        headers, key = headers | {"X-Gitlab-Token": senders.SECRET[:-1] + "x"}, "X-Gitlab-Token"
    for value in (
        text,
        headers[key][:place] + text,
        headers[key][:place] + text + headers[key][place:],
    ):
        with pytest.raises(NotVerified):
            verify(SOURCES[name].verifier, headers | {key: value}, b"[]")


def test_any_of_several_signatures_will_do():
    stripe, standard = senders.stripe(b"{}"), senders.standard(b"{}")
    stripe["Stripe-Signature"] = "v0=00,v1=zz,v1=00, " + stripe["Stripe-Signature"]
    standard["webhook-signature"] = f"v1a,AA== v1,AA== {standard['webhook-signature']} v1,!"
    verify(SOURCES["stripe"].verifier, stripe, b"{}")
    verify(SOURCES["standard-webhooks"].verifier, standard, b"{}")


def test_the_tolerance_is_five_minutes_either_way():
    verifier = read_config(tomllib.loads(source("a", "slack")), Converter()).sources["a"].verifier
    headers = senders.slack(b"{}")
    signed_ms = int(headers["X-Slack-Request-Timestamp"]) * 1000
    for sign, words in ((1, "5m old"), (-1, "5m in the future")):
        verify(verifier, headers, b"{}", signed_ms + sign * 300_000)
        with pytest.raises(NotVerified, match=words):
            verify(verifier, headers, b"{}", signed_ms + sign * 300_001)


@quick
@given(st.lists(st.tuples(st.text(max_size=2), st.text(max_size=8)), max_size=5), BODY_TEXT)
def test_forms_read_as_the_standard_library_reads_them(pairs, odd):
    for text in (urlencode(pairs), odd.replace("\udcff", "é")):
        try:
            wanted = parse_qs(text, keep_blank_values=True, errors="strict")
        except UnicodeError:
            with pytest.raises(InvalidForm):
                parse_form(text.encode())
        else:
            assert parse_form(text.encode()) == {k: v if v[1:] else v[0] for k, v in wanted.items()}


def test_a_form_has_a_limit_on_its_fields():
    assert len(parse_form(b"&".join([b"a=1"] * MAX_FIELDS))["a"]) == MAX_FIELDS
    with pytest.raises(InvalidForm, match="1,000"):
        parse_form(b"a=1&" * MAX_FIELDS + b"a=1")


@settings(quick, max_examples=200)
@given(BODY_TEXT, st.sampled_from(["%s", '{"type":"%s"}', '{"a":[{"id":%s}]}', '{"a":[{%s}]}']))
def test_no_body_can_change_the_envelope_around_it(text, frame):
    body = (frame % text).encode(errors="surrogateescape")
    for name in ("slack", "stripe", "rows"):
        for headers in (JSON, FORM):
            with suppress(BadBody):
                for event in events_of(name, headers, body):
                    assert b"\n" not in event.body
                    fields = parse_body(event.body)
                    assert type(fields) is Refused or (fields["source"], len(fields)) == (name, 9)


@quick
@given(
    st.text(min_size=1), HEADER_TEXT, BODY_TEXT, st.sampled_from(["", "text/x", "a/json", "a/b"])
)
def test_a_cloudevents_headers_survive_the_way_in_and_out(text, odd, body, content_type):
    assert cloudevents.decode_header("ce-x", quote(text)) == text
    headers = {f"ce-{name}": value for name, value in CLOUD.items()}
    headers |= {"ce-subject": quote(text), "ce-odd": odd, "Content-Type": content_type}
    with suppress(BadBody):
        [first] = events_of("cloud", headers, body.encode(errors="surrogateescape"))
        if type(parse_body(first.body)) is not Refused:
            wanted = json.loads(cloudevents.as_structured(first.body))
            [again] = events_of("cloud", *cloudevents.as_binary(first.body))
            found = json.loads(cloudevents.as_structured(again.body))
            if not content_type:  # JSON that came with no type goes out with one.
                found.pop("datacontenttype", None)
            assert found == wanted


@pytest.mark.parametrize(
    "kept",
    [
        {"cloudevent": {"a\r\nb": "x", "data": "x", "datacontenttype": "a\r\nb", "source": "no"}},
        {"wrapped": "data_base64"},
        {"wrapped": "nothing"},
    ],
)
def test_a_publishers_own_webhook_key_cannot_spoil_a_cloudevent(kept):
    sent = {"source": "s", "detail-type": "t", "detail": {"data_base64": 7}, "webhook": kept}
    headers, data = cloudevents.as_binary(EVENTS.read(json.dumps(sent).encode(), "").body)
    assert headers == {f"ce-{k}": v for k, v in (CLOUD | {"id": "own"}).items()} | JSON
    assert json.loads(data) == sent["detail"]


@pytest.mark.parametrize("rate", [0.1, 1, 3, 1000])
def test_a_pace_allows_a_seconds_worth_at_once_and_then_its_rate(rate):
    pace, allowed = Pace(rate), 0
    while not pace.wait_s(50):
        pace.take(50)
        allowed += 1
    assert allowed == max(1, rate)
    assert pace.wait_s(50) == pytest.approx(1 / rate, rel=1e-3)
    assert not pace.wait_s(50 + 1 / rate)
