"""Templates in a real daemon."""

import json
import shutil
from pathlib import Path

import pytest

from eventd.client.control import CommandFailed
from tests.aws.support import Aws, refused
from tests.support.daemon import Daemon, event, eventually
from tests.templates.support import PLACE, ROLE, App, arn, function, resource, write

SHOP = Path(__file__).parents[2] / "config/shop"
ANY = {"source": ["test"]}
FAILING = "def handler(event, context):\n    raise ValueError('no stock')\n"


@pytest.mark.both_stores
def test_the_example_runs_with_no_file_and_no_port_named(store):
    flags = ("--template", str(SHOP / "template.yaml"), "--parameter", "Currency=GBP")
    daemon = Daemon("", *flags, store=store, env={"XDG_CONFIG_HOME": str(SHOP)})
    daemon.config_path = None
    with daemon:
        daemon.put(event({"id": 7, "total": 120}, bus="shop", detail_type="Order Placed"))
        for words in ("billed order 7 for 120 GBP", "shipped order 7"):
            eventually(lambda words=words: words in daemon.log_path.read_text())
        assert daemon.http_url.startswith("http://127.0.0.1:")
        (output,) = daemon.log("output")
        assert output["value"] == f"{daemon.http_url}/123456789012/app-Parcels"


def routing(url):
    auth = {"BasicAuthParameters": {"Username": "ann", "Password": "hunter2-hunter2"}}
    auth["InvocationHttpParameters"] = {"HeaderParameters": [{"Key": "X-Key", "Value": "hunter2"}]}
    ends = [
        {"Id": "q", "Arn": arn("Work"), "InputPath": "$.detail"},
        {"Id": "h", "Arn": arn("Hook")},
    ]
    return {
        "Bus": resource("Events::EventBus", Name="orders"),
        "Group": resource("Scheduler::ScheduleGroup", Name="later"),
        "Archive": resource("Events::Archive", SourceArn=arn("Bus")),
        "Work": resource("SQS::Queue"),
        "Ticks": resource("SQS::Queue"),
        "Login": resource("Events::Connection", AuthorizationType="BASIC", AuthParameters=auth),
        "Hook": resource(
            "Events::ApiDestination",
            ConnectionArn=arn("Login"),
            InvocationEndpoint=url,
            HttpMethod="POST",
        ),
        "Rule": resource("Events::Rule", EventBusName="orders", EventPattern=ANY, Targets=ends),
        "Hourly": resource(
            "Events::Rule",
            ScheduleExpression="rate(1 hour)",
            Targets=[{"Id": "q", "Arn": arn("Ticks"), "Input": "1"}],
        ),
    }


@pytest.mark.both_stores
def test_a_restart_and_reloads_keep_backlogs_messages_and_what_the_app_made(
    start_app, webhook, tmp_path
):
    resources, webhook.answer = routing(webhook.url), 503
    app = start_app({"template.yaml": {"Resources": resources}})
    work = f"arn:aws:sqs:{PLACE}:app-Work"
    app.events.put_rule(Name="own", EventBusName="orders", EventPattern='{"source": ["own"]}')
    app.scheduler.create_schedule(
        Name="own",
        GroupName="later",
        ScheduleExpression="rate(1 day)",
        State="DISABLED",
        FlexibleTimeWindow={"Mode": "OFF"},
        Target={"Arn": work, "RoleArn": ROLE},
    )
    with refused("ManagedRuleException"):
        app.events.disable_rule(Name="app-Rule", EventBusName="orders")
    (event_id,) = app.put(event({"id": 1}, bus="orders"))
    assert app.bodies("app-Ticks") == ["1"]
    assert app.stop() == 0
    app.start()

    bad = {"New": resource("SQS::Queue"), "Bad": resource("Events::Rule", EventPattern="{")}
    write(tmp_path, {"template.yaml": {"Resources": resources | bad}})
    with pytest.raises(CommandFailed, match=r"nothing changed: .*template.yaml:\d+: Bad: "):
        app.control.call("reload")
    assert "app-New" not in app.status()["queues"]

    write(tmp_path, {"template.yaml": {"Resources": resources | {"New": bad["New"]}}})
    app.control.call("reload")
    webhook.answer = 200
    app.advance("1h")
    assert "app-New" in app.status()["queues"]
    assert [each["id"] for each in webhook.delivered()] == [event_id]
    assert webhook.requests[-1].headers["Authorization"].startswith("Basic ")
    assert app.bodies("app-Work") == ['{"id":1}']
    assert app.bodies("app-Ticks") == ["1"]
    assert app.events.describe_archive(ArchiveName="app-Archive")["EventCount"] == 1
    shown = app.events.describe_connection(Name="app-Login")
    assert "hunter2" not in f"{shown}{app.status()}{app.log_path.read_text()}"

    app.scheduler.delete_schedule(Name="own", GroupName="later")
    app.events.delete_rule(Name="own", EventBusName="orders")
    write(tmp_path, {"template.yaml": {"Resources": {"Ticks": resources["Ticks"]}}})
    app.control.call("reload")
    app.advance("2h")
    assert app.bodies("app-Ticks") == []
    assert app.events.list_connections()["Connections"] == app.events.list_rules()["Rules"] == []
    assert [each["Name"] for each in app.events.list_event_buses()["EventBuses"]] == ["default"]
    assert app.dead_letters() == app.unexpected() == []


@pytest.mark.both_stores
def test_a_function_is_retried_after_one_minute_and_two_and_then_has_its_own_queue(start_app):
    asked = {"RetryPolicy": {"MaximumRetryAttempts": 9}, "DeadLetterConfig": {"Type": "SQS"}}
    failing = function(
        DeadLetterQueue={"Type": "SQS", "TargetArn": arn("Dead")},
        Events={"E": {"Type": "EventBridgeRule", "Properties": {"Pattern": ANY} | asked}},
    )
    template = {"Resources": {"F": failing, "Dead": resource("SQS::Queue")}}
    app = start_app({"template.yaml": template, "src/app.py": FAILING})
    (event_id,) = app.put(event())
    app.wait()
    attempts = []
    for step in ("59s", "1s", "119s", "1s"):
        app.advance(step)
        attempts.append(app.trace(event_id)["deliveries"][0]["attempts"])
    assert attempts == [1, 2, 2, 3]
    assert [json.loads(body)["id"] for body in app.bodies("app-Dead")] == [event_id]
    assert app.bodies("app-FEQueue") == []

    app.client("lambda").invoke(FunctionName="app-F", InvocationType="Event", Payload='{"id":7}')
    app.wait()
    app.advance("3m")
    (body,) = app.bodies("app-Dead")
    assert json.loads(body)["detail"] == {"payload": {"id": 7}}


def test_two_nodes_agree_on_a_template_at_different_paths(database, webhook, tmp_path):
    for name in "ab":
        write(tmp_path, {f"{name}/{name}.json": {"Resources": routing(webhook.url)}})

    def node(name):
        return Aws("", "--template", str(tmp_path / name / f"{name}.json"), "--store", database)

    with node("a") as one, node("b") as other:
        (event_id,) = other.put(event(bus="orders"))
        assert eventually(webhook.delivered)[0]["id"] == event_id
        warnings = one.control.call("reload")["warnings"]
        assert [each for each in warnings if "file" in each] == []


def test_watch_reloads_for_code_and_templates_and_not_for_what_is_written(store, tmp_path):
    shutil.copytree(SHOP, tmp_path, dirs_exist_ok=True)
    template, code = tmp_path / "template.yaml", tmp_path / "src/app.py"
    file = f'[targets.out]\ntype = "file"\npath = "{tmp_path}/src/out.json"\n'
    with App(file, "--template", str(template), "--watch", store=store) as app:

        def changes(count):
            eventually(lambda: len(app.log("reloaded") + app.log(failed)) == count)
            return [line["path"] for line in app.log("a file changed")]

        def replace(path, text):
            (new := path.with_name(".new")).write_text(text)
            new.rename(path)

        failed, good = "reload failed: nothing changed", template.read_text()
        order = event({"id": 7, "total": 1}, bus="shop", detail_type="Order Placed")
        app.put(order)
        app.printed("billed order 7")
        noise = ("__pycache__/a.py", "node_modules/a/b.js", "out.json", "notes.log", ".app.py.swp")
        write(tmp_path / "src", dict.fromkeys(noise, ""))
        replace(code, code.read_text().replace("billed", "charged"))
        assert changes(1) == [str(code)]
        app.put(order)
        app.printed("charged order 7")

        replace(template, "Resources: [")
        changes(2)
        replace(template, good.replace("EUR", "CHF"))
        changes(3)
        write(tmp_path, {"src/new/deep/.keep": ""})
        replace(tmp_path / "src/new/deep/lib.py", "")
        assert changes(4)[1:] == [str(template), str(template), f"{tmp_path}/src/new/deep/lib.py"]
        app.put(order)
        app.printed("for 1 CHF")
        assert len(app.log(failed)) == 1


@pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
def test_layers_are_found_wherever_lambda_looks(start_app):
    imports = 'import a from "a"; import b from "b"; import c from "/opt/nodejs/c.js";'
    requires = 'const [a, b, c] = ["a", "b", "/opt/nodejs/c"].map((name) => require(name));'
    files = {
        "layer/python/a.py": "A = 1",
        "layer/python/lib/python3.13/site-packages/b.py": "B = 2",
        "layer/nodejs/node_modules/a/index.js": "module.exports = 1",
        "layer/nodejs/node22/node_modules/b/index.js": "module.exports = 2",
        "layer/nodejs/c.js": "module.exports = 3",
        "src/app.py": "import a, b; handler = lambda *_: [a.A, b.B, 3]",
        "src/common.js": requires + "exports.handler = async () => [a, b, c];",
        "src/esm/package.json": {"type": "module"},
        "src/esm/index.js": imports + "export const handler = async () => [a, b, c];",
    }
    functions = {
        "Python": function(),
        "Common": function(Runtime="nodejs22.x", Handler="common.handler"),
        "Module": function(Runtime="nodejs22.x", Handler="esm/index.handler"),
    }
    files["template.yaml"] = {
        "Globals": {"Function": {"Layers": [{"Ref": "Lib"}], "Timeout": 60}},
        "Resources": functions | {"Lib": resource("Serverless::LayerVersion", ContentUri="layer")},
    }
    lambdas = start_app(files).client("lambda")
    for name in functions:
        assert json.load(lambdas.invoke(FunctionName=f"app-{name}")["Payload"]) == [1, 2, 3]
