"""The published templates in the `shared` folder, each with handlers of our own."""

import json
import re
import shutil
import sys

import pytest

from tests.support.daemon import event
from tests.support.shared import SHARED, needs_shared
from tests.templates.support import ROLE, App, write

pytestmark = needs_shared

CONFIG = '[targets.logs]\ntype = "file"\npath = "logs.jsonl"\narn = "arn:aws:logs:*"\n'
PYTHON = """\
import os
def lambda_handler(event, context):
    print("got", event["detail-type"])
    if os.environ.get("SIMULATE_FAILURE") == "true":
        raise RuntimeError("as asked")
"""
PROGRAM = f"""\
#!{sys.executable}
import os, urllib.request as http
api = f"http://{{os.environ['AWS_LAMBDA_RUNTIME_API']}}/2018-06-01/runtime/invocation"
while True:
    with http.urlopen(f"{{api}}/next") as call:
        print("got", call.read().decode(), flush=True)
        http.urlopen(f"{{api}}/{{call.headers['Lambda-Runtime-Aws-Request-Id']}}/response", b"null")
"""
FIND = """\
exports.handler = async () => {
  const { AWS_ENDPOINT_URL, QUEUE_URL } = process.env;
  if (!QUEUE_URL.startsWith(AWS_ENDPOINT_URL)) throw new Error(QUEUE_URL);
  const { Schedules } = await (await fetch(`${AWS_ENDPOINT_URL}/schedules?NamePrefix=old`)).json();
  for (const { Name } of Schedules) {
    const body = JSON.stringify({ QueueUrl: QUEUE_URL, MessageBody: Name });
    const headers = { "X-Amz-Target": "AmazonSQS.SendMessage" };
    await fetch(QUEUE_URL, { method: "POST", headers, body });
  }
};
"""
REMOVE = """\
exports.handler = async ({ Records }) => {
  for (const { body } of Records) {
    await fetch(`${process.env.AWS_ENDPOINT_URL}/schedules/${body}`, { method: "DELETE" });
  }
};
"""
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")


@pytest.fixture(scope="module")
def app(store):
    """One for them all, since a start costs more than a test. Each is a reload."""
    with App(CONFIG, store=store) as app:
        yield app
        assert app.unexpected() == []


@pytest.fixture
def run(app, tmp_path, webhook):
    def load(name, files=None, env=""):
        text = (SHARED / "templates" / f"eventbridge-{name}.yaml").read_text()
        local = re.sub(r"https://[\w.-]+", webhook.url, text)
        write(tmp_path, {"template.yaml": local.encode()} | (files or {}))
        app.reload(f'{CONFIG}[stacks.app]\ntemplate = "{tmp_path}/template.yaml"\n{env}')
        return app

    yield load
    app.wait()
    app.reload(CONFIG)
    (app.directory / "logs.jsonl").unlink(missing_ok=True)


def test_a_rule_reaches_a_log_group_through_a_configured_target(run):
    app = run("cloudwatch")
    (event_id,) = app.put(event(source="my-application", bus="test-bus"))
    app.wait()
    assert app.written("logs.jsonl")[-1]["id"] == event_id


def test_a_rule_reaches_a_queue(run):
    app = run("sqs")
    (event_id,) = app.put(event(source="demo.sqs"))
    assert [json.loads(body)["id"] for body in app.bodies("app-MySqsQueue")] == [event_id]


@needs_node
def test_a_rule_reaches_a_node_function(run):
    handler = "export const handler = async (event) => console.log('at', event.detail.location);"
    app = run("lambda", {"src/app.mjs": handler})
    app.put(event({"location": "EUR-LON"}, "custom.myApp", detail_type="transaction"))
    assert app.printed("at EUR-LON")


def test_a_rule_reaches_an_api_destination(run, webhook):
    app, product = run("api-destinations-10-stripe"), {"name": "pen", "description": "blue"}
    app.put(event(product, "PartnerApp", detail_type="PartnerAppDetailType", bus="StripeEventBus"))
    app.wait()
    assert webhook.delivered("/v1/products") == [product]
    assert webhook.requests[0].headers["Authorization"].startswith("Bearer ")


def test_a_scheduled_rule_reaches_a_function(run):
    app = run("scheduled-lambda", {"src/app.py": PYTHON})
    app.advance("2m")
    assert app.printed("got Scheduled Event")
    assert app.target("app-ScheduledFunction")["delivered"] >= 3


def test_a_schedule_reaches_a_queue(run):
    app = run("schedule-to-sqs-sam")
    app.advance("5m")
    assert [body[:12] for body in app.bodies("EventBridgeTargetQueue")] == ["This message"] * 2


def test_a_schedule_reaches_a_program(run):
    assert run("schedule-to-lambda-sam-go", {"src/main": PROGRAM}).printed("This message was sent")


def test_a_failing_function_fills_its_own_queue_and_not_the_schedules(run):
    files, env = {"src/scheduled/app.py": PYTHON}, 'env.SIMULATE_FAILURE = "true"'
    app = run("schedule-to-lambda-dlq-sam-python", files, env)
    app.wait()
    app.advance("3m")
    assert (len(app.bodies("app-lambda-dlq")), app.bodies("app-scheduler-dlq")) == (1, [])


@needs_node
def test_functions_find_and_remove_a_schedule(run):
    files = {"src/find-schedules.js": FIND, "src/process-schedule-batch.js": REMOVE}
    app = run("schedule-remove-one-time-schedules", files)
    app.scheduler.create_schedule(
        Name="old",
        ScheduleExpression="at(2999-01-01T00:00:00)",
        FlexibleTimeWindow={"Mode": "OFF"},
        Target={"Arn": "arn:aws:sns:us-east-1:123456789012:any", "RoleArn": ROLE},
    )
    app.advance("24h")
    app.wait()
    names = [each["Name"] for each in app.scheduler.list_schedules()["Schedules"]]
    assert names == ["app-CleanUpOneTimeSchedules"]


def test_a_pipe_regroups_a_fifo_queue(run):
    app = run("pipes-dynamic-message-group-id")
    app.put(event({"accountId": "a-7"}, "my-custom-app"))
    app.wait()
    (message,) = app.named("output-queue.fifo").receive()
    assert message["Attributes"]["MessageGroupId"] == "a-7"


def test_a_pipe_filters_and_publishes(run):
    app = run("pipes-sqs-to-eventbridge-with-filters")
    app.events.put_rule(
        Name="own", EventBusName="app-bus", EventPattern='{"source": ["myapp.orders"]}'
    )
    own = {"Rule": "own", "EventBusName": "app-bus"}
    app.events.put_targets(**own, Targets=[{"Id": "a", "Arn": "arn:aws:logs:::log-group:own"}])
    for kind in ("OLD", "NEW"):
        app.named("app-queue").send(json.dumps({"type": kind, "orderId": kind, "customerId": "c"}))
    app.advance("30s")
    app.wait()
    details = [each["detail"] for each in app.written("logs.jsonl")]
    assert details == [{"orderId": "NEW", "customerId": "c"}]
    app.events.remove_targets(**own, Ids=["a"])
    app.events.delete_rule(Name="own", EventBusName="app-bus")


def test_a_pipe_is_enriched_by_an_api_destination(run, webhook):
    webhook.answer = lambda request: (200, {}, json.dumps({"asked": request.path}))
    app = run("pipes-sqs-enrich-with-api-destination")
    app.named("app-SourceQueue").send('{"zip": "90210"}')
    app.wait()
    assert app.written("logs.jsonl") == [{"asked": "/us/90210"}]
