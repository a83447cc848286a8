"""From publishing to arrival over HTTP at a steady rate, beside one ack plus one direct POST."""

import asyncio
import time
from functools import partial

import aiohttp
import uvloop

from scripts.bench.daemon import EVERYTHING, Daemon, event_ids, everything_to, rule, toml
from scripts.bench.harness import Sample, Turn, compare, expect, latency
from scripts.bench.posting import post
from scripts.bench.receiver import Receiver
from scripts.bench.traffic import Traffic

RATE = 500
TITLE = f"Publish to HTTP arrival at {RATE}/s, median"


def measure(run):
    lines = Traffic.of(run).lines[: run.size(1_000, 50)]
    with Receiver() as receiver:
        routed = everything_to({"hook": receiver.target("hook")})
        with Daemon(routed) as daemon, Daemon(toml(rules={"all": rule(EVERYTHING)})) as only_acking:

            def ack_plus_post():
                ack = latency(only_acking.publish(lines, rate=RATE).waits_s)
                direct = _directly(receiver, lines)
                notes = {"ack ms": ack.value, "POST ms": direct.value}
                return Sample(ack.value + direct.value, ack.p99_ms + direct.p99_ms, notes)

            _through(daemon, receiver, lines[:100])  # To warm up.
            ours, theirs = run.interleave(lambda: _through(daemon, receiver, lines), ack_plus_post)
    yield compare(TITLE, "ms", ours, "ack + POST", theirs)


def turns(run, new_daemon):
    lines = Traffic.of(run).lines[: run.size(100, 20)]
    with (
        Receiver() as receiver,
        new_daemon(everything_to({"hook": receiver.target("hook")})) as daemon,
    ):
        yield Turn(TITLE, "ms", partial(_through, daemon, receiver, lines))


def _through(daemon, receiver, lines):
    with daemon.cpu_meter() as cpu:
        exchange = daemon.publish(lines, rate=RATE)
        daemon.wait()
    sent_s, arrivals = dict(zip(event_ids(exchange), exchange.sent_s, strict=True)), receiver.take()
    expect("the ids that arrived", sorted(each.event["id"] for each in arrivals), sorted(sent_s))
    times_s = [each.time_s - sent_s[each.event["id"]] for each in arrivals]
    return latency(times_s, cpu.each("an event", len(lines)))


def _directly(receiver, lines):
    """Timed to the arrival, as the daemon is, and not to the answer."""
    sent_s = []

    async def post_each():
        async with aiohttp.ClientSession() as session:
            started_s = time.time()
            for number, line in enumerate(lines):
                await asyncio.sleep(started_s + number / RATE - time.time())
                sent_s.append(time.time())
                await post(session, receiver.url, line)

    uvloop.run(post_each())
    arrivals = receiver.take()
    expect("direct POSTs", len(arrivals), len(lines))
    return latency([each.time_s - was_s for each, was_s in zip(arrivals, sent_s, strict=True)])
