"""PutEvents, ten a call and one call at a time, through 300 rules without targets, beside moto."""

import time
from itertools import cycle, islice

import orjson

from scripts.bench import peers
from scripts.bench.aws_client import AwsClient
from scripts.bench.daemon import WITH_API, Daemon
from scripts.bench.harness import Goal, Sample, compare, expect, p99_ms
from scripts.bench.traffic import Traffic

ENTRIES = 10


def measure(run):
    traffic = Traffic.of(run)
    entries = list(map(_entry, traffic.events))
    our_calls, their_calls = run.size((1_500, 10), (10, 1))
    with (
        peers.moto() as moto_port,
        AwsClient(moto_port) as moto,
        Daemon("", *WITH_API) as daemon,
        AwsClient(daemon.http_port) as eventd,
    ):
        for client in eventd, moto:
            for name, pattern in islice(traffic.rules.items(), run.size(None, 20)):
                client.put_rule(name, pattern)
            _put_events(client, entries, 1)  # To warm up.
        ours, theirs = run.interleave(
            lambda: _put_events(eventd, entries, our_calls),
            lambda: _put_events(moto, entries, their_calls),
        )
        expect(
            "events on disk", daemon.status()["accepted"], (1 + run.rounds * our_calls) * ENTRIES
        )
    yield compare("PutEvents, ten a call", "events/s", ours, "moto", theirs, Goal(300, 600))


def _entry(event):
    return {
        "Source": event["source"],
        "DetailType": event["detail-type"],
        "Resources": event["resources"],
        "Detail": orjson.dumps(event["detail"]).decode(),
    }


def _put_events(client, entries, calls):
    source = cycle(entries)
    requests = [
        client.encode("PutEvents", Entries=list(islice(source, ENTRIES))) for _ in range(calls)
    ]
    answers, times_s = [], []
    for request in requests:
        started_s = time.perf_counter()
        answers.append(client.send(request))
        times_s.append(time.perf_counter() - started_s)
    results = [result for answer in answers for result in orjson.loads(answer)["Entries"]]
    expect("entries accepted", sum("EventId" in result for result in results), calls * ENTRIES)
    return Sample(calls * ENTRIES / sum(times_s), p99_ms(times_s))
