"""What a source stores, on both stores: its ids, and split bodies that are whole or absent."""

import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import Nodes, metrics
from tests.support.daemon import event, eventually, routed_to
from tests.support.storage import fill
from tests.webhooks import senders
from tests.webhooks.senders import LISTEN, post, source

OUT = {"type": "file", "path": "out.jsonl"}
ROWS = source("rows", "standard-webhooks", split="$")


def push(daemon, key, name="github"):
    return post(daemon, name, b"{}", senders.github(b"{}", key))


def send_rows(daemon, key, count, pad=0):
    body = json.dumps([{"of": key, "pad": "x" * pad}] * count).encode()
    return post(daemon, "rows", body, senders.standard(body, key))


def rows_delivered(daemon):
    daemon.wait()
    return Counter(x["detail"]["of"] for x in daemon.written() if x["source"] == "rows")


@pytest.mark.both_stores
def test_an_id_outlasts_the_daemons_window_its_history_and_a_crash(start):
    brief = 'dedup_window = "1ms"\nhistory = "1ms"\n'
    sources = source("github", "github") + source("brief", "github", dedup_window="50ms")
    daemon = start(LISTEN + brief + sources + source("never", "github", dedup_window="0"))
    first, other = push(daemon, "1").json, push(daemon, "1", "brief").json
    assert "duplicate" not in first | other | push(daemon, "1", "never").json
    assert "duplicate" not in push(daemon, "1", "never").json
    eventually(lambda: push(daemon, "1", "brief").json["id"] != other["id"])
    eventually(lambda: not daemon.status()["storage"]["history_bytes"])
    assert push(daemon, "1").json == first | {"duplicate": True}
    assert push(daemon.crash_and_restart(), "1").json == first | {"duplicate": True}


@pytest.mark.sqlite_only("only SQLite has a manual clock")
def test_an_id_lasts_four_days_and_then_gives_its_room_back(start_manual):
    config = LISTEN + 'dedup_window = "%s"\n' + source("ids", split="$", dedup_key="$.id")
    daemon = start_manual(config % "30d")
    many = [{"id": n} for n in range(10_000)]
    first = post(daemon, "ids", many).json["results"][0]
    daemon.reload(config % "5m")
    daemon.advance("4d")
    assert post(daemon, "ids", many[:1]).json["results"] == [first | {"duplicate": True}]
    held = daemon.status()["storage"]
    assert (held["history_bytes"], held["used_bytes"] > 1_000_000) == (0, True)
    daemon.advance("6m")
    eventually(lambda: daemon.status()["storage"]["used_bytes"] < 500_000)
    assert "duplicate" not in post(daemon, "ids", many[:1]).json["results"][0]


@pytest.mark.slow
@pytest.mark.sqlite_only("it starts on SQLite")
def test_ids_go_through_a_migration_and_counts_are_the_clusters(start, database):
    config = LISTEN + 'dedup_window = "1ms"\n' + source("github", "github")
    alone = start(config)
    first = push(alone, "1").json
    alone.stop()
    moved = alone.cli("migrate", "--data-dir", alone.data_dir, "--to", database)
    assert moved.returncode == 0, moved.stderr
    with Nodes(database) as nodes:
        one, other = nodes.start(config, config)
        assert push(one, "1").json == first | {"duplicate": True}
        with ThreadPoolExecutor(2) as pool:
            assert len({x.json["id"] for x in pool.map(push, [one, other], "22")}) == 1
        assert post(other, "github", {}).status == 401

        def counts():
            facts = one.status()["sources"]["github"]
            return [facts[key] for key in ("accepted", "duplicates", "refused", "last_refusal")]

        eventually(lambda: counts() == [1, 2, 1, "401: there is no X-Hub-Signature-256 header"])
        found = metrics(one)
        assert (found["source_accepted_total github"], found["source_refused_total github"]) == (
            1,
            1,
        )


@pytest.mark.both_stores
def test_a_split_body_is_whole_or_absent_when_room_runs_out(start):
    held = OUT | {"max_backlog": 50, "when_full": "refuse"}
    daemon = start(LISTEN + 'max_storage = "2MiB"\n' + ROWS + routed_to(out=held))
    daemon.control.call("target/pause", name="out")
    assert send_rows(daemon, "fits", 30).status == 200
    refused = send_rows(daemon, "waits", 30)
    assert (refused.status, refused.headers["Retry-After"]) == (503, "5")
    assert "max_backlog" in refused.json["message"]
    assert send_rows(daemon, "fits", 30).json["results"][0]["duplicate"]
    assert daemon.target("out")["backlog"] == 30

    daemon.reload(LISTEN + 'max_storage = "2MiB"\n' + ROWS + routed_to(out=OUT))
    assert send_rows(daemon, "huge", 10, pad=90_000).status == 413
    fill(daemon, lambda: event({"pad": "x" * 100_000}), 4)
    assert send_rows(daemon, "waits", 30).status == 503
    daemon.control.call("target/resume", name="out")
    eventually(lambda: send_rows(daemon, "waits", 30).status == 200)
    assert rows_delivered(daemon) == {"fits": 30, "waits": 30}


@pytest.mark.both_stores
def test_a_split_body_meets_one_version_of_the_rules(start):
    targets = "".join(f'[targets.{x}]\ntype = "file"\npath = "{x}.jsonl"\n' for x in "ab")
    config = LISTEN + ROWS + targets + '[rules.r]\npattern.source = ["rows"]\ntargets = ["%s"]\n'
    daemon, done, keys = start(config % "a"), threading.Event(), "1234"

    def keep_changing():
        while not done.is_set():
            for name in "ba":
                daemon.reload(config % name)

    with ThreadPoolExecutor(1) as pool:
        changing = pool.submit(keep_changing)
        try:
            statuses = {send_rows(daemon, key, 2_000, pad=300).status for key in keys}
        finally:
            done.set()
        changing.result()
    daemon.wait()
    assert statuses == {200}
    parts = Counter(
        (x["detail"]["of"], name) for name in "ab" for x in daemon.written(f"{name}.jsonl")
    )
    assert sorted((key, count) for (key, _), count in parts.items()) == [(x, 2_000) for x in keys]
