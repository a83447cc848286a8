"""What is promised has been synced, and a harness that would notice if it had not."""

import asyncio
import errno
from random import Random

import pytest

from eventd.config.load import Config
from eventd.daemon.engine import run_engine
from eventd.runtime.budgets import Descriptors
from tests.durability.harness.trial import Trial
from tests.support.daemon import event, eventually, routed_to

FILE = {"type": "file", "path": "disk/out.jsonl", "backoff_first": "5ms"}
WAL = "eventd.db-wal"


def written_ids(daemon):
    return [line["id"] for line in daemon.written("disk/out.jsonl")]


@pytest.mark.usefixtures("shim")
@pytest.mark.parametrize("sabotage", ["database", "file targets"])
def test_a_build_that_does_not_sync_is_caught(launcher, sabotage):
    with Trial(launcher, seed=4, faulty=True, sabotage=sabotage) as trial:
        assert trial.losses_within(cuts=20)
        if sabotage == "database":
            assert trial.losses_within(cuts=40, in_queues=True)


@pytest.mark.parametrize(
    ("call", "error"), [("sync", errno.EIO), ("sync", errno.ENOSPC), ("write", errno.EIO)]
)
def test_a_failed_sync_ends_the_process_with_nothing_acknowledged_or_sent(
    start, webhook, call, error
):
    daemon = start(routed_to(hook=webhook.target()), faulty=True)
    daemon.wait()
    daemon.disk.fail(call, WAL, error)
    assert daemon.send(event()) == []
    assert f"cannot use {daemon.database}: disk I/O error" in daemon.last_words()
    assert webhook.requests == []


def test_a_failed_sync_leaves_no_hole_for_later_events_to_fall_into(start):
    """The kernel still shows what it failed to write, so the next start would build on it."""
    daemon = start(routed_to(out=FILE), faulty=True)
    daemon.control.call("target/pause", name="out")
    daemon.wait()
    daemon.disk.fail("sync", WAL, errno.EIO)
    daemon.send(event())
    daemon.last_words()
    ids = daemon.start().put(event(), event())
    daemon.cut_power()
    daemon.start().control.call("target/resume", name="out")
    daemon.wait()
    assert set(ids) <= set(written_ids(daemon))


def test_a_commit_found_at_a_start_is_synced_before_anything_is_promised_of_it(start):
    daemon = start(routed_to(out=FILE), faulty=True)
    daemon.control.call("target/pause", name="out")
    daemon.wait()
    daemon.disk.fail("sync", WAL, errno.EIO)
    daemon.send(event(dedup_key="once"))
    daemon.last_words()
    (reply,) = daemon.start().send(event(dedup_key="once"))
    assert reply["duplicate"]
    daemon.cut_power()
    assert daemon.start().trace(reply["id"])["deliveries"][0]["state"] == "pending"


@pytest.mark.parametrize("call", ["write", "sync"])
def test_a_checkpoint_that_fails_ends_the_process_and_loses_nothing(start, call):
    daemon = start(routed_to(out=FILE), faulty=True)
    daemon.control.call("target/pause", name="out")
    daemon.disk.fail(call, "eventd.db", errno.EIO)
    replies = []
    while not daemon.disk.injected:
        replies += daemon.send(event({"pad": "x" * 1_000_000}))
    assert "disk I/O error" in daemon.last_words()
    daemon.start().cut_power(Random(0))
    assert daemon.start().target("out")["backlog"] >= len(replies) > 0


@pytest.mark.parametrize("call", ["write", "sync"])
def test_a_file_targets_disk_fault_stays_with_that_target(start, call):
    daemon = start(routed_to(out=FILE), faulty=True)
    daemon.disk.fail(call, "out.jsonl", errno.EIO, times=2)
    ids = daemon.put(event())
    eventually(lambda: daemon.target("out")["delivered"])
    assert "input/output error" in daemon.trace(ids[0])["deliveries"][0]["last_error"]
    daemon.cut_power()
    assert written_ids(daemon) == ids


async def test_a_sender_that_comes_as_the_process_ends_is_held_without_an_error(tmp_path):
    async with run_engine(tmp_path, Config(), Descriptors(1024)) as engine:
        pass
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(engine.services.publisher.put([]), 0.01)
