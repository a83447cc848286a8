"""Break nodes, networks and PostgreSQL under a loaded cluster, and check a ledger kept outside it.

These are the trials of tests/cluster, run for longer. Each control removes a safeguard, and must
be caught. The exit status is 1 if a trial fails or a control is not caught.
"""

import argparse
import math
import multiprocessing
import os
import statistics
import sys
import time
import traceback
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, as_completed

from tests.cluster.harness import trials
from tests.cluster.harness.trial import Outcome
from tests.support.daemon import NO_REAL_AWS, Daemon
from tests.support.forking import Forkers
from tests.support.postgres import Postgres

MOVE_S = 7
FAULTS_A_CLUSTER = 24
LENGTHS = trials.TRIALS | trials.CONTROLS
COLUMNS = ("acknowledged", "deliveries", "repeats", "dead_letters", "due_times", "messages")


def name_of(trial):
    return trial.__name__.replace("_", "-")


def run(trial, count, seed):
    """In a process of its own, with a server of its own."""
    try:
        with Forkers(os.environ | NO_REAL_AWS) as Daemon.forkers, Postgres() as server:
            return trial(server, count, seed)
    except Exception:
        return Outcome(Counter(), [], {"did not finish": [traceback.format_exc()]})


def parts(trial, count, seed):
    """Node faults are shared among several clusters, since most of each is a wait for a lease."""
    size = FAULTS_A_CLUSTER if trial is trials.node_faults else count
    return [(trial, min(size, count - done), seed + done) for done in range(0, count, size)]


def breaches(outcome):
    slow = [round(seconds, 1) for seconds in outcome.moves_s if seconds > MOVE_S]
    return outcome.breaches | ({f"work took over {MOVE_S} s to move": slow} if slow else {})


def has_passed(trial, outcome):
    if trial in trials.CONTROLS:
        return trials.EXPECTED[trial] <= outcome.breaches.keys()
    return not breaches(outcome)


def result(trial, outcome):
    found = ", ".join(f"{name} ({len(each)})" for name, each in breaches(outcome).items())
    if trial in trials.CONTROLS:
        return f"caught: {found}" if has_passed(trial, outcome) else f"NOT CAUGHT {found}".strip()
    return f"FAILED: {found}" if found else "passed"


def merged(outcomes):
    total = Outcome(Counter(), [], defaultdict(list))
    for outcome in outcomes:
        total.figures += outcome.figures
        total.moves_s += outcome.moves_s
        for name, examples in outcome.breaches.items():
            total.breaches[name] += examples
    return total


def print_table(outcomes):
    headings = [name.replace("_", " ").capitalize() for name in COLUMNS]
    headings = ["Trial", "Done", *headings, "Work moved: median, longest", "Result"]
    print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for trial, outcome in outcomes.items():
        figures, moves_s = outcome.figures, outcome.moves_s
        done = "; ".join(f"{name}: {n:,}" for name, n in figures.items() if name not in COLUMNS)
        moved = f"{statistics.median(moves_s):.1f} s, {max(moves_s):.1f} s" if moves_s else ""
        counts = [f"{figures[name]:,}" for name in COLUMNS]
        print(f"| {' | '.join([name_of(trial), done, *counts, moved, result(trial, outcome)])} |")


def positive(kind):
    def number(text):
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError("must be more than 0")
        return value

    return number


def parse_options():
    listing = [f"  {name_of(trial):<20}{n:>4}  {trial.__doc__}" for trial, n in LENGTHS.items()]
    parser = argparse.ArgumentParser(
        "scripts/prove-cluster",
        description=__doc__,
        epilog="\n".join(["trials, and their full lengths:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("trials", nargs="*", metavar="TRIAL[=N]", help="only these, N long; by default all")
    add("--length", type=positive(float), default=1, help="a share of full length; default 1")
    add("--jobs", type=positive(int), default=3, help="clusters side by side; default 3")
    add("--seed", type=int, default=1)
    options = parser.parse_args()
    by_name, counts = {name_of(trial): trial for trial in LENGTHS}, {}
    for chosen in options.trials or by_name:
        name, _, count = chosen.partition("=")
        if name not in by_name or (count and not (count.isdecimal() and int(count))):
            parser.error(f"{chosen} is not TRIAL or TRIAL=N; the trials are {', '.join(by_name)}")
        trial = by_name[name]
        share = 1 if trial in trials.CONTROLS else options.length
        counts[trial] = int(count or math.ceil(LENGTHS[trial] * share))
    return counts, options


def main():
    counts, options = parse_options()
    work = [part for trial, count in counts.items() for part in parts(trial, count, options.seed)]
    # These two keep the processors busy, which would spoil the times of any trial beside them.
    alone = [part for part in work if part[0] in (trials.races, trials.held_snapshot)]
    rounds = [[part for part in work if part not in alone], *([part] for part in alone)]
    outcomes, began_s = {trial: [] for trial in counts}, time.monotonic()
    print(f"Running {len(work)} clusters, up to {options.jobs} at a time", flush=True)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        try:
            for together in rounds:
                running = {pool.submit(run, *part): part for part in together}
                for finished in as_completed(running):
                    (trial, count, seed), outcome = running[finished], finished.result()
                    outcomes[trial].append(outcome)
                    what = f"{name_of(trial)}={count} --seed {seed}"
                    print(f"{time.monotonic() - began_s:5.0f} s  {what}: {result(trial, outcome)}")
                    for name, examples in breaches(outcome).items():
                        print(f"         {name}: {'; '.join(map(str, examples[:5]))}")
                    sys.stdout.flush()
        except KeyboardInterrupt:
            pool.shutdown(cancel_futures=True)
            return 130
    totals = {trial: merged(each) for trial, each in outcomes.items()}
    print_table(totals)
    return 0 if all(has_passed(*each) for each in totals.items()) else 1


if __name__ == "__main__":
    sys.exit(main())
