"""A node that is behind with the catalog does no harm by the settings that it still has."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit

from eventd import Client
from eventd.client.control import CommandFailed
from eventd.config.catalog import Catalog
from eventd.runtime.idle import IdleTracker
from eventd.runtime.mailbox import Mailbox
from eventd.service.resources import limits_of
from eventd.store.catalog import Edit
from eventd.store.cluster import Offer
from eventd.store.notices import Rebalanced
from eventd.store.postgres.store import PostgresStore
from tests.support.daemon import eventually
from tests.support.postgres import shared_server
from tests.support.proxy import Proxy


def test_a_node_that_rejoins_neither_leads_nor_consumes_until_it_has_caught_up(nodes, tmp_path):
    """Or it would expire messages and archives by a retention that has since been raised."""

    async def rejoin(store):
        cluster, inbox = store.cluster, Mailbox(1, IdleTracker())
        await store.flush()
        await cluster.make_offer(Offer())
        cluster.note_applied(0)
        missed, first_id = await store.change_catalog(Edit(), 0), cluster.node_id
        assert cluster.is_leader
        with store.watch(inbox, Rebalanced):
            proxy.reset()
            while cluster.node_id in (None, first_id):
                await inbox.receive()
        await cluster.read_nodes()
        looking = asyncio.create_task(store.queues.next_visible_ms("work"))
        await store.usage()  # Several reads, each as long as the look's.
        assert (len(cluster.nodes), cluster.is_leader, looking.done()) == (1, False, False)

        with store.watch(inbox := Mailbox(1, IdleTracker()), Rebalanced):
            cluster.note_applied(missed)
            assert (cluster.is_leader, len(inbox), await looking) == (True, 1, None)

    async def run():
        url = shared_server().url(nodes.url, proxy.port)
        store = PostgresStore(url, tmp_path, limits_of(Catalog()))
        running = asyncio.create_task(store.run())
        try:
            await asyncio.wait_for(rejoin(store), 60)
        finally:
            running.cancel()
            await asyncio.wait([running])

    with Proxy(urlsplit(nodes.url).port) as proxy:
        asyncio.run(run())


def test_a_redrive_finds_a_destination_that_the_leader_has_yet_to_hear_of(nodes):
    def move(name):
        return next(iter(other.control.stream("queue/redrives", name=name)))

    config = "[queues.slow]\n[queues.dead]\n[queues.spare]\n"
    with Proxy(urlsplit(nodes.url).port) as proxy:
        nodes.make(config, url=shared_server().url(nodes.url, proxy.port)).start()
        (other,) = nodes.start(config)
        sqs = other.client("sqs")
        with Client(other.socket) as client:
            client.send_many("slow", ["a"] * 100)
            client.send("dead", "b")
        other.control.call("queue/redrive", name="slow", to="spare", rate=20)
        eventually(lambda: move("slow")["moved"])
        proxy.drop_notifications = True
        sqs.create_queue(QueueName="new")
        other.control.call("queue/redrive", name="dead", to="new")
        with suppress(CommandFailed):  # When one task ends, the leader looks for others.
            other.control.call("queue/cancel-redrive", name="slow")
        eventually(lambda: move("dead")["state"] != "running")
        assert (move("dead")["reason"], move("dead")["moved"]) == (None, 1)
