import json
import random
import tracemalloc
from datetime import datetime

import pytest

from eventd.core.transform import (
    MAX_OUTPUT_BYTES,
    ConflictingInputs,
    Context,
    RenderError,
    TransformError,
    UndeclaredPlaceholder,
    compile_transform,
)
from tests.support.shared import cases

CONTEXT = Context('big "orders"', "arn:aws:events:eu-west-1:1:rule/big", 1_798_761_600_007)
EVENT = rb"""{"id":"e1","detail-type":"Order","time":"2027-01-01T00:00:00Z","detail":{
  "price": 1.10, "who": "Ann", "none": null, "note": "a \"b\"\n\\", "trap": "<who>",
  "tags": ["x y", "q\"z"], "sizes": [1, 2.50], "box": {"w": 1e3}}}"""
NAMES = ["price", "who", "none", "note", "trap", "tags", "sizes", "box", "absent"]
PATHS = {name: f"$.detail.{name}" for name in NAMES}


def render(template, event=EVENT, paths=PATHS):
    transform = compile_transform(input_paths=paths, input_template=template)
    return transform.render(event, CONTEXT).decode()


def test_no_setting_is_no_transform():
    assert compile_transform() is None


def test_a_constant_is_sent_as_written():
    constant = '{"n": 1.10, "t": "<who>"}'
    assert compile_transform(input=constant).render(EVENT, CONTEXT) == constant.encode()


@pytest.mark.parametrize(
    ("name", "payload"),
    [("who", b'"Ann"'), ("sizes", b"[1,2.50]"), ("absent", b"{}"), ("none", b"{}")],
)
def test_an_input_path_sends_compact_json(name, payload):
    assert compile_transform(input_path=PATHS[name]).render(EVENT, CONTEXT) == payload


@pytest.mark.parametrize(
    ("template", "payload"),
    [
        ("[<who>, <price>, <none>, <absent>, <box>]", '["Ann", 1.10, null, "", {"w":1e3}]'),
        ('{"a": "<who>/<price>/<absent>/<sizes>"}', '{"a": "Ann/1.10//[1,2.50]"}'),
        ('{"a": "<note>"}', r'{"a": "a \"b\"\n\\"}'),
        (r'["\"<who>\"", "\\", <who>]', r'["\"Ann\"", "\\", "Ann"]'),
        ('["<trap>", <trap>, <who>]', '["<who>", "<who>", "Ann"]'),
        ("<box>", '{"w":1e3}'),
        ('"<box> <tags>"', r'"{w:1e3} [x y,q\"z]"'),
        ('"<who>"\r\n\r\n"<box>"\r\n', '"Ann"\r\n\r\n"{w:1e3}"\r\n'),
        ('"1 < 2 > 0 <https://a.example|é> <<who>>"', '"1 < 2 > 0 <https://a.example|é> <Ann>"'),
        ('"<aws.events.rule-name>"', r'"big \"orders\""'),
        ("<aws.events.rule-arn>", '"arn:aws:events:eu-west-1:1:rule/big"'),
        ("<aws.events.event.ingestion-time>", '"2027-01-01T00:00:00.007Z"'),
        ("<aws.events.event>", '{"id":"e1","detailType":"Order","time":1798761600000}'),
    ],
)
def test_a_template_is_filled_once_with_exact_values(template, payload):
    assert render(template) == payload


def test_an_event_a_thousand_levels_deep_is_rendered():
    event = '{"detail":{"who":"Ann","box":' + "[" * 998 + "1.10" + "]" * 998 + "}}"
    assert render("[<who>,<aws.events.event.json>]", event.encode()) == f'["Ann",{event}]'


@pytest.mark.parametrize(("name", "kind"), [("box", "an object"), ("tags", "an array")])
def test_a_structure_in_a_json_templates_string_fails_with_the_fix(name, kind):
    with pytest.raises(RenderError, match=f"<{name}> is {kind}.*take it out of the quotes"):
        render(f'{{"a": "<{name}>"}}')


@pytest.mark.parametrize("time", ['"soon"', '"2027-02-30T00:00:00Z"', "[]"])
def test_an_unreadable_time_fails_only_that_event(time):
    with pytest.raises(RenderError, match="RFC 3339"):
        render("<aws.events.event>", f'{{"time":{time}}}'.encode())


def test_output_may_reach_the_limit_but_not_pass_it():
    event = json.dumps({"detail": {"who": "x" * (MAX_OUTPUT_BYTES // 16 - 1)}}).encode()
    assert len(render('"' + "<who>" * 16 + "." * 14 + '"', event)) == MAX_OUTPUT_BYTES
    with pytest.raises(RenderError, match="limit of 8,388,608 bytes"):
        render('"' + "<who>" * 16 + "." * 15 + '"', event)


def test_a_huge_output_is_refused_before_it_is_built():
    event = json.dumps({"detail": {"who": "x" * 1_000_000}}).encode()
    transform = compile_transform(input_paths=PATHS, input_template='"' + "<who>" * 500 + '"')
    tracemalloc.start()
    try:
        with pytest.raises(RenderError):
            transform.render(event, CONTEXT)
        assert tracemalloc.get_traced_memory()[1] < MAX_OUTPUT_BYTES
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"input": "1", "input_path": "$"}, "input and input_path exclude one another"),
        ({"input": "hello"}, "text needs its own double quotes"),
        ({"input": '"\ud800"'}, "character 2 is half of a surrogate pair"),
        ({"input_path": "detail"}, "input_path: the path 'detail' does not start with $"),
        ({"input_paths": PATHS}, "add an input_template"),
        ({"input_paths": {"a": "$."}, "input_template": "1"}, "input_paths.a: the path '$.'"),
        ({"input_paths": {"aws.events.event": "$"}, "input_template": "1"}, "cannot be a name"),
        ({"input_paths": {str(n): "$" for n in range(101)}, "input_template": "1"}, "is 100"),
        ({"input_template": " " * 65_537}, "the limit is 65,536"),
        ({"input_template": '"<id>"'}, 'add id = "$.detail.id" to input_paths'),
        ({"input_template": '"<aws.events.rule>"'}, "the reserved variables are aws.events."),
        ({"input_paths": PATHS, "input_template": '{\n"a": <who> 1}'}, "line 2, column 12"),
    ],
)
def test_bad_settings_are_refused_with_the_cause(settings, message):
    with pytest.raises(TransformError) as caught:
        compile_transform(**settings)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "template",
    ["", "<who> left", "{<who>: 1}", "[-<price>]", r'"\<who>"', r'"\u00<who>"', "[" * 60_000],
    ids=lambda template: template[:20],
)
def test_a_template_that_some_value_would_break_is_refused(template):
    with pytest.raises(TransformError, match="neither JSON nor quoted text"):
        render(template)


def test_any_template_gives_json_or_its_own_error():
    chance = random.Random(2)
    parts = [*'"\\<>,:[]{} \n\0\ud800٣', "9" * 400, "<aws.events.event>", r"\u", '","']
    parts += [f"<{name}>" for name in NAMES]
    rendered = 0
    for _ in range(5000):
        frame = chance.choice(["%s", '"%s"', "[%s]", '{"a":"%s"}'])
        template = frame % "".join(chance.choices(parts, k=chance.randrange(5)))
        try:
            payload = render(template)
        except (TransformError, RenderError) as error:
            str(error).encode()
            continue
        rendered += 1
        for text in payload.split("\n") if payload.strip().startswith('"') else [payload]:
            json.loads(text.strip() or "null")
    assert 500 < rendered < 4500


def outcome_of(case):
    target = case["target"]
    transformer = target.get("InputTransformer", {})
    transform = compile_transform(
        input=target.get("Input"),
        input_path=target.get("InputPath"),
        input_paths=transformer.get("InputPathsMap"),
        input_template=transformer.get("InputTemplate"),
    )
    context = CONTEXT
    if given := case.get("context"):
        ingested_ms = round(datetime.fromisoformat(given["ingestion_time"]).timestamp() * 1000)
        context = Context(given["rule_name"], given["rule_arn"], ingested_ms)
    event = json.dumps(case["event"]).encode()
    return (transform.render(event, context) if transform else event).decode()


def test_inputs_recorded_on_aws_give_the_same_outcome():
    for case in cases("inputs-aws.jsonl"):
        if case.get("error") == "not-delivered":
            with pytest.raises(RenderError):
                outcome_of(case)
        elif "placeholder" in case.get("message", ""):
            with pytest.raises(UndeclaredPlaceholder) as caught:
                outcome_of(case)
            assert case["message"].endswith(f" {caught.value.name}.")
        elif "error" in case:
            with pytest.raises(ConflictingInputs):
                outcome_of(case)
        elif case["compare"] == "text":
            assert outcome_of(case) == case["output"], case["name"]
        else:
            assert json.loads(outcome_of(case)) == json.loads(case["output"]), case["name"]


def test_transform_faults_reported_elsewhere_are_absent():
    for case in cases("reports.jsonl", kind="transform"):
        assert json.loads(outcome_of(case)) == case["output"], case["name"]
