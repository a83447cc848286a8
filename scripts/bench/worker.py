"""A benchmark's in-process turns, taken in a process that has imported one tree's eventd.

The worker announces each turn, answers "take" with a sample, and moves on at "next".
"""

import importlib
import json
import os
import subprocess
import sys
from dataclasses import asdict

from scripts.bench.harness import Run, Sample, Turn, WrongResult
from scripts.bench.options import load_workload


def turns(name, run, tree):
    settings = json.dumps(vars(run) | {"workload": run.workload.__file__})
    with subprocess.Popen(
        [*tree.command(__name__), name, settings],
        env=os.environ | tree.environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def receive():
            if line := process.stdout.readline():
                return json.loads(line)
            raise WrongResult(f"its worker ended early, with status {process.wait()}")

        def ask(request):
            print(request, file=process.stdin, flush=True)
            return receive()

        try:
            announced = receive()
            while announced:
                yield Turn(*announced, lambda: Sample(**ask("take")))
                announced = ask("next")
        finally:
            process.kill()


def _serve(name, settings):
    def send(answer):
        print(json.dumps(answer), flush=True)

    # Cores can differ in speed, so both sides use the same one.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    run = Run(**settings | {"workload": load_workload(settings["workload"])})
    for turn in importlib.import_module(f"scripts.bench.{name}").turns_in_process(run):
        send([turn.title, turn.unit])
        while input() == "take":
            send(asdict(turn.take()))
    send(None)


if __name__ == "__main__":
    _serve(sys.argv[1], json.loads(sys.argv[2]))
