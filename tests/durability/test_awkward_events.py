"""Whatever an event holds, in whichever field, it can spoil only itself.

tests/core fuzzes each parser alone. Here, what they let through goes the rest of the way.
"""

import json
from itertools import islice

import orjson
import pytest

from eventd.client.control import CommandFailed
from eventd.core.units import format_time
from tests.support.daemon import event


def nested(opening, closing, depth):
    return opening * depth + b"1" + closing * depth


VALUES = [
    *(rb'"\ud800"', rb'"\udc00\ud800"', rb'{"\ud800":1}', rb'"\ud83d\ude00"', rb'"\uffff\ufeff"'),
    *(b'"\xff"', b'"\xed\xa0\x80"', b'"\xc0\xaf"', b'{"\xfe":1}', '"ß İ \u2028 \x85"'.encode()),
    *(rb'"\u0000"', rb'"a\r\nX-Injected: 1"', rb'"\u001b[2J\u009b"', rb'"\"\\"', b'" "', b'""'),
    *(b'"[/bold] <v> %s {0} $(x)"', b'"%s"' % (b"x" * 9000), b'"%s"' % ("é" * 256).encode()),
    *(b"9" * 30, b"9" * 300, b"9" * 5000, b"-" + b"9" * 20, b"1e308", b"1e999", b"1e-999", b"-0"),
    *(b"0." + b"1" * 5000, b"true", b"null", b"[]", b"{}", b'{"v":1,"v":{"v":2}}'),
    *(b'"0001-01-01T00:00:00+23:59"', b'"9999-12-31T23:59:59-23:59"', b'"2030-01-01"'),
    *(b'"1.2.3.4\\u0000"', b'"::ffff:1.2.3.4%eth0"'),
    *(nested(b"[", b"]", depth) for depth in (998, 999, 1000, 1030)),
    *(nested(b'{"v":', b"}", depth) for depth in (998, 999, 1000, 1030)),
    nested(b'[{"v":', b"}]", 499),
]
ENVELOPE = {"source": b'"test"', "detail-type": b'"Test"', "detail": b'{"v":1}'}
ENTRY = {"Source": b'"test"', "DetailType": b'"Test"', "Detail": b"{}"}
OTHER_KEYS = ["id", "version", "account", "region", "time", "replay-name", "bus", "dedup-key"]
OPERATORS = [
    *({name: "ß"} for name in ("prefix", "suffix", "equals-ignore-case", "anything-but")),
    *({"wildcard": "*a*"}, {"numeric": [">", 0]}, {"cidr": "1.2.3.0/24"}, {"exists": True}, 1),
]
TARGETS = ["out", "parts", "hook", "refusing"]


def lines():
    for value in VALUES:
        forms = [ENVELOPE | {key: value} for key in (*ENVELOPE, *OTHER_KEYS, "deliver-at")]
        forms += [ENVELOPE | {"detail": b'{"v":%s}' % value}]
        forms += [ENVELOPE | {"resources": b"[%s]" % value}, ENTRY | {"Time": value}]
        text = json.dumps('{"v":%s}' % value.decode(errors="surrogateescape"))  # noqa: UP031
        forms += [ENTRY | {"Detail": text.encode()}]
        for form in forms:
            yield b"{%s}" % b",".join(b'"%s":%s' % (key.encode(), v) for key, v in form.items())


def configuration(webhook):
    rules = "".join(
        f"[rules.r{number}]\npattern = '{json.dumps({'$or': [shallow, {'detail': deep}]})}'\n"
        for number, operator in enumerate(OPERATORS)
        for shallow, deep in [({"detail": {"v": [operator]}}, {"v": {"v": [operator]}})]
    )
    return f"""
        [buses.side]
        [targets]
        out = {{ type = "file", path = "out.jsonl" }}
        parts = {{ type = "file", path = "parts.jsonl" }}
        forward = {{ type = "bus", bus = "side" }}
        refusing = {{ type = "http", url = "{webhook.url}/refusing", batch_size = 50 }}
        [targets.hook]
        type = "http"
        url = "{webhook.url}/"
        order_by = "$.detail.v"
        signing_secret = "whsec_{"c2VjcmV0" * 4}"
        headers = {{ X-Value = "$.detail.v", X-Source = "$.source" }}
        [rules.side]
        bus = "side"
        pattern.source = [{{ exists = true }}]
        targets = ["out"]
        [rules.all]
        pattern.source = [{{ anything-but = "eventd" }}]
        targets = [
          "forward",
          "refusing",
          {{ name = "hook", input_path = "$.detail.v" }},
          {{ name = "parts", input_paths.v = "$.detail.v", input_paths.t = "$.time", \
             input_template = '{{"raw": <v>, "text": "<v> <t>", "e": <aws.events.event.json>}}' }},
        ]
        {rules}
    """


def assert_each_is_accounted_for(daemon, count):
    targets = daemon.status()["targets"]
    ends = {name: targets[name]["delivered"] + targets[name]["dead"] for name in TARGETS}
    assert ends == dict.fromkeys(TARGETS, count)
    assert targets["out"]["dead"] == 0
    assert "Traceback" not in daemon.log_path.read_text()


def test_each_is_refused_or_goes_all_the_way(start, webhook):
    webhook.answer = lambda request: 400 if request.path == "/refusing" else 200
    daemon = start(configuration(webhook), "--clock", "manual")
    tail = daemon.control.stream("tail", bus="default", pattern='{"id": [{"exists": true}]}')
    next(tail)
    sent = list(lines())
    # A few at a time, so that they get log lines of their own.
    replies = [
        reply
        for start in range(0, len(sent), 25)
        for reply in daemon.exchange(b"\n".join(sent[start : start + 25]))
    ]
    assert len(replies) == len(sent)
    errors = {reply.get("error") for reply in replies}
    assert errors == {None, "MalformedJson", "InvalidEvent", "UnknownBus"}
    ids = [reply["id"] for reply in replies if "id" in reply and "duplicate" not in reply]
    daemon.wait()
    assert_each_is_accounted_for(daemon, len(ids))
    assert [line["event"]["id"] for line in islice(tail, len(ids))] == ids
    written = (daemon.directory / "out.jsonl").read_bytes().split(b"\n")[:-1]
    assert [orjson.loads(line)["id"] for line in written] == ids
    assert not any("X-Injected" in request.headers for request in webhook.requests)
    letters = daemon.dead_letters(target="refusing", with_payload=True)
    assert sorted(letter["id"] for letter in letters) == sorted(ids)
    for each in ids:
        assert len(daemon.trace(each)["deliveries"]) == len(TARGETS) + 1
        assert daemon.control.call("explain", id=each)["matched"]


def test_each_is_refused_or_fired_as_a_schedules_event(start, webhook):
    daemon = start(configuration(webhook), "--clock", "manual")
    at = format_time(daemon.now_ms() + 5000).removesuffix("Z")
    schedules = [
        f'{{"name": "s{number}", "expression": "at({at})", "event": {line.decode()}}}'
        for number, line in enumerate(lines())
        if line.isascii()
    ]
    answer = daemon.control.call("schedule/import", documents=schedules)
    saved = answer["saved"]
    assert 0 < saved == len(schedules) - sum("refused" in note for note in answer["notes"])
    assert len(list(daemon.control.stream("schedule/list"))) == saved
    daemon.advance("10s")
    assert_each_is_accounted_for(daemon, saved)


def test_each_id_survives_a_delay(start, webhook):
    daemon = start(configuration(webhook), "--clock", "manual")
    opening = json.dumps(event(deliver_at=format_time(daemon.now_ms() + 5000)))[:-1].encode()
    replies = daemon.exchange(b"\n".join(b'%s,"id":%s}' % (opening, value) for value in VALUES))
    ids = [reply["id"] for reply in replies if "id" in reply]
    assert all(daemon.trace(each)["deliver_at"] for each in ids)
    daemon.crash_and_restart().advance("10s")
    assert [line["id"] for line in daemon.written()] == ids
    assert_each_is_accounted_for(daemon, len(ids))


def test_explain_answers_or_refuses_each(start, webhook):
    daemon = start(configuration(webhook))
    for value in filter(bytes.isascii, VALUES):
        line = b'{"source":"test","detail-type":"Test","detail":{"v":%s}}' % value
        (reply,) = daemon.exchange(line)
        if "id" in reply:
            assert daemon.control.call("explain/new", documents=[line])["matched"]
        else:
            with pytest.raises(CommandFailed) as caught:
                daemon.control.call("explain/new", documents=[line])
            assert str(caught.value) == reply["message"]


def test_the_commands_show_the_worst_without_a_traceback_or_a_control_character(start, webhook):
    webhook.answer = 400
    daemon = start(configuration(webhook))
    deep, text = nested(b"[", b"]", 999), rb'"\u001b[2J\u009b[/bold]\u0000"'
    line = b'{"id":"worst","source":%s,"detail-type":%s,"detail":{"v":%s,"n":%s}}'
    assert daemon.exchange(line % (text, text, deep, b"9" * 300)) == [{"id": "worst"}]
    daemon.wait()
    for command in ("trace worst", "dlq list", "dlq show worst"):
        result = daemon.cli(*command.split())
        assert (result.returncode, result.stderr) == (0, ""), command
        assert "worst" in result.stdout
        assert not set("\x1b\x9b\0") & set(result.stdout)
