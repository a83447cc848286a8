"""Data that a release stored opens, whole, in this one. `write.py` shows what was put in."""

import base64
import json
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from eventd.store.catalog import KINDS
from eventd.store.postgres.schema import migrations
from eventd.store.sqlite.schema import MIGRATIONS
from tests.aws.support import ROLE, Aws, events_arn, function
from tests.endpoints.support import OPEN, is_signed
from tests.formats.write import SECRETS, flaky_details, post_webhook
from tests.support.daemon import event, eventually
from tests.support.postgres import programs

HERE = Path(__file__).parent
DIRECTORIES = sorted(path.parent for path in HERE.glob("*/data"))
DUMPS = sorted(HERE.glob("postgres-*"))
STORED = DIRECTORIES + DUMPS
WORK = [f"work-{n}" for n in range(4)]

since_format_2 = pytest.mark.parametrize("daemon", STORED[1:], ids=lambda x: x.name, indirect=True)


@pytest.fixture(params=STORED, ids=lambda path: path.name)
def daemon(request):
    stored, flags = request.param, ["--clock", "manual"]
    if stored in DUMPS:
        flags += ["--store", url := request.getfixturevalue("database")]
        options = ["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--single-transaction", "--quiet"]
        command = [programs() / "psql", *options, "--file", stored / "dump.sql", url]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    opened = Aws((stored / "eventd.toml").read_text(), *flags)
    if stored in DIRECTORIES:
        shutil.copytree(stored / "data", opened.data_dir)
    with opened:
        yield opened


def test_every_format_is_stored():
    assert [path.name for path in DIRECTORIES] == [str(n + 1) for n in range(len(MIGRATIONS))]
    assert [path.name for path in DUMPS] == [f"postgres-{n + 1}" for n in range(len(migrations()))]


def test_the_latest_directory_has_every_kind_of_record():
    uri = f"file:{DIRECTORIES[-1]}/data/eventd.db?immutable=1"
    with closing(sqlite3.connect(uri, uri=True)) as connection:
        tables = connection.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table'"
        ).fetchall()
        empty = {x for (x,) in tables if not connection.execute(f"SELECT 1 FROM {x}").fetchone()}
        kinds = {kind for (kind,) in connection.execute("SELECT kind FROM resource")}
    assert empty <= {"loose"}  # Its rows last only until the next sweep.
    assert set(KINDS.values()) - kinds == {"file"}  # Only a cluster stores that.


def test_the_latest_dump_has_every_kind_of_record():
    text = (DUMPS[-1] / "dump.sql").read_text()
    rows = dict(re.findall(r"^COPY eventd\.(\w+) .*?;\n(.*?)^\\\.$", text, re.M | re.S))
    kinds = {line.split("\t")[0] for line in rows["resource"].splitlines()}
    assert {name for name in rows if not rows[name]} <= {"loose", "node", "contender"}  # Passing.
    assert set(KINDS.values()) - kinds == {"replay"}  # Those have a table.


def test_backlog_dead_letters_and_history_are_whole(daemon):
    held = daemon.target("held")
    assert (held["state"], held["backlog"]) == ("paused", 5)
    assert [(x["id"], x["attempts"]) for x in daemon.dead_letters()] == [(x, 1) for x in WORK]
    states = {d["target"]: d["state"] for d in daemon.trace("work-0")["deliveries"]}
    assert states == {"held": "pending", "flaky": "retrying", "hopeless": "dead"}
    assert daemon.trace("unmatched")["event"]["detail"] == {"text": "naïve ✓"}
    assert daemon.send(event(dedup_key="once")) == [{"id": "unmatched", "duplicate": True}]

    daemon.control.call("target/resume", name="held")
    assert daemon.redrive() == 4
    daemon.advance("1m")
    held = daemon.written("held.jsonl")
    assert [x["id"] for x in held if "id" in x] == WORK
    assert {"order": 17} in held
    assert [x["n"] for x in daemon.written("hopeless.jsonl")] == [0, 1, 2, 3]
    flaky = flaky_details(daemon)
    assert [[x["n"] for x in flaky if x["key"] == key] for key in (0, 1)] == [[0, 2], [1, 3]]


def test_every_kind_of_schedule_fires_once_in_the_next_day(daemon):
    daemon.advance("1d")
    fired = daemon.written("timed.jsonl")
    kinds = ["Close Day", "From File", "Imported", "Scheduled Event", "Test"]
    assert sorted(x["detail-type"] for x in fired) == kinds
    assert fired[[x["detail-type"] for x in fired].index("Test")]["id"] == "delayed"


def test_what_the_api_made_is_there_and_works(daemon, webhook):
    events, bus = daemon.events, events_arn("event-bus/orders")
    assert events.list_tags_for_resource(ResourceARN=bus)["Tags"] == [
        {"Key": "team", "Value": "shop"}
    ]
    (target,) = events.list_targets_by_rule(Rule="placed", EventBusName="orders")["Targets"]
    assert (target["Arn"], target["InputPath"]) == (function("held"), "$.detail")
    assert target["RetryPolicy"] == {"MaximumRetryAttempts": 3}
    assert events.describe_archive(ArchiveName="kept")["EventCount"] == 1
    schedule = daemon.scheduler.get_schedule(Name="close-day", GroupName="billing")
    assert schedule["ScheduleExpression"] == "cron(0 6 * * ? *)"

    moved = events.update_api_destination(Name="partner", InvocationEndpoint=webhook.url)
    partner = {"Id": "two", "Arn": moved["ApiDestinationArn"], "RoleArn": ROLE}
    events.put_targets(Rule="placed", EventBusName="orders", Targets=[partner])
    daemon.publish("shop", EventBusName="orders")
    daemon.wait()
    (request,) = webhook.requests
    credentials = request.headers["Authorization"].removeprefix("Basic ")
    assert base64.b64decode(credentials) == b"ann:basic-password-1"


@since_format_2
def test_a_queue_keeps_its_messages_and_keys_and_what_is_in_flight(daemon):
    sqs, queue = daemon.client("sqs"), {"QueueUrl": "work.fifo"}
    sqs.send_message(
        **queue, MessageBody="again", MessageGroupId="shop", MessageDeduplicationId="5"
    )
    assert "Messages" not in sqs.receive_message(**queue)
    daemon.advance("1m")
    wanted = {"MaxNumberOfMessages": 10, "MessageAttributeNames": ["All"]}
    messages = sqs.receive_message(**queue, **wanted)["Messages"]
    assert [each["Body"] for each in messages] == ["first", "naïve ✓"]
    assert messages[0]["MessageAttributes"]["raw"]["BinaryValue"] == b"\0\xff"


@since_format_2
def test_an_endpoint_keeps_its_secrets_its_state_and_its_events(daemon, webhook):
    shown = daemon.control.call("endpoint/show", name="acme")
    assert (shown["state"], shown["settings"]["timeout"]) == ("disabled", "3s")
    daemon.control.call("endpoint/put", name="acme", url=webhook.url, pattern=shown["pattern"])
    daemon.reload(daemon.config_path.read_text() + OPEN)
    daemon.wait()
    daemon.control.call("target/resume", name="acme")
    daemon.wait()
    (request,) = webhook.requests
    assert request.json["id"] == "for-acme"
    assert all(is_signed(request, secret) for secret in SECRETS)


@since_format_2
def test_a_webhook_keeps_its_id_its_attempts_and_its_message(daemon):
    repeat = post_webhook(daemon)
    assert repeat["duplicate"]
    deliveries = daemon.trace(repeat["id"])["deliveries"]
    assert {d["target"]: (d["state"], d["log"][0]["outcome"]) for d in deliveries} == {
        "to-orders": ("delivered", "delivered"),
        "purged": ("dropped", "failed"),
    }
    (message,) = daemon.client("sqs").receive_message(QueueUrl="orders-dead")["Messages"]
    assert message["Body"].endswith('"total": 1.10}}')
    assert json.loads(message["Body"])["webhook"] == {"headers": {"x-shop": "north"}}


@since_format_2
def test_a_pipe_and_a_replay_carry_on(daemon):
    sqs = daemon.client("sqs")
    daemon.client("pipes").start_pipe(Name="totals")
    daemon.advance("1m")
    (piped,) = eventually(lambda: sqs.receive_message(QueueUrl="pipe-out").get("Messages"))
    assert json.loads(piped["Body"]) == {"sum": 7}
    replayed = sqs.receive_message(QueueUrl="replayed", MaxNumberOfMessages=10)["Messages"]
    assert [json.loads(each["Body"])["detail"]["n"] for each in replayed] == [0, 1, 2]
