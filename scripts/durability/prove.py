"""Kill eventd, cut its power and break its disk, then check a ledger kept outside it.

These are the trials of tests/durability, run for longer. A count of 0 leaves one out.
The exit status is 1 if any fails.
"""

import argparse
import itertools
import sys
import time

import structlog

from tests.durability.harness.launcher import Launcher
from tests.durability.harness.pipe_traffic import MOVED_TWICE
from tests.durability.harness.queue_sabotage import QUEUE_SABOTAGE
from tests.durability.harness.trial import FAULTS, Trial
from tests.durability.harness.webhook_traffic import WEBHOOK_SABOTAGE
from tests.durability.model.machine import explore

MODEL_STEPS = 60


def show(figures):
    for name, figure in figures.items():
        print(f"  {name:<44}{figure:>12,}", flush=True)


def judge(trial):
    verdict = trial.verdict()
    show(trial.counts)
    show({"events acknowledged": verdict.acknowledged})
    show({f"  by {way}": count for way, count in sorted(trial.traffic.acknowledged.items())})
    show(
        {
            "deliveries owed": verdict.owed,
            "  in the DLQ": verdict.dead_lettered,
            "  lost": len(verdict.lost),
            "repeats": verdict.repeats,
            "events seen with two ids": len(verdict.changed_ids),
            "ordered deliveries out of order": len(verdict.out_of_order),
        }
    )
    show(trial.queues.ledger.figures())
    show({f"  sent to {way}": n for way, n in sorted(trial.queues.acknowledged.items())})
    show({"events through three pipes": trial.pipes.arrived})
    breaches = ("messages lost", *QUEUE_SABOTAGE, MOVED_TWICE)
    show({name: len(verdict.queue_breaches.get(name, ())) for name in breaches})
    show(trial.traffic.webhooks.figures())
    show({"requests verified at an endpoint": trial.endpoint.verified})
    show({name: len(verdict.webhook_breaches.get(name, ())) for name in WEBHOOK_SABOTAGE})
    return verdict.is_clean


def kills(launcher, count, seed):
    with Trial(launcher, seed) as trial:
        for _ in range(count):
            trial.kill()
        return judge(trial)


def power_cuts(launcher, count, seed):
    with Trial(launcher, seed, faulty=True) as trial:
        for _ in range(count):
            trial.cut_power()
        return judge(trial)


def unsynced_cuts(launcher, count, seed):
    """The control: with syncing patched out, the same ledger must show losses."""
    caught = []
    for part in ("database", "file targets"):
        with Trial(launcher, seed, faulty=True, sabotage=part) as trial:
            caught.append(trial.losses_within(count))
            show({f"{part} unsynced: cuts until caught": trial.counts["power cuts"]})
            show({"  deliveries lost": len(caught[-1])})
            if part == "database":
                caught.append(trial.losses_within(count, in_queues=True))
                show({"  messages lost": len(caught[-1])})
    return all(caught)


def broken_queues(launcher, count, seed):
    """The controls for queues' other promises: each build breaks one, and must be caught."""
    caught = []
    for breach in QUEUE_SABOTAGE:
        with Trial(launcher, seed, sabotage=breach) as trial:
            caught.append(trial.breaches_within(count, breach))
            show({f"{breach}: kills until caught": trial.counts["kills"]})
            show({"  messages": len(caught[-1])})
    return all(caught)


def broken_webhooks(launcher, count, seed):
    """The same for sources and endpoints."""
    caught = []
    for breach in WEBHOOK_SABOTAGE:
        with Trial(launcher, seed, sabotage=breach) as trial:
            caught.append(trial.webhook_breaches_within(count, breach))
            show({f"{breach}: kills": trial.counts["kills"], "  requests": len(caught[-1])})
    return all(caught)


def faults(launcher, count, seed):
    with Trial(launcher, seed, faulty=True) as trial:
        for fault in itertools.islice(itertools.cycle(FAULTS), count):
            trial.inject_fault(*fault)
        return judge(trial)


def model_runs(_launcher, count, seed):
    structlog.configure(processors=[], logger_factory=structlog.ReturnLoggerFactory())
    totals = explore(count - count // 2, MODEL_STEPS, seed)  # It raises at a breach.
    show(totals + explore(max(1, count // 2), MODEL_STEPS, seed, unreliable=True))
    return True


TRIALS = {
    kills: 1000,
    power_cuts: 200,
    unsynced_cuts: 20,
    broken_queues: 100,
    broken_webhooks: 100,
    faults: 80,
    model_runs: 400,
}


def main():
    parser = argparse.ArgumentParser("scripts/prove-durability", description=__doc__)
    for trial, count in TRIALS.items():
        flag = "--" + trial.__name__.replace("_", "-")
        parser.add_argument(flag, type=int, default=count, metavar="N", help=f"default {count}")
    parser.add_argument("--seed", type=int, default=1)
    options = vars(parser.parse_args())
    passed = True
    with Launcher() as launcher:
        if not launcher.has_shim and any(
            options[trial.__name__] for trial in (power_cuts, unsynced_cuts, faults)
        ):
            sys.exit("power cuts and disk faults need a C compiler (cc)")
        for trial in TRIALS:
            if count := options[trial.__name__]:
                print(trial.__name__.replace("_", " ").capitalize(), flush=True)
                began_s = time.monotonic()
                held = trial(launcher, count, options["seed"])
                seconds = time.monotonic() - began_s
                print(f"  {'passed' if held else 'FAILED'} in {seconds:.0f} s", flush=True)
                passed &= held
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
