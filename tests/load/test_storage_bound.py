"""Storage stays within about twice `max_storage`, never wedges, and loses nothing on the way."""

import secrets
from collections import Counter

import pytest

from eventd.core.units import format_time
from scripts.bench.daemon import rule, toml
from tests.aws.support import events_arn
from tests.support.costly import KILOBYTE
from tests.support.daemon import event, eventually
from tests.support.storage import (
    SMALL_STORE,
    assert_accepts_again,
    assert_within_bounds,
    fill,
    offer,
)
from tests.support.webhook import Webhook

TESTS = {"source": ["test"]}
FORWARD = {"type": "bus", "bus": "far", "max_age": "1w"}


class Complainer(Webhook):
    """Its errors are as long as eventd keeps, and no two are alike."""

    async def _handle(self, incoming):
        response = await super()._handle(incoming)
        if response.status != 200:
            response.text = secrets.token_urlsafe(400)
        return response


def ids_to(*names):
    return rule(TESTS, *({"name": name, "input_path": "$.id"} for name in names))


def short_lived(webhook, count, **keys):
    """Targets whose events are dead letters after ten seconds."""
    keys = {"max_age": "10s", "timeout": "1m", "batch_size": 1000, "concurrency": 1} | keys
    return {f"t{n}": webhook.target(f"/t{n}", **keys) for n in range(count)}


def forwarding(copies, far_targets):
    rules = {f"copy-{n}": rule(TESTS, "forward") for n in range(copies)}
    return toml(
        daemon=SMALL_STORE,
        buses={"far": {}},
        targets=far_targets | {"forward": FORWARD},
        rules=rules | {"far": ids_to(*far_targets) | {"bus": "far"}},
    )


def fanning_out(targets):
    return toml(daemon=SMALL_STORE, targets=targets, rules={"all": ids_to(*targets)})


def total(daemon, names, key):
    targets = daemon.status()["targets"]
    return sum(targets[name][key] for name in names)


def assert_all_arrive_once_mended(daemon, webhook, names, ids):
    def redriven():
        daemon.redrive()
        daemon.advance("5s")
        return total(daemon, names, "delivered") >= len(names) * len(ids)

    webhook.answer = 200
    eventually(redriven)
    for name in names:
        arrived = Counter(id_ for batch in webhook.delivered(f"/{name}") for id_ in batch)
        assert arrived == Counter(ids)
    assert_within_bounds(daemon)
    assert_accepts_again(daemon)


@pytest.mark.parametrize("crash", [False, True], ids=["running", "restarted"])
def test_forwards_wait_for_room_and_then_go_on(start_manual, crash):
    daemon = start_manual(forwarding(100, {"out": {"type": "file", "path": "out.jsonl"}}))
    daemon.control.call("target/pause", name="out")
    ids = offer(daemon, [event({"pad": KILOBYTE * 10})] * 15)
    daemon.wait()
    if crash:
        daemon.crash_and_restart().wait()
    assert_within_bounds(daemon)
    forward = daemon.target("forward")
    assert (forward["state"], forward["retried"], forward["dead"]) == ("ok", 0, 0)
    daemon.control.call("target/resume", name="out")
    eventually(lambda: daemon.target("out")["delivered"] >= 100 * len(ids))
    assert ids
    assert Counter(daemon.written()) == Counter(ids * 100)
    assert_within_bounds(daemon)
    assert_accepts_again(daemon)


def test_forwards_that_fan_out_into_dead_letters(start_manual, webhook):
    webhook.answer, targets = 503, short_lived(webhook, 20)
    daemon = start_manual(forwarding(20, targets))
    ids = daemon.put(*[event()] * 100)
    daemon.advance("11s")
    assert_within_bounds(daemon)
    assert_all_arrive_once_mended(daemon, webhook, targets, ids * 20)


def test_archives_wait_for_room_and_then_go_on(start_with_api):
    daemon = start_with_api(toml(daemon=SMALL_STORE))
    names, bus = [f"archive-{n}" for n in range(20)], daemon.bus()
    for name in names:
        daemon.events.create_archive(
            ArchiveName=name, EventSourceArn=events_arn(f"event-bus/{bus}")
        )
    ids = offer(daemon, [event({"pad": KILOBYTE * 10}, bus=bus)] * 100)
    daemon.wait()
    assert_within_bounds(daemon)

    def archived():
        return {daemon.events.describe_archive(ArchiveName=name)["EventCount"] for name in names}

    daemon.reload(toml(daemon={"max_storage": "100MiB"}))
    assert ids
    eventually(lambda: archived() == {len(ids)})
    assert {(x["retried"], x["dead"]) for x in daemon.status()["targets"].values()} <= {(0, 0)}
    assert_accepts_again(daemon)


@pytest.mark.parametrize(
    ("receiver", "id_bytes"),
    [(Webhook, 18), (Complainer, 18), (Webhook, 128)],
    ids=["plain", "long errors", "long ids"],
)
def test_backlogs_that_expire_into_dead_letters(start_manual, receiver, id_bytes):
    with receiver(503) as webhook:
        targets = short_lived(webhook, 20)
        daemon = start_manual(fanning_out(targets))
        ids = fill(daemon, lambda: event(id=secrets.token_hex(id_bytes)), 50)
        daemon.advance("11s")
        assert_within_bounds(daemon)
        assert total(daemon, targets, "dead") == 20 * len(ids)
        assert_all_arrive_once_mended(daemon, webhook, targets, ids)


@pytest.mark.slow
def test_dead_letters_that_each_have_a_long_id_and_an_error_of_their_own(start_manual):
    with Complainer(400) as webhook:
        targets = short_lived(webhook, 20, batch_size=1)
        daemon = start_manual(fanning_out(targets))
        for name in targets:
            daemon.control.call("target/pause", name=name)
        ids = offer(daemon, [event(id=secrets.token_hex(128)) for _ in range(400)])
        for name in targets:
            daemon.control.call("target/resume", name=name)
        daemon.wait()
        assert_within_bounds(daemon)
        assert ids
        assert total(daemon, targets, "dead") == 20 * len(ids)
        daemon.reload(fanning_out(short_lived(webhook, 20)))
        assert_all_arrive_once_mended(daemon, webhook, targets, ids)


@pytest.mark.slow
def test_one_burst_of_tiny_events_for_many_down_targets(start_manual, webhook):
    webhook.answer, targets = 503, short_lived(webhook, 100)
    daemon = start_manual(fanning_out(targets))
    ids = offer(daemon, [event()] * 1000)
    daemon.advance("11s")
    assert_within_bounds(daemon)
    assert ids
    assert_all_arrive_once_mended(daemon, webhook, targets, ids)


def test_delayed_events_wait_for_room_and_then_go_on(start_manual, webhook):
    webhook.answer, targets = 503, short_lived(webhook, 20)
    daemon = start_manual(fanning_out(targets))
    due = format_time(daemon.now_ms() + 1000)
    ids = fill(daemon, lambda: event({"pad": "x" * 700}, deliver_at=due), 100)
    daemon.advance("12s")
    assert_within_bounds(daemon)
    assert_all_arrive_once_mended(daemon, webhook, targets, ids)
