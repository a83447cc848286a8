"""Legal loads at their worst: the memory they add, and how long they make others wait."""

import time

from scripts.bench import unkind_memory, unkind_removed, unkind_waits
from scripts.bench.daemon import Daemon
from scripts.bench.harness import Row, Sample, expect, middle
from tests.support.daemon import event, eventually, routed_to
from tests.support.webhook import Webhook

GIVE_UP_S = 60


def measure(run):
    yield from unkind_memory.measure(run)
    yield from unkind_removed.measure(run)
    yield from unkind_waits.measure(run)
    bad = run.size(100, 6)
    (samples,) = run.interleave(lambda: good_after_bad(bad))
    yield Row(f"A good event after {bad} that always fail", "s", middle(samples))


def good_after_bad(bad):
    """Seconds from sending the good event to its arrival."""
    with (
        Webhook(lambda request: 500 if request.json["source"] == "bad" else 200) as webhook,
        Daemon(routed_to(hook=webhook.target())) as daemon,
    ):
        daemon.put(*[event(source="bad")] * bad)
        daemon.wait()
        sent_s = time.monotonic()
        ids = daemon.put(event())
        eventually(lambda: webhook.delivered() or time.monotonic() > sent_s + GIVE_UP_S, 600)
        expect(f"what arrived in {GIVE_UP_S} s", [x["id"] for x in webhook.delivered()], ids)
        expect("dead letters", daemon.target("hook")["dead"], 0)
        return Sample(next(r.at_s for r in webhook.requests if r.status == 200) - sent_s)
