"""Finding events and deliveries."""

import asyncio
import json
import random

import pytest

from eventd.api.rest.paging import cursor_at, page_of, place_of
from eventd.core.words import Words
from tests.api.support import FILE, HTTP, TOKENS, ask, listed, pages
from tests.support.daemon import event, routed_to

pytestmark = pytest.mark.both_stores


def configuration(webhook, **daemon):
    return f"""
        {"".join(f"daemon.{key} = {json.dumps(value)}" for key, value in daemon.items())}
        buses.side = {{}}
        targets.out = {{ type = "file", path = "out.jsonl" }}
        targets.held = {{ type = "file", path = "held.jsonl" }}
        targets.hook = {{ type = "http", url = "{webhook.url}" }}
        rules.out = {{ pattern.detail.to = ["out"], targets = ["out", "out"] }}
        rules.held = {{ pattern.detail.to = ["held"], targets = ["held"] }}
        rules.hook = {{ pattern.detail.to = ["hook"], targets = ["hook"] }}
        {TOKENS}
    """


def found(daemon, **filters):
    return [each["event"]["id"] for each in listed(daemon, "/api/events", **filters)]


def test_every_filter_agrees_with_a_plain_look_through_the_events(start, webhook):
    webhook.answer = lambda request: 400 if request.json["detail"]["n"] % 3 == 0 else 200
    daemon, chance = start(configuration(webhook), *HTTP, "--clock", "manual"), random.Random(1)
    daemon.control.call("target/pause", name="held")
    sent = []
    for hours_ago in (3, 2, 1):
        for count in (1, 1, 90, 1, 5):
            events = []
            for n in range(len(sent), len(sent) + count):
                detail = {"n": n, "to": chance.sample(["out", "held", "hook"], chance.randrange(3))}
                detail["note"] = chance.choice(["Café au lait", "tea", "x" * 5000])
                events.append(
                    event(detail, id=f"e{n}", bus=chance.choice(["default"] * 4 + ["side"]))
                )
            daemon.put(*events)
            sent += [(hours_ago, each) for each in events]
        daemon.advance("1h")

    def states(each):
        is_refused = each["detail"]["n"] % 3 == 0
        known = {
            "out": "delivered",
            "held": "pending",
            "hook": "dead" if is_refused else "delivered",
        }
        return {name: known[name] for name in each["detail"]["to"] if each["bus"] == "default"}

    before = daemon.status()
    for filters, holds in [
        ({}, lambda ago, x: True),
        ({"since": "2h"}, lambda ago, x: ago <= 2),
        ({"since": "150m", "until": "90m"}, lambda ago, x: ago == 2),
        ({"pattern": '{"detail":{"n":[{"numeric":["<",9]}]}}'}, lambda _, x: x["detail"]["n"] < 9),
        ({"text": "LAIT CAFÉ"}, lambda _, x: "Café" in x["detail"]["note"]),
        ({"text": "tea lait"}, lambda _, x: False),
        ({"bus": "side"}, lambda _, x: x["bus"] == "side"),
        ({"target": "out"}, lambda _, x: "out" in states(x)),
        ({"state": "dead"}, lambda _, x: "dead" in states(x).values()),
        ({"state": "pending"}, lambda _, x: "held" in states(x)),
        (
            {"state": "delivered", "target": "hook"},
            lambda _, x: states(x).get("hook") == "delivered",
        ),
        ({"state": "dead", "target": "out"}, lambda _, x: False),
    ]:
        wanted = [each["id"] for ago, each in reversed(sent) if holds(ago, each)]
        assert found(daemon, limit=chance.choice([13, 1000]), **filters) == wanted, filters
    for target, times in {"out": 2, "held": 1, "hook": 1}.items():  # A page may end between two.
        wanted = [(x["id"], states(x)[target]) for _, x in reversed(sent) if target in states(x)]
        deliveries = listed(daemon, f"/api/targets/{target}/deliveries", limit=7)
        assert [(x["id"], x["state"]) for x in deliveries] == [
            x for x in wanted for _ in range(times)
        ]
        assert {len(x["log"]) for x in deliveries} == {int(target != "held")}
    assert ask(daemon, "GET /api/history", since="2h").json == {"count": 2 * 98}
    assert daemon.status()["targets"] == before["targets"]


def test_a_dead_letter_is_found_with_its_log_once_history_has_gone(start, webhook):
    webhook.answer = lambda request: (404, {}, "gone") if request.json["id"] == "e7" else 200
    daemon = start(configuration(webhook, history="1h"), *HTTP, "--clock", "manual")
    daemon.put(*[event({"to": ["hook", "held"]}, id=f"e{n}") for n in range(20)])
    daemon.advance("2h")
    assert found(daemon) == found(daemon, state="dead") == ["e7"]
    logs = {x["target"]: x["log"] for x in daemon.trace("e7")["deliveries"]}
    assert [(x["status"], x["answer"]) for x in logs["hook"]] == [(404, "gone")]
    assert [x["outcome"] for x in logs["held"]] == ["delivered"]


def test_the_commands_print_what_put_can_read_back(start, cli, use, webhook):
    daemon = use(start(configuration(webhook)))
    ids = daemon.put(*[event({"to": ["out"], "text": f"\x1b[2J {n}"}) for n in range(3)])
    daemon.wait()
    shown = cli("search", "--since", "1h", "--limit", "2")
    assert [each in shown.out for each in ids] == [False, True, True]
    assert cli("search", "--text", "absent") == (0, "", "No event matches.\n")
    lines = cli("search", "--since", "1h", "--json")
    assert [list(each)[:3] for each in lines.json] == [["event", "bus", "accepted"]] * 3
    assert cli("put", stdin=lines.out).lines == ids[::-1]
    daemon.wait()
    table = cli("deliveries", "--target", "out", "--state", "delivered", "--limit", 3).lines
    assert [line.split()[1:4] for line in table[1:]] == [
        [ids[n], "delivered", "1"] for n in (0, 0, 1)
    ]
    assert "did you mean 'out'" in cli("deliveries", "--target", "ot", status=1).err
    assert "--state" in cli("search", "--state", "lost", status=2).err


@pytest.mark.parametrize("text", ["é", "ß", "😀", 'a"b', "a\\b", "a/b", "<b>", "\\u00e9", '\\"'])
def test_words_are_found_however_the_sender_escaped_them(text):
    plain = json.dumps({"note": f"x\n{text.upper()}"}, ensure_ascii=False)
    every_character = "".join(f"\\u{int.from_bytes(pair):04x}" for pair in _utf16_pairs(text))
    for body in (plain, json.dumps({"note": text}), f'{{"note":\t"{every_character}"}}'):
        assert Words(f"NOTE {text}").are_in(body.encode())
        assert not Words(f"{text}z").are_in(body.encode())


def _utf16_pairs(text):
    data = text.encode("utf-16-be")
    return [data[start : start + 2] for start in range(0, len(data), 2)]


def test_a_page_can_end_within_a_batch_that_has_many_deliveries(start):
    targets = {f"t{n}": FILE | {"path": f"t{n}"} for n in range(70)}
    daemon = start(routed_to(**targets) + TOKENS, *HTTP)
    daemon.control.call("target/pause", name="t0")
    ids = daemon.put(*[event() for _ in range(6)])
    daemon.wait()
    for filters in ({}, {"state": "pending"}, {"state": "delivered"}):
        page = ask(daemon, "GET /api/events", limit=1, **filters).json
        assert page["scanned"] == 1
        assert found(daemon, limit=4, **filters) == ids[::-1]


def test_a_search_goes_on_from_within_an_event(start):
    targets = {f"t{n}": FILE | {"path": f"t{n}"} for n in range(3)}
    daemon = start(routed_to(**targets) + TOKENS, *HTTP)
    daemon.control.call("target/pause", name="t1")
    ids = daemon.put(event(), event())
    daemon.wait()
    seq, _, began_ms = place_of(ask(daemon, "GET /api/events", limit=1).json["next"], list)
    for slot, wanted in {2: ids[::-1], 1: ids[:1]}.items():  # Slots below it are yet to be read.
        cursor = cursor_at((seq, slot, began_ms))
        page = ask(daemon, "GET /api/events", state="pending", cursor=cursor).json
        assert [each["event"]["id"] for each in page["items"]] == wanted


def test_deliveries_are_found_pending_on_every_shard(start, webhook):
    daemon = start(routed_to(hook=webhook.target(shards=4, order_by="$.id")) + TOKENS, *HTTP)
    daemon.control.call("target/pause", name="hook")
    ids = daemon.put(*[event() for _ in range(30)])
    assert found(daemon, state="pending", limit=7) == ids[::-1]
    assert found(daemon, state="delivered") == []


def test_time_ends_a_page_only_between_steps_of_reading(monkeypatch):
    async def walk():
        for place, item in enumerate(["a", "b", None, "c"]):
            yield place, item

    monkeypatch.setattr("eventd.api.rest.paging.PAGE_S", -1)
    page = asyncio.run(page_of(walk(), 100, in_steps=True))
    assert (len(page["items"]), page["next"]) == (2, cursor_at(2))


def test_a_duration_does_not_move_between_pages(start, webhook):
    webhook.answer = 404
    daemon = start(configuration(webhook), *HTTP, "--clock", "manual")
    daemon.put(*[event({"to": ["hook"]}) for _ in range(3)])
    daemon.advance("59m")
    paths = ("/api/events", "/api/targets/hook/deliveries", "/api/dead-letters")
    listings = [pages(daemon, path, since="1h", limit=1) for path in paths]
    firsts = list(map(next, listings))
    daemon.advance("2m")
    for first, rest in zip(firsts, listings, strict=True):
        assert len(first) + sum(map(len, rest)) == 3
