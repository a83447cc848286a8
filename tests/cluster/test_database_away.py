"""While the database is away everyone is told to try again, and the node recovers alone."""

import asyncio
import time
from urllib.parse import urlsplit

import pytest

from eventd import AsyncClient, Client, EventRefused
from eventd.client.control import CommandFailed
from tests.aws.support import refused
from tests.support.cluster import get, metrics, written
from tests.support.daemon import event, eventually, routed_to
from tests.support.postgres import shared_server
from tests.support.proxy import Proxy

CONFIG = routed_to(out={"type": "file", "path": "out.jsonl"})


def test_every_way_in_says_to_try_again_and_then_works(nodes):
    async def put_async():
        async with AsyncClient(node.socket) as client:
            return await client.put(event())

    port = urlsplit(nodes.url).port
    with Proxy(port) as proxy:
        node = nodes.make(CONFIG, url=shared_server().url(nodes.url, proxy.port)).start()
        ids = node.put(event())
        node.wait()
        proxy.cut()
        proxy.reset()
        eventually(lambda: get(node, "/healthz")[0] == 503)

        (reply,) = node.send(event())
        assert (reply["error"], "try again" in reply["message"]) == ("Unavailable", True)
        with Client(node.socket) as client, pytest.raises(EventRefused, match="try again"):
            client.put(event())
        with pytest.raises(EventRefused, match=r"Unavailable: .*try again"):
            asyncio.run(put_async())
        done = node.cli("put", "--source", "test", "--detail-type", "Test")
        assert (done.returncode, done.stdout, "try again" in done.stderr) == (1, "", True)
        for command in ("status", "wait", "reload", "dlq/list", "tail", "schedule/list"):
            with pytest.raises(CommandFailed, match="try again"):
                node.control.call(command)
        for call in (node.rule, node.events.list_rules, lambda: node.publish("test")):
            with refused("ThrottlingException", "try again"):
                call()
        assert "the database is away" in get(node, "/healthz")[1]
        shown = metrics(node)
        assert (shown["database_away"], shown["refused_total Unavailable"]) == (1, 5)
        assert "accepted_total" not in shown

        proxy.heal()
        eventually(lambda: get(node, "/healthz")[0] == 200)
        ids += node.put(event())
        assert [line["id"] for line in written([node])] == ids
        assert (metrics(node)["database_away"], node.status()["rules"]) == (0, 1)


def test_an_idle_cluster_makes_no_call_but_heartbeats(nodes):
    """Each connection's latest statement, and when it began, show any call since the last look."""

    def calls():
        rows = shared_server().sql(
            "SELECT pid, query_start, query FROM pg_stat_activity WHERE pid <> pg_backend_pid() "
            "AND datname = current_database() AND backend_type = 'client backend'",
            database=nodes.url,
        )
        return set(map(tuple, rows))

    def only_beats_for_two_rounds():
        seen, new = calls(), set()
        while len(new) < 4:
            time.sleep(0.2)
            new |= calls() - seen
        return all(query.startswith("CALL heartbeat") for _, _, query in new)

    config = CONFIG + '[schedules.yearly]\nexpression = "cron(0 0 1 1 ? *)"\ntargets = ["out"]\n'
    a, b = nodes.start(config, config)
    a.put(event())
    b.wait()
    eventually(only_beats_for_two_rounds, 30)
