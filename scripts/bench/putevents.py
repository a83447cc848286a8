"""PutEvents, ten a call, through 300 rules without targets, beside moto."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import cycle, islice

import orjson

from scripts.bench import peers
from scripts.bench.aws_client import AwsClient
from scripts.bench.daemon import WITH_API, Daemon
from scripts.bench.harness import Sample, Turn, compare, expect, p99_ms
from scripts.bench.traffic import Traffic

ENTRIES = 10
CALLERS = {"one caller": 1, "16 callers": 16}


def measure(run):
    traffic = Traffic.of(run)
    entries = list(map(_entry, traffic.events))
    our_calls, their_calls = run.size((3_200, 16), (16, 16))
    with peers.moto() as moto_port, Daemon("", *WITH_API) as daemon:
        for port in daemon.http_port, moto_port:
            _put_rules(run, port)
            _put_events(port, entries, 1, 1)  # To warm up.
        for manner, callers in CALLERS.items():
            before = daemon.status()["accepted"]
            ours, theirs = run.interleave(
                partial(_put_events, daemon.http_port, entries, our_calls, callers),
                partial(_put_events, moto_port, entries, their_calls, callers),
            )
            stored = daemon.status()["accepted"] - before
            expect("events on disk", stored, run.rounds * our_calls * ENTRIES)
            yield compare(f"PutEvents, {manner}", "events/s", ours, "moto", theirs)


def turns(run, new_daemon):
    entries = list(map(_entry, Traffic.of(run).events))
    with new_daemon("", *WITH_API) as daemon:
        _put_rules(run, daemon.http_port)

        def take(calls, callers):
            before = daemon.status()["accepted"]
            with daemon.cpu_meter() as cpu:
                sample = _put_events(daemon.http_port, entries, calls, callers)
            expect("events on disk", daemon.status()["accepted"] - before, calls * ENTRIES)
            return replace(sample, notes=cpu.each("an event", calls * ENTRIES))

        for manner, callers in CALLERS.items():
            calls = run.size(max(100, 20 * callers), 16)
            yield Turn(f"PutEvents, {manner}", "events/s", partial(take, calls, callers))


def _put_rules(run, port):
    with AwsClient(port) as client:
        for name, pattern in islice(Traffic.of(run).rules.items(), run.size(None, 20)):
            client.put_rule(name, pattern)


def _entry(event):
    return {
        "Source": event["source"],
        "DetailType": event["detail-type"],
        "Resources": event["resources"],
        "Detail": orjson.dumps(event["detail"]).decode(),
    }


def _put_events(port, entries, calls, callers):
    """Each caller has its own connection, and makes one call at a time."""
    source, encode = cycle(entries), AwsClient(port).encode
    requests = [encode("PutEvents", Entries=list(islice(source, ENTRIES))) for _ in range(calls)]
    answers, times_s = [], []

    def call(share):
        with AwsClient(port) as client:
            for request in share:
                sent_s = time.perf_counter()
                answers.append(client.send(request))
                times_s.append(time.perf_counter() - sent_s)

    started_s = time.perf_counter()
    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(call, [requests[first::callers] for first in range(callers)]))
    elapsed_s = time.perf_counter() - started_s
    results = [result for answer in answers for result in orjson.loads(answer)["Entries"]]
    expect("entries accepted", sum("EventId" in result for result in results), calls * ENTRIES)
    return Sample(calls * ENTRIES / elapsed_s, p99_ms(times_s))
