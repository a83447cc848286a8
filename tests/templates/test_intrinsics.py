"""Parameters, conditions, functions and outputs."""

import pytest

from tests.templates.support import PLACE, error_of, resource, skipped

TEMPLATE = """\
Parameters:
  Stage: {Type: String, Default: dev, AllowedValues: [dev, prod]}
  Count: {Type: Number, Default: 3, MinValue: 1}
  Names: {Type: CommaDelimitedList, Default: "a, b"}
  Token: {Type: String, Default: hunter2-hunter2, NoEcho: true, AllowedPattern: "[a-z0-9-]+"}
Mappings:
  Sizes: {dev: {batch: 5}}
Conditions:
  IsProd: !Equals [!Ref Stage, prod]
  IsDev: !And [!Not [!Condition IsProd], !Or [!Equals [True, "true"], !Condition IsProd]]
Resources:
  Bus: {Type: AWS::Events::EventBus, Properties: {Name: orders}}
  Rule:
    Type: AWS::Events::Rule
    Properties: {EventBusName: !Ref Bus, EventPattern: {source: [a]}}
  Fifo: {Type: AWS::SQS::Queue, Properties: {FifoQueue: true}}
  Extra: {Type: AWS::SQS::Queue, Condition: IsProd}
  Role: {Type: AWS::IAM::Role}
  Topic: {Type: AWS::SNS::Topic, Properties: {TopicName: news}}
Outputs:
  Never: {Condition: IsProd, Value: !Ref Extra}
  It:
    Value: %s
"""


@pytest.mark.parametrize(
    ("given", "value"),
    [
        ("!Ref Stage", "dev"),
        ("{Ref: Count}", "3"),
        ("!Ref Rule", "orders|app-Rule"),
        ("!GetAtt Rule.Arn", f"arn:aws:events:{PLACE}:rule/orders/app-Rule"),
        ("!GetAtt [Fifo, QueueName]", "app-Fifo.fifo"),
        ("!GetAtt Role.Arn", "arn:aws:iam::123456789012:role/app-Role"),
        ("!Ref Topic", f"arn:aws:sns:{PLACE}:news"),
        ("!GetAtt Topic.TopicName", "news"),
        ("!Sub '${AWS::StackName}/${Bus.Name}/${!Left}/$1'", "app/orders/${Left}/$1"),
        ("!Sub ['${Stage}${x}', {x: !Ref 'AWS::Region', Stage: '-'}]", "-us-east-1"),
        ("!Join ['+', !Ref Names]", "a+b"),
        ("!Join ['', [a, !Ref 'AWS::NoValue', 1.50]]", "a1.50"),
        ("!Select [4, !Split [':', !GetAtt Bus.Arn]]", "123456789012"),
        ("!Select ['1', !GetAZs '']", "us-east-1b"),
        ("!If [IsDev, yes, !Ref Extra]", "yes"),
        ("!FindInMap [Sizes, !Ref Stage, batch]", "5"),
        ("!FindInMap [Sizes, prod, batch, {DefaultValue: 9}]", "9"),
        ("!Base64 hi", "aGk="),
        ("!Length {Ref: Names}", "2"),
        ("{'Fn::ToJsonString': {a: [1, !Ref Stage]}}", '{"a":[1,"dev"]}'),
        ("!Sub 'Bearer ${Token}'", "****"),
        ("hunter2-hunter2-by-chance", "hunter2-hunter2-by-chance"),
    ],
)
def test_a_function_gives_its_value(load, given, value):
    assert load(TEMPLATE % given).loaded[0].outputs == {"It": value}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("!Ref Stag", "there is no parameter or resource Stag; did you mean 'Stage'?"),
        ("!Sub '${Nope.Arn}'", "there is no parameter or resource Nope"),
        ("!Ref Extra", "Extra is not made, as its condition IsProd is false"),
        ("!GetAtt Fifo.Url", "Fifo has no attribute Url; it has Arn, QueueName, QueueUrl"),
        ("!GetAtt Fifo", "Fn::GetAtt takes a resource and an attribute"),
        ("!Select [2, !Ref Names]", "Fn::Select has no item 2 in a list of 2"),
        ("!Join [a]", "Fn::Join takes a list of 2"),
        ("!Sub '${Names}'", "${Names} in Fn::Sub must be text"),
        ("!If [IsTest, a, b]", "there is no condition IsTest"),
        ("!FindInMap [Sizes, prod, batch]", "Mappings has no Sizes.prod.batch"),
        ("!Joni [a, [b]]", "there is no function Fn::Joni; did you mean 'Fn::Join'?"),
    ],
)
def test_a_wrong_call_is_named_with_its_line(load, given, words):
    assert error_of(load, TEMPLATE % given).startswith(f"template.yaml:23: Outputs.It: {words}")


def test_a_parameter_decides_what_is_made(load):
    assert skipped(load(TEMPLATE % "x"))["Extra"] == "its condition IsProd is false"
    config = load(TEMPLATE % "x", Stage="prod")
    assert "app-Extra" in config.queues
    assert "Never" in config.loaded[0].outputs


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"Stage": "test"}, ":2: the parameter Stage must be one of dev, prod"),
        ({"Count": "0"}, ":3: the parameter Count must be at least 1"),
        ({"Count": "many"}, ":3: the parameter Count must be a number"),
        ({"Token": "S3CRET"}, ":5: the parameter Token must match [a-z0-9-]+"),
        ({"stage": "dev"}, ": there is no parameter stage; did you mean 'Stage'?"),
    ],
)
def test_a_parameter_is_checked(load, given, message):
    assert error_of(load, TEMPLATE % "x", **given) == f"template.yaml{message}"


def test_every_missing_parameter_is_named(load):
    template = {"Parameters": {"A": {"Type": "String"}, "B": {"Type": "Number"}}, "Resources": {}}
    assert error_of(load, template).endswith("give --parameter A=VALUE --parameter B=VALUE")


def test_circles_are_named(load):
    queues = {
        "A": resource("SQS::Queue", QueueName={"Fn::Sub": "${B.QueueName}x"}),
        "B": resource("SQS::Queue") | {"DependsOn": "A"},
    }
    assert error_of(load, {"Resources": queues}).endswith("in a circle: A -> B -> A")
    conditions = {"C": {"Fn::Not": [{"Condition": "C"}]}}
    template = {"Conditions": conditions, "Resources": {"A": {"Type": "X", "Condition": "C"}}}
    assert error_of(load, template).endswith("A: the condition C depends on itself")


def test_a_long_chain_loads_in_any_order(load):
    queues = {f"Q{n}": resource("SQS::Queue") | {"DependsOn": f"Q{n + 1}"} for n in range(1500)}
    config = load({"Resources": queues | {"Q1500": resource("SQS::Queue")}})
    assert list(config.queues) == [f"app-Q{n}" for n in range(1500, -1, -1)]


def test_a_bare_true_is_true_in_any_case(load):
    template = """
        Parameters: {Audit: {Default: True, AllowedValues: [True, False]}}
        Conditions: {Audited: !Equals [!Ref Audit, True]}
        Resources: {}
        Outputs: {It: {Condition: Audited, Value: !Ref Audit}}
    """
    for given in ({}, {"Audit": "true"}):
        assert load(template, **given).loaded[0].outputs == {"It": "true"}
