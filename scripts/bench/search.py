"""How fast a search reads history, what memory it takes, and what it does to acks."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from scripts.bench import ack
from scripts.bench.daemon import Daemon
from scripts.bench.harness import Row, Sample, compare, expect, middle
from scripts.bench.traffic import Traffic, encode

NEEDLE = {"source": "shop", "detail-type": "Order Placed", "detail": {"order": "needle-42"}}
FILTERS = {
    "a pattern": {"pattern": '{"detail":{"order":["needle-42"]}}'},
    "text": {"text": "NEEDLE-42"},
}


def measure(run):
    traffic, count = Traffic.of(run), run.size(500_000, 600)
    with Daemon(traffic.config()) as daemon:
        daemon.publish([encode(NEEDLE)])
        traffic.throughput(daemon, count)
        until = daemon.control.call("clock/now")["time"]
        daemon.stop()
        daemon.start()  # So that its peak of memory is the searches' own.
        scan = partial(_scan, daemon, count + 1, until)
        before_mb = daemon.memory_mb()
        for title, filters in FILTERS.items():
            ours, floor = run.interleave(partial(scan, filters), traffic.floor)
            yield compare(f"Search by {title}", "events/s", ours, "floor", floor)
        searched_mb = count * sum(map(len, traffic.lines)) / len(traffic.lines) / 1e6
        grown = Sample(daemon.memory_mb() - before_mb, notes={"MB searched": searched_mb})
        yield Row("Memory that searching adds", "MB", grown)

        acks = partial(ack.one_by_one, daemon, traffic, run.size(2_000, 50))
        acks()  # To warm up.
        beside, alone = run.interleave(partial(_beside_search, acks, daemon, until), acks)
    yield compare(f"{ack.TITLE}, during a search", "ms", [x for x, _ in beside], "with none", alone)
    yield Row("Search by a pattern, beside those acks", "events/s", middle([x for _, x in beside]))


def _scan(daemon, count, until, filters):
    started_s = time.perf_counter()
    pages = list(daemon.control.pages("search", until=until, **filters))
    elapsed_s = time.perf_counter() - started_s
    expect("events found", sum(len(page.items) for page in pages), 1)
    expect("events read", sum(page.scanned for page in pages), count)
    return Sample(count / elapsed_s)


def _beside_search(acks, daemon, until):
    done = threading.Event()

    def search():
        started_s, scanned = time.perf_counter(), 0
        while True:
            for page in daemon.control.pages("search", until=until, **FILTERS["a pattern"]):
                scanned += page.scanned
                if done.is_set():
                    return Sample(scanned / (time.perf_counter() - started_s))

    with ThreadPoolExecutor(1) as pool:
        searching = pool.submit(search)
        try:
            sample = acks()
        finally:
            done.set()
    return sample, searching.result()
