"""What an open console costs the pipeline, and how quickly pages open on a crowded daemon."""

import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from eventd.api.console.links import url
from scripts.bench.daemon import WITH_API, Daemon, idle_cpu_ms, rule, toml
from scripts.bench.harness import Row, Sample, compare, expect, latency, middle
from scripts.bench.traffic import Traffic, encode
from tests.support.console import Visitor

WATCHED = (url(), url("flow"), url("events", live=1), url("targets"))
OPENED = {
    "the overview": url(),
    "the flow": url("flow"),
    "an event": url("events", "t1"),
    "targets": url("targets"),
    "dead letters": url("dead-letters"),
    "a target's letters": url("dead-letters/list", target="t0"),
    "a redrive's count": url("dead-letters/confirm", act="redrive", target="t0"),
}
FEW = 10
EVENTS_AT_ONCE = 100_000
# It quotes what is given as an object, so every event becomes a dead letter.
BROKEN = {"input_paths": {"x": "$.detail.x"}, "input_template": '{"x": "<x>"}'}


def measure(run):
    traffic, count = Traffic.of(run), run.size(40_000, 600)
    with Daemon(traffic.config(), *WITH_API) as daemon:
        alone = partial(traffic.throughput, daemon, count)
        alone()  # To warm up.

        def watched():
            with _watching(daemon):
                return alone()

        # The cost is smaller than the machine's swings, so it takes many short turns.
        ours, theirs = replace(run, rounds=run.size(15, 1)).interleave(watched, alone)
    yield compare("Socket to files, with four live pages", "events/s", ours, "with none", theirs)

    targets, letters = run.size(5_000, 60), run.size(1_000_000, 300)
    with _crowd(targets, letters) as crowded, _crowd(FEW, FEW) as small:
        with _watching(crowded), _watching(small):
            used = idle_cpu_ms([crowded, small], run.size(30, 3))
        for size, used_ms in zip((targets, FEW), used, strict=True):
            yield Row(f"Four live pages, {size:,} targets", "% of a CPU", Sample(used_ms / 10))
        visitors = [Visitor(daemon).log_in() for daemon in (crowded, small)]
        for name, path in OPENED.items():
            ours, theirs = run.interleave(*[partial(_open, each, path) for each in visitors])
            yield compare(f"Crowded, opening {name}", "ms", ours, "ten of each", theirs)
        first = [_first_open(visitors[0]) for _ in range(run.rounds)]
        yield Row("Crowded, opening the overview after a change", "ms", middle(first))


@contextmanager
def _watching(daemon):
    """It begins once each page has had an update."""
    visitor, stop, problems, readers = Visitor(daemon).log_in(), threading.Event(), [], []

    def read(messages):
        for news in messages:
            problems.extend([news["problem"]] if news["problem"] else [])
            if stop.is_set():
                return

    with ExitStack() as stack:
        for status, messages in [stack.enter_context(visitor.watch(page)) for page in WATCHED]:
            expect("a live page's status", status, 200)
            first = next(news for news in messages if news["html"] or news["problem"])
            expect("a live page's problem", first["problem"], None)
            readers.append(threading.Thread(target=read, args=[messages]))
            readers[-1].start()
        try:
            yield
            expect("pages still live", sum(each.is_alive() for each in readers), len(WATCHED))
        finally:
            stop.set()
            for each in readers:
                each.join()
    expect("the live pages' problems", problems, [])


@contextmanager
def _crowd(count, letters):
    """Each target has a rule of its own, and the first has all the letters."""
    targets = {f"t{n}": {"type": "file", "path": f"{n}.out"} for n in range(count)}
    rules = {name: rule({"source": [name]}, name) for name in targets}
    rules["t0"] = rule({"source": ["t0"]}, {"name": "t0"} | BROKEN)
    event = {"detail-type": "T", "detail": {"x": {"a": 1}}}
    with Daemon(toml(targets=targets, rules=rules), *WITH_API) as daemon:
        daemon.publish([encode(event | {"source": x, "id": x}) for x in list(targets)[1:]])
        doomed = [encode(event | {"source": "t0"})]
        for done in range(0, letters, EVENTS_AT_ONCE):
            daemon.publish(doomed, min(EVENTS_AT_ONCE, letters - done))
            daemon.wait()
        expect("dead letters", daemon.target("t0")["dead"], letters)
        daemon.stop()
        yield daemon.start()  # So that no actors are left to retire while CPU is measured.


def _open(visitor, path, times=9):
    times_s, before_s = [], visitor.daemon.cpu_s()
    for _ in range(times):
        started_s = time.perf_counter()
        expect(path, visitor.get(path).status, 200)
        times_s.append(time.perf_counter() - started_s)
    return latency(times_s, {"daemon CPU ms": (visitor.daemon.cpu_s() - before_s) * 1000 / times})


def _first_open(visitor):
    """After a change, no earlier count of the targets will do."""
    visitor.daemon.control.call("target/resume", name="t1")
    return replace(_open(visitor, url(), times=1), p99_ms=None)
