"""`eventd migrate`, between a real daemon's directory and a real node."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from eventd import Client
from eventd.core.errors import StoreError
from eventd.daemon.migration import migrate
from eventd.store.migrate.tables import CARRIED
from eventd.store.sqlite import schema
from eventd.store.sqlite.counts import Counters
from tests.aws.support import Aws
from tests.formats import test_formats, write
from tests.support.daemon import Daemon, event, eventually, routed_to
from tests.support.postgres import shared_server

FORMATS = Path(__file__).parents[1] / "formats"
STORED = [*sorted(FORMATS.glob("*/data")), FORMATS / "1-killed"]
AWKWARD_ID = "naïve " + "long " * 10
MORE = """
[daemon]
history = "2h"
dedup_window = "1h"

[targets.picky]
type = "exec"
command = ["sh", "-c", "test -e mended || ! grep -q bad"]
max_retries = 0

[rules.picky]
pattern = '{"source": ["picky"]}'
targets = ["picky"]
"""


def move(directory, url, progress=lambda *_: None):
    return migrate(directory, url, 300_000, progress)


def value(url, sql):
    return shared_server().value(sql, database=url)


def change(directory, sql):
    with closing(sqlite3.connect(directory / "eventd.db", isolation_level=None)) as connection:
        connection.executescript(sql)


def why_it_stops(daemon):
    daemon.spawn()
    assert daemon.process.wait(60) == 1
    (line,) = [x for x in daemon.log_path.read_text().splitlines() if not x.startswith("{")]
    return line


def contents(directory):
    files = (directory / "eventd.db", directory / "eventd.db-wal")
    return [path.read_bytes() if path.exists() else b"" for path in files]


@pytest.fixture
def stopped():
    """Not yet started, on a copy of a stored directory."""
    daemon = Daemon((FORMATS / "2/eventd.toml").read_text(), "--clock", "manual")
    shutil.copytree(FORMATS / "2/data", daemon.data_dir)
    yield daemon
    daemon.close()


def shown(daemon, ids):
    status, stream = daemon.status(), daemon.control.stream
    counts = ("delivered", "retried", "dropped", "backlog", "dead")
    return {
        "now": daemon.now_ms(),
        "counters": [status[key] for key in ("accepted", "unmatched")],
        # After any start, an idle target that the file does not name is left out.
        "counts": {
            name: [x[key] for key in counts]
            for name, x in status["targets"].items()
            if not name.startswith("arn:")
        },
        "held": status["targets"]["held"],
        "traces": [daemon.trace(each) for each in ids],
        "letters": daemon.dead_letters(),
        "by id": daemon.dead_letters(id=AWKWARD_ID),
        "schedules": list(stream("schedule/list")),
        "replays": list(stream("replay/list")),
        "rules": daemon.events.list_rules(EventBusName="orders")["Rules"],
        "archives": daemon.events.list_archives()["Archives"],
        "destinations": daemon.events.list_api_destinations()["ApiDestinations"],
    }


def test_a_cluster_shows_what_the_daemon_did_and_carries_on_to_zero_bytes(database):
    with Aws(write.CONFIG + MORE, "--clock", "manual") as daemon:
        # A batch that has left history, and is kept in part for its dead letter.
        daemon.put(event({"is": "bad"}, "picky", id="old"), *[event({}, "picky")] * 3)
        daemon.wait()
        daemon.advance("3h")
        daemon.put(event({}, "nobody", id="early", dedup_key="a\0b"))
        daemon.advance("40m")
        (daemon.directory / "broken").touch()
        write.fill_through_the_sockets(daemon)
        write.fill_through_the_api(daemon)
        daemon.put(*[event({"is": "bad"}, "picky", id=x) for x in (AWKWARD_ID, "purged")])
        daemon.wait()
        list(daemon.control.stream("dlq/purge", id="purged"))
        daemon.control.call("replay/start", since="1w", target="timed", name="done")
        daemon.wait()
        ids = [*test_formats.WORK, "old", "early", "unmatched", "delayed", "purged", AWKWARD_ID]
        before = shown(daemon, ids)
        assert len(before["by id"]) == 1

        flags = ("migrate", "--data-dir", daemon.data_dir, "--to", database, "--json")
        refused = daemon.cli(*flags)
        assert refused.returncode == 1
        assert refused.stderr.endswith(f"already running on {daemon.data_dir}; stop it first\n")
        daemon.kill()
        answer = json.loads(daemon.cli(*flags).stdout)
        assert (answer["already_done"], answer["backlog"], answer["dead"]) == (False, 9, 6)
        assert "was migrated to PostgreSQL; give --store" in why_it_stops(daemon)

        daemon.flags += ("--store", database)
        daemon.start()
        for name, after in shown(daemon, ids).items():
            assert after == before[name], name
        assert "eventd migrate" not in daemon.log_path.read_text()
        other = shutil.copytree(FORMATS / "1/data", daemon.directory / "other")
        with pytest.raises(StoreError, match="is using the database; migrate into a new one"):
            move(other, database)

        # The key was 40 minutes old, of the window's 60.
        again = event({}, "nobody", id="again", dedup_key="a\0b")
        daemon.advance("19m")
        assert daemon.send(again) == [{"id": "early", "duplicate": True}]
        daemon.advance("2m")
        assert daemon.send(again) == [{"id": "again"}]

        (daemon.directory / "broken").unlink()
        (daemon.directory / "mended").touch()
        daemon.put(event({"key": 0, "n": 4}, "work", id="work-4"))
        daemon.control.call("target/resume", name="held")
        assert daemon.redrive() == 6
        daemon.advance("1h")
        assert [x["id"] for x in daemon.written("held.jsonl") if "id" in x] == [
            f"work-{n}" for n in range(5)
        ]
        flaky = write.flaky_details(daemon)
        assert [x["n"] for x in flaky if x["key"] == 0] == [0, 2, 4]
        assert "delayed" in [x.get("id") for x in daemon.written("timed.jsonl")]
        daemon.control.call("replay/start", since="1w", target="hopeless", name="after")
        daemon.wait()
        assert sorted(x["n"] for x in daemon.written("hopeless.jsonl")) == sorted([*range(5)] * 2)

        daemon.events.delete_archive(ArchiveName="kept")
        daemon.events.remove_targets(Rule="daily", Ids=["one"])
        daemon.events.delete_rule(Name="daily")
        daemon.scheduler.delete_schedule_group(Name="billing")
        daemon.control.call("schedule/delete", name="imported", group="default")
        daemon.reload(write.CONFIG.partition("[schedules")[0] + MORE)
        daemon.advance("1d")
        eventually(lambda: not any(sizes(database).values()))
        assert len(sizes(database)) == 9
        assert value(database, "SELECT count(*) FROM eventd.batch") == 0


def test_queues_are_carried_with_their_order_keys_and_receipts(start_manual, database):
    daemon = start_manual('[queues."work.fifo"]\ncontent_dedup = true\n')
    with Client(daemon.socket) as client:
        ids = client.send_many("work.fifo", ["a", "b\u2713"], group="g")
        (held,) = client.receive("work.fifo")
    before = daemon.status()["queues"]
    daemon.kill()
    move(daemon.data_dir, database)
    daemon.flags += ("--store", database)
    assert daemon.start().status()["queues"] == before
    with Client(daemon.socket) as client:
        assert client.send("work.fifo", "a", group="g") == ids[0]
        client.send("work.fifo", "c", group="g")
        assert client.receive("work.fifo") == []
        client.ack([held])
        rest = client.receive("work.fifo", 10)
        assert [each.body for each in rest] == ["b\u2713", "c"]
        client.ack(rest)
    daemon.advance("6m")
    eventually(lambda: sizes(database)["message_bytes"] == 0)


def sizes(url):
    rows = shared_server().sql(
        "SELECT name, sum(amount) FROM (TABLE eventd.total UNION ALL "
        "SELECT key, value::bigint FROM eventd.journal, jsonb_array_elements(totals) AS step (x), "
        "jsonb_each(x) WHERE pos > (SELECT value FROM eventd.mark WHERE name = 'folded_through')"
        ") AS parts WHERE name LIKE '%bytes' GROUP BY name",
        database=url,
    )
    return dict(map(tuple, rows))


@pytest.mark.parametrize("stored", STORED, ids=lambda path: str(path.relative_to(FORMATS)))
def test_a_released_format_migrates_and_is_left_unchanged(stored, stopped, database):
    shutil.rmtree(stopped.data_dir)
    shutil.copytree(stored, stopped.data_dir)
    move(stopped.data_dir, database)
    assert contents(stopped.data_dir) == contents(stored)
    stopped.flags += ("--store", database)
    test_formats.test_backlog_dead_letters_and_history_are_whole(stopped.start())


def test_endpoints_are_carried(stopped, database, webhook):
    move(stopped.data_dir, database)
    stopped.flags += ("--store", database)
    check = test_formats.test_an_endpoint_keeps_its_secrets_its_state_and_its_events
    check(stopped.start(), webhook)


def test_every_table_and_column_is_one_that_migrate_knows(tmp_path):
    """On a failure, carry the new one in `eventd/store/migrate/`, and then list it here."""
    with closing(schema.open_for_writing(tmp_path / "eventd.db")) as connection:
        rows = connection.execute(
            "SELECT s.name, count(*) FROM sqlite_schema AS s, pragma_table_info(s.name) "
            "WHERE s.type = 'table' GROUP BY 1"
        ).fetchall()
    assert {name for name, _ in rows} == CARRIED
    assert dict(rows) == {
        "meta": 1,
        "batch": 6,
        "body": 4,
        "pending": 4,
        "retry": 11,
        "dead": 11,
        "outcome": 6,
        "first_success": 4,
        "attempt": 4,
        "loose": 1,
        "target": 3,
        "dedup": 3,
        "resource": 3,
        "schedule": 8,
        "archived": 6,
        "queue": 4,
        "message": 10,
        "message_body": 2,
        "message_key": 5,
        "sqlite_sequence": 2,
    }
    assert len(Counters.__struct_fields__) == 13


def test_loose_batches_forwards_nuls_and_high_numbers_are_carried(stopped, database):
    change(
        stopped.data_dir,
        """
        UPDATE dead SET number = number + 5000000, forward_arn = 'arn:queue';
        UPDATE dead SET reason = 'a' || char(0, 1);
        UPDATE target SET state = CAST('{"last_error": "a\\u0000"}' AS BLOB) WHERE name = 'flaky';
        UPDATE sqlite_sequence SET seq = 5000010;
        INSERT INTO loose SELECT min(first_seq) FROM batch;
        """,
    )
    move(stopped.data_dir, database)
    assert value(database, "SELECT count(*) FROM eventd.dead WHERE forward_arn = 'arn:queue'") == 4
    assert value(database, "SELECT count(*) FROM eventd.loose") == 1
    assert value(database, "SELECT reason FROM eventd.dead") == "a\1\1\1\2"
    error = "SELECT record->>'last_error' FROM eventd.shard WHERE target = 'flaky'"
    assert value(database, error) == "a\1\1"
    assert value(database, "SELECT nextval('eventd.schedule_id_seq')") == 5000011
    position = value(database, "SELECT last_value FROM eventd.commit_position")
    assert position > 5000010
    assert position % 2**18 == 0


def test_a_running_replay_goes_on_from_where_it_was(start_manual, database):
    daemon = start_manual(routed_to(out={"type": "file", "path": "out.jsonl"}))
    ids = daemon.put(*[event()] * 6)
    daemon.control.call("replay/start", since="1w", rate=0.001)
    eventually(lambda: len(daemon.written()) == 7)
    assert daemon.stop() == 0
    faster = "CAST(json_remove(CAST(document AS TEXT), '$.rate') AS BLOB)"
    change(daemon.data_dir, f"UPDATE resource SET document = {faster}")
    move(daemon.data_dir, database)
    daemon.flags += ("--store", database)
    daemon.start().advance("1m")
    assert len(daemon.written()) == 2 * len(ids)
    assert [x["state"] for x in daemon.control.stream("replay/list")] == ["completed"]


def test_a_node_is_turned_away_meanwhile_and_a_crash_leaves_nothing(stopped, database):
    script = (
        "import sys, pathlib; from eventd.daemon.migration import migrate\n"
        "stall = lambda _, table: table == 'counting' and input('copied\\n')\n"
        "migrate(pathlib.Path(sys.argv[1]), sys.argv[2], 0, stall)"
    )
    command = [sys.executable, "-c", script, stopped.data_dir, database]
    node = Daemon("", "--store", database)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as migrating:
        try:
            assert migrating.stdout.readline() == b"copied\n"
            assert "eventd migrate is filling it; start this node once" in why_it_stops(node)
        finally:
            migrating.kill()
            node.close()
    assert value(database, "SELECT count(*) FROM eventd.batch") == 0
    assert not move(stopped.data_dir, database).was_done

    (stopped.data_dir / "migrated").unlink()  # As after a crash that followed the commit.
    stopped.config_path.write_text(f'[daemon]\ndata_dir = "data"\nstore = "{database}"\n')
    assert "was already migrated" in stopped.cli("migrate", "--config", stopped.config_path).stdout
    assert (stopped.data_dir / "migrated").exists()
    assert value(database, "SELECT count(*) FROM eventd.dead") == 4


def test_a_lost_connection_is_explained_and_can_be_followed_by_another_run(stopped, database):
    def cut(_, table):
        if table == "dead":
            value(
                database,
                "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
                "WHERE application_name = 'eventd migrate' AND datname = current_database()",
            )

    with pytest.raises(StoreError, match=r"broke off .* run this again"):
        move(stopped.data_dir, database, cut)
    assert not move(stopped.data_dir, database).was_done


def test_data_is_neither_mixed_nor_migrated_twice(stopped, database):
    move(stopped.data_dir, database)
    second = shared_server().create_database()
    try:
        with pytest.raises(StoreError, match="was migrated to another database"):
            move(stopped.data_dir, second)
    finally:
        shared_server().drop_database(second)
    (stopped.data_dir / "migrated").unlink()
    stopped.start().put(event())
    stopped.kill()
    with pytest.raises(StoreError, match="already has data of its own"):
        move(stopped.data_dir, database)


def test_a_damaged_source_is_named_and_nothing_is_migrated(tmp_path, database):
    damage = {
        "UPDATE body SET events = events || x'00'": "is corrupt",
        "UPDATE body SET checksum = checksum + 1": "fails its checksum",
        "DELETE FROM body": "is missing",
        "DELETE FROM batch": "is missing",
        "UPDATE pending SET items = x'c1'": "is corrupt",
        "UPDATE retry SET born_ms = 'soon'": "is corrupt",
        "UPDATE dead SET reason = x'ff'": "is corrupt",
        "UPDATE dead SET attempts = 1 << 40": "is corrupt",
        "UPDATE target SET totals = x'7b'": "is corrupt",
        "UPDATE schedule SET document = x'00'": "is corrupt",
        "UPDATE resource SET document = x'7b'": "is corrupt",
        "UPDATE meta SET counters = x'7b'": "is corrupt",
        "CREATE TABLE extra (x)": "cannot be migrated: extra",
        "PRAGMA user_version = 99": "from a newer eventd",
        "PRAGMA application_id = 0": "not an eventd database",
    }
    for sql, words in damage.items():
        shutil.copytree(FORMATS / "2/data", tmp_path, dirs_exist_ok=True)
        change(tmp_path, sql)
        with pytest.raises(StoreError, match=words):
            move(tmp_path, database)
        for path in tmp_path.iterdir():
            path.unlink()
    with pytest.raises(StoreError, match=r"has no eventd\.db"):
        move(tmp_path, database)
    whole = (FORMATS / "2/data/eventd.db").read_bytes()
    (tmp_path / "eventd.db").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(StoreError, match="is corrupt"):
        move(tmp_path, database)
    assert value(database, "SELECT count(*) FROM eventd.batch") == 0
    assert not (tmp_path / "migrated").exists()


def test_an_ordered_backlog_keeps_one_shard_until_it_has_drained(stopped, database):
    move(stopped.data_dir, database)
    config = write.CONFIG.replace("order_by =", "shards = 4\norder_by =")
    stopped.config_path.write_text(config)
    (stopped.directory / "broken").touch()
    stopped.flags += ("--store", database)
    stopped.start().crash_and_restart()
    assert stopped.log_path.read_text().count("targets.flaky stays on one shard") == 2
    (stopped.directory / "broken").unlink()
    stopped.put(*[event({"key": n % 2, "n": n}, "work") for n in (4, 5)])
    stopped.advance("1h")
    flaky = write.flaky_details(stopped)
    assert [[x["n"] for x in flaky if x["key"] == key] for key in (0, 1)] == [[0, 2, 4], [1, 3, 5]]
    stopped.reload(config)
    stored = value(database, "SELECT document FROM eventd.resource WHERE kind = 'file'")
    assert json.loads(stored)["targets"]["flaky"]["shards"] == 4


def test_a_node_warns_once_of_work_that_was_not_migrated(stopped, database):
    stopped.flags += ("--store", database)
    stopped.start().reload(write.CONFIG)
    assert stopped.stop() == 0
    assert stopped.log_path.read_text().count("eventd migrate") == 1
    assert contents(stopped.data_dir) == contents(FORMATS / "2/data")
