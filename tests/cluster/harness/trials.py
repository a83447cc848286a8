"""The trials and their controls. Each takes a running server, a length and a seed."""

import itertools
import tempfile
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from tests.cluster.harness import faults
from tests.cluster.harness.databases import Database, ReplicatedDatabase
from tests.cluster.harness.traffic import PAUSES
from tests.cluster.harness.trial import Trial
from tests.support.daemon import eventually
from tests.support.stepped_clock import SteppedClock

# A dedup key or a rule's edit would have a late commit refused, fence or no fence.
ORDERED_ONLY = {name: PAUSES[name] for name in ("relay", "pipeline")}
WITH_CONSUMERS = ORDERED_ONLY | {"consume": PAUSES["consume"]}
WITH_SENDERS = WITH_CONSUMERS | {"send_messages": PAUSES["send_messages"]}
RACING = PAUSES | {"race_keys": 0.02, "edit_rules": 0.02}
LATE_MOVE = partial(faults.commit_after_expulsion, kind=faults.MOVE)
FAILOVERS = (faults.fail_over, partial(faults.fail_over, frozen=True))


def _suffer(trial, kinds, count):
    for fault in itertools.islice(itertools.cycle(kinds), count):
        fault(trial)
    return trial.outcome()


def node_faults(server, count, seed):
    """Kill, freeze or partition a node, also mid-commit, and let it return."""
    with Trial(Database(server), seed) as trial:
        return _suffer(trial, faults.NODE_FAULTS.values(), count)


def failovers(_server, count, seed):
    """Crash or freeze the primary, and promote a standby."""
    with Trial(ReplicatedDatabase(), seed) as trial:
        return _suffer(trial, FAILOVERS, count)


def cut_off_failovers(_server, count, seed):
    """Cut off the standbys, cancel the waits for them, and then fail over."""
    with Trial(ReplicatedDatabase(), seed) as trial:
        return _suffer(trial, [faults.fail_over_cut_off], count)


def restarts(server, count, seed):
    """Stop and start each node in turn."""
    with Trial(Database(server), seed) as trial:
        return _suffer(trial, [faults.restart_each], count)


def lost_answers(server, count, seed):
    """Drop every notification, and the answers to commits."""
    kinds = [faults.drop_answer] * 4 + [partial(faults.drop_answer, hang=True)]
    with Trial(Database(server), seed) as trial:
        faults.drop_notifications(trial)
        return _suffer(trial, kinds, count)


def delayed_commits(server, count, seed):
    """Delay a commit past later ones."""
    with Trial(Database(server), seed) as trial:
        return _suffer(trial, [faults.delay_commit], count)


def stale_commits(server, count, seed):
    """Let a node's commit arrive after its work has moved."""
    with Trial(Database(server), seed, ORDERED_ONLY) as trial:
        faults.spare_connections(trial)
        return _suffer(trial, [faults.commit_after_expulsion], count)


def stale_moves(server, count, seed):
    """As stale-commits, for a commit that moves events into a queue."""
    with Trial(Database(server), seed, WITH_CONSUMERS) as trial:
        faults.spare_connections(trial)
        return _suffer(trial, [LATE_MOVE], count)


def races(server, count, seed):
    """Race rule edits, and dedup keys meanwhile, across the nodes."""
    with Trial(Database(server), seed, RACING) as trial:
        while (done := trial.traffic.acknowledged["edit_rules"]) < 2 * count:
            eventually(lambda done=done: trial.traffic.acknowledged["edit_rules"] > done)
        trial.figures["rules made and disabled"] = done // 2
        return trial.outcome()


def skewed_clocks(server, count, seed):
    """Step the nodes' clocks by hours, and kill or restart nodes."""
    with ExitStack() as stack:
        directories = [stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(3)]
        clocks = [SteppedClock(Path(directory)) for directory in directories]
        clocks[0].step(hours=30)
        clocks[1].step(hours=-30)
        trial = Trial(Database(server), seed, environments=[clock.env for clock in clocks])

        def step(trial):
            for clock in clocks:
                clock.step(hours=trial.random.uniform(-48, 48))
            trial.await_work(trial.random.choice(trial.nodes), time.monotonic())
            trial.figures["faults"] += 1

        kinds = [step, faults.NODE_FAULTS["kill"], step, faults.restart_each]
        return _suffer(stack.enter_context(trial), kinds, count)


def held_snapshot(server, count, seed):
    """Hold a snapshot through a soak of this many bursts."""
    sample = max(1, count // 10)
    with Trial(Database(server), seed) as trial:
        faults.throughput(trial, sample)  # To warm up.
        trial.figures["events/s before"] = faults.throughput(trial, sample)
        with faults.snapshot_held(trial):
            faults.throughput(trial, count)
            trial.figures["events/s at its end"] = faults.throughput(trial, sample)
        trial.database.value("VACUUM")
        trial.figures["events/s after vacuum"] = faults.throughput(trial, sample)
        return trial.outcome()


def without_horizon(server, count, seed):
    """As delayed-commits, but readers go straight to the latest position."""
    with Trial(Database(server), seed, ORDERED_ONLY) as trial:
        trial.database.rewrite("horizon", "RETURN least(", "RETURN greatest(")
        for _ in range(count):
            faults.delay_commit(trial)
            if trial.figures["commits overtaken"] == 3:
                break
        trial.traffic.finish()
        # What was skipped stays so, but `wait` would hang if it skipped another node's answer.
        trial.database.rewrite("horizon", "RETURN greatest(", "RETURN least(")
        trial.nodes[0].wait()  # `all` never fails, so an idle cluster should owe it nothing.
        lost = [each for each in trial.ledger.verdict().lost if each[1] == "all"]
        return trial.outcome_with({"lost": lost})


def without_fence(server, count, seed):
    """As stale-commits, but a commit does not check that its node is a member."""
    return _unfenced(server, count, seed, ORDERED_ONLY, faults.commit_after_expulsion)


def unfenced_moves(server, count, seed):
    """As stale-moves, with the same check removed."""
    return _unfenced(server, count, seed, WITH_CONSUMERS, LATE_MOVE)


def _unfenced(server, count, seed, pauses, fault):
    for attempt in range(count):
        with Trial(Database(server), seed + attempt, pauses) as trial:
            faults.spare_connections(trial)
            fence = "FROM node WHERE id = (given->>'node')::uuid FOR KEY SHARE"
            trial.database.rewrite("commit_steps", fence, "FROM CAST(given->>'node' AS uuid) AS id")
            outcome = _suffer(trial, [fault], 1)
        if outcome.breaches:
            break
    return outcome


def without_standby(_server, count, seed):
    """As cut-off-failovers, but commits wait for no standby."""
    with Trial(ReplicatedDatabase(quorum=""), seed, ORDERED_ONLY) as trial:
        for _ in range(count):
            faults.fail_over_unconfirmed(trial)
            trial.flow(60)
            if trial.ledger.overtaken():  # That is proof at once, with no wait to call it lost.
                break
        return trial.outcome_with({"out of order": trial.ledger.overtaken()})


def unconfirmed_queues(_server, count, seed):
    """As without-standby, for sends and deletes."""
    with Trial(ReplicatedDatabase(quorum=""), seed, WITH_SENDERS) as trial:
        for _ in range(count):
            faults.fail_over_with_queues_unconfirmed(trial)
            if "back after a delete" in trial.queues.ledger.breaches(is_drained=False):
                break
        trial.traffic.finish()
        trial.nodes[0].wait()
        trial.drain_queues()
        return trial.outcome_with(trial.queues.ledger.breaches())


def unlocked_receives(server, count, seed):
    """Consume for this many seconds, with receives that do not lock their queue."""
    locking = "IF given ? 'queue_locks'"
    unlocked = f"""{locking} AND NOT steps @> '[{{"do": "receive"}}]'"""
    # The pause, between choosing messages and hiding them, is for another node to choose the same.
    slowed = ("receive", "WITH received AS", "PERFORM pg_sleep(0.05); WITH received AS")
    rewrites = [("commit_steps", locking, unlocked), slowed]
    return _consume_until(unlocked_receives, rewrites, server, count, seed)


def unblocked_groups(server, count, seed):
    """Consume for this many seconds, with no message waiting behind its group's first."""
    rewrites = [("add_messages", "one.group_key IS NOT NULL AND", "false AND")]
    rewrites += [("receivable", "IF first.group_key IS NULL THEN", "IF true THEN")]
    return _consume_until(unblocked_groups, rewrites, server, count, seed)


def _consume_until(control, rewrites, server, seconds, seed):
    with Trial(Database(server), seed, WITH_SENDERS) as trial:
        for rewrite in rewrites:
            trial.database.rewrite(*rewrite)
        breaches = partial(trial.queues.ledger.breaches, is_drained=False)
        with suppress(AssertionError):
            eventually(lambda: EXPECTED[control] <= breaches().keys(), seconds)
        return trial.outcome_with(breaches())


# With their full lengths. A control's is the most faults, or seconds, that it gets.
TRIALS = {
    node_faults: 200,
    failovers: 10,
    cut_off_failovers: 10,
    restarts: 5,
    lost_answers: 25,
    delayed_commits: 30,
    stale_commits: 8,
    stale_moves: 8,
    races: 300,
    skewed_clocks: 12,
    held_snapshot: 600,
}
CONTROLS = {
    without_horizon: 20,
    without_fence: 5,
    without_standby: 5,
    unfenced_moves: 5,
    unconfirmed_queues: 5,
    unlocked_receives: 60,
    unblocked_groups: 60,
}
# The breaches that each control must show.
EXPECTED = {
    without_horizon: {"lost"},
    without_fence: {"wrong counts"},
    without_standby: {"out of order"},
    unfenced_moves: {"queued twice"},
    unconfirmed_queues: {"messages lost", "back after a delete"},
    unlocked_receives: {"held by two at once"},
    unblocked_groups: {"out of group order"},
}
