"""More endpoints than may have actors, and endpoints in a cluster."""

import asyncio
from collections import Counter
from unittest.mock import Mock

import pytest

from eventd import Client
from eventd.actors.delivery.residents import MAX_BEHIND, MAX_IDLE, MAX_STARTING, Residents
from eventd.core.batch import Batch
from eventd.core.model import Route
from eventd.service.status import LISTED_ENDPOINTS
from eventd.store.batches import BatchCache
from tests.aws.support import Aws
from tests.endpoints.support import ALERTS, OPEN, is_signed
from tests.support.cluster import Nodes, get, written
from tests.support.daemon import event, eventually
from tests.support.endpoints import restart_with_endpoints


@pytest.mark.slow
@pytest.mark.sqlite_only("the crowd is written straight into the store")
def test_those_whose_actors_made_way_still_retry_resume_and_go(start, webhook):
    daemon, total = start(OPEN, "--clock", "manual"), max(MAX_IDLE, LISTED_ENDPOINTS) + 20
    patterns = [{"source": ["all", f"half-{number % 2}"]} for number in range(total)]
    crowd = [(f"crowd-{n}", f"{webhook.url}/{n}", each) for n, each in enumerate(patterns)]
    restart_with_endpoints(daemon, crowd)
    webhook.answer = 503
    for name in "retried", "paused", "deleted", "mended":
        daemon.add(name, webhook, backoff_first="1m")
        daemon.endpoints.pause(name) if name in ("paused", "deleted") else None
        daemon.emit(name)
    webhook.answer = 200
    for source in "all", "half-0", "half-1":  # The halves are few enough to stay, and push out.
        daemon.emit(source)
    reached = Counter(each.path for each in webhook.requests if each.status == 200)
    assert list(reached.values()) == [2] * total
    status = daemon.status()
    assert status["endpoints"] == total + 4
    assert set(status["targets"]) == {"retried", "paused", "deleted", "mended"}
    assert status["targets"]["paused"]["oldest_age_s"] == 0
    assert get(daemon, "/metrics?target=crowd-1?")[1].count("eventd_backlog{") == 10
    overview = daemon.control.call("overview")
    assert (overview["targets"], overview["delivered"]) == (total + 4, 2 * total)

    daemon.endpoints.resume("paused")
    assert daemon.endpoints.delete("deleted")
    daemon.add("mended", webhook)
    daemon.wait()
    names = ["/paused", "/mended", "/retried", "/deleted"]
    assert [len(webhook.delivered(each)) for each in names] == [1, 1, 0, 0]
    daemon.advance("1m")
    assert [len(webhook.delivered(each)) for each in names] == [1, 1, 1, 0]


def test_one_customers_event_does_not_wait_for_a_crowd():
    residents, crowd = Residents(Mock()), [f"crowd-{n}" for n in range(2 * MAX_IDLE)]
    for name in crowd:
        residents.line_up(name, among=len(crowd))
    for name in "acme", crowd[-1]:
        residents.line_up(name)

    called = [(each.name, each.is_of_crowd) for each in iter(residents.next_in_line, None)]
    assert called[:3] == [("acme", False), (crowd[0], True), (crowd[-1], False)]
    assert sorted(name for name, _ in called) == sorted(["acme", *crowd])


def test_actors_start_no_faster_than_they_get_turns(monkeypatch):
    monkeypatch.setattr("eventd.actors.delivery.residents.STARTING_S", 0)

    async def run():
        residents = Residents(Mock())
        for number in range(MAX_STARTING):
            residents.note_started(str(number), is_of_crowd=True)
        residents.line_up("acme")
        await asyncio.sleep(0.001)
        assert residents.next_in_line() is None
        residents.note_first_turn("0")
        await asyncio.sleep(0.001)
        assert residents.next_in_line().name == "acme"

    asyncio.run(run())


def test_a_crowd_waits_while_its_actors_wait_for_turns():
    async def run():
        residents = Residents(Mock())
        for name in map(str, range(MAX_BEHIND)):
            residents.note_started(name, is_of_crowd=True)
            residents.note_idle(name, Mock())
        residents.line_up("last", among=2 * MAX_IDLE)
        assert residents.next_in_line(awaiting_turns=MAX_BEHIND) is None
        assert residents.next_in_line(awaiting_turns=0).name == "last"

    asyncio.run(run())


def test_new_events_do_not_push_one_to_every_endpoint_out_of_the_cache():
    def batch(seq, routes):
        return Batch(0, [b"{}"], [""], b"\0", [Route(target="a")] * routes, [[0]] * routes, 2, seq)

    async def load(seq, _):
        return [batch(seq, 50_000)]

    cache = BatchCache(load, pytest.fail)
    asyncio.run(cache.deliveries(1, [0]))
    cache.add_new(batch(2, 1))
    assert (1 in cache, 2 in cache) == (True, True)


def test_every_node_has_them_and_a_disabling_survives_a_takeover(webhook):
    webhook.answer = lambda request: 410 if request.path.startswith("/gone") else 200
    names = [f"{kind}-{n}" for kind in ("gone", "well") for n in range(4)]
    with Nodes() as nodes:
        first, second = nodes.start(OPEN + ALERTS, OPEN + ALERTS)
        with Client(first.socket) as one, Client(second.socket) as other:
            for name in names:
                one.endpoints.put(name, f"{webhook.url}/{name}", {"source": ["shop"]})
            secret = other.endpoints.rotate("well-0", "0s")["secret"]
            one.endpoints.put("doomed", f"{webhook.url}/gone", {"source": ["shop"]})
            second.put(event(source="shop"))
            second.wait()
            assert other.endpoints.delete("doomed")
            assert [is_signed(x, secret) for x in webhook.requests if x.path == "/well-0"] == [True]

            assert first.stop() == 0
            second.put(event(source="shop"))
            eventually(lambda: len(webhook.delivered()) == 8)
            second.wait()
            found = [(each["state"], each["backlog"]) for each in other.endpoints.list()]
            assert found == [("disabled", 2)] * 4 + [("ok", 0)] * 4
        alerted = [each["detail"]["target"] for each in written([second, first], "alerts.jsonl")]
        assert sorted(alerted) == ["doomed", *names[:4]]
        assert len(webhook.requests) == 13


def test_the_aws_api_neither_sees_nor_changes_them(webhook, store):
    with Aws(OPEN, store=store) as daemon, Client(daemon.socket) as client:
        events, on_bus = daemon.events, {"EventBusName": "shop"}
        events.create_event_bus(Name="shop")
        client.endpoints.put("acme", webhook.url, {"source": ["shop"]}, bus="shop")
        assert events.list_rules(**on_bus)["Rules"] == []
        events.put_rule(Name="acme", EventPattern='{"source": ["other"]}', **on_bus)
        events.delete_rule(Name="acme", **on_bus)
        with pytest.raises(events.exceptions.ClientError, match="still has the endpoint acme"):
            events.delete_event_bus(Name="shop")
        daemon.put(event(source="shop", bus="shop"))
        daemon.wait()
        assert len(webhook.delivered()) == 1
