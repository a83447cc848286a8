"""Everything down at once, under load and on the real clock.

tests/daemon/test_bad_neighbours.py checks how the probes spread and one target's ramp, at rest.
"""

import itertools
import time

from tests.durability.harness.ledger import Ledger
from tests.support.daemon import event, eventually, routed_to
from tests.support.webhook import HANG

TARGETS = [f"t{number}" for number in range(60)]
ANSWER_S = 0.1


def test_sixty_targets_fail_under_load_and_a_crash_then_recover_gently(start, webhook):
    quick = {"backoff_first": "200ms", "backoff_max": "1s", "timeout": "1m"}
    daemon = start(routed_to(**{name: webhook.target(f"/{name}", **quick) for name in TARGETS}))
    ledger, numbers = Ledger(), itertools.count()

    def under_load(condition):
        while True:
            number = next(numbers)
            ledger.acknowledged(number, TARGETS, *daemon.put(event({"n": number})))
            if condition([target["state"] for target in daemon.status()["targets"].values()]):
                return
            time.sleep(0.05)

    under_load(lambda _: len(ledger) == 3)
    webhook.answer = 503
    under_load(lambda states: set(states) == {"down"} and len(ledger) > 25)

    # Hung: each target may have one probe out, whatever its backlog.
    daemon.kill()
    webhook.answer = HANG
    daemon.start()
    eventually(lambda: webhook.in_flight >= len(TARGETS))
    goal = len(ledger) + 5
    under_load(lambda _: len(ledger) == goal)
    assert {target["in_flight"] for target in daemon.status()["targets"].values()} == {1}

    webhook.answer = 503
    daemon.crash_and_restart()
    webhook.delay_s, recovery = ANSWER_S, slice(len(webhook.requests), None)
    webhook.answer = 200
    under_load(lambda states: set(states) == {"ok"})
    eventually(lambda: not any(t["backlog"] for t in daemon.status()["targets"].values()))
    for request in webhook.requests:
        if request.status == 200:
            ledger.received(request.path[1:], request.json)
    for name in TARGETS:  # A probe, then one, then two: at most four in three round trips.
        answered = (r for r in webhook.requests[recovery] if r.status == 200)
        times = [r.at_s for r in answered if r.path == f"/{name}"]
        assert times[4] - times[0] > 2.5 * ANSWER_S
    verdict = ledger.verdict()
    assert verdict.is_clean, verdict
