"""What each kind of resource comes to, with no daemon."""

import copy
import json
import re
from itertools import cycle

import pytest

from eventd.config.shared_file import shared_part
from eventd.config.values import ConfigError
from eventd.core.resources import Connection
from tests.templates.support import PLACE, ROLE, arn, error_of, function, resource, skipped, write

ANY = {"source": ["shop"]}
KEY = {"ApiKeyAuthParameters": {"ApiKeyName": "X-Key", "ApiKeyValue": "hunter2-hunter2"}}
EVERY_KIND = {
    "Rule": resource(
        "Events::Rule",
        EventBusName="orders",
        EventPattern=ANY,
        Targets=[{"Id": "a", "Arn": arn("Hook"), "RetryPolicy": {"MaximumRetryAttempts": "3"}}],
    ),
    "Bus": resource("Events::EventBus", Name="orders", Policy={"Statement": [{"Sid": "a"}]}),
    "Archive": resource("Events::Archive", SourceArn=arn("Bus"), RetentionDays=2),
    "Login": resource("Events::Connection", AuthorizationType="API_KEY", AuthParameters=KEY),
    "Hook": resource(
        "Events::ApiDestination",
        ConnectionArn=arn("Login"),
        InvocationEndpoint="http://127.0.0.1:1/",
        HttpMethod="POST",
    ),
    "Group": resource("Scheduler::ScheduleGroup", Tags=[{"Key": "team", "Value": 7}]),
    "Nightly": resource(
        "Scheduler::Schedule",
        GroupName={"Ref": "Group"},
        ScheduleExpression="cron(0 3 * * ? *)",
        EndDate="2001-01-01T00:00:00Z",
        FlexibleTimeWindow={"Mode": "OFF"},
        Target={"Arn": arn("Work"), "RoleArn": ROLE},
    ),
    "Work": resource(
        "SQS::Queue",
        FifoQueue=False,
        RedrivePolicy={"deadLetterTargetArn": arn("Dead"), "maxReceiveCount": "4"},
    ),
    "Dead": resource("SQS::Queue"),
    "Pipe": resource(
        "Pipes::Pipe", Source=arn("Dead"), Target=arn("Worker"), RoleArn=ROLE, Tags={"a": "b"}
    ),
    "Worker": function(
        Environment={"Variables": {"URL": {"Fn::Sub": "${Work}"}}},
        EventInvokeConfig={"MaximumRetryAttempts": 1},
        Events={
            "Fed": {"Type": "SQS", "Properties": {"Queue": arn("Work"), "BatchSize": 5}},
            "Timed": {"Type": "Schedule", "Properties": {"Schedule": "rate(1 hour)"}},
        },
    ),
}


def test_every_kind_loads_the_same_each_time(load):
    config = load({"Resources": EVERY_KIND})
    assert skipped(config) == {}
    others = {type(each).__name__: each for each in config.others}
    assert sorted(others) == ["Archive", "Connection", "Destination", "Pipe", "ScheduleGroup"]
    assert {each.owner for each in config.others} == {"file"}
    assert config.rules["orders/app-Rule"].routes[0].arn == others["Destination"].arn
    assert config.rules["orders/app-Rule"].routes[0].max_retries == 3
    assert config.queues["app-Work"].max_receives == 4
    assert config.schedules["app-Group/app-Nightly"].end_ms == 978_307_200_000
    assert [each.rule for each in config.timings] == ["default/app-WorkerTimed"]
    assert load({"Resources": EVERY_KIND}) == config


def test_a_clusters_digest_has_all_but_the_secrets(load):
    def digest(old, new):
        text = json.dumps({"Resources": EVERY_KIND}).replace(old, new)
        return shared_part(load(text)).digest

    assert digest("hunter2", "another") == digest("", "") != digest("127.0.0.1:1", "127.0.0.1:2")


def test_the_file_may_put_rules_on_a_templates_bus(load):
    file = '[buses.orders]\n[rules.own]\nbus = "orders"\npattern = {source = ["a"]}'
    config = load({"Resources": {"Bus": EVERY_KIND["Bus"]}}, file)
    assert "Policy" in config.buses[config.rules["own"].bus].aws


def test_long_names_are_cut_and_stay_apart(load):
    rules = {"R" * 100 + end: resource("Events::Rule", EventPattern=ANY) for end in "12"}
    assert [len(rule.name) for rule in load({"Resources": rules}).rules.values()] == [64, 64]


def test_an_error_has_the_file_the_line_and_the_resource(load):
    assert error_of(
        load,
        """\
        Resources:
          Good: {Type: AWS::SQS::Queue}
          Placed:
            Type: AWS::Events::Rule
            Properties:
              State: ENABLED
              EventPattern: {source: shop}
        """,
    ).startswith("template.yaml:7: Placed: Event pattern is not valid. Reason: ")


def fed(**properties):
    return function(Events={"E": {"Type": "SQS", "Properties": {"Queue": arn("Q")} | properties}})


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (resource("SQS::Queue", VisibilityTimeout=10**6), "VisibilityTimeout: it must be a whole"),
        (resource("SQS::Queue", VisibiltyTimeout=1), "did you mean 'VisibilityTimeout'?"),
        (resource("SQS::Queue", QueueName="app-Q"), "there is already a queue app-Q"),
        (resource("SQS::Queue", QueueName="own"), "there is already a queue own"),
        (resource("Events::Rule", Name="app-R", EventPattern=ANY), "already a rule app-R"),
        (resource("Events::Rule", ScheduleExpression="rate(0 days)"), "ScheduleExpression is not"),
        (resource("Events::Rule", EventPattern=ANY, Targets={}), "Targets must be a list"),
        (resource("Events::Rule", EventPattern=ANY, Targets=[{"Id": "a"}]), "must not be null"),
        (resource("Events::Rule", Targets=[{"Id": "a"}] * 2), "two targets have the Id a"),
        (resource("Events::Archive", RetentionDays="long"), "RetentionDays must be a whole number"),
        (function(Timeout=0), "Timeout must be from 1 to"),
        (function(Handler="app"), "handler: must be a module and a function"),
        (function(Runtime=None), "Runtime is required"),
        (function(FunctionName="out"), "there is already a function or a target out"),
        (function(Enviroment={}), "did you mean 'Environment'?"),
        (fed(BatchSize=11), "Bad.Events.E: a BatchSize over 10 needs a Maximum"),
        (fed(Queue={"Ref": "Q"}), "Bad.Events.E: its source must be a queue's ARN"),
        (fed(FilterCriteria={"Filters": [{"Pattern": "{"}]}), "Bad.Events.E: filters[0]: "),
    ],
)
def test_a_bad_resource_among_good_ones_is_refused(load, bad, words):
    good = {"Q": resource("SQS::Queue"), "R": resource("Events::Rule", EventPattern=ANY)}
    config = '[queues.own]\n[targets.out]\ntype = "file"\npath = "out"'
    message = error_of(load, {"Resources": good | {"Bad": bad}}, config)
    assert ": Bad" in message
    assert words in message


def test_what_eventd_lacks_is_skipped_and_what_refers_to_it_loads(load):
    ecs = {
        "TaskDefinitionArn": "arn:aws:ecs:::task",
        "NetworkConfiguration": {"AwsVpcConfiguration": {"Subnets": ["a"]}},
        "TagList": [{"Key": "a", "Value": "b"}],
    }
    targets = [
        {"Id": "java", "Arn": arn("Java")},
        {"Id": "steps", "Arn": {"Ref": "Steps"}, "RoleArn": arn("StepsRole")},
        {"Id": "ecs", "Arn": "arn:aws:ecs:::cluster/a", "EcsParameters": ecs},
    ]
    resources = {
        "Table": resource("DynamoDB::Table"),
        "Steps": resource("Serverless::StateMachine"),
        "Java": fed() | {"Properties": fed()["Properties"] | {"Runtime": "java21"}},
        "Remote": function(CodeUri="s3://bucket/key"),
        "Image": function(PackageType="Image"),
        "Q": resource("SQS::Queue", NewFeature=1),
        "Stream": resource("Pipes::Pipe", Source={"Fn::GetAtt": "Table.StreamArn"}),
        "Partner": resource("Events::Rule", EventBusName="aws.partner/x/y", EventPattern=ANY),
        "Imported": resource("SQS::Queue", QueueName={"Fn::ImportValue": "name"}),
        "Rule": resource("Events::Rule", EventPattern=ANY, Targets=targets),
        "Web": function(
            Environment={"Variables": {"T": {"Ref": "Table"}, "S": "{{resolve:ssm:/a}}"}},
            Events={"Get": {"Type": "HttpApi"}},
        ),
    }
    outputs = {"Url": {"Value": {"Fn::Sub": "https://${ServerlessHttpApi}"}}}
    config = load({"Resources": resources, "Outputs": outputs})
    assert skipped(config) == {
        "Table": "eventd has no AWS::DynamoDB::Table",
        "Steps": "eventd has no AWS::Serverless::StateMachine",
        "Java": "eventd runs Python, Node and a `bootstrap` program, but not java21",
        "JavaE": "its function, app-Java, is not among those loaded",
        "Remote": "its code is in S3; give the path of a directory instead",
        "Image": "eventd runs no container images",
        "Stream": "a pipe's source must be a queue, and this is dynamodb",
        "Partner": "Event bus aws.partner/x/y does not exist "
        "in a template or the configuration file",
        "Imported": "no stack exports name; load that stack too, "
        "or give --parameter import:name=VALUE",
        "WebGet": "eventd has no HttpApi events; the function can still be invoked",
    }
    assert [route.arn for route in config.rules["default/app-Rule"].routes][:2] == [
        f"arn:aws:lambda:{PLACE}:function:app-Java",
        f"arn:aws:states:{PLACE}:stateMachine:app-Steps",
    ]
    assert {k: v.value for k, v in config.targets["app-Web"].env.items()} == {"T": "app-Table"}
    warnings = "\n".join(config.warnings(0))
    assert "Q: the property NewFeature is unknown, and ignored" in warnings
    assert "Web: the variable S is left out: it reads a value from AWS" in warnings
    assert f"nothing here serves arn:aws:lambda:{PLACE}:function:app-Java" in warnings
    assert "AwsVpc" not in warnings
    assert "TagList" not in warnings


def test_a_secret_from_aws_is_given_as_a_parameter_and_never_shown(load, monkeypatch):
    reference = "resolve:secretsmanager:shop:SecretString:key"
    auth = {"ApiKeyName": "X-Key", "ApiKeyValue": {"Fn::Join": ["", ["{{", reference, "::}}"]]}}
    login = copy.deepcopy(EVERY_KIND["Login"])
    login["Properties"]["AuthParameters"]["ApiKeyAuthParameters"] = auth
    template = {"Resources": {"Login": login, "Hook": EVERY_KIND["Hook"]}}
    reasons = skipped(load(template))
    assert reasons["Login"].endswith(f"give --parameter {reference}=VALUE")
    assert "does not exist" in reasons["Hook"]

    monkeypatch.setenv("SHOP_KEY", "hunter2")
    file = f'[stacks.app]\ntemplate = "x"\nparameters."{reference}".env = "SHOP_KEY"'
    config = load(template | {"Outputs": {"Key": {"Value": auth["ApiKeyValue"]}}}, file)
    (connection,) = [each for each in config.others if isinstance(each, Connection)]
    assert connection.auth["ApiKeyAuthParameters"]["ApiKeyValue"] == "hunter2"
    assert "hunter2" not in repr(config)
    template["Resources"]["Bus"] = resource("Events::EventBus", Name=f"{{{{{reference}}}}}!")
    assert "Value '****!' at 'name'" in error_of(load, template, file)


def test_sam_applies_globals_and_adds_what_it_would(load, tmp_path):
    write(tmp_path, {"layer/python/lib.py": ""})
    events = {
        "Placed": {
            "Type": "EventBridgeRule",
            "Properties": {"Pattern": ANY, "DeadLetterConfig": {"Type": "SQS"}},
        },
        "Off": {"Type": "Schedule", "Properties": {"Schedule": "rate(1 day)", "Enabled": False}},
        "Soon": {"Type": "ScheduleV2", "Properties": {"ScheduleExpression": "rate(1 day)"}},
    }
    own = {"Environment": {"Variables": {"B": 2, "C": False}}, "AutoPublishAlias": "live"}
    general = {"Environment": {"Variables": {"A": 1, "B": 1}}, "Layers": [{"Ref": "Lib"}]}
    template = {
        "Globals": {"Function": general},
        "Resources": {
            "F": function(Events=events, **own),
            "Lib": resource("Serverless::LayerVersion", ContentUri="layer"),
        },
        "Outputs": {
            name: {"Value": value}
            for name, value in {"Role": arn("FRole"), "Alias": {"Ref": "F.Alias"}}.items()
        },
    }
    file = '[stacks.app]\ntemplate = "x"\nenv.A = "0"\ninterpreter = "env/bin/python"'
    config = load(template, file)
    target = config.targets["app-F"]
    assert {name: secret.value for name, secret in target.env.items()} == {
        "PYTHONPATH": str(tmp_path / "layer/python"),
        "A": "0",
        "B": "2",
        "C": "false",
    }
    assert (target.directory, target.timeout_ms, target.max_retries) == (tmp_path / "src", 3000, 2)
    assert target.interpreter == str(tmp_path / "env/bin/python")
    (route,) = config.rules["default/app-FPlaced"].routes
    assert (route.id, route.dead_letter_arn) == (
        "FPlacedLambdaTarget",
        f"arn:aws:sqs:{PLACE}:app-FPlacedQueue",
    )
    assert not config.rules["default/app-FOff"].enabled
    assert list(config.schedules) == ["default/FSoon"]
    assert config.loaded[0].outputs["Alias"] == route.arn
    assert [each.id for each in config.loaded[0].resources] == ["F", "Lib"]


def test_what_needs_a_nested_stacks_output_is_skipped_until_that_is_given(load):
    dead = {"Fn::GetAtt": "Child.Outputs.DeadArn"}
    target = {"Id": "a", "Arn": arn("Dead"), "DeadLetterConfig": {"Arn": dead}}
    resources = {
        "Child": resource("Serverless::Application", Location="child.yaml"),
        "Dead": resource("SQS::Queue"),
        "Work": resource(
            "SQS::Queue", RedrivePolicy={"deadLetterTargetArn": dead, "maxReceiveCount": 3}
        ),
        "Rule": resource("Events::Rule", EventPattern=ANY, Targets=[target]),
    }
    config = load({"Resources": resources})
    assert (list(config.queues), config.rules) == (["app-Dead"], {})
    for name in ("Work", "Rule"):
        assert "give --parameter import:Child.Outputs.DeadArn=VALUE" in skipped(config)[name]
    given = {"import:Child.Outputs.DeadArn": f"arn:aws:sqs:{PLACE}:app-Dead"}
    assert list(skipped(load({"Resources": resources}, **given))) == ["Child"]


@pytest.mark.parametrize("unknown", [{"Fn::ImportValue": "shared"}, arn("Own")])
def test_a_role_a_key_or_a_tag_that_only_aws_knows_costs_no_resource(load, unknown):
    target = {"Arn": arn("Work"), "RoleArn": unknown}
    resources = {
        "Own": {"Type": "Custom::Own"},
        "Work": resource(
            "SQS::Queue", KmsMasterKeyId=unknown, Tags=[{"Key": "a", "Value": unknown}]
        ),
        "Rule": resource("Events::Rule", EventPattern=ANY, Targets=[target | {"Id": "a"}]),
        "Daily": resource(
            "Scheduler::Schedule",
            ScheduleExpression="rate(1 day)",
            FlexibleTimeWindow={"Mode": "OFF"},
            Target=target,
        ),
    }
    assert list(skipped(load({"Resources": resources}))) == ["Own"]


def test_code_may_be_named_by_its_one_file(load, tmp_path):
    write(tmp_path, {"src/app.py": ""})
    config = load({"Resources": {"F": function(CodeUri="src/app.py")}})
    assert config.targets["app-F"].directory == tmp_path / "src"


def test_sam_names_an_alias_by_a_parameter_and_reaches_a_version(load):
    values = [{"Ref": "FAliasblueDgreen"}, {"Fn::Sub": "${F.Alias.AliasArn}"}]
    values.append({"Fn::GetAtt": "F.Version.Version"})
    template = {
        "Parameters": {"Stage": {"Default": "blue-green"}},
        "Resources": {"F": function(AutoPublishAlias={"Ref": "Stage"})},
        "Outputs": {f"O{n}": {"Value": value} for n, value in enumerate(values)},
    }
    own = f"arn:aws:lambda:{PLACE}:function:app-F"
    assert list(load(template).loaded[0].outputs.values()) == [own, own, "1"]


def test_sams_events_may_be_conditional_or_need_aws(load):
    def only_if(condition, value):
        return {"Fn::If": [condition, value, {"Ref": "AWS::NoValue"}]}

    def daily(**more):
        return {"Type": "Schedule", "Properties": {"Schedule": "rate(1 day)"} | more}

    events = {
        "Kept": only_if("Yes", daily(DeadLetterConfig=only_if("Yes", {"Type": "SQS"}))),
        "Left": only_if("No", daily()),
        "Asks": daily(Enabled="{{resolve:ssm:on}}", DeadLetterConfig={"Type": "SQS"}),
        "Fn::ForEach::Many": ["X", ["a"], {"${X}": daily()}],
    }
    invoking = only_if("Yes", {"MaximumRetryAttempts": 0})
    resources = {
        "F": function(Events=only_if("Yes", events), EventInvokeConfig=invoking),
        "G": function(Events=only_if("No", events), EventInvokeConfig=only_if("No", {})),
    }
    config = load({"Conditions": {"Yes": True, "No": False}, "Resources": resources})
    assert (list(config.rules), list(config.queues)) == (["default/app-FKept"], ["app-FKeptQueue"])
    assert [config.targets[name].max_retries for name in ("app-F", "app-G")] == [0, 2]
    assert skipped(config) == {
        "FAsks": "it reads a value from AWS; give --parameter resolve:ssm:on=VALUE",
        "FFn::ForEach::Many": "eventd does not work out Fn::ForEach",
    }


@pytest.mark.parametrize(
    ("environment", "file", "remedy"),
    [
        ("111122223333/eu-west-1", "", 'account = "111122223333" and region = "eu-west-1"'),
        ("unknown-account/eu-west-1", "", 'region = "eu-west-1"'),
        ("unknown-account/eu-west-1", 'daemon.region = "eu-west-1"\n', None),
        ("unknown-account/unknown-region", "", None),
    ],
)
def test_a_cdk_stack_for_another_place_says_what_to_set(load, tmp_path, environment, file, remedy):
    stack = {"type": "aws:cloudformation:stack", "environment": f"aws://{environment}"}
    stack["properties"] = {"templateFile": "s.json"}
    write(tmp_path, {"manifest.json": {"artifacts": {"S": stack}}, "s.json": {"Resources": {}}})
    config = load("Resources: {}", file + '[stacks.cdk]\ntemplate = "."')
    found = [warning.partition("; ")[2] for warning in config.loaded[0].warnings]
    assert found == ([f"set {remedy} under [daemon]"] if remedy else [])


@pytest.mark.parametrize(
    "queue",
    [
        {"Fn::ImportValue": "Base:Q"},
        {"Fn::GetStackOutput": {"StackName": "Base", "OutputName": "Q"}},
    ],
)
def test_a_cdk_assembly_has_assets_and_stacks_that_import(load, tmp_path, queue):
    def stack(name):
        properties = {"templateFile": f"{name}.template.json"}
        kind = "aws:cloudformation:stack"
        return {"type": kind, "properties": properties, "dependencies": ["Shop.assets"]}

    code = {"Runtime": "nodejs22.x", "Handler": "index.handler", "Code": {"S3Key": "ab12.zip"}}
    asset = {"source": {"path": "asset.ab12"}, "destinations": {"x": {"objectKey": "ab12.zip"}}}
    mapping = {"FunctionName": {"Ref": "F"}, "EventSourceArn": queue}
    assets = {"type": "cdk:asset-manifest", "properties": {"file": "Shop.assets.json"}}
    files = {
        "manifest.json": {
            "artifacts": {"Shop": stack("Shop"), "Base": stack("Base"), "Shop.assets": assets}
        },
        "Shop.assets.json": {"files": {"ab12": asset}},
        "Shop.template.json": {
            "Parameters": {"Version": {"Type": "AWS::SSM::Parameter::Value<String>"}},
            "Resources": {
                "F": resource("Lambda::Function", **code),
                "Fed": resource("Lambda::EventSourceMapping", **mapping),
                "Helper": resource("Lambda::Function", **code),
                "Own": {"Type": "Custom::Own", "Properties": {"ServiceToken": arn("Helper")}},
            },
        },
        "Base.template.json": {
            "Resources": {"Q": resource("SQS::Queue")},
            "Outputs": {"Q": {"Value": arn("Q"), "Export": {"Name": "Base:Q"}}},
        },
    }
    write(tmp_path / "cdk.out", files)
    config = load("Resources: {}", '[stacks.cdk]\ntemplate = "cdk.out"')
    assert list(skipped(config)) == ["Helper", "Own"]
    assert config.targets["Shop-F"].directory == tmp_path / "cdk.out/asset.ab12"
    assert [trigger.queue for trigger in config.targets["Shop-F"].triggers] == ["Base-Q"]


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


ODD = [None, "", "x\0", 5, -1.5, True, [], [[]], [None], {}, {"a": {}}, {"Ref": []}, {"Ref": "Bus"}]
ODD += [{"Ref": "AWS::NoValue"}, {"Fn::Sub": []}, {"Fn::GetAtt": {}}, {"Fn::Transform": {}}]


def test_any_value_anywhere_loads_or_is_refused_with_a_line(load):
    template, outcomes = {"Resources": copy.deepcopy(EVERY_KIND)}, set()
    for (parent, key), odd in zip(list(_places(template)), cycle(ODD)):
        kept, parent[key] = parent[key], odd
        try:
            outcomes.add(load(template).loaded[0].name)
        except ConfigError as error:
            outcomes.add(re.sub(r"\d+", "line", str(error).split(":")[1]))
        parent[key] = kept
    assert outcomes == {"app", "line"}
