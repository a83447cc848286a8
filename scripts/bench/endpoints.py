"""50,000 customers' endpoints, of which 1,000 hang, beside 100 that all answer."""

import socket
import time
from contextlib import contextmanager
from itertools import count

from eventd import Client
from scripts.bench.daemon import Daemon, toml
from scripts.bench.harness import Row, Sample, compare, expect, latency
from scripts.bench.receiver import Receiver
from scripts.bench.traffic import encode
from tests.support.cluster import get
from tests.support.endpoints import restart_with_endpoints

CONFIG = toml() + '[api]\nendpoint_networks = ["127.0.0.1/32"]\n'
BESIDE = "among 100"


def measure(run):
    total, hanging, healthy = run.size((50_000, 1_000, 100), (60, 10, 10))
    events = run.size(20_000, 100)
    with (
        Receiver() as receiver,
        _silent_server() as silent_url,
        Daemon(CONFIG) as few,
        Daemon(CONFIG) as many,
    ):
        stuck = range(healthy, healthy + hanging)
        crowd = [_definition(silent_url if n in stuck else receiver.url, n) for n in range(total)]
        restart_with_endpoints(few, crowd[:healthy])
        restart_with_endpoints(many, crowd)

        many.publish([_event(n) for n in stuck], 4 * hanging)
        for daemon in few, many:  # To warm up.
            _deliver(daemon, receiver, healthy, events // 10)
        ours, theirs = run.interleave(
            lambda: _deliver(many, receiver, healthy, events),
            lambda: _deliver(few, receiver, healthy, events),
        )
        title = f"Healthy endpoints among {total:,}, of which {hanging:,} hang"
        yield compare(title, "deliveries/s", ours, BESIDE, theirs)

        numbers, made = count(total), run.size(100, 5)
        ours, theirs = run.interleave(
            lambda: _make_more(many, receiver.url, [next(numbers) for _ in range(made)]),
            lambda: _make_more(few, receiver.url, [next(numbers) for _ in range(made)]),
        )
        yield compare(f"Making an endpoint among {total:,}", "ms", ours, BESIDE, theirs)

        yield from _broadcast(many, receiver, total - hanging, total - 1)
        yield from _look(many, total)
        yield Row(f"Peak memory with {total:,} endpoints", "MB", Sample(many.peak_memory_mb()))
        many.crash_and_restart()
        notes = {"MB at its peak": many.peak_memory_mb()}
        yield Row(f"Starting with {total:,} endpoints", "s", Sample(many.start_s, notes=notes))


@contextmanager
def _silent_server():
    """It accepts nothing, so each request waits for its timeout."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}"


def _event(number):
    customer = "all" if number is None else f"customer-{number}"
    return encode({"source": "shop", "detail-type": "Order Placed", "detail": {"to": customer}})


def _definition(url, number):
    name = f"customer-{number}"
    return name, f"{url}/{name}", {"source": ["shop"], "detail": {"to": [name, "all"]}}


def _make_more(daemon, url, numbers):
    times_s = []
    with Client(daemon.socket) as client:
        for number in numbers:
            started_s = time.perf_counter()
            client.endpoints.put(*_definition(url, number))
            times_s.append(time.perf_counter() - started_s)
        for number in numbers:
            client.endpoints.delete(f"customer-{number}")
    return latency(times_s)


def _deliver(daemon, receiver, endpoints, events):
    """`wait` would wait for those that hang, so it asks after each of the others."""
    with daemon.cpu_meter() as cpu:
        exchange = daemon.publish([_event(n) for n in range(endpoints)], events)
        for number in range(endpoints):
            daemon.control.call("wait", target=f"customer-{number}")
    arrivals = receiver.take()
    expect("deliveries", len(arrivals), events)
    expect("those that went astray", [x for x in arrivals if x.path != x.event["detail"]["to"]], [])
    elapsed_s = max(each.time_s for each in arrivals) - exchange.started_s
    return Sample(events / elapsed_s, notes=cpu.each("a delivery", events))


def _broadcast(daemon, receiver, answering, idle_number):
    """Meanwhile, an idle endpoint is sent an event of its own, and the metrics are read."""
    started_s, arrivals = daemon.publish([_event(None)]).started_s, []
    own_s, scraped_s = daemon.publish([_event(idle_number)]).started_s, _time(_scrape, daemon)
    while len(arrivals) <= answering and time.time() < started_s + 300:
        time.sleep(0.2)
        arrivals += receiver.take()
    expect("endpoints reached", len({each.path for each in arrivals}), answering)
    elapsed_s = max(each.time_s for each in arrivals) - started_s
    yield Row("One event to every endpoint", "deliveries/s", Sample(answering / elapsed_s))
    (arrived_s,) = [each.time_s for each in arrivals if each.event["detail"]["to"] != "all"]
    yield Row("An idle endpoint's own event meanwhile", "s", Sample(arrived_s - own_s))
    yield Row("/metrics meanwhile", "s", Sample(scraped_s))


def _scrape(daemon):
    expect("the status of /metrics", get(daemon, "/metrics")[0], 200)


def _time(look, daemon):
    started_s = time.perf_counter()
    look(daemon)
    return time.perf_counter() - started_s


def _look(daemon, total):
    def list_all(_):
        expect("endpoints listed", sum(1 for _ in daemon.control.lines("endpoint/list")), total)

    for title, look in ("status", Daemon.status), ("/metrics", _scrape), ("Listing all", list_all):
        yield Row(f"{title} with {total:,} endpoints", "s", Sample(_time(look, daemon)))
