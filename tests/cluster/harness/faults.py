"""What may befall a trial. Each fault is over, and the cluster whole again, when it returns."""

import signal
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial

from tests.support.daemon import event, eventually

FORWARD = b'"forwarded":{'  # In a commit that forwards events to another bus.
MOVE = b'"messages":[{'  # In one that moves events into a queue, if nobody sends to it directly.


@contextmanager
def _killed(node):
    node.kill()
    yield
    node.start()


@contextmanager
def _frozen(node):
    node.process.send_signal(signal.SIGSTOP)
    yield
    node.process.send_signal(signal.SIGCONT)


@contextmanager
def _partitioned(node):
    node.proxy.cut()
    yield
    node.proxy.heal()


def _lose_node(absence, trial, *, mid_commit):
    victim, survivor = trial.random.sample(trial.nodes, 2)
    if mid_commit:
        trial.database.stop_a_commit(victim)
    with absence(victim):
        began_s = time.monotonic()
        if mid_commit:
            trial.database.open_gate()
        trial.await_work(survivor, began_s)
    _recover(trial, "faults")


NODE_FAULTS = {
    name + " mid-commit" * mid_commit: partial(_lose_node, absence, mid_commit=mid_commit)
    for mid_commit in (False, True)
    for name, absence in {"kill": _killed, "freeze": _frozen, "partition": _partitioned}.items()
}


def restart_each(trial):
    """A rolling restart, in which only the node that is stopping may turn a sender away."""
    for node in trial.nodes:
        others = [each for each in trial.nodes if each is not node]
        before, began_s = len(trial.traffic.refusals), time.monotonic()
        assert node.stop() == 0, node.log_path.read_text()[-3000:]
        trial.await_work(others[0], began_s)
        node.start()
        _recover(trial, "faults")
        refused = [why for by, why in trial.traffic.refusals[before:] if by is not node]
        trial.breaches.setdefault("refused in a restart", []).extend(refused)


def drop_answer(trial, *, hang=False):
    """A commit happens, but its node hears nothing: the connection closes, or stays silent."""
    node = trial.random.choice(trial.nodes)
    node_id = node.id
    eventually(node.proxy.drop_next_answer(hang).is_set)
    eventually(lambda: not trial.database.has_node(node_id))
    _recover(trial, "faults")


def drop_notifications(trial):
    """From now on."""
    for node in trial.nodes:
        node.proxy.drop_notifications = True
    eventually(lambda: all(node.proxy.dropped_notifications for node in trial.nodes))
    trial.await_work(trial.random.choice(trial.nodes), time.monotonic())


def delay_commit(trial):
    """One commit takes its position, and ends after later ones."""
    trial.database.stop_a_commit(trial.random.choice(trial.nodes))
    wanted = len(trial.ledger) + 10
    with suppress(AssertionError):  # If it holds the lock on shared rows, none can pass it.
        eventually(lambda: len(trial.ledger) >= wanted, 2)
        trial.figures["commits overtaken"] += 1
    trial.database.open_gate()
    _recover(trial, "faults")


def spare_connections(trial):
    """Survivors stop ending a lost node's connections, which leaves the fence to work alone."""
    trial.database.rewrite("end_connections", "pg_terminate_backend(pid)", "pid")


def commit_after_expulsion(trial, kind=FORWARD):
    """A commit of that kind is held in the network until another node has done its work."""
    for node in trial.nodes:
        node.proxy.cut_before = kind
    victim = eventually(lambda: next((n for n in trial.nodes if n.proxy.is_cut), None))
    for node in trial.nodes:
        node.proxy.cut_before = None
        if node is not victim:
            node.proxy.heal()
    trial.await_work(next(n for n in trial.nodes if n is not victim), time.monotonic())
    victim.proxy.heal()
    _recover(trial, "faults")


def fail_over(trial, *, frozen=False):
    database, old = trial.database, trial.database.primary
    if frozen:
        old.freeze()
    else:
        old.stop("immediate")
    database.promote()
    trial.await_work(trial.random.choice(trial.nodes), time.monotonic())
    database.bring_back(old)
    _recover(trial, "failovers")


def fail_over_cut_off(trial):
    """The standbys hear nothing more, and commits are told to stop waiting for them."""
    trial.saw_undone_commits = True
    trial.database.link.cut()
    ends_s, cancelled = time.monotonic() + trial.random.uniform(1, 6), 0
    while not cancelled or time.monotonic() < ends_s:
        time.sleep(0.1)
        cancelled += trial.database.cancel_waits()
    trial.figures["waits cancelled"] += cancelled
    fail_over(trial)


def fail_over_unconfirmed(trial):
    """For a primary that waits for no standby: it acknowledges what they never get."""
    trial.database.link.cut()
    trial.flow(40)
    fail_over(trial)


def fail_over_with_queues_unconfirmed(trial):
    """As that, with deletes of messages that the standbys have, and sends that nobody receives."""
    traffic, figures = trial.traffic, trial.queues.ledger.figures

    def await_more(figure):
        wanted = figures()[figure] + 20
        eventually(lambda: figures()[figure] >= wanted)

    traffic.is_consuming = False
    await_more("messages acknowledged")
    trial.database.link.cut()
    traffic.is_consuming = True
    await_more("deletes acknowledged")
    traffic.is_consuming = False
    await_more("messages acknowledged")
    fail_over(trial)
    traffic.is_consuming = True


@contextmanager
def snapshot_held(trial):
    """As pg_dump holds one, which stops vacuum."""
    database, sleep = trial.database, "SELECT pg_sleep(1e6)"
    holders = "FROM pg_stat_activity WHERE query = $1 AND datname = current_database()"

    def hold():
        with suppress(Exception):
            database.value(sleep, timeout_s=None)

    holder = threading.Thread(target=hold, daemon=True)
    holder.start()
    held = partial(database.value, f"SELECT count(backend_xmin) {holders}", sleep)
    eventually(held)
    yield
    assert held()
    database.value(f"SELECT pg_terminate_backend(pid) {holders}", sleep)
    holder.join()


def throughput(trial, bursts):
    """Events a second, from sending to arrival, in bursts of 50 through each node in turn."""
    began_s = time.monotonic()
    for burst in range(bursts):
        details = [trial.traffic.detail("ordered", key=f"burst {n % 16}") for n in range(50)]
        node = trial.nodes[burst % len(trial.nodes)]
        if trial.traffic.send("burst", node, list(map(event, details))):
            eventually(
                lambda sent=details: all(trial.ledger.has_arrived(d["n"], "ordered") for d in sent)
            )
    return round(50 * bursts / (time.monotonic() - began_s))


def _recover(trial, figure):
    trial.figures[figure] += 1
    trial.wait_until_whole()
    trial.flow()
