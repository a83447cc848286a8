"""Nodes on PostgreSQL beside one on SQLite, and what an event costs a node and the database."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from scripts.bench import ack, idle
from scripts.bench.daemon import Daemon
from scripts.bench.harness import Row, Sample, compare, expect, middle
from scripts.bench.traffic import Traffic
from tests.support.postgres import Postgres

NODES = 3


def measure(run):
    traffic = Traffic.of(run)
    with Postgres() as server:
        yield from _beside_sqlite(run, traffic, server)
        for nodes in (1, NODES):
            yield from _costs(run, traffic, server, nodes)
        yield _idle_queries(run, traffic, server)


def _node_of(server):
    """Makes nodes of one new cluster."""
    url = server.create_database()
    return lambda config: Daemon(config, "--store", url)


def _beside_sqlite(run, traffic, server):
    count, acks = run.size(150_000, 600), run.size(2_000, 50)
    with _node_of(server)(traffic.config()) as node, Daemon(traffic.config()) as alone:
        for title, unit, take in (
            ("Socket to files, pipelined", "events/s", lambda d: traffic.throughput(d, count)),
            (ack.TITLE, "ms", lambda d: ack.one_by_one(d, traffic, acks)),
        ):
            for daemon in node, alone:  # To warm up.
                traffic.throughput(daemon, count // 5)
            ours, theirs = run.interleave(partial(take, node), partial(take, alone))
            yield compare(f"{title}, on PostgreSQL", unit, ours, "SQLite", theirs)


def _costs(run, traffic, server, nodes):
    count, new_node = run.size(150_000, 600) // nodes, _node_of(server)
    with ExitStack() as stack:
        daemons = [stack.enter_context(new_node(traffic.config())) for _ in range(nodes)]
        senders = stack.enter_context(ThreadPoolExecutor(nodes))

        def used():
            wal = server.value("SELECT (pg_current_wal_lsn() - '0/0')::bigint")
            return sum(d.cpu_s() for d in daemons) * 1e6, server.cpu_seconds() * 1e6, wal

        def load():
            before = used()
            list(senders.map(lambda daemon: daemon.publish(traffic.lines, count), daemons))
            daemons[0].wait()
            after, lines = used(), sum(daemon.new_lines() for daemon in daemons)
            expect("lines in the files", lines, nodes * traffic.deliveries(count))
            for daemon in daemons:
                daemon.remove_files()
            return [(now - was) / (nodes * count) for now, was in zip(after, before, strict=True)]

        load()  # To warm up.
        (rounds,) = run.interleave(load)
    title = f"{nodes} nodes" if nodes > 1 else "one node"
    yield Row(f"Nodes' CPU an event, {title}", "µs", middle([Sample(x[0]) for x in rounds]))
    samples = [Sample(cpu_us, notes={"bytes of WAL": wal}) for _, cpu_us, wal in rounds]
    yield Row(f"Database's CPU an event, {title}", "µs", middle(samples))


def _idle_queries(run, traffic, server):
    targets, seconds = run.size(*idle.TARGETS), run.size(10, 1)
    with idle.crowded(_node_of(server), traffic, targets):
        ours = _statements_a_second(server, seconds)
    with _node_of(server)(traffic.config()):
        theirs = _statements_a_second(server, seconds)
    title = f"Statements at rest, {targets:,} idle targets"
    return Row(title, "a second", ours, baseline_name="without them", baseline=theirs)


def _statements_a_second(server, seconds):
    """Once the targets' actors have retired, which gives up their leases."""
    time.sleep(seconds * 3.5 if seconds > 1 else 0)
    server.configure(log_statement="all")
    before = len(server.log())
    time.sleep(seconds)
    statements = re.findall(r"LOG:  (?:execute \S+|statement): (.*)", server.log()[before:])
    server.configure(log_statement="none")
    others = [each for each in statements if not each.startswith("CALL heartbeat")]
    return Sample(len(statements) / seconds, notes={"that are not heartbeats": len(others)})
