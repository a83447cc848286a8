"""Run benchmarks, each in turns with its baseline, and print the ratios.

Only wrong work makes the exit status 1.
The floor is orjson.loads alone on the same events. Data goes under TMPDIR.
"""

import argparse
import importlib
import json
import sys
import time
from functools import partial
from pathlib import Path

from scripts.bench import against, options, report, revision
from scripts.bench.harness import Run, Unavailable, WrongResult

BENCHMARKS = [
    *("matching", "awkward", "rules", "starting", "importing"),
    *("ingest", "ack", "arrival", "delivery", "putevents", "webhooks", "backlog", "wide", "idle"),
    *("schedules", "timers", "scan", "linear", "unkind", "cluster", "search", "attempt_log"),
    *("queues", "deep_queues", "functions", "endpoints", "console"),
]
SECONDS = 24


def _commit(text):
    try:
        return revision.commit_of(text)
    except Unavailable as reason:
        raise argparse.ArgumentTypeError(f"cannot find {text}: {reason}") from None


def parse_arguments():
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check the tools")
    parser.add_argument("--rounds", type=options.positive, help="default: 3, or 1 with --quick")
    parser.add_argument("--schedules", type=options.positive, metavar="N", help="default: 1000000")
    options.add_workload(parser)
    parser.add_argument("--json", type=Path, metavar="FILE", help="keep the results")
    parser.add_argument("--markdown", action="store_true", help="end with a table for the docs")
    parser.add_argument(
        "--against",
        type=_commit,
        metavar="REV",
        help="compare with a git revision instead of the baselines, for at least --rounds",
    )
    parser.add_argument(
        "--seconds",
        type=options.positive,
        help=f"with --against, the time for each measure of a daemon; default: {SECONDS}",
    )
    given = parser.parse_args()
    if given.seconds and not given.against:
        parser.error("--seconds needs --against")
    if given.schedules and given.against:
        parser.error("--schedules has no effect with --against")
    if unknown := [name for name in given.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]}; choose from {', '.join(BENCHMARKS)}")
    if given.json and not given.json.parent.is_dir():
        parser.error(f"there is no directory {given.json.parent}")
    return given


def main():
    given = parse_arguments()
    run = Run(
        given.workload,
        given.quick,
        given.rounds or (1 if given.quick else 3),
        given.schedules or (1_000 if given.quick else 1_000_000),
    )
    if not given.against:

        def measure(name):
            return importlib.import_module(f"scripts.bench.{name}").measure(run)

        return run_each(given, measure, report.HEADING, report.as_text)

    seconds = given.seconds or run.size(SECONDS, 0)
    with revision.trees(given.against) as trees:
        measure = partial(
            against.measure, run=run, trees=trees, other_name=given.against, seconds=seconds
        )
        return run_each(given, measure, report.paired_heading(given.against), report.as_paired_text)


def run_each(given, measure, heading, as_text):
    machine = report.machine()
    print(machine + ("; quick sizes, so the figures mean little" if given.quick else ""))
    print(heading, flush=True)
    rows, results, failed = [], {}, False
    for name in given.names or BENCHMARKS:
        started_s, result = time.monotonic(), {"rows": []}
        try:
            for row in measure(name):
                print(as_text(row), flush=True)
                rows.append(row)
                result["rows"].append(report.as_json(row))
        except Unavailable as reason:
            result["skipped"] = str(reason)
            print(f"{name} was skipped: {reason}", flush=True)
        except WrongResult as reason:
            result["failed"], failed = str(reason), True
            print(f"{name} FAILED: {reason}", flush=True)
        results[name] = result | {"seconds": round(time.monotonic() - started_s, 1)}
        if given.json:  # After each, so that a run cut short keeps what it has.
            kept = {"machine": machine, "quick": given.quick, "against": given.against}
            given.json.write_text(json.dumps(kept | {"benchmarks": results}, indent=1) + "\n")
    if given.markdown:
        print("\n" + report.as_markdown(rows))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
