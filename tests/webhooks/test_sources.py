"""Each kind of sender, against one daemon. Its clock is manual, and a month ahead of theirs."""

import base64
import hmac
import json
import time
import tomllib
import uuid
from urllib.parse import urlencode

import pytest
from cloudevents.core.bindings import http as binding
from cloudevents.core.v1.event import CloudEvent

from eventd.config.load import read_config
from eventd.config.values import Converter
from eventd.core import cloudevents
from tests.support.daemon import Daemon, event, routed_to
from tests.webhooks import senders
from tests.webhooks.senders import FORM, JSON, LISTEN, SECRET, post, request, source

OLD_SECRET = "whsec_" + base64.b64encode(b"the secret before this one..").decode()
WRONG_SECRET = "whsec_" + base64.b64encode(b"a secret that was never right").decode()
PRESETS = ("github", "stripe", "slack", "shopify", "gitlab", "standard-webhooks")
CONFIG = "".join(
    [
        LISTEN,
        routed_to(out={"type": "file", "path": "out.jsonl"}),
        *(source(name, name, previous_secret=OLD_SECRET) for name in PRESETS),
        source("grafana", "hmac", header="X-Grafana-Alerting-Signature", time_header="X-Time"),
        source("legacy", "hmac", algorithm="sha1", encoding="base64", prefix="sha1="),
        source("bearer", "bearer"),
        source("keyed", "bearer", header="X-Key"),
        source("basic", "basic", username="prom"),
        source("open", keep_headers=["User-Agent", "X-Absent"], detail_type="$.status"),
        source("small", max_body="100B"),
        source("alerts", split="$.alerts", detail_type="element:$.status", dedup_key="header:Id"),
        source("rows", split="$", dedup_key="$.id", detail_type="Row"),
        source("knative", format="cloudevents"),
        source("mistyped", "github"),
    ]
)
SENDERS = [
    ("github", senders.github, "push"),
    ("stripe", senders.stripe, "outer"),
    ("slack", senders.slack, "inner"),
    ("shopify", senders.shopify, "orders/create"),
    ("gitlab", senders.gitlab_token, "Push Hook"),
    ("gitlab", senders.gitlab_signed, "Push Hook"),
    ("standard-webhooks", senders.standard, "outer"),
    ("standard-webhooks", senders.svix, "outer"),
]
BATCH = {"Content-Type": "Application/CloudEvents-Batch+JSON; charset=utf-8"}
STRUCTURED = {"Content-Type": cloudevents.STRUCTURED}


@pytest.fixture(scope="module")
def daemon():
    with Daemon(CONFIG, "--clock", "manual", store="sqlite") as running:
        running.advance("30d")
        yield running


@pytest.fixture
def new_lines(daemon):
    """What has been delivered since the test began."""

    def lines():
        daemon.wait()
        path = daemon.directory / "out.jsonl"
        return path.read_bytes().splitlines() if path.exists() else []

    before = len(lines())
    return lambda: lines()[before:]


@pytest.fixture
def delivered(new_lines):
    return lambda: list(map(json.loads, new_lines()))


def fresh():
    key = str(uuid.uuid4())
    body = {
        "id": key,
        "event_id": key,
        "type": "outer",
        "event": {"type": "inner"},
        "text": "naïve",
    }
    return json.dumps(body, ensure_ascii=False, indent=2).encode(), key


def cloud_event(**attributes):
    required = {"specversion": "1.0", "id": str(uuid.uuid4()), "source": "/shop", "type": "sold"}
    return required | attributes


@pytest.mark.parametrize(("name", "sign", "detail_type"), SENDERS)
def test_a_signed_request_is_one_event_however_often_it_comes(
    daemon, delivered, name, sign, detail_type
):
    body, key = fresh()
    for secret in (SECRET, SECRET, OLD_SECRET):
        assert post(daemon, name, body, sign(body, key, secret)).status == 200
    [found] = delivered()
    assert (found["source"], found["detail-type"]) == (name, detail_type)
    assert found["detail"] == json.loads(body)
    assert "webhook" not in found


@pytest.mark.parametrize(("name", "sign", "_"), SENDERS)
def test_forgeries_get_401_and_do_not_use_up_the_id(daemon, delivered, name, sign, _):
    body, key = fresh()
    assert post(daemon, name, body, sign(body, key, WRONG_SECRET)).status == 401
    assert post(daemon, name, b"not even JSON").status == 401
    if sign is not senders.gitlab_token:
        assert post(daemon, name, body + b" ", sign(body, key)).status == 401
    assert delivered() == []
    assert post(daemon, name, body, sign(body, key)).status == 200
    assert len(delivered()) == 1


@pytest.mark.parametrize(
    ("name", "sign", "future"),
    [
        ("stripe", senders.stripe, 200),
        ("slack", senders.slack, 401),
        ("standard-webhooks", senders.standard, 401),
    ],
)
def test_signed_times_are_held_to_real_time(daemon, name, sign, future):
    body, key = fresh()
    stale = post(daemon, name, body, sign(body, key, age_s=400))
    assert stale.status == 401
    assert stale.json["message"].startswith("the signature is right, but ")
    assert post(daemon, name, body, sign(body, key, age_s=-900)).status == future
    assert post(daemon, name, body, sign(body, key, age_s=100)).status == 200


def test_a_replay_cannot_choose_another_id(daemon, delivered):
    body, key = fresh()
    headers = senders.svix(body, key)
    post(daemon, "standard-webhooks", body, headers)
    assert post(daemon, "standard-webhooks", body, headers | {"webhook-id": "2"}).json["duplicate"]
    assert post(daemon, "standard-webhooks", body, headers | {"svix-id": "2"}).status == 401
    assert len(delivered()) == 1


def test_general_signatures_and_tokens(daemon):
    def sign(text, algorithm, secret):
        return hmac.digest(secret.encode(), text.encode(), algorithm)

    def all_with(secret):
        now, encode = int(time.time()), lambda data: base64.b64encode(data).decode()
        signature = sign(f"{now}:{{}}", "sha256", secret).hex().upper()
        headers = {
            "grafana": {"X-Grafana-Alerting-Signature": signature, "X-Time": str(now)},
            "legacy": {"X-Signature": "sha1=" + encode(sign("{}", "sha1", secret))},
            "bearer": {"Authorization": f"bearer {secret}"},
            "keyed": {"X-Key": secret},
            "basic": {"Authorization": "Basic " + encode(f"prom:{secret}".encode())},
        }
        return {post(daemon, name, {}, each).status for name, each in headers.items()}

    assert (all_with(SECRET), all_with(SECRET[:-1]), all_with("")) == ({200}, {401}, {401})
    assert post(daemon, "basic", {}).headers["WWW-Authenticate"].startswith("Basic")


def test_slacks_handshakes_are_answered_and_store_nothing(daemon, delivered):
    body = b'{"type": "url_verification", "challenge": "<b>3eZbrw"}'
    answer = post(daemon, "slack", body, senders.slack(body))
    assert (answer.status, answer.body) == (200, b"<b>3eZbrw")
    assert answer.headers.get_content_type() == "text/plain"
    assert post(daemon, "slack", body).status == 401
    probe = b"ssl_check=1&token=abc"
    for headers in (FORM, senders.slack(probe) | FORM):
        assert post(daemon, "slack", probe, headers)[:2] == (200, b"")
    assert post(daemon, "slack", b"ssl_check=1&text=abc", FORM).status == 401
    assert delivered() == []


def test_forms_become_objects(daemon, delivered):
    command = urlencode(
        [("command", "/ship"), ("text", "é + 1"), ("to", "a"), ("to", "b")]
    ).encode()
    assert post(daemon, "slack", command, senders.slack(command) | FORM)[:2] == (200, b"")
    wrapped = urlencode({"payload": '{"type": "block_actions"}'}).encode()
    post(daemon, "slack", wrapped, senders.slack(wrapped) | FORM)
    post(daemon, "github", wrapped, senders.github(wrapped, "form") | FORM)
    assert post(daemon, "open", b"@forgotten.json", FORM).status == 400
    post(daemon, "open", b'{"from": "curl"}', FORM)
    post(daemon, "open", b'\xef\xbb\xbf {"from": "Notepad"}', FORM)
    assert [(each["detail-type"], each["detail"]) for each in delivered()] == [
        ("Webhook", {"command": "/ship", "text": "é + 1", "to": ["a", "b"]}),
        ("block_actions", {"type": "block_actions"}),
        ("push", {"type": "block_actions"}),
        ("Webhook", {"from": "curl"}),
        ("Webhook", {"from": "Notepad"}),
    ]


def test_the_senders_numbers_keep_their_spelling(daemon, new_lines):
    detail = b'{"big": 123456789012345678901234567890, "price": 1.10}'
    post(daemon, "open", b"\xef\xbb\xbf" + detail + b"\r\n")
    post(daemon, "alerts", b'{"alerts": [%b]}' % detail)
    post(
        daemon, "knative", json.dumps(cloud_event(data=0)).encode()[:-2] + detail + b"}", STRUCTURED
    )
    assert [line.partition(b'"detail":')[2] for line in new_lines()] == [detail + b"}"] * 3


def test_chosen_headers_are_kept_beside_the_detail(daemon, delivered):
    headers = {"User-Agent": b"probe \xff", "Authorization": "Bearer private"}
    answer = post(daemon, "open", {"status": "firing"}, headers)
    [found] = delivered()
    assert answer.json == {"id": found["id"]}
    assert (found["detail-type"], found["detail"]) == ("firing", {"status": "firing"})
    assert found["webhook"] == {"headers": {"user-agent": "probe ?"}}


@pytest.mark.parametrize(
    ("name", "body", "status", "words"),
    [
        ("open", b"", 400, "the body is empty"),
        ("open", b"[{}]", 400, 'set split = "$"'),
        ("open", b'{},"source":"eventd"', 400, "JSON is malformed"),
        ("open", b'{"a": "\xff"}', 400, "not valid JSON"),
        ("open", b'{"\xff": 1}', 400, "not UTF-8"),
        ("open", b'{"a":' * 1500 + b"1" + b"}" * 1500, 400, "nested deeper"),
        ("open", {"status": "x" * 257}, 400, "limit of 256 characters"),
        ("small", {"a": "x" * 92}, 413, "limit of 100 bytes"),
        ("alerts", {}, 400, "no array at $.alerts"),
        ("alerts", {"alerts": [{}, 7, {}]}, 400, "element 1 of $.alerts"),
        ("alerts", b'{"alerts": [{}, {"a": 1e999}, {}]}', 400, "not valid JSON"),
        ("alerts", {"alerts": [{}] * 10_001}, 413, "limit of 10,000"),
        ("knative", {}, 400, "no ce-specversion header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_refused_whole_with_its_cause(daemon, delivered, name, body, status, words):
    answer = post(daemon, name, body)
    assert answer.status == status
    assert words in answer.json["message"]
    assert delivered() == []


def test_the_listener_serves_nothing_else(daemon):
    paths = ("/", "/in/", "/in/nobody", "/in/open/x", "/api/status", "/metrics", "/healthz")
    assert {request(daemon, x, method=m).status for x in paths for m in ("GET", "POST")} == {404}
    assert {request(daemon, "/in/open", method=m).status for m in ("GET", "OPTIONS")} == {404}
    assert request(daemon, "/in/open?from=ci", b"{}").status == 200


def test_a_split_body_has_one_id_or_one_for_each_element(daemon, delivered):
    body = {"status": "firing", "alerts": [{"status": "firing"}, {"status": "resolved"}]}
    first = post(daemon, "alerts", body, {"Id": "1"}).json["results"]
    body["alerts"].append({"status": "late"})
    assert all(x["duplicate"] for x in post(daemon, "alerts", body, {"Id": "1"}).json["results"])
    assert post(daemon, "alerts", {"alerts": []}).json == {"results": []}
    post(daemon, "rows", [{"id": 1}, {"id": 2}, {"id": 1}])
    post(daemon, "rows", [{"id": 2}, {"id": 3}, {"id": None}, {"id": None}])
    found = delivered()
    assert [{"id": each["id"]} for each in found[:2]] == first
    assert [each["detail-type"] for each in found[:3]] == ["firing", "resolved", "Row"]
    assert [each["detail"]["id"] for each in found[2:]] == [1, 2, 3, None, None]


def test_nobody_else_can_use_up_a_sources_id(daemon, delivered):
    body, key = fresh()
    stored = daemon_key("github", key)
    daemon.put(*(event(dedup_key=key) for key in (key, stored, stored[1:], f"github {key}")))
    post(daemon, "shopify", body, senders.shopify(body, key))
    assert "duplicate" not in post(daemon, "github", body, senders.github(body, key)).json
    assert daemon.send(event(dedup_key=stored))[0]["duplicate"]
    assert len(delivered()) == 6


def daemon_key(name, key):
    reader = read_config(tomllib.loads(CONFIG), Converter()).sources[name].reader
    return reader.read({"X-GitHub-Delivery": key}.get, list, b"{}", None).keys[0]


@pytest.mark.parametrize("encode", [binding.to_binary_event, binding.to_structured_event])
@pytest.mark.parametrize(
    ("content_type", "data", "detail"),
    [
        ("application/json", {"total": 4}, {"total": 4}),
        ("text/plain", "naïve", {"data": "naïve"}),
        ("image/png", b"\x89PNG", {"data_base64": "iVBORw=="}),
    ],
)
def test_a_cloudevent_goes_out_as_it_came_in(daemon, new_lines, encode, content_type, data, detail):
    attributes = cloud_event(datacontenttype=content_type, subject='€ "17" %', region="north")
    sent = CloudEvent(attributes | {"dataschema": "urn:sale"}, data)
    message = encode(sent)
    for _ in range(2):
        assert post(daemon, "knative", message.body, message.headers).status == 200
    [line] = new_lines()
    found = json.loads(line)
    assert (found["source"], found["detail-type"], found["detail"]) == ("/shop", "sold", detail)
    assert found["resources"] == ['€ "17" %']
    structured = {"content-type": cloudevents.STRUCTURED}, cloudevents.as_structured(line)
    for headers, body in (structured, cloudevents.as_binary(line)):
        again = binding.from_http_event(binding.HTTPMessage(headers, body))
        assert (again.get_attributes(), again.get_data()) == (sent.get_attributes(), data)


def test_a_batch_of_cloudevents_is_taken_whole(daemon, delivered):
    one, other = cloud_event(id="7", data=[1]), cloud_event(id="7", source="knative")
    bad = [cloud_event(source=name) for name in ("eventd", "aws.s3", "github", "")]
    bad += [cloud_event(specversion="0.3"), cloud_event(id=7), cloud_event(time="noon"), 7]
    bad += [cloud_event(Upper="x"), cloud_event(nested={}), cloud_event(data_base64="!")]
    bad += [cloud_event(type="x" * 257)]
    assert {post(daemon, "knative", [one, each], BATCH).status for each in bad} == {400}
    assert delivered() == []
    assert post(daemon, "knative", [], BATCH).status == 200
    assert post(daemon, "knative", [one, other, one], BATCH).status == 200
    assert post(daemon, "knative", other, STRUCTURED).json["duplicate"]
    first, second = delivered()
    assert (first["detail"], second["detail"]) == ({"data": [1]}, {})
    assert first["id"] != second["id"]


def test_the_cloudevents_handshake(daemon):
    headers = {"WebHook-Request-Origin": "grid.example.com"}
    answer = request(daemon, "/in/knative", headers=headers, method="OPTIONS")
    assert (answer.status, answer.headers["WebHook-Allowed-Origin"]) == (200, "grid.example.com")
    assert "POST" in answer.headers["Allow"]


def test_a_wrong_secret_is_plain_to_see(daemon):
    post(daemon, "mistyped", b"{}", senders.github(b"{}", secret=WRONG_SECRET) | JSON)
    reason = "401: the signature does not match the secret"
    facts = daemon.status()["sources"]["mistyped"]
    assert (facts["state"], facts["refused"], facts["last_refusal"]) == ("refusing", 1, reason)
    shown = daemon.cli("status", "--problems").stdout
    assert f"got {reason}; 1 refused, none accepted" in shown.partition("source mistyped: ")[2]
    for _ in range(2):
        post(daemon, "mistyped", b"{}", senders.github(b"{}"))
    facts = daemon.status()["sources"]["mistyped"]
    assert (facts["state"], facts["accepted"], facts["duplicates"]) == ("ok", 1, 1)
    routes = daemon.control.call("routes")
    assert {"name": "mistyped", "verify": "github", "bus": "default"} in routes["sources"]
    assert SECRET not in daemon.log_path.read_text() + json.dumps([routes, daemon.status()])
