"""Send events to 60 HTTP targets that each fail 2% of attempts, with 0, 1 and 2 retries.

Exits 1 unless the share of events that reach all 60 is what chance predicts, and the deliveries
that never arrived are exactly those in the dead-letter queue.
"""

import argparse
import math
import sys
from collections import Counter

from scripts.bench import options
from scripts.bench.daemon import EVERYTHING, Daemon, event_ids, rule, toml
from scripts.bench.receiver import Receiver
from scripts.bench.traffic import encode

TARGETS = [f"hook-{number}" for number in range(60)]
FAILURE_SHARE = 0.02
FALSE_ALARM = 1e-5  # How often chance alone may fail the check, in each direction.
_COLUMNS = "{:>7}  {:>14}  {:>8}  {:>17}  {:>10}"


def expected_share(retries):
    return (1 - FAILURE_SHARE ** (retries + 1)) ** len(TARGETS)


def is_plausible(whole, events, share):
    """An exact binomial test, since with two retries too few miss for a bell curve to fit."""

    def chance_of(k):
        ways = math.lgamma(events + 1) - math.lgamma(k + 1) - math.lgamma(events - k + 1)
        return math.exp(ways + k * math.log(share) + (events - k) * math.log1p(-share))

    tails = range(whole + 1), range(whole, events + 1)
    return all(sum(map(chance_of, tail)) > FALSE_ALARM for tail in tails)


def judge(retries, ids, arrived, letters):
    """A line of the table, and what is wrong. `arrived` holds pairs of event id and target."""
    missed = {(event_id, target) for event_id in ids for target in TARGETS} - set(arrived)
    dead = Counter((letter["id"], letter["target"]) for letter in letters)
    whole, share = len(ids) - len({event_id for event_id, _ in missed}), expected_share(retries)
    faults = {
        "missed, and not in the DLQ": len(missed - set(dead)),
        "in the DLQ without a miss": (dead - Counter(missed)).total(),
        "delivered more than once": len(arrived) - len(set(arrived)),
        "given up after the wrong number of attempts": sum(
            letter["attempts"] != retries + 1 for letter in letters
        ),
    }
    problems = [f"{count:,} {what}" for what, count in faults.items() if count]
    if not is_plausible(whole, len(ids), share):
        problems.append(f"{whole:,} of {len(ids):,} is too far from {share:.2%} to be chance")
    cells = f"{whole / len(ids):.2%}", f"{share:.2%}", f"{len(missed):,}", f"{len(letters):,}"
    return _COLUMNS.format(retries, *cells), problems


def attempt(receiver, retries, events):
    settings = {"max_retries": retries, "backoff_first": "10ms", "concurrency": 4}
    settings["timeout"] = "60s"  # On a busy machine, only the receiver may fail an attempt.
    targets = {name: receiver.target(name, **settings) for name in TARGETS}
    line = encode({"source": "shop", "detail-type": "Order Placed", "detail": {}})
    config = toml(targets=targets, rules={"all": rule(EVERYTHING, *TARGETS)})
    with Daemon(config, "--clock", "manual") as daemon:
        ids = event_ids(daemon.publish([line], events))
        daemon.advance("1m")  # Past every retry.
        arrived = [(each.event["id"], each.path) for each in receiver.take()]
        return judge(retries, ids, arrived, daemon.dead_letters())


def main():
    parser = argparse.ArgumentParser("scripts/fan-out", description=__doc__)
    parser.add_argument("--events", type=options.positive, default=2_000, help="default: 2000")
    events, problems = parser.parse_args().events, []
    print(f"{events:,} events to {len(TARGETS)} targets that fail {FAILURE_SHARE:.0%} of attempts")
    print(
        _COLUMNS.format("retries", "reached all 60", "expected", "missed deliveries", "in the DLQ")
    )
    with Receiver(FAILURE_SHARE) as receiver:
        for retries in range(3):
            line, found = attempt(receiver, retries, events)
            print(line, flush=True)
            problems += [f"FAILED with {retries} retries: {problem}" for problem in found]
    print("\n".join(problems) or "Every miss is in the DLQ, and each share is as expected.")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
