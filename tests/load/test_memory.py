"""Memory has one budget, counted in what is rendered, and backlogs wait on disk."""

import os

import pytest

from scripts.bench.daemon import EVERYTHING, rule, toml
from scripts.bench.receiver import dead_target
from tests.support.costly import KILOBYTE, multiplied
from tests.support.daemon import event, eventually, routed_to
from tests.support.webhook import HANG

PADDED = event({"pad": KILOBYTE})
FILE = {"type": "file", "path": "out.jsonl"}
MIB = 1024**2


def multiplying(times, **targets):
    entries = [multiplied(name, times) for name in targets]
    return toml(targets=targets, rules={"all": rule(EVERYTHING, *entries)})


def put_as_backlog(daemon, name, events):
    daemon.control.call("target/pause", name=name)
    ids = daemon.put(*events)
    daemon.control.call("target/resume", name=name)
    return ids


def counts(daemon, key):
    return {name: target[key] for name, target in daemon.status()["targets"].items()}


def keep_only_ids(request):
    """An answer that spares the test from holding the large bodies itself."""
    start = request.body.index(b'"id"')
    request.body = b"{" + request.body[start : request.body.index(b",", start)] + b"}"
    return 200


def test_a_template_that_multiplies_cannot_crash_a_file_target(start_capped):
    daemon = start_capped(multiplying(4000, out={"type": "file", "path": os.devnull}))
    put_as_backlog(daemon, "out", [PADDED] * 120)
    daemon.wait()
    assert (daemon.target("out")["delivered"], daemon.target("out")["retried"]) == (120, 0)


def test_a_backlog_that_multiplies_cannot_stop_a_start(start_capped):
    daemon = start_capped(routed_to(out={"type": "file", "path": "missing/out.jsonl"}))
    daemon.put(*[PADDED] * 120)
    daemon.kill()
    daemon.config_path.write_text(multiplying(4000, out={"type": "file", "path": os.devnull}))
    daemon.start().advance("1m")
    assert daemon.target("out")["delivered"] == 120


@pytest.mark.parametrize(
    "keys", [{"batch_size": 1000}, {"concurrency": 1024}], ids=["batched", "concurrent"]
)
def test_a_template_that_multiplies_cannot_crash_an_http_target(start_capped, webhook, keys):
    webhook.answer = keep_only_ids
    daemon = start_capped(multiplying(4000, hook=webhook.target(timeout="1m", **keys)))
    ids = put_as_backlog(daemon, "hook", [PADDED] * 120)
    daemon.wait()
    assert sorted(body["id"] for body in webhook.delivered()) == sorted(ids)
    assert daemon.target("hook")["retried"] == 0


def test_many_targets_that_multiply_share_the_budget(start_capped, webhook):
    webhook.answer = keep_only_ids
    targets = {f"t{n}": webhook.target(f"/{n}", timeout="1m") for n in range(30)}
    daemon = start_capped(multiplying(4000, **targets))
    ids = daemon.put(*[PADDED] * 4)
    daemon.wait()
    assert all(
        sorted(x["id"] for x in webhook.delivered(f"/{n}")) == sorted(ids) for n in range(30)
    )
    assert set(counts(daemon, "retried").values()) == {0}


@pytest.mark.parametrize(
    "entry",
    [multiplied("hook", 8), {"name": "hook", "input": f'"{KILOBYTE * 8}"'}],
    ids=["template", "constant"],
)
def test_batch_bytes_counts_what_is_sent(start_manual, webhook, entry):
    webhook.answer = lambda request: 413 if len(request.body) > MIB else 200
    target = webhook.target(batch_size=1000, batch_bytes="1MiB", timeout="1m")
    daemon = start_manual(toml(targets={"hook": target}, rules={"all": rule(EVERYTHING, entry)}))
    put_as_backlog(daemon, "hook", [PADDED] * 1000)
    daemon.wait()
    assert MIB / 2 < max(len(request.body) for request in webhook.requests) <= MIB
    assert sum(map(len, webhook.delivered())) == 1000


def test_batch_bytes_holds_where_a_cloudevent_is_longer_than_its_envelope(start_manual, webhook):
    target = webhook.target(batch_size=100, batch_bytes="16KiB", format="cloudevents")
    daemon = start_manual(routed_to(hook=target))
    bare = event() | {"version": "", "account": "", "region": "", "resources": ["r"]}
    put_as_backlog(daemon, "hook", [bare] * 300)
    daemon.wait()
    assert 15 * 1024 < max(len(request.body) for request in webhook.requests) <= 16 * 1024
    assert sum(map(len, webhook.delivered())) == 300


def test_a_payload_over_batch_bytes_goes_alone(start_manual, webhook):
    target = webhook.target(batch_size=1000, batch_bytes="64KiB", timeout="1m")
    daemon = start_manual(multiplying(100, hook=target))
    ids = put_as_backlog(daemon, "hook", [event({"pad": "x"}), event({"pad": "x"}), PADDED] * 10)
    daemon.wait()
    assert [len(r.json) for r in webhook.requests if len(r.body) > 64 * 1024] == [1] * 10
    assert sorted(x["id"] for batch in webhook.delivered() for x in batch) == sorted(ids)


@pytest.mark.slow
def test_tiny_events_for_a_thousand_down_targets_wait_on_disk(start_capped):
    with dead_target() as dead:
        down = {f"t{n}": dead | {"concurrency": 1} for n in range(999)}
        daemon = start_capped(routed_to(out=FILE, **down))
        ids = daemon.put(*[event()] * 4000)
        daemon.wait()
    assert [line["id"] for line in daemon.written()] == ids
    assert counts(daemon, "backlog") == {"out": 0} | dict.fromkeys(down, 4000)


def test_large_backlogs_of_down_targets_wait_on_disk(start_capped, webhook):
    names = [f"t{n}" for n in range(60)]
    rules = {name: rule({"source": [name]}, name) for name in names}
    with dead_target() as dead:
        daemon = start_capped(toml(targets=dict.fromkeys(names, dead), rules=rules))
        for name in names:
            daemon.put(*[event(source=name)] * 5)
        daemon.wait()
        for name in names:
            daemon.put(*[event({"pad": KILOBYTE * 200}, name)] * 30)
        assert counts(daemon, "backlog") == dict.fromkeys(names, 35)
    # They all come back at once, which must fit as well.
    webhook.answer = keep_only_ids
    daemon.reload(toml(targets=dict.fromkeys(names, webhook.target(timeout="1m")), rules=rules))
    daemon.wait()
    assert counts(daemon, "delivered") == dict.fromkeys(names, 35)


@pytest.mark.parametrize("earlier", [1, 0], ids=["has delivered", "untried"])
def test_targets_that_hang_on_large_payloads_leave_room_for_a_healthy_one(
    start_capped, webhook, earlier
):
    def hang(request):
        request.body = b""
        return HANG

    webhook.answer = hang
    hanging = {f"t{n}": webhook.target(timeout="1h") for n in range(30)}
    rules = {
        "large": rule({"source": ["test"]}, *(multiplied(name, 1000) for name in hanging)),
        "small": rule({"source": ["small"]}, "out"),
    }
    daemon = start_capped(toml(targets=hanging | {"out": FILE}, rules=rules))
    daemon.put(*[event(source="small")] * earlier)
    daemon.wait()
    daemon.put(*[PADDED] * 16)
    eventually(lambda: webhook.in_flight >= 10 or daemon.process.poll() is not None)
    for count in range(earlier + 1, 11):
        daemon.put(event(source="small"))
        eventually(lambda count=count: len(daemon.written()) == count)
    assert set(counts(daemon, "retried").values()) == {0}
