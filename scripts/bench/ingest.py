"""Socket to synced ack, with ten file targets keeping up, beside Redis and the floor."""

import math
from functools import partial

from scripts.bench import peers
from scripts.bench.daemon import Daemon
from scripts.bench.harness import Sample, Turn, compare, p99_ms
from scripts.bench.traffic import Traffic

MANNERS = {"100 in flight": 100, "fully pipelined": math.inf}


def measure(run):
    traffic, count = Traffic.of(run), run.size(150_000, 600)
    with Daemon(traffic.config()) as daemon, peers.redis(traffic.lines) as redis:

        def xadd(in_flight):
            exchange = redis.add(count, in_flight=in_flight)
            rate = count / (exchange.ended_s - exchange.started_s)
            return Sample(rate, p99_ms(exchange.waits_s))

        traffic.throughput(daemon, count // 5)  # To warm up.
        redis.add(count // 5)
        for manner, in_flight in MANNERS.items():
            ours, floor, theirs = run.interleave(
                partial(traffic.throughput, daemon, count, in_flight=in_flight),
                traffic.floor,
                partial(xadd, in_flight),
            )
            title = f"Socket to files, {manner}"
            yield compare(title, "events/s", ours, "floor", floor)
            yield compare(title, "events/s", ours, "Redis", theirs)


def turns(run, new_daemon):
    traffic = Traffic.of(run)
    with new_daemon(traffic.config()) as daemon:
        for manner, in_flight in MANNERS.items():
            # Enough, when pipelined, that filling and draining the pipeline is a small part.
            count = run.size(5_000 if math.isfinite(in_flight) else 10_000, 200)
            take = partial(traffic.throughput, daemon, count, in_flight=in_flight)
            yield Turn(f"Socket to files, {manner}", "events/s", take)
