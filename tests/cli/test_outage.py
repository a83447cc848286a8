"""An operator gets through an outage with nothing but the commands."""

import itertools
import json
import threading
import time
from collections import Counter

from eventd import Client
from tests.support.daemon import event, eventually, routed_to

KEYS = 5
RATE = 200


def test_a_webhook_goes_down_under_load_and_every_event_still_arrives(cli, use, start, webhook):
    def config(path):
        export = webhook.target(path, order_by="$.detail.key", backoff_first="20ms")
        audit = {"type": "file", "path": "out.jsonl"}
        return routed_to(export=export, chat=webhook.target("/chat"), audit=audit)

    def export():
        return cli("status", "--json").json[0]["targets"]["export"]

    def break_with(status):
        webhook.answer = lambda request: status if request.path == "/old" else 200

    daemon = use(start(config("/old")))
    sent, enough = [], threading.Event()

    def load():
        events = (event({"key": n % KEYS}, id=str(n)) for n in itertools.count())
        with Client(daemon.socket) as client:
            while not enough.wait(0.02):
                sent.extend(client.put_many(itertools.islice(events, 5)))

    sender = threading.Thread(target=load)
    sender.start()
    try:
        eventually(lambda: export()["delivered"] >= 20)
        break_with(404)  # A bad deploy refuses events, and then the host goes down.
        eventually(lambda: export()["dead"] >= 10)
        break_with(503)
        eventually(lambda: export()["state"] == "down" and export()["backlog"] >= RATE * 2)
    finally:
        enough.set()
        sender.join()

    assert "export: 503" in cli("status").out
    failed_id = next(r.json["id"] for r in webhook.requests if r.status == 503)
    trace = cli("trace", failed_id).out
    assert "all -> export: retrying" in trace
    assert "last error: 503" in trace

    cli("target", "pause", "export")
    sent += cli("put", stdin=json.dumps(event({"key": 0}, id=str(len(sent))))).lines
    daemon.config_path.write_text(config("/new"))
    cli("check", daemon.config_path)
    cli("reload")
    cli("wait")
    assert webhook.delivered("/new") == []

    dead = [x["id"] for x in cli("dlq", "list", "--target", "export", "--json").json]
    resumed_s = time.monotonic()
    cli("target", "resume", "export", "--rate", RATE)
    eventually(lambda: export()["backlog"] == 0)
    times_s = [request.at_s for request in webhook.requests if request.path == "/new"]
    assert times_s[-1] - resumed_s >= len(times_s) / RATE / 2
    cli("dlq", "redrive", "--target", "export", "--rate", 500)
    cli("wait")

    arrived = webhook.delivered("/old") + webhook.delivered("/new")
    for received in (arrived, webhook.delivered("/chat"), daemon.written()):
        assert Counter(x["id"] for x in received) == Counter(sent)
    # A dead letter gives up its place, so the redriven ones come last, in their own order.
    assert {x["id"] for x in arrived[-len(dead) :]} == set(dead)
    for part, key in itertools.product((arrived[: -len(dead)], arrived[-len(dead) :]), range(KEYS)):
        numbers = [int(x["id"]) for x in part if x["detail"]["key"] == key]
        assert numbers == sorted(numbers)
    assert "Nothing is wrong." in cli("status").lines
