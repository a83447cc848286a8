"""One event's synced ack, with nothing else in flight, beside Redis."""

from functools import partial

from scripts.bench import peers
from scripts.bench.daemon import Daemon
from scripts.bench.harness import Turn, compare, expect, latency
from scripts.bench.traffic import Traffic

TITLE = "One event's ack, median"


def measure(run):
    traffic, count = Traffic.of(run), run.size(2_000, 50)
    with Daemon(traffic.config()) as daemon, peers.redis(traffic.lines) as redis:
        publish = partial(one_by_one, daemon, traffic, count)
        publish()  # To warm up.
        ours, theirs = run.interleave(
            publish, lambda: latency(redis.add(count, in_flight=1).waits_s)
        )
    yield compare(TITLE, "ms", ours, "Redis", theirs)


def turns(run, new_daemon):
    traffic = Traffic.of(run)
    with new_daemon(traffic.config()) as daemon:
        yield Turn(TITLE, "ms", partial(one_by_one, daemon, traffic, run.size(150, 20)))


def one_by_one(daemon, traffic, count):
    with daemon.cpu_meter() as cpu:
        exchange = daemon.publish(traffic.lines, count, in_flight=1)
        daemon.wait()
    expect("lines in the files", daemon.new_lines(), traffic.deliveries(count))
    return latency(exchange.waits_s, cpu.each("an event", count))
