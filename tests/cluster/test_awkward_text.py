"""PostgreSQL's text holds no NUL and its index rows are short, but no user's text stops a node."""

import json
import random
import string
from contextlib import suppress

import pytest

from eventd.client.control import CommandFailed
from tests.aws.support import OFF, ROLE, function
from tests.support.cluster import Nodes, rule_for, target
from tests.support.daemon import event, eventually
from tests.support.webhook import Webhook


def noise(length, letters):
    """It does not compress, as an index row otherwise would."""
    return "".join(random.Random(length).choices(letters, k=length))


WIDE = [chr(code) for code in range(0x20000, 0x2A000)]  # Letters of four bytes.
NAME = noise(256, WIDE)
TEXTS = {"nul": "a\0b\1\1\\u0000", "nuls": "\0" * 256, "wide": NAME}


@pytest.fixture(scope="module")
def hook():
    with Webhook(404) as server:
        yield server


@pytest.fixture(scope="module")
def pair(hook):
    keys = hook.target(shards=2, order_by="$.detail.key")
    config = target(f'"{NAME}"', **keys) + rule_for("test", NAME)
    config += f'[buses."{NAME}"]\n[rules."{NAME}"]\nbus = "{NAME}"\n'
    config += f"""pattern = '{{"source": ["test"]}}'\ntargets = ["{NAME}"]\n"""
    with Nodes() as nodes:
        yield nodes.start(config, config)


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_in_events(pair, text):
    a, b = pair
    sent = event({"key": text * 40}, id=text, dedup_key=text, bus=NAME)
    assert a.send(sent) == [{"id": text}]
    assert b.send(sent) == [{"id": text, "duplicate": True}]
    b.wait()
    assert [letter["id"] for letter in b.dead_letters(id=text)] == [text]
    assert a.redrive(id=text) == 1
    a.put(event(id=text, deliver_at="2090-01-01T00:00:00Z"))
    assert len(list(b.control.stream("trace", id=text))) == 2


@pytest.mark.parametrize("text", [*TEXTS.values(), noise(5000, WIDE)], ids=[*TEXTS, "long"])
def test_in_commands(pair, text):
    node = pair[0]
    for command, arguments in [
        *[(each, {"name": text}) for each in ("target/pause", "target/resume", "replay/cancel")],
        *[(f"schedule/{each}", {"name": text, "group": text}) for each in ("show", "delete")],
        *[(f"schedule/{each}", {"prefix": text, "group": text}) for each in ("list", "count")],
        ("target/pause", {"name": f"arn:aws:sqs:::{text}"}),
        ("dlq/list", {"target": text, "id": text}),
        ("trace", {"id": text}),
        (
            "replay/start",
            {
                "since": "2096-01-01T00:00:00Z",
                "until": "2096-01-01T00:00:00Z",
                "pattern": json.dumps({text[:99]: [text[:99]]}),
            },
        ),
    ]:
        with suppress(CommandFailed):
            list(node.control.stream(command, **arguments))
        assert len(node.status()["nodes"]) == 2, command


def test_in_a_schedules_names(pair):
    a, b = pair
    line = {"name": NAME, "group": NAME, "expression": "cron(0 0 1 1 ? *)", "targets": [NAME]}
    assert a.control.call("schedule/import", documents=[json.dumps(line)]) == {"saved": 1}
    assert b.control.call("schedule/show", name=NAME, group=NAME)["name"] == NAME


def test_in_aws_calls(pair):
    a, b = pair
    arn = function(noise(1600, string.ascii_letters))[:1600]
    queue = f"arn:aws:sqs:us-east-1:000000000000:{noise(1599, string.ascii_letters)}"[:1600]
    rule = a.rule({"Arn": arn, "DeadLetterConfig": {"Arn": queue}, "Input": '"\\u0000"'})
    a.events.put_rule(Name=rule, EventPattern=json.dumps({"source": [rule]}), Description="\0")
    assert b.events.describe_rule(Name=rule)["Description"] == "\0"
    sent = b.publish(rule)
    a.scheduler.create_schedule(
        Name=rule,
        ScheduleExpression="rate(1 day)",
        FlexibleTimeWindow=OFF,
        Target={"Arn": arn, "RoleArn": ROLE, "Input": '"\\u0000"'},
    )
    eventually(lambda: len(a.dead_letters(target=arn)) == 2)
    assert sent in [letter["id"] for letter in b.dead_letters(target=arn)]
    assert b.control.call("target/pause", name=arn)["target"] == arn
    assert a.target(arn)["dead"] == 2
