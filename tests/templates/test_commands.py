"""`check`, `graph`, `explain` and the fixture, given a template."""

import json
import subprocess
import sys
from pathlib import Path

import boto3

from tests.templates.support import arn, function, resource, write

SHOP = Path(__file__).parents[2] / "config/shop/template.yaml"
ORDER = {"bus": "shop", "source": "shop", "detail-type": "Order Placed"}


def test_check_lists_each_resource(cli, tmp_path):
    doubtful = resource("Events::Rule", EventPattern='{"a": [1], "a": [2]}')
    write(tmp_path, {"t.json": {"Resources": {"R": doubtful, "B": resource("S3::Bucket")}}})
    done = cli("check", "--template", "t.json", "--json")
    reason = "eventd has no AWS::S3::Bucket"
    assert done.json == [
        {"id": "R", "type": "AWS::Events::Rule", "state": "loaded", "reason": None},
        {"id": "B", "type": "AWS::S3::Bucket", "state": "skipped", "reason": reason},
    ]
    assert "R: a pattern repeats a key" in done.err
    assert "output   ParcelsUrl = " in cli("check", "--template", SHOP).out


def test_a_wrong_call_says_what_to_type(cli):
    assert "use --template" in cli("check", SHOP, status=1).err
    assert "No such file" in cli("check", "--template", "none.yaml", status=1).err
    assert "no template.yaml" in cli("check", "--template", ".", status=1).err
    assert "write KEY=VALUE" in cli("check", "--template", SHOP, "--parameter", "x", status=2).err
    assert "goes with --template" in cli("run", "--parameter", "a=b", status=2).err


def test_graph_and_explain_need_no_daemon(cli, tmp_path):
    (routes,) = cli("graph", "--template", SHOP, "--json").json
    assert {rule["name"]: rule["targets"][0] for rule in routes["rules"]}["app-BillPlaced"] == (
        "app-Bill"
    )
    assert [(x["source"], x["target"]) for x in routes["pipes"]] == [("app-Parcels", "app-Ship")]
    assert "app-Parcels" in cli("graph", "--template", SHOP).out
    write(tmp_path, {"eventd.toml": f'[stacks.shop]\ntemplate = "{SHOP}"'})
    event = json.dumps(ORDER | {"detail": {}})
    (answer,) = cli("explain", "--config", "eventd.toml", "--json", stdin=event).json
    assert {match["rule"] for match in answer["matched"]} == {"shop-BillPlaced", "shop-ToParcels"}


def test_without_a_template_its_code_is_not_imported(tmp_path):
    write(tmp_path, {"eventd.toml": ""})
    program = (
        "import sys, eventd.daemon.process, eventd.cli.offline as offline, pathlib\n"
        "offline.read_whole(pathlib.Path(sys.argv[1]))\n"
        "print(sorted({'yaml', 'watchfiles', 'eventd.templates'} & sys.modules.keys()))"
    )
    command = [sys.executable, "-c", program, tmp_path / "eventd.toml"]
    assert subprocess.check_output(command, text=True) == "[]\n"


def test_in_the_fixture_functions_run_and_the_rest_is_recorded(start_eventd, tmp_path):
    source = "import os\ndef handler(event, context):\n    return os.environ['WORD'], event"
    variables = {"Variables": {"WORD": {"Ref": "Word"}}}
    targets = [{"Id": "a", "Arn": {"Ref": "Topic"}, "InputPath": "$.detail"}]
    template = {
        "Parameters": {"Word": {"Type": "String"}},
        "Resources": {
            "F": function(InlineCode=source, Handler="index.handler", Environment=variables),
            "Topic": resource("SNS::Topic"),
            "Rule": resource("Events::Rule", EventPattern={"source": ["shop"]}, Targets=targets),
        },
        "Outputs": {"F": {"Value": arn("F")}, "Topic": {"Value": {"Ref": "Topic"}}},
    }
    write(tmp_path, {"t.json": template})
    daemon = start_eventd(template=tmp_path / "t.json", parameters={"Word": "hello"})
    daemon.put({"source": "shop", "detail-type": "Placed", "detail": {"id": 7}})
    assert daemon.delivered(daemon.outputs["Topic"]) == [{"id": 7}]
    lambdas = boto3.client("lambda", endpoint_url=daemon.endpoint_url)
    answer = lambdas.invoke(FunctionName=daemon.outputs["F"], Payload="1")
    assert json.load(answer["Payload"]) == ["hello", 1]
