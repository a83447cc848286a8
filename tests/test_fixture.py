"""The pytest plugin, as another project's tests meet it."""

import json
import os
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import boto3
import pytest

from eventd import Client
from tests.aws.support import OFF, ROLE, entry, function
from tests.support.daemon import event, eventually, routed_to

CONFIG = """
[daemon]
http = "127.0.0.1:1"
metrics = "127.0.0.1:1"
store = "postgresql://127.0.0.1:1/eventd"
[buses.orders]
[targets.export]
type = "http"
url = "URL"
headers.Authorization = { env = "A_SECRET_THAT_IS_NOT_SET" }
[targets.page]
type = "exec"
command = ["false"]
[targets.forward]
type = "bus"
bus = "orders"
[rules.all]
pattern.source = ["test"]
targets = [{ name = "export", input_path = "$.detail" }, "forward"]
[rules.forwarded]
bus = "orders"
pattern.source = ["test"]
targets = [{ name = "page", input_paths = { n = "$.detail.n" }, input_template = '"got <n>"' }]
[schedules.nightly]
expression = "cron(0 3 * * ? *)"
event = { source = "test", detail-type = "Close Day", detail = { n = 0 } }
"""


def run_pytest(directory, source):
    (directory / "test_theirs.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error", "-p", "no:asyncio"]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


def test_targets_record_instead_of_sending_and_time_moves_on_request(start_eventd, webhook):
    daemon = start_eventd(CONFIG.replace("URL", webhook.url))
    assert daemon.delivered("export") == []
    with Client() as client:  # As the code under test would make it.
        client.put(event({"n": 1}))
    assert (daemon.delivered("export"), daemon.delivered("page")) == ([{"n": 1}], ["got 1"])
    before = daemon.now()
    daemon.advance("30d")
    assert daemon.now() - before == timedelta(days=30)
    assert daemon.delivered("export") == [{"n": 1}] + [{"n": 0}] * 30
    assert webhook.requests == []
    assert daemon.endpoint_url is None
    log = daemon.socket_path.with_name("log")
    eventually(lambda: "ignoring daemon.http" in log.read_text())


def test_a_real_target_is_called_with_paths_from_the_files_directory(start_eventd, tmp_path):
    (tmp_path / "fail.sh").write_text("echo broken >&2; exit 3")
    target = {"type": "exec", "command": ["sh", "fail.sh"], "max_retries": 2}
    (tmp_path / "eventd.toml").write_text(routed_to(page=target))
    daemon = start_eventd(str(tmp_path / "eventd.toml"), real=["page"])
    event_id = daemon.put(event())
    assert daemon.dead_letters() == []
    daemon.advance("1m")
    (letter,) = daemon.dead_letters()
    assert (letter["id"], letter["attempts"], "broken" in letter["reason"]) == (event_id, 3, True)
    with pytest.raises(LookupError, match="not among the recorded targets"):
        daemon.delivered("page")


def test_with_aws_it_serves_boto3_and_records_what_nothing_serves(start_eventd, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "one-that-must-not-be-used")
    for service in "SQS", "LAMBDA", "PIPES":
        monkeypatch.setenv(f"AWS_ENDPOINT_URL_{service}", "http://127.0.0.1:1")
    config = f"""
        daemon.region = "eu-west-1"
        targets.page = {{ type = "exec", command = ["false"], arn = "{function("page")}" }}
    """
    daemon = start_eventd(config, aws=True)
    clients = list(map(boto3.client, ("events", "scheduler", "sqs", "lambda", "pipes")))
    events, scheduler, sqs = clients[:3]
    assert {each.meta.endpoint_url for each in clients} == {daemon.endpoint_url}
    url = sqs.create_queue(QueueName="work")["QueueUrl"]
    queue = "arn:aws:sqs:eu-west-1:123456789012:work"
    with pytest.raises(LookupError, match="one of eventd's queues"):
        daemon.delivered(queue)
    assert daemon.delivered(function("export")) == []

    arns = (function("export"), function("page"), f"{queue}-elsewhere", queue)
    events.put_rule(Name="all", EventPattern='{"source": ["shop"]}')
    targets = [{"Id": str(n), "Arn": arn, "InputPath": "$.detail"} for n, arn in enumerate(arns)]
    events.put_targets(Rule="all", Targets=targets)
    events.put_events(Entries=[entry("shop", {"n": n}) for n in range(2)])
    assert [daemon.delivered(arn) for arn in arns[:3]] == [[{"n": 0}, {"n": 1}]] * 3
    assert len(sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=9)["Messages"]) == 2

    send = "arn:aws:scheduler:::aws-sdk:sqs:sendMessage"
    requests = [{"QueueUrl": each, "MessageBody": "a"} for each in (url, f"{url}-elsewhere")]
    for n, request in enumerate(requests):
        scheduler.create_schedule(
            Name=str(n),
            ScheduleExpression="at(2020-01-01T00:00:00)",
            FlexibleTimeWindow=OFF,
            Target={"Arn": send, "RoleArn": ROLE, "Input": json.dumps(request)},
        )
    daemon.advance("1m")
    assert daemon.delivered(send) == requests[1:]
    assert (
        sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"][
            "ApproximateNumberOfMessages"
        ]
        == "3"
    )
    assert daemon.dead_letters() == []


def test_a_bad_configuration_fails_the_test_with_the_key(start_eventd):
    with pytest.raises(pytest.fail.Exception, match=r"targets\.a\.url: is required"):
        start_eventd('[targets.a]\ntype = "http"')


def test_a_project_that_does_not_use_it_loads_nothing_else_of_eventd(tmp_path):
    result = run_pytest(
        tmp_path,
        "import os, sys\n"
        "def test_it():\n"
        "    assert {m for m in sys.modules if 'eventd' in m} == {'eventd', 'eventd.testing'}\n"
        "    assert not {'aiohttp', 'msgspec', 'typer'} & set(sys.modules)\n",
    )
    assert result.returncode == 0, result.stdout


def test_the_daemon_ends_even_if_pytest_is_killed(tmp_path):
    run_pytest(
        tmp_path,
        "import os, pathlib\n"
        "def test_it(start_eventd):\n"
        "    pathlib.Path('socket').write_text(str(start_eventd().socket_path))\n"
        "    os.kill(os.getpid(), 9)\n",
    )
    socket = Path((tmp_path / "socket").read_text())
    eventually(lambda: not os.path.lexists(socket))
    eventually(lambda: '"stopped"' in socket.with_name("log").read_text())
    shutil.rmtree(socket.parent)
