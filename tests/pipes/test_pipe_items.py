"""Templates, filters and answers, which need no daemon."""

import json

import pytest

from eventd.config.triggers import Trigger
from eventd.config.values import ConfigError, Converter
from eventd.core import pipe_items, pipe_loops
from eventd.core.pipe_items import BadAnswer, Item
from eventd.core.pipe_templates import PipeTemplate
from eventd.core.transform import RenderError
from eventd.runtime.turns import Slices, finish

BODY = '{"id": "a\\"b", "n": 1.10, "to": {"x-y": ["p", "q"]}}'
ITEM = json.dumps({"body": BODY}).encode()
SENT = [Item("m1", b"{}", 1), Item("m2", b"{}", 2)]


def render(text, item=ITEM):
    template = PipeTemplate(text, {"aws.pipes.pipe-name": "orders"})
    return template.render(item, pipe_items.with_body_parsed(item), 1500).decode()


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ('{"a": <$.body.id>, "b": "<$.body.id>!"}', r'{"a": "a\"b", "b": "a\"b!"}'),
        ("[<$.body.n>, <$.body.to.x-y[1]>, <$.body.to.*>]\n", '[1.10, "q", [["p","q"]]]'),
        ('{"a": <$.none>, "b": "<$.none>"}', '{"a": "", "b": ""}'),
        ('{"a": "<$.body.to>"}', '{"a": "{x-y:[p,q]}"}'),
        ("<$.body.id> to <$.body.to> <b> <$.[> <$.none>.", 'a"b to {x-y:[p,q]} <b> <$.[> .'),
        ("<$.body.to>", '{"x-y":["p","q"]}'),
        ("<$.body.id>\n", 'a"b'),
        ("[<$.body.id>]", r'["a\"b"]'),
        ('"<aws.pipes.pipe-name>"', '"orders"'),
        ("<aws.pipes.event.ingestion-time>", "1970-01-01T00:00:01.500Z"),
    ],
)
def test_templates(template, expected):
    assert render(template) == expected


def test_the_event_is_given_as_received_or_with_its_body_parsed():
    both = json.loads(render("[<aws.pipes.event>, <aws.pipes.event.json>]"))
    assert both == [{"body": BODY}, {"body": json.loads(BODY)}]


def test_a_template_cannot_multiply_a_message_without_limit():
    with pytest.raises(RenderError, match="over 6,291,456 bytes"):
        render("<$.body> " * 900, json.dumps({"body": "x" * 10**6}).encode())


@pytest.mark.parametrize(
    ("pattern", "body", "passes"),
    [
        ({"body": {"a": [1]}}, ' {"a": 1}', True),
        ({"body": {"a": [1]}}, '{"a": 1, "cut": "\\ud83d"}', True),
        ({"body": {"a": [{"numeric": [">", 5]}]}}, '{"a": 1e999}', True),
        ({"body": {"a": [1]}}, '{"a": 1, "b": -' + "9" * 5000 + "}", True),
        ({"body": {"a": [1]}}, '{"a": 1', False),
        ({"body": {"a": [1]}}, '{"a":' * 5000 + "1" + "}" * 5000, False),
        ({"body": {"a": [1]}}, '{"a":' + "[" * 1020 + "1" + "]" * 1020 + "}", True),
        ({"body": ["12"]}, "12", True),
        ({"body": ['{"a": 1}']}, '{"a": 1}', False),
        ({"eventSource": ["aws:sqs"]}, "a", False),
    ],
    ids=range(10),
)
async def test_filters(pattern, body, passes):
    record = {"body": body, "eventSource": "aws:sqs"}
    steps = pipe_items.Filter([json.dumps(pattern)]).passes(record)
    assert await finish(steps, Slices().pause) is passes


def test_a_large_body_is_filtered_in_steps():
    patterns = [json.dumps({"body": {"a": {"b": [{"numeric": ["<", -n]}]}}}) for n in range(10)]
    body = json.dumps({"a": [{"b": n} for n in range(30_000)]})
    assert len(list(pipe_items.Filter(patterns).passes({"body": body}))) > 1


@pytest.mark.parametrize(
    ("answer", "items"),
    [
        *[(empty, []) for empty in (b"", b'""', b"{ }", b"[]\n", b"null")],
        (b"[{}]", [(b"{}", None)]),
        (b'["\\ud83d", 2]', [(b'"\\ud83d"', None), (b"2", None)]),
        (b'{"n": 1.10}', [(b'{"n": 1.10}', None)]),
        (b'[{"messageId":"m2"}, 3]', [(b'{"messageId":"m2"}', 2), (b"3", None)]),
    ],
)
def test_an_enrichments_answer_replaces_the_items(answer, items):
    assert [(x.json, x.seq) for x in pipe_items.enriched(answer, SENT, 2)] == items


@pytest.mark.parametrize("answer", [b"ok", b"[1,2,3]", b'"\xff"'])
def test_an_enrichments_answer_may_be_unusable(answer):
    with pytest.raises(BadAnswer):
        pipe_items.enriched(answer, SENT, 2)


@pytest.mark.parametrize("failures", [[{}], [{"itemIdentifier": ""}], ["m1"], [[]], 5, "m1"])
def test_a_report_must_name_messages_of_the_batch(failures):
    answer = json.dumps({"batchItemFailures": failures}).encode()
    with pytest.raises(BadAnswer, match="no messageId"):
        pipe_items.reported_failures(answer, {1: "m1"}, must_be_json=False)


def test_rests_grow_to_a_limit_however_long_a_loop_goes_on():
    hops, rests = 0, []
    for _ in range(300):
        message_id, rest_ms = pipe_loops.next_hop("0" * 36, hops)
        hops = pipe_loops.hops_of(message_id, "")
        rests += [rest_ms // 1000] * bool(rest_ms)
    assert rests == [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, *[900] * 8]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"queue": "a b"}, "is not a queue's name"),
        ({"window": "6m"}, "at most 5m"),
        ({"filters": ['{"body": 1}']}, r"filters\[0\]: .*write \[1\]"),
    ],
)
def test_a_bad_trigger_is_refused_with_its_key(keys, words):
    with pytest.raises(ConfigError, match=words):
        Converter().convert({"queue": "a"} | keys, Trigger, "triggers[0]")
