"""The two ways of getting events to the receiver: through the daemon, and by a bare client."""

import asyncio
import time
from itertools import cycle, islice

import aiohttp
import uvloop

from scripts.bench.daemon import event_ids
from scripts.bench.harness import Sample, expect

CONCURRENCY = 16  # A target's default.


def through_daemon(daemon, receiver, lines, count, paths):
    """Deliveries a second, from the first event's write to the last one's arrival."""
    with daemon.cpu_meter() as cpu:
        exchange = daemon.publish(lines, count)
        daemon.wait()
    arrivals = receiver.take()
    wanted = {(path, event_id) for event_id in event_ids(exchange) for path in paths}
    expect("deliveries missing", wanted - {(a.path, a.event["id"]) for a in arrivals}, set())
    expect("deliveries", len(arrivals), len(wanted))
    notes = cpu.each("a delivery", len(arrivals))
    return Sample(len(arrivals) / (arrivals[-1].time_s - exchange.started_s), notes=notes)


def bare_loop(receiver, lines, count):
    """POSTs a second from aiohttp on uvloop, with as many in flight as a target has."""
    bodies = islice(cycle(lines), count)

    async def work(session):
        for body in bodies:
            await post(session, receiver.url, body)

    async def post_all():
        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(work(session) for _ in range(CONCURRENCY)))

    started_s = time.time()
    uvloop.run(post_all())
    arrivals = receiver.take()
    expect("direct POSTs", len(arrivals), count)
    return Sample(count / (arrivals[-1].time_s - started_s))


async def post(session, url, body):
    async with session.post(url, data=body, headers={"Content-Type": "application/json"}) as reply:
        expect("the receiver's status", reply.status, 200)
