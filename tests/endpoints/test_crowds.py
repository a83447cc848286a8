"""More endpoints than may have actors, and endpoints in a cluster."""

from collections import Counter

import pytest

from eventd import Client
from eventd.actors.delivery.residents import MAX_IDLE
from eventd.service.status import LISTED_ENDPOINTS
from tests.aws.support import Aws
from tests.endpoints.support import ALERTS, OPEN, is_signed
from tests.support.cluster import Nodes, written
from tests.support.daemon import event, eventually


@pytest.mark.sqlite_only("a thousand edits take long")
def test_those_whose_actors_made_way_still_retry_resume_and_go(start, webhook):
    daemon, total = start(OPEN, "--clock", "manual"), max(MAX_IDLE, LISTED_ENDPOINTS) + 20
    webhook.answer = 503
    for name in "retried", "paused", "deleted", "mended":
        daemon.add(name, webhook, backoff_first="1m")
        daemon.endpoints.pause(name) if name in ("paused", "deleted") else None
        daemon.emit(name)
    webhook.answer = 200
    for number in range(total):
        pattern = {"source": ["all", f"half-{number % 2}"]}
        daemon.endpoints.put(f"crowd-{number}", f"{webhook.url}/{number}", pattern)
    for source in "all", "half-0", "half-1":  # The halves are few enough to stay, and push out.
        daemon.emit(source)
    reached = Counter(each.path for each in webhook.requests if each.status == 200)
    assert list(reached.values()) == [2] * total
    status = daemon.status()
    assert status["endpoints"] == total + 4
    assert set(status["targets"]) == {"retried", "paused", "deleted", "mended"}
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
