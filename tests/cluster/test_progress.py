"""Nothing holds a node up for good: not edits, repeats, a slow commit or a dead connection."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from urllib.parse import urlsplit

import pytest

from eventd.config.catalog import Catalog
from eventd.service.resources import limits_of
from eventd.store.postgres import session, targets, writer
from eventd.store.postgres.address import servers_in
from eventd.store.postgres.store import PostgresStore
from tests.store.support import Bench
from tests.store.support import event as store_event
from tests.support.daemon import event
from tests.support.postgres import shared_server
from tests.support.proxy import Proxy


def test_a_stream_of_edits_on_one_node_lets_a_slower_one_take_events(nodes):
    has_begun, is_done = threading.Event(), threading.Event()

    def edit():
        for number in count():
            near.events.put_rule(Name="busy", EventPattern=f'{{"source": ["{number}"]}}')
            has_begun.set()
            if is_done.is_set():
                return

    with Proxy(urlsplit(nodes.url).port) as proxy, ThreadPoolExecutor() as threads:
        (near,) = nodes.start("")
        far = nodes.make(url=shared_server().url(nodes.url, proxy.port)).start()
        proxy.delay_s = 0.01
        editing = threads.submit(edit)
        try:
            assert has_begun.wait(60)
            far.put(event())
        finally:
            is_done.set()
        editing.result()


def test_a_commit_that_outlasts_its_deadline_is_given_longer(nodes, tmp_path, monkeypatch):
    async def commit():
        store = PostgresStore(nodes.url, tmp_path, limits_of(Catalog()))
        running = asyncio.create_task(store.run())
        try:
            await asyncio.wait_for(store.set_manual_clock(1), 60)
        finally:
            running.cancel()
            await asyncio.wait([running])

    call = session.Link.value

    async def slowly(link, sql, *values, **options):
        if "commit_steps" in sql:
            await link.rows("SELECT pg_sleep(0.15)", **options)
        return await call(link, sql, *values, **options)

    monkeypatch.setattr(session.Link, "value", slowly)
    monkeypatch.setattr(writer, "CALL_S", 0.1)
    asyncio.run(commit())


async def test_a_stream_of_repeats_does_not_roll_a_commit_back_again_and_again(
    nodes, tmp_path, monkeypatch
):
    def keyed(number):
        return store_event(f"e{number}", dedup_key=str(number))

    async def as_another_repeat_comes(link, sql, *values, **options):
        if "commit_steps" in sql and not first.done() and len(later) < 20:
            later.append(bench.publish(keyed(len(later) + 1)))
        return await call(link, sql, *values, **options)

    call, later = session.Link.value, []
    async with Bench(tmp_path, partial(PostgresStore, nodes.url)) as bench:
        await bench.publish(*map(keyed, range(21)))
        await bench.store.flush()
        monkeypatch.setattr(session.Link, "value", as_another_repeat_comes)
        first = bench.publish(keyed(0))
        assert (await first).replies[0].duplicate
        assert len(later) == 2
        assert all(each.replies[0].duplicate for each in await asyncio.gather(*later))


def test_a_slow_read_does_not_wait_its_whole_time_on_a_dead_connection(nodes, monkeypatch):
    async def read(proxy):
        opened = session.Session("eventd test")
        try:
            await opened.open(servers_in(shared_server().url(nodes.url, proxy.port)), is_first=True)
            monkeypatch.setattr(session, "CALL_S", 0.1)
            proxy.cut()
            await asyncio.wait_for(opened.read("SELECT 1", (), is_slow=True), 60)
        finally:
            opened.end("was left")

    with Proxy(urlsplit(nodes.url).port) as proxy, pytest.raises(session.SessionEnded):
        asyncio.run(read(proxy))


def test_a_crowd_of_backlog_reads_takes_turns_with_the_others(nodes, monkeypatch):
    async def place_behind_crowd(is_backlog):
        opened, ended = session.Session("eventd test"), []

        async def read(kind):
            await opened.read("SELECT 1", (), is_backlog=kind)
            ended.append(kind)

        try:
            await opened.open(servers_in(nodes.url), is_first=True)
            await asyncio.gather(*map(read, [not is_backlog] * 50 + [is_backlog]))
        finally:
            opened.end("was left")
        return ended.index(is_backlog)

    monkeypatch.setattr(session, "READERS", 1)  # So that reads end in the order that they begin.
    assert [asyncio.run(place_behind_crowd(kind)) for kind in (False, True)] == [2, 2]


def test_lookups_of_targets_share_a_query_but_never_one_that_has_begun(monkeypatch):
    async def describe(_, names, with_ages):
        asked.append(sorted(names))
        has_begun.set()
        await asyncio.sleep(0)
        return {name: name.upper() for name in names if name != "absent"}

    async def look():
        lookups = targets.Lookups(None)
        first = asyncio.gather(lookups.describe(["a"]), lookups.describe(["b", "absent"]))
        await has_begun.wait()
        return await lookups.describe(["a"]), await first

    asked, has_begun = [], asyncio.Event()
    monkeypatch.setattr(targets, "describe", describe)
    assert asyncio.run(look()) == ({"a": "A"}, [{"a": "A"}, {"b": "B"}])
    assert asked == [["a", "absent", "b"], ["a"]]
