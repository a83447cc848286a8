"""What a template's variables may do to a worker, and which of them are hidden."""

import os

from eventd.targets.functions.launch import Launch, WorkersKey
from tests.templates.support import function, resource, write

ENDPOINT, KEY = "http://127.0.0.1:2", WorkersKey("id", "the-workers-secret")
STACK = '[stacks.app]\ntemplate = "x"\n'


def launch_of(config):
    return Launch("app-F", config.targets["app-F"], config.daemon, ENDPOINT, KEY)


def with_variables(variables, **properties):
    return {"Resources": {"F": function(Environment={"Variables": variables}, **properties)}}


def test_only_the_operator_can_lead_a_function_to_an_account(load):
    plain = launch_of(load(with_variables({}))).environment
    names = [
        *("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_SQS", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"),
        *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE"),
        *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CREDENTIAL_FILE", "BOTO_CONFIG"),
        *("AWS_EC2_METADATA_DISABLED", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
        "AWS_WEB_IDENTITY_TOKEN_FILE",
    ]
    template = with_variables(dict.fromkeys(names, "mine") | {"AWS_S3_BUCKET": "b"})
    template["Globals"] = {"Function": {"Environment": {"Variables": {"AWS_DEFAULT_PROFILE": "p"}}}}
    config = load(template)
    assert launch_of(config).environment == plain | {"AWS_S3_BUCKET": "b"}
    assert "the variable AWS_PROFILE is left out" in "".join(config.loaded[0].warnings)

    blank = with_variables(dict.fromkeys(names, ""))
    assert launch_of(load(blank)).environment == plain
    allowed = load(blank, STACK + 'env.AWS_PROFILE = "test"')
    assert launch_of(allowed).environment == plain | {"AWS_PROFILE": "test"}


def test_secrets_are_hidden_in_output_and_names_are_not(load, monkeypatch):
    monkeypatch.setenv("FROM_SSM", "kept-in-ssm")
    monkeypatch.setenv("OPERATORS", "the-operators")
    variables = {
        "TABLE": "orders-table",
        "URL": {"Fn::Sub": "db://ann:${Password}@db"},
        "SSM": "{{resolve:ssm:key}}",
        "UNKNOWN": "{{resolve:ssm:other}}",
    }
    code = {"Fn::Sub": "TOKEN = '${Token}'"}
    template = with_variables({"Fn::If": ["Yes", variables, {}]}, InlineCode=code) | {
        "Conditions": {"Yes": {"Fn::Equals": [1, 1]}},
        "Parameters": {name: {"Type": "String", "NoEcho": True} for name in ("Password", "Token")},
    }
    file = STACK + 'parameters."resolve:ssm:key".env = "FROM_SSM"\nenv.OWN.env = "OPERATORS"'
    hide = launch_of(load(template, file, Password="hunter2", Token="inlined")).redactor.hide
    printed = "orders-table db://ann:hunter2@db hunter2 kept-in-ssm the-operators inlined"
    assert hide(printed) == "orders-table *** *** *** *** ***"


def test_a_search_path_for_lambda_does_not_displace_the_layers(load, tmp_path):
    write(tmp_path, {"layer/python/lib.py": ""})
    template = with_variables({"PYTHONPATH": "/opt/python"}, Layers=[{"Ref": "Lib"}])
    template["Resources"]["Lib"] = resource("Serverless::LayerVersion", ContentUri="layer")
    found = launch_of(load(template)).environment["PYTHONPATH"]
    assert found.split(os.pathsep) == [str(tmp_path / "layer/python"), "/opt/python"]
