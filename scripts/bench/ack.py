"""One event's synced ack, with nothing else in flight, beside Redis."""

from scripts.bench import peers
from scripts.bench.daemon import Daemon
from scripts.bench.harness import compare, expect, latency
from scripts.bench.traffic import Traffic


def measure(run):
    traffic, count = Traffic.of(run), run.size(2_000, 50)
    with Daemon(traffic.config()) as daemon, peers.redis(traffic.lines) as redis:

        def publish():
            exchange = daemon.publish(traffic.lines, count, in_flight=1)
            daemon.wait()
            expect("lines in the files", daemon.new_lines(), traffic.deliveries(count))
            return latency(exchange.waits_s)

        publish()  # To warm up.
        ours, theirs = run.interleave(
            publish, lambda: latency(redis.add(count, in_flight=1).waits_s)
        )
    yield compare("One event's ack, median", "ms", ours, "Redis", theirs)
