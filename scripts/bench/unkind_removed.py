"""What targets cost after they have been used and removed."""

import http.client
import json
import time
from contextlib import closing

from scripts.bench.daemon import WITH_API, Daemon, toml
from scripts.bench.harness import Row, Sample, compare, expect, latency
from scripts.bench.receiver import Receiver
from scripts.bench.unkind_memory import expect_of_each, to_all
from tests.support.daemon import event

AT_ONCE = 100


def measure(run):
    for_memory, for_rules = run.size(3000, AT_ONCE), run.size(5000, 2 * AT_ONCE)
    calls = run.size(200, 5)
    with Receiver() as receiver, Daemon("", *WITH_API) as used, Daemon("", *WITH_API) as fresh:
        for daemon in used, fresh:  # To warm up.
            use_and_remove(daemon, receiver, range(-AT_ONCE, 0))
        rest_mb = used.memory_mb()
        use_and_remove(used, receiver, range(for_memory))
        added = Sample(used.memory_mb() - rest_mb, notes={"MB at rest": rest_mb})
        yield Row(f"Memory, {for_memory:,} used and removed targets", "MB", added)

        use_and_remove(used, receiver, range(for_memory, for_rules))
        after, before = run.interleave(
            lambda: put_rules(used, calls), lambda: put_rules(fresh, calls)
        )
        yield compare(f"PutRule after {for_rules:,} removed targets", "ms", after, "before", before)


def use_and_remove(daemon, receiver, numbers):
    for start in range(0, len(numbers), AT_ONCE):
        names = [f"t{number}" for number in numbers[start : start + AT_ONCE]]
        targets = {name: receiver.target(name) for name in names}
        daemon.reload(toml(targets=targets, rules=to_all(names)))
        daemon.put(event(source="wide"))
        daemon.wait()
        expect_of_each(daemon, names, delivered=1)
        expect("the targets reached", sorted(a.path for a in receiver.take()), sorted(names))
    daemon.reload("")
    daemon.wait()
    expect("the targets left", daemon.status()["targets"], {})


def put_rules(daemon, calls):
    """Each call changes the same rule, so that their number stays the same."""
    times_s = []
    with closing(http.client.HTTPConnection("127.0.0.1", daemon.http_port)) as connection:
        for number in range(calls):
            pattern = json.dumps({"source": [f"source-{number}"]})
            body = json.dumps({"Name": "changing", "EventPattern": pattern}).encode()
            started_s = time.perf_counter()
            connection.request("POST", "/", body, {"X-Amz-Target": "AWSEvents.PutRule"})
            with connection.getresponse() as answer:
                expect("PutRule's answer", list(json.load(answer)), ["RuleArn"])
            times_s.append(time.perf_counter() - started_s)
    return latency(times_s)
