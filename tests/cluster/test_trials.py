"""The trials of scripts/prove-cluster, briefly, and scripts/cluster. No time is asserted."""

import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.harness import trials
from tests.support.daemon import eventually
from tests.support.postgres import shared_server
from tests.support.processes import spawned

# Each of these is mostly a wait for a lease, so they run side by side.
BRIEFLY = {
    "node faults": {trials.node_faults: 3, trials.stale_commits: 1, trials.lost_answers: 2},
    "races": {trials.delayed_commits: 2, trials.races: 5, trials.restarts: 1},
    "failover": {trials.cut_off_failovers: 1, trials.stale_moves: 1},
}


@pytest.mark.parametrize(
    "kind", ["node faults", pytest.param("races", marks=pytest.mark.slow), "failover"]
)
def test_nothing_acknowledged_is_lost_doubled_or_out_of_order(kind):
    server = shared_server()
    with ThreadPoolExecutor() as pool:
        running = {each: pool.submit(each, server, n, 1) for each, n in BRIEFLY[kind].items()}
    outcomes = {each.__name__: future.result() for each, future in running.items()}
    assert {name: each.breaches for name, each in outcomes.items() if each.breaches} == {}
    assert all(each.figures["acknowledged"] for each in outcomes.values())


def test_the_ledger_notices_a_cluster_with_no_horizon():
    control = trials.without_horizon
    outcome = control(shared_server(), trials.CONTROLS[control], 1)
    assert trials.EXPECTED[control] <= outcome.breaches.keys()


def test_the_newcomers_cluster_does_what_it_says(clone, tmp_path):
    output = tmp_path / "output"
    with (
        output.open("w") as file,
        spawned([clone / "scripts/cluster"], stdout=file, stderr=file) as cluster,
    ):
        try:
            eventually(lambda: "Ctrl-C" in output.read_text() or cluster.poll() is not None)
            commands = re.findall(r"^  (.*)", output.read_text(), re.M)
            done = subprocess.run(
                ["bash", "-ec", "\n".join(commands)], capture_output=True, text=True, check=False
            )
            assert done.returncode == 0, output.read_text() + done.stderr
        finally:
            cluster.send_signal(signal.SIGTERM)
    assert "terminated -> audit" in done.stdout
    assert "1 accepted" in done.stdout
    assert not os.path.lexists(re.search(r"logs are (\S+)/\*", output.read_text())[1])
