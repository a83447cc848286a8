"""Whatever else misbehaves, healthy routes carry on."""

import os
import resource
from contextlib import ExitStack

import pytest

from tests.support.daemon import Daemon, event, eventually, routed_to
from tests.support.misbehaving import BEHAVIOURS, Misbehaving

FILE = {"type": "file", "path": "out.jsonl"}
LINE = b'{"source":"test","detail-type":"Test","detail":{}}\n'


@pytest.fixture
def many_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limits[1] < 4096:
        pytest.skip("the descriptor limit is below 4,096")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 4096), limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def assert_routes_work(daemon, count=100):
    ids = daemon.put(*[event()] * count)
    eventually(lambda: set(ids) <= {line["id"] for line in daemon.written()})


def peak_memory_bytes(daemon):
    with open(f"/proc/{daemon.process.pid}/status") as status:  # noqa: PTH123
        return 1024 * next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))


def test_misbehaving_targets_all_end_in_the_dlq_beside_a_healthy_one(start):
    brief = {"timeout": "300ms", "max_retries": 0}
    with ExitStack() as stack:
        targets = {
            name: {"type": "http", "url": stack.enter_context(Misbehaving(name)).url} | brief
            for name in BEHAVIOURS
        }
        for name, script in {
            "deaf": "exec sleep 60",
            "forks": "sleep 60 & sleep 60 & exit 1",
            "floods": "exec yes >&2",
        }.items():
            targets[name] = {"type": "exec", "command": ["sh", "-c", script]} | brief
        daemon = start(routed_to(out=FILE, **targets))
        daemon.put(*[event({"pad": "x" * 200_000})] * 4)
        assert_routes_work(daemon, 4)
        daemon.wait()
    dead = {name: target["dead"] for name, target in daemon.status()["targets"].items()}
    assert dead == {"out": 0} | dict.fromkeys(targets, 8)


def test_a_blocked_stdout_stops_nothing():
    daemon = Daemon(routed_to(out=FILE))
    unread, blocked = os.pipe()
    os.set_blocking(blocked, False)
    with pytest.raises(BlockingIOError):  # noqa: PT012
        while True:
            os.write(blocked, b"x" * 4096)
    os.set_blocking(blocked, True)
    try:
        daemon.spawn(stdout=blocked)
        eventually(lambda: daemon.cli("wait").returncode == 0)
        assert_routes_work(daemon)
        assert daemon.stop() == 0
    finally:
        daemon.close()
        os.close(unread)
        os.close(blocked)


@pytest.mark.usefixtures("many_descriptors")
def test_two_thousand_idle_and_trickling_connections(start):
    daemon = start(routed_to(out=FILE))
    with ExitStack() as stack:
        connections = [stack.enter_context(daemon.connect()) for _ in range(2000)]
        trickling = connections[::2]
        for position in range(0, len(LINE), 10):
            for connection in trickling:
                connection.sendall(LINE[position : position + 10])
            assert_routes_work(daemon, 1)
        assert all(connection.recv(100).startswith(b'{"id":') for connection in trickling)


def test_unfinished_large_lines_share_a_memory_limit(start):
    daemon = start(routed_to(out=FILE))
    before_bytes = peak_memory_bytes(daemon)
    with ExitStack() as stack:
        connections = [stack.enter_context(daemon.connect()) for _ in range(200)]
        for connection in connections:
            connection.sendall(LINE[:-3] + b'"pad":"' + b"x" * 1_000_000)
        assert_routes_work(daemon)
        assert peak_memory_bytes(daemon) - before_bytes < 120 * 1024**2
        connections[0].sendall(b'"}}\n')
        connections[150].sendall(b'"}}\n')
        assert connections[0].recv(200).startswith(b'{"id":')
        assert b"send this one again" in connections[150].recv(200)


@pytest.mark.parametrize(
    ("config", "prefix"),
    [("[daemon]\nmax_connections = 20\n", ()), ("", ("sh", "-c", 'ulimit -n 80; exec "$@"', "-"))],
    ids=["max_connections", "descriptors"],
)
def test_senders_past_the_limit_wait_and_lose_nothing(start, webhook, config, prefix):
    daemon = start(config + routed_to(hook=webhook.target(concurrency=2)), prefix=prefix)
    with ExitStack() as stack:
        for _ in range(120):
            stack.enter_context(daemon.connect()).sendall(LINE)
        eventually(lambda: daemon.log("new connections must wait"))
        eventually(lambda: 20 <= daemon.target("hook")["delivered"] < 120)
    eventually(lambda: len(webhook.delivered()) == 120)


def test_a_target_keeps_within_the_descriptors_and_spends_no_attempt(start, webhook):
    webhook.delay_s = 0.05
    target = webhook.target(concurrency=200, backoff_first="10ms", backoff_max="50ms")
    daemon = start(routed_to(hook=target), prefix=("sh", "-c", 'ulimit -n 64; exec "$@"', "-"))
    ids = daemon.put(*[event()] * 300)
    eventually(lambda: {body["id"] for body in webhook.delivered()} == set(ids))
    assert daemon.target("hook")["retried"] == 0


def test_sixty_targets_go_down_together_and_come_back_without_a_stampede(start_manual, webhook):
    daemon = start_manual(routed_to(**{f"t{n}": webhook.target(f"/{n}") for n in range(60)}))
    ids = daemon.put(*[event()] * 5)
    webhook.answer = 503
    ids += daemon.put(*[event()] * 35)
    daemon.advance("3m")
    assert {target["state"] for target in daemon.status()["targets"].values()} == {"down"}
    webhook.answer = 200
    recovered = []
    for _ in range(12):
        daemon.advance("5s")
        recovered.append(sum(t["state"] == "ok" for t in daemon.status()["targets"].values()))
    assert recovered[-1] == 60
    assert max(b - a for a, b in zip([0, *recovered], recovered, strict=False)) < 30
    arrived = {(r.path, r.json["id"]) for r in webhook.requests if r.status == 200}
    assert arrived == {(f"/{n}", event_id) for n in range(60) for event_id in ids}


def test_recovery_starts_with_one_attempt_and_ramps_up(start_manual, webhook):
    webhook.answer = 503
    daemon = start_manual(routed_to(hook=webhook.target(concurrency=32)))
    daemon.put(*[event()] * 300)
    daemon.wait()
    beside = []
    webhook.answer, webhook.delay_s = lambda _: beside.append(webhook.in_flight) or 200, 0.1
    daemon.advance("2s")
    assert len(beside) == 300
    assert beside[:2] == [0, 0]
    assert all(others <= done // 2 + 1 for done, others in enumerate(beside))
    assert max(beside) > 8
