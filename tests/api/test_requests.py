"""Publishing, paging, errors and limits, over TCP."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from urllib.parse import quote

import pytest

from tests.api.support import FILE, HTTP, SECRETS, TOKENS, ask, connect, listed, pages
from tests.support.daemon import event, eventually, routed_to

CONFIG = routed_to(out=FILE) + TOKENS
LINES = {"Content-Type": "application/x-ndjson"}
LATER = {"expression": "at(2090-01-01T00:00:00)", "event": event()}
pytestmark = pytest.mark.both_stores


@pytest.fixture
def daemon(start):
    return start(CONFIG, *HTTP)


def publish(daemon, body, **options):
    answer = ask(daemon, "POST /api/events", body, token="shop", **options)
    assert answer.status == 200, answer.body
    return [each.get("error") or each["id"] for each in answer.json["results"]]


def test_one_event_an_array_or_lines_are_published_and_bad_ones_refused_alone(daemon):
    one = '\ufeff{\r\n"source":"a","id":"one",\r\n"detail-type":"b","detail":{"n": 1.10}\r\n}\r\n'
    assert publish(daemon, one.encode()) == ["one"]
    mixed = [event(id="two"), {"source": "a"}, 7, event(bus="no"), event({"x": "y" * 2**20})]
    refusals = ["InvalidEvent", "InvalidEvent", "UnknownBus", "EventTooLarge"]
    assert publish(daemon, mixed) == ["two", *refusals]
    lines = f"\n{json.dumps(event(id='three'))}\r\n\r\n{{oops\n{json.dumps(event(id='four'))}"
    assert publish(daemon, lines.encode(), headers=LINES) == ["three", "MalformedJson", "four"]
    assert publish(daemon, []) == []
    daemon.crash_and_restart().wait()
    assert list(dict.fromkeys(x["id"] for x in daemon.written())) == ["one", "two", "three", "four"]
    assert b'"n": 1.10' in ask(daemon, "GET /api/events/one").body


def test_over_tcp_the_sources_of_aws_and_of_eventd_are_kept(daemon):
    escaped = rb'{"source": "\u0065ventd", "detail-type": "b", "detail": {}}'
    entry = {"Source": "aws.ec2", "DetailType": "b", "Detail": "{}"}
    inside = event({"source": "eventd"}, id="inside")
    refused = "NotAuthorizedForSourceException"
    assert publish(daemon, escaped) == [refused]
    compact = json.dumps([entry, inside], separators=(",", ":")).encode()
    assert publish(daemon, compact) == [refused, "inside"]
    daemon.reload(f"daemon.allow_aws_sources = true\n{CONFIG}")
    assert publish(daemon, [event(source="aws.ec2", id="a"), event(source="eventd")]) == [
        "a",
        refused,
    ]


def test_over_tcp_a_schedule_keeps_to_the_same_sources(daemon):
    def calling(arn, **target):
        return {"expression": LATER["expression"], "aws": {"Target": {"Arn": arn, **target}}}

    bus = "arn:aws:events:us-east-1:000000000000:event-bus/default"
    entries = [{"Source": source, "DetailType": "b", "Detail": "{}"} for source in ("a", "eventd")]
    put_events = "arn:aws:scheduler:::aws-sdk:eventbridge:putEvents"
    own, aws = (LATER | {"event": event(source=source)} for source in ("eventd", "aws.ec2"))
    for schedule, words in [
        (own, "event: the source eventd is"),
        (aws | {"targets": ["out"]}, "event: Not authorized for the source"),
        (
            calling(bus, EventBridgeParameters={"Source": "eventd", "DetailType": "b"}),
            "aws.Target: the source eventd is",
        ),
        (calling(put_events, Input=json.dumps({"Entries": entries})), "aws.Target: the source"),
    ]:
        answer = ask(daemon, "PUT /api/schedules/default/a", schedule, token="operator")
        assert (answer.status, answer.json["message"][: len(words)]) == (400, words)
        many = [schedule | {"name": "a"}, LATER | {"name": "b"}]
        assert ask(daemon, "POST /api/schedules", many).json == {
            "saved": 1,
            "notes": [{"index": 0, "refused": answer.json["message"]}],
        }
    assert ask(daemon, "PATCH /api/schedules/default/b", {"event": own["event"]}).status == 400

    daemon.control.call("schedule/import", documents=[json.dumps(own | {"name": "local"})])
    assert ask(daemon, "PATCH /api/schedules/default/local", {"enabled": False}).status == 200
    assert ask(daemon, "PATCH /api/schedules/default/local", {"targets": ["out"]}).status == 400

    plain = {"expression": LATER["expression"], "targets": ["out"]}
    for schedule in (calling(bus), plain):
        shown = ask(daemon, "PUT /api/schedules/default/c", schedule).json
        assert shown["event"]["source"] == "aws.scheduler"
        assert ask(daemon, "POST /api/schedules", [shown]).json == {"saved": 1}
    assert ask(daemon, "PATCH /api/schedules/default/c", {"targets": []}).status == 400
    daemon.reload(f"daemon.allow_aws_sources = true\n{CONFIG}")
    assert [ask(daemon, "PUT /api/schedules/a/b", x).status for x in (aws, own)] == [200, 400]


def test_an_event_too_deep_to_decode_is_refused_alone(daemon):
    deep = '{"source": "a", "detail-type": "b", "detail": {"x": %s}}' % ("[" * 5000 + "]" * 5000)
    one, two = (json.dumps(event({"x": ['],"{\\', 1]}, id=name)) for name in ("one", "two"))
    assert publish(daemon, f" [{one} ,\n{deep},7,{two}]\n".encode()) == [
        *("one", "InvalidEvent", "InvalidEvent", "two")
    ]
    assert publish(daemon, deep.encode()) == ["InvalidEvent"]
    for broken in (f"[{deep},{one}", f"[{deep}]]", f"[{deep}}}", f'[{deep},"]'):
        assert ask(daemon, "POST /api/events", broken.encode()).status == 400
    assert ask(daemon, "POST /api/events", f"[{deep}{',7' * 10_000}]".encode()).status == 413


def test_of_callers_that_delete_a_schedule_at_once_only_one_has_done_it(daemon):
    ask(daemon, "POST /api/schedules", [LATER | {"name": name} for name in "abcdef"])
    with ThreadPoolExecutor(8) as threads:
        for name in "abc":
            routes = [f"DELETE /api/schedules/default/{name}"] * 8
            statuses = threads.map(lambda route: ask(daemon, route).status, routes)
            assert sorted(statuses) == [200] + [404] * 7
        done = list(threads.map(lambda _: ask(daemon, "POST /api/schedules/delete").json, range(8)))
    assert [sum(each[key] for each in done) for key in ("deleted", "from_file")] == [3, 0]


def test_ten_thousand_events_keep_their_order_and_one_more_is_refused(daemon):
    events = [event(id=str(n)) for n in range(10_001)]
    assert ask(daemon, "POST /api/events", events).status == 413
    assert len(publish(daemon, events[:-1])) == 10_000
    daemon.wait()
    assert [each["id"] for each in daemon.written()] == [str(n) for n in range(10_000)]


def test_a_full_store_answers_503_and_says_to_retry(start):
    daemon = start(f'daemon.max_storage = "1MB"\n{CONFIG}', *HTTP)
    daemon.control.call("target/pause", name="out")
    for _ in range(100):
        if (answer := ask(daemon, "POST /api/events", event({"x": "y" * 50_000}))).status != 200:
            break
    assert (answer.status, answer.headers["Retry-After"]) == (503, "1")
    assert answer.json["error"] == answer.json["results"][0]["error"] == "StorageFull"


def test_each_refusal_has_its_status_and_the_one_shape(daemon):
    ask(daemon, "POST /api/replays", {"since": "1h", "name": "once"})
    for status, error, words, route, body, query in [
        (404, "NotFound", "no route", "GET /api/nothing", None, {}),
        (404, "NotFound", "no route", "DELETE /api/schedules/default/", None, {}),
        (404, "NotFound", "did you mean 'out'", "GET /api/targets/outt", None, {}),
        (404, "NotFound", "no event has the id", "GET /api/events/a%2Fb%00", None, {}),
        (405, "MethodNotAllowed", "takes GET", "DELETE /api/status", None, {}),
        (409, "Conflict", "already", "POST /api/replays", {"since": "1h", "name": "once"}, {}),
        (400, "InvalidRequest", "since: 'x' is not", "GET /api/events", None, {"since": "x"}),
        (400, "InvalidRequest", "limit: expected", "GET /api/events", None, {"limit": 1001}),
        (400, "InvalidRequest", "cursor: it is not", "GET /api/events", None, {"cursor": "WzFd"}),
        (400, "InvalidRequest", "pattern: a", "GET /api/events", None, {"pattern": '{"a": 1}'}),
        (400, "InvalidRequest", "UTF-8", "GET /api/events/%ff", None, {}),
        (
            400,
            "InvalidRequest",
            "mean 'target'",
            "POST /api/dead-letters/purge",
            {"taget": "a"},
            {},
        ),
        (400, "InvalidRequest", "JSON body", "POST /api/dead-letters/purge", None, {"target": "a"}),
        (400, "InvalidRequest", "target: ", "POST /api/dead-letters/purge", {"target": ""}, {}),
        (400, "InvalidRequest", "in the query", "DELETE /api/schedules/a/b", {"dry_run": True}, {}),
        (400, "InvalidRequest", "expression: is req", "PUT /api/schedules/a/b", {}, {}),
        (400, "InvalidRequest", "disagree", "PUT /api/schedules/a/b", LATER | {"name": "c"}, {}),
        (400, "InvalidRequest", "too deeply", "POST /api/events", b"[" * 2_000_000, {}),
        (400, "MalformedJson", "truncated", "POST /api/events", b'{"source"', {}),
        (413, "TooLarge", "4,194,304", "POST /api/events", b" " * (4 * 2**20 + 1), {}),
    ]:
        answer = ask(daemon, route, body, **query)
        assert (answer.status, list(answer.json)) == (status, ["error", "message"]), answer
        assert answer.json["error"] == error, answer
        assert words in answer.json["message"], answer


def test_schedules_are_paged_in_both_orders_and_deleted_in_steps(daemon):
    keys = [(group, f"s{n}") for group in "abc" for n in range(7)]
    times = {key: f"at(2090-01-01T00:00:{59 - n:02})" for n, key in enumerate(keys)}
    many = [LATER | {"group": g, "name": n, "expression": times[g, n]} for g, n in keys]
    imported = ask(daemon, "POST /api/schedules", [*many, {"name": "bad"}]).json
    assert imported == {"saved": 21, "notes": [{"index": 21, "refused": "expression: is required"}]}

    def found(**query):
        return [(x["group"], x["name"]) for x in listed(daemon, "/api/schedules", limit=3, **query)]

    assert found() == keys
    assert found(group="b") == keys[7:14]
    assert found(due_before="2091-01-01T00:00:00Z") == keys[::-1]
    steps = daemon.control.steps("schedule/delete-matching", limit=5, group="b")
    assert [step["deleted"] for step in steps] == [5, 2]
    assert found() == keys[:7] + keys[14:]


def test_a_change_to_a_schedule_keeps_its_other_keys(daemon):
    path, route = f"/api/schedules/g/{quote('é.1')}", {"name": "out", "input_path": "$.detail"}
    whole = LATER | {"targets": [route], "window": "5m", "enabled": False}
    assert ask(daemon, f"PATCH {path}", {"enabled": True}).status == 404
    before = ask(daemon, f"PUT {path}", whole).json
    after = ask(daemon, f"PATCH {path}", {"expression": "rate(1 day)"}).json
    assert after == before | {"expression": "rate(1 day)"} == ask(daemon, f"GET {path}").json
    assert ask(daemon, f"PATCH {path}", {"enabled": True}).json["next"]
    assert ask(daemon, f"DELETE {path}").json["deleted"] == 1


def test_dead_letters_are_paged_filtered_by_pattern_and_moved_in_steps(start, webhook):
    webhook.answer = 400
    daemon = start(routed_to(hook=webhook.target(concurrency=1)) + TOKENS, *HTTP)
    ids = daemon.put(*[event({"odd": n % 2}) for n in range(200)])
    daemon.control.call("wait", drained=True)
    odd = {"detail": {"odd": [1]}}
    assert [x["id"] for x in listed(daemon, "/api/dead-letters", limit=7)] == ids
    found = listed(daemon, "/api/dead-letters", limit=7, pattern=json.dumps(odd))
    assert [x["id"] for x in found] == ids[1::2]
    # They die again, and are not met a second time.
    steps = daemon.control.steps("dlq/redrive", pattern=odd, limit=45)
    assert [step["count"] for step in steps] == [45, 45, 10]
    daemon.control.call("wait", drained=True)
    assert ask(daemon, "POST /api/dead-letters/purge", {"pattern": odd}).json["count"] == 100
    assert [x["id"] for x in daemon.dead_letters()] == ids[::2]


def test_a_page_of_large_events_ends_at_its_size(daemon):
    daemon.put(*[event({"x": "y" * 600_000}) for _ in range(5)])
    sizes = list(map(len, pages(daemon, "/api/events")))
    assert max(sizes) <= 2
    assert sum(sizes) == 5


def test_tails_are_limited_and_one_that_hangs_up_frees_its_place(daemon):
    def tail(stack):
        connection = stack.enter_context(closing(connect(daemon)))
        connection.request(
            "GET", "/api/tail", None, {"Authorization": f"Bearer {SECRETS['reader']}"}
        )
        return stack.enter_context(connection.getresponse()).status

    with ExitStack() as stack:
        assert [tail(stack) for _ in range(17)] == [200] * 16 + [429]
    with ExitStack() as stack:
        eventually(lambda: tail(stack) == 200)


def test_targets_are_filtered_in_status_listings_and_metrics(start):
    names = [f"shop-{n}" for n in range(5)] + ["other"]
    daemon = start(routed_to(**{n: FILE | {"path": n} for n in names}) + TOKENS, *HTTP)
    daemon.control.call("target/pause", name="shop-3")
    for query, wanted in [
        ({}, names),
        ({"target": "shop-*"}, names[:5]),
        ({"target": "other"}, ["other"]),
        ({"problems": "true"}, ["shop-3"]),
        ({"problems": "true", "target": "o*"}, []),
    ]:
        assert list(ask(daemon, "GET /api/status", **query).json["targets"]) == wanted
        assert [x["name"] for x in listed(daemon, "/api/targets", limit=2, **query)] == sorted(
            wanted
        )
        with daemon.connect(daemon.control.address.control_socket) as control:
            filters = "&".join(map("=".join, query.items()))
            control.sendall(f"GET /metrics?{filters} HTTP/1.0\r\n\r\n".encode())
            text = control.makefile().read()
        assert [n for n in names if f'eventd_backlog{{target="{n}"}}' in text] == wanted
        assert "eventd_accepted_total" in text


def test_an_empty_filter_does_not_delete_every_schedule(daemon):
    ask(daemon, "PUT /api/schedules/default/kept", LATER)
    for key in ("group", "prefix"):
        answer = ask(daemon, "POST /api/schedules/delete", {key: ""})
        assert (answer.status, answer.json["message"].split(":")[0]) == (400, key)
    assert ask(daemon, "GET /api/schedules/count").json == {"count": 1}
