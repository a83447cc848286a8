"""Queues from Python."""

import asyncio
import threading

import pytest

from eventd import AsyncClient, Client
from eventd.client.clients import ApiError
from tests.api.support import SECRETS
from tests.queues.support import MIB


@pytest.fixture(params=["socket", "url"])
def place(request, daemon):
    if request.param == "socket":
        return {"socket_path": daemon.socket}
    return {"url": daemon.http_url, "token": SECRETS["admin"]}


@pytest.fixture
def client(daemon):
    with Client(daemon.socket) as client:
        yield client


def test_send_receive_nack_extend_and_ack(daemon, place):
    queue = daemon.queue()
    with Client(**place) as client:
        assert client.receive(queue.name) == []
        sent = client.send(queue.name, {"n": 2**70, "é": "\0"}, attributes={"a": "é"})
        (message,) = client.receive(queue.name, limit=10, wait=20)
        assert (message.id, message.json()) == (sent, {"n": 2**70, "é": "\0"})
        assert (message.attributes, message.receives) == ({"a": "é"}, 1)
        message.nack(delay=5)
        assert client.receive(queue.name) == []
        daemon.advance("5s")
        (message,) = client.receive(queue.name, visibility=1)
        message.extend(60)
        daemon.advance("59s")
        assert (message.receives, queue.counts()) == (2, (0, 1, 0))
        message.ack()
        assert queue.counts() == (0, 0, 0)


async def test_the_async_client_has_the_same(daemon, place):
    queue = daemon.fifo()
    async with AsyncClient(**place) as client:
        waiting = asyncio.ensure_future(client.receive(queue.name, wait=20))
        ids = await client.send_many(queue.name, ["a", "b", "a"], group="g")
        (message,) = await waiting
        assert (message.id, message.body, message.group) == (ids[2], "a", "g")
        await message.extend(60)
        await message.nack()
        messages = await client.receive(queue.name, limit=10)
        assert [each.id for each in messages] == ids[:2]
        await messages[0].ack()
        await client.ack(messages[1:])
    assert queue.counts() == (0, 0, 0)


async def test_long_polls_do_not_hold_up_an_async_clients_other_calls(daemon):
    queue = daemon.queue()
    async with AsyncClient(daemon.socket) as client:
        waiting = [asyncio.ensure_future(client.receive(queue.name, wait=20)) for _ in range(110)]
        await asyncio.sleep(0)  # They ask for their connections first.
        ids = await client.send_many(queue.name, map(str, range(110)))
        assert {x.id for found in await asyncio.gather(*waiting) for x in found} == set(ids)


def test_a_wait_is_on_top_of_the_clients_timeout(daemon):
    queue = daemon.queue()
    late = threading.Timer(0.2, queue.send, ["a"])
    with Client(daemon.socket, timeout=0.05) as client:
        late.start()
        assert [each.body for each in client.receive(queue.name, wait=20)] == ["a"]
    late.join()


def test_many_messages_go_in_order_and_are_settled_together(daemon, client):
    one, other = daemon.queue(), daemon.queue()
    ids = client.send_many(one.name, ({"n": n} for n in range(150)))
    ids += client.send_many(other.name, ["\n" * MIB, "é" * (MIB // 2), b"bytes"])
    messages = [x for queue in (one, one, other) for x in client.receive(queue.name, limit=100)]
    assert [each.id for each in messages] == ids
    assert [each.body for each in messages[-3:]] == ["\n" * MIB, "é" * (MIB // 2), "bytes"]
    client.ack(messages)
    assert one.counts() == other.counts() == (0, 0, 0)
    assert client.send_many(one.name, []) == []


@pytest.mark.parametrize("bad", ["", "\0", "\ud800", b"\xff", "\n" * 5 * MIB], ids=range(5))
def test_a_bad_body_does_not_stop_the_others(daemon, client, bad):
    queue = daemon.queue()
    with pytest.raises(ApiError, match=r"at index 1; 2 of 3 succeeded"):
        client.send_many(queue.name, ["a", bad, "b"])
    assert [each.body for each in client.receive(queue.name, limit=9)] == ["a", "b"]


def test_one_body_is_not_taken_for_many(client):
    for body in ("ab", b"ab", {"a": 1}):
        with pytest.raises(TypeError, match="use send"):
            client.send_many("work", body)


def test_a_consumer_that_was_too_slow_cannot_disturb_the_next(daemon, client):
    queue = daemon.fifo()
    client.send(queue.name, "a", group="g")
    (slow,) = client.receive(queue.name)
    daemon.advance("30s")
    client.receive(queue.name)
    for call in (slow.ack, slow.nack, lambda: slow.extend(1)):
        with pytest.raises(ApiError, match="ReceiptLapsed"):
            call()
    assert queue.counts() == (0, 1, 0)


def test_a_misspelt_queue_is_named_with_the_nearest(daemon, client):
    daemon.named("invoices").create()
    with pytest.raises(ApiError, match=r"NotFound: there is no queue 'invoice'.*invoices"):
        client.receive("invoice")
