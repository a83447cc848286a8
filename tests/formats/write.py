"""Write every kind of record in today's format: `python -m tests.formats.write DIRECTORY`.

A directory named `postgres-N` gets a dump, and any other a data directory. Run it once for each
new format, and never again for that one: what it wrote stands for the data of everyone who runs
that release.
"""

import json
import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from urllib.request import Request, urlopen

from tests.aws.support import BASIC, OFF, ROLE, Aws, events_arn, function
from tests.endpoints.support import OPEN
from tests.support.daemon import event
from tests.support.moto_server import ENVIRONMENT
from tests.support.postgres import programs, shared_server
from tests.support.webhook import Webhook

SECRETS = ["whsec_" + letter * 32 for letter in "AB"]

# Each command fails while the file `broken` exists, and appends its payload to a file otherwise.
CONFIG = f"""
[targets.held]
type = "file"
path = "held.jsonl"
arn = "{function("held")}"

[targets.flaky]
type = "exec"
command = ["sh", "-c", "test ! -e broken && (cat; echo) >> flaky.jsonl"]
order_by = "$.detail.key"

[targets.hopeless]
type = "exec"
command = ["sh", "-c", "test ! -e broken && (cat; echo) >> hopeless.jsonl"]
max_retries = 0
concurrency = 1

[targets.timed]
type = "file"
path = "timed.jsonl"
arn = "{function("timed")}"

[rules.work]
pattern = '{{"source": ["work"]}}'
targets = ["held", "flaky", {{ name = "hopeless", input_path = "$.detail" }}]

[rules.timed]
pattern = '{{"source": ["timed"]}}'
targets = ["timed"]

[schedules.from-file]
expression = "rate(1 day)"
event = {{ source = "timed", detail-type = "From File", detail = {{}} }}
"""
SINCE_FORMAT_2 = """
[daemon]
webhooks = "127.0.0.1:0"

[sources.partner]
verify = "none"
dedup_key = "$.delivery"
keep_headers = ["X-Shop"]

[queues.orders]
max_receives = 1
dead_letter_queue = "orders-dead"

[queues.replayed]

[targets.to-orders]
type = "queue"
queue = "orders"

[targets.replayed]
type = "queue"
queue = "replayed"

[targets.purged]
type = "exec"
command = ["false"]
max_retries = 0

[rules.partner]
pattern = '{"source": ["partner"]}'
targets = ["to-orders", "purged"]
"""


def fill_through_the_sockets(daemon):
    daemon.control.call("target/pause", name="held")
    daemon.put(*[event({"key": n % 2, "n": n}, "work", id=f"work-{n}") for n in range(4)])
    daemon.put(event({"text": "naïve ✓"}, "nobody", id="unmatched", dedup_key="once"))
    in_an_hour = datetime.fromtimestamp(daemon.now_ms() / 1000 + 3600, UTC).isoformat()
    daemon.put(event({}, "timed", id="delayed", deliver_at=in_an_hour))
    imported = {
        "name": "imported",
        "expression": "cron(0 3 * * ? *)",
        "timezone": "Asia/Tokyo",
        "event": {"source": "timed", "detail-type": "Imported", "detail": {}},
    }
    list(daemon.control.stream("schedule/import", documents=[json.dumps(imported)]))


def fill_through_the_api(daemon):
    events, scheduler = daemon.events, daemon.scheduler
    events.create_event_bus(Name="orders", Tags=[{"Key": "team", "Value": "shop"}])
    events.put_rule(Name="placed", EventBusName="orders", EventPattern='{"source": ["shop"]}')
    target = {
        "Id": "one",
        "Arn": function("held"),
        "InputPath": "$.detail",
        "RetryPolicy": {"MaximumRetryAttempts": 3},
    }
    events.put_targets(Rule="placed", EventBusName="orders", Targets=[target])
    events.create_archive(ArchiveName="kept", EventSourceArn=events_arn("event-bus/orders"))
    connection = events.create_connection(
        Name="partner", AuthorizationType="BASIC", AuthParameters=BASIC
    )
    events.create_api_destination(
        Name="partner",
        ConnectionArn=connection["ConnectionArn"],
        InvocationEndpoint="https://partner.invalid/hook",
        HttpMethod="POST",
    )
    events.put_rule(Name="daily", ScheduleExpression="cron(0 12 * * ? *)")
    events.put_targets(Rule="daily", Targets=[{"Id": "one", "Arn": function("timed")}])
    scheduler.create_schedule_group(Name="billing")
    scheduler.create_schedule(
        Name="close-day",
        GroupName="billing",
        ScheduleExpression="cron(0 6 * * ? *)",
        FlexibleTimeWindow=OFF,
        Target={"Arn": function("timed"), "RoleArn": ROLE, "Input": '{"detail-type": "Close Day"}'},
    )
    daemon.publish("shop", {"order": 17}, EventBusName="orders")


def fill_queues(daemon):
    sqs, attributes = daemon.client("sqs"), {"FifoQueue": "true", "VisibilityTimeout": "60"}
    url = sqs.create_queue(QueueName="work.fifo", Attributes=attributes)["QueueUrl"]
    for body in "first", "naïve ✓":
        sqs.send_message(
            QueueUrl=url,
            MessageBody=body,
            MessageGroupId="shop",
            MessageDeduplicationId=str(len(body)),
            MessageAttributes={"raw": {"DataType": "Binary", "BinaryValue": b"\0\xff"}},
        )
    sqs.receive_message(QueueUrl=url)


def fill_endpoints(daemon, webhook):
    """It is disabled, and the stored file leaves the guard closed, so opening it sends nothing."""
    webhook.answer = 410
    given = {"url": webhook.url, "pattern": {"source": ["acme"]}, "secret": SECRETS[0]}
    daemon.control.call("endpoint/put", name="acme", timeout="3s", **given)
    daemon.control.call("endpoint/rotate", name="acme", overlap="30d", secret=SECRETS[1])
    daemon.put(event({}, "acme", id="for-acme"))


def flaky_details(daemon):
    """The details that reached `flaky`. Its commands overlap, so a newline can come late."""
    text, details = (daemon.directory / "flaky.jsonl").read_text(), []
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        details.append(value["detail"])
        text = text[end:]
    return details


def post_webhook(daemon):
    url = f"http://{daemon.ready['webhooks']}/in/partner"
    with urlopen(Request(url, b'{"delivery": "d-1", "total": 1.10}', {"X-Shop": "north"})) as reply:
        return json.load(reply)


def fill_from_a_source(daemon):
    """Its one event ends as a purged dead letter, and as a message in a dead-letter queue."""
    post_webhook(daemon)
    daemon.wait()
    list(daemon.control.stream("dlq/purge", target="purged"))
    sqs = daemon.client("sqs")
    for _ in range(2):
        sqs.receive_message(QueueUrl="orders", VisibilityTimeout=0)


def fill_a_pipe(daemon):
    """It is stopped, with a delayed message before it."""
    sqs, arn = daemon.client("sqs"), "arn:aws:sqs:us-east-1:123456789012:"
    for name in "pipe-in", "pipe-out":
        sqs.create_queue(QueueName=name)
    daemon.client("pipes").create_pipe(
        Name="totals",
        RoleArn=ROLE,
        DesiredState="STOPPED",
        Source=arn + "pipe-in",
        Target=arn + "pipe-out",
        TargetParameters={"InputTemplate": '{"sum": <$.body.total>}'},
    )
    sqs.send_message(QueueUrl="pipe-in", MessageBody='{"total": 7}', DelaySeconds=30)


def stop_during_a_replay(daemon):
    daemon.put(*[event({"n": n}, "past") for n in range(3)])
    slowly = {"pattern": {"source": ["past"]}, "target": "replayed", "rate": 1}
    daemon.control.call("replay/start", name="slow", since="1h", **slowly)
    assert daemon.control.call("replay/show", name="slow")["state"] == "running"
    assert daemon.stop() == 0


def dump(url):
    """Routines are not part of the format. Lines for psql alone would not suit every version."""
    shared_server().sql("DELETE FROM eventd.node", database=url)  # It names this machine.
    options = ["--schema=eventd", "--no-owner", "--no-privileges"]
    text = subprocess.check_output([programs() / "pg_dump", *options, url], text=True)
    dropped = ("--", "\\restrict", "\\unrestrict")
    return "".join(
        f"{line}\n" for line in text.split("\n") if line and not line.startswith(dropped)
    )


def main(directory):
    os.environ.update(ENVIRONMENT)
    url = shared_server().create_database() if directory.name.startswith("postgres-") else None
    config, flags = CONFIG + SINCE_FORMAT_2, ["--store", url] if url else []
    with Aws(config + OPEN, "--clock", "manual", *flags) as daemon, Webhook() as webhook:
        (daemon.directory / "broken").touch()
        fill_through_the_sockets(daemon)
        fill_through_the_api(daemon)
        fill_queues(daemon)
        fill_endpoints(daemon, webhook)
        fill_from_a_source(daemon)
        fill_a_pipe(daemon)
        daemon.wait()
        assert daemon.stop() == 0
        stop_during_a_replay(daemon.start())  # A node that starts folds the journal into counts.
        directory.mkdir()
        (directory / "eventd.toml").write_text(config)
        if url:
            (directory / "dump.sql").write_text(dump(url))
        else:
            (directory / "data").mkdir()
            shutil.copy(daemon.data_dir / "eventd.db", directory / "data")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
