"""Reading YAML and JSON, and the limits on them."""

import json

import pytest

from eventd.templates import document, intrinsics
from tests.templates.support import error_of, resource

RULE = """\
Resources:
  Rule:
    Type: AWS::Events::Rule
    Properties:
      Description: %s
      EventPattern: %s
"""


def only_rule(config):
    (rule,) = config.rules.values()
    return rule


@pytest.mark.parametrize(
    "text", ["012345670123", "1.10", "OFF", "2010-09-09", "1e3", "0x1F", "1:30"]
)
def test_text_keeps_its_spelling(load, text):
    assert only_rule(load(RULE % (text, "{source: [a]}"))).aws["Description"] == text


def test_a_pattern_has_numbers_and_booleans_only_where_json_would(load):
    given = '{detail: {a: [1.10, -2, True, null, NO, 007, "5", !!str 6]}}'
    assert only_rule(load(RULE % ("x", given))).pattern == (
        '{"detail":{"a":[1.10,-2,true,null,"NO","007","5","6"]}}'
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("file", ["template.json", "template.yaml"])
def test_json_may_have_tabs_escapes_and_windows_habits(load, encoding, file):
    rule = resource("Events::Rule", Description='é 😀 "/"', EventPattern={"n" * 1100: [1]})
    text = json.dumps({"Resources": {"Rule": rule}}, indent="\t").replace("\n", "\r\n")
    assert only_rule(load(text.encode(encoding), file=file)).aws["Description"] == 'é 😀 "/"'


def test_anchors_and_merges_work(load):
    config = load("""\
        Resources:
          A: &queue
            Type: AWS::SQS::Queue
            Properties: &settings {DelaySeconds: 1, VisibilityTimeout: 2}
          B: *queue
          C: {Type: AWS::SQS::Queue, Properties: {DelaySeconds: 5, <<: *settings}}
    """)
    assert [(q.name, q.delay_ms, q.visibility_ms) for q in config.queues.values()] == [
        ("app-A", 1000, 2000),
        ("app-B", 1000, 2000),
        ("app-C", 5000, 2000),
    ]


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        pytest.param(LAUGHS, ":18: with its aliases written out, it has over", id="aliases"),
        pytest.param(TOWER, ":100: values are nested deeper than the limit of 100", id="tower"),
        pytest.param("a: " + "[" * 150, ":1: values are nested deeper", id="deep"),
        pytest.param('{"a":' * 200_000, " values are nested deeper", id="deep JSON"),
        pytest.param("#" * (document.MAX_BYTES + 1), "larger than the limit of 16MiB", id="large"),
        ("a: &a [*a]", ":1: the alias *a follows no finished anchor"),
        ("", "this is not a template"),
        ("a: 1\n---\nb: 2", "several YAML documents"),
        ("Description: x", "a template needs a map of Resources"),
        ("Resources:\n\tA: 1", "indent with spaces, not tabs"),
        ("A:\xa0b\nResources: {}", "replace the no-break space"),
        ("Resources:\n  A: {{x}}", ":2: a key must be text"),
        ("Resources:\n  A: {Type: X}\n  A: {Type: Y}", ":3: A is defined twice"),
        ("Resources:\n  A: 1", ":2: A: A must be a map"),
        ("Resources:\n  A: {}", ":2: A: Type is required"),
        ("a: b\nc: \x00", ":2: this is not YAML: control characters"),
        (b"a: \xe9t\xe9", "save the file as UTF-8"),
        ('{"a":\n"\\ud800"}', ":2: a string holds half of a surrogate pair"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(load, text, words):
    assert words in error_of(load, text)


def test_a_syntax_error_does_not_quote_the_line(load):
    message = error_of(load, "Resources:\n  Password: hunter2: x\n")
    assert message.startswith("template.yaml:2: this is not YAML")
    assert "hunter2" not in message
    assert error_of(load, '{\n"a": 1,}', file="t.json").startswith("t.json:2: this is not JSON")


@pytest.mark.parametrize(
    "double",
    [
        lambda inner: {"Fn::Sub": ["${a}" * 30, {"a": inner}]},
        lambda inner: {"Fn::Join": [inner, ["x"] * 30]},
        lambda inner: {"Fn::Base64": {"Fn::Sub": ["${a}" * 30, {"a": inner}]}},
    ],
)
def test_functions_cannot_grow_without_bound(load, double, monkeypatch):
    monkeypatch.setattr(intrinsics, "MAX_WORK", 10_000)
    value = "laugh"
    for _ in range(20):
        value = double(value)
    message = error_of(load, {"Resources": {}, "Outputs": {"Big": {"Value": value}}})
    assert "Outputs.Big: the template's functions make more than the limit of 10,000" in message
