"""A refusal names what fills storage, and the remedy that it suggests makes room."""

import uuid

import pytest

from eventd.core.units import format_time
from scripts.bench.daemon import rule, toml
from tests.aws.support import events_arn
from tests.support.costly import KILOBYTE
from tests.support.daemon import event, eventually
from tests.support.storage import SMALL_STORE, assert_accepts_again, assert_within_bounds, fill

KINDS = ("waiting deliveries", "dead letters", "dedup keys", "schedules", "archived events")
LARGE = event({"pad": KILOBYTE * 50})


def assert_blames(daemon, *kinds):
    """What fills storage is looked at afresh only once a second."""
    assert eventually(lambda: blamed(daemon) == list(kinds))


def blamed(daemon):
    (reply,) = daemon.send(LARGE)  # A small one might fit in what a large one could not.
    assert reply.get("error") == "StorageFull"
    assert reply["message"].startswith("max_storage is used up by")
    return [kind for kind in KINDS if kind in reply["message"]]


def to_target(target):
    rules = {"all": rule({"source": ["test"]}, "only")}
    return toml(daemon=SMALL_STORE, targets={"only": target}, rules=rules)


def remembering(window):
    return toml(daemon=SMALL_STORE | {"dedup_window": window})


def fill_with_keys(daemon):
    """The first key that was accepted."""
    first = str(uuid.uuid4())
    daemon.put(event(dedup_key=first))
    fill(daemon, lambda: event(dedup_key=str(uuid.uuid4())), 500)
    return first


def test_waiting_deliveries_are_named(start_manual):
    daemon = start_manual(to_target({"type": "file", "path": "out.jsonl"}))
    daemon.control.call("target/pause", name="only")
    fill(daemon, lambda: LARGE, 4)
    assert_blames(daemon, "waiting deliveries")


def test_dead_letters_are_named(start_manual, webhook):
    webhook.answer = 400
    daemon = start_manual(to_target(webhook.target(timeout="1m")))
    fill(daemon, lambda: LARGE, 4)
    assert_blames(daemon, "dead letters")


def test_delayed_events_are_named_as_schedules(start_manual):
    daemon = start_manual(toml(daemon=SMALL_STORE))
    delayed = LARGE | {"deliver-at": format_time(daemon.now_ms() + 60_000)}
    fill(daemon, lambda: delayed, 4)
    assert_blames(daemon, "schedules")


def test_archived_events_are_named(start_with_api):
    daemon = start_with_api(toml(daemon=SMALL_STORE))
    daemon.events.create_archive(ArchiveName="all", EventSourceArn=events_arn("event-bus/default"))
    fill(daemon, lambda: LARGE, 4)
    assert_blames(daemon, "archived events")


def test_two_kinds_are_both_named(start_manual, webhook):
    webhook.answer = 400
    daemon = start_manual(to_target(webhook.target(timeout="1m")))
    daemon.put(*[LARGE] * 20)
    daemon.wait()
    daemon.control.call("target/pause", name="only")
    fill(daemon, lambda: LARGE, 4)
    assert_blames(daemon, "waiting deliveries", "dead letters")


def test_dedup_keys_are_named_and_make_room_when_they_expire(start_manual):
    daemon = start_manual(remembering("24h"))
    fill_with_keys(daemon)
    assert_within_bounds(daemon)
    assert_blames(daemon, "dedup keys")
    daemon.advance("25h")
    assert_accepts_again(daemon)


@pytest.mark.parametrize("by", ["reload", "restart"])
def test_a_shorter_dedup_window_frees_the_keys(start_manual, by):
    daemon = start_manual(remembering("24h"))
    key = fill_with_keys(daemon)
    daemon.advance("1m")
    if by == "reload":
        daemon.reload(remembering("1s"))
    else:
        daemon.config_path.write_text(remembering("1s"))
        daemon.crash_and_restart()
    assert_accepts_again(daemon)
    (reply,) = daemon.send(event(dedup_key=key))
    assert list(reply) == ["id"]


def test_a_shorter_dedup_window_keeps_the_keys_still_within_it(start_manual):
    daemon = start_manual(remembering("24h"))
    daemon.put(event(dedup_key="old"))
    daemon.advance("2h")
    daemon.put(event(dedup_key="recent"))
    daemon.advance("10m")
    daemon.reload(remembering("1h"))
    replies = daemon.send(event(dedup_key="old"), event(dedup_key="recent"))
    assert ["duplicate" in reply for reply in replies] == [False, True]
