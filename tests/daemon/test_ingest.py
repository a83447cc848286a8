"""The events socket's protocol."""

import json
import socket
import stat
import threading
import uuid

import pytest

from tests.support.daemon import Daemon, event, eventually, routed_to

pytestmark = pytest.mark.both_stores

CONFIG = '[daemon]\nmax_event_size = "64KiB"\n[buses.orders]\n' + routed_to(
    out={"type": "file", "path": "out.jsonl"}
)
GOOD = b'{"source":"test","detail-type":"Test","detail":{}}'


@pytest.fixture(scope="module")
def daemon(store):
    with Daemon(CONFIG, "--clock", "manual", store=store) as running:
        yield running


def delivered_line(daemon, event_id):
    daemon.wait()
    lines = (daemon.directory / "out.jsonl").read_bytes().splitlines()
    (line,) = [line for line in lines if json.loads(line)["id"] == event_id]
    return line


def test_the_envelope_is_completed_in_the_order_aws_uses(daemon):
    (event_id,) = daemon.put(event({"total": 42}))
    delivered = json.loads(delivered_line(daemon, event_id))
    assert uuid.UUID(event_id).version == 4
    assert list(delivered.items()) == [
        ("version", "0"),
        ("id", event_id),
        ("detail-type", "Test"),
        ("source", "test"),
        ("account", "123456789012"),
        ("time", daemon.status()["time"][:19] + "Z"),
        ("region", "us-east-1"),
        ("resources", []),
        ("detail", {"total": 42}),
    ]


def test_what_the_sender_gave_is_kept_and_steering_keys_are_not_delivered(daemon):
    given = event(
        source="aws.ec2",
        version="1",
        id='my "own" id é',
        account="111122223333",
        time="2021-11-11T21:29:54Z",
        region="eu-west-1",
        resources=["arn:x"],
    )
    (event_id,) = daemon.put(given | {"bus": "default", "dedup-key": "kept"})
    assert json.loads(delivered_line(daemon, event_id)) == given


def test_numbers_keep_their_spelling(daemon):
    detail = b'{"a":1.10,"b":123456789012345678901234567890,"c":1E3,"d":-0.0}'
    (reply,) = daemon.exchange(b'{"source":"test","detail-type":"T","detail":%s}' % detail)
    assert delivered_line(daemon, reply["id"]).endswith(b'"detail":%s}' % detail)


@pytest.mark.parametrize("detail", ['{\r\n  "n": 1.50\n}', {"n": 1.5}])
def test_a_put_events_entry_is_accepted(daemon, detail):
    entry = {"Source": "test", "DetailType": "T", "Detail": detail, "Time": 1_700_000_000}
    bus = "arn:aws:events:us-east-1:123456789012:event-bus/default"
    (event_id,) = daemon.put(entry | {"EventBusName": bus})
    delivered = json.loads(delivered_line(daemon, event_id))
    assert (delivered["detail"], delivered["time"]) == ({"n": 1.5}, "2023-11-14T22:13:20Z")


def with_detail(detail):
    return b'{"source":"test","detail-type":"T","detail":%s}' % detail


def nested(depth):
    return with_detail(b'{"a":' * (depth - 1) + b"{}" + b"}" * (depth - 1))


@pytest.mark.parametrize(
    ("line", "error", "words"),
    [
        (b'{"source":"shop"}', "InvalidEvent", "detail-type is missing"),
        (GOOD[:-1] + b',"colour":1}', "InvalidEvent", 'unknown key "colour"'),
        (GOOD.replace(b'"test"', b"7"), "InvalidEvent", "source must be a string, not a number"),
        (GOOD.replace(b'"test"', b'""'), "InvalidEvent", "source is empty"),
        (with_detail(b"[]"), "InvalidEvent", "detail must be a JSON object"),
        (b"[1]", "InvalidEvent", "the event must be an object, not an array"),
        (GOOD[:-1] + b',"time":"noon"}', "InvalidEvent", "time: 'noon' is not an RFC 3339"),
        (GOOD[:-1] + b',"deliver-at":"2030-01-01T00:00:00"}', "InvalidEvent", "no time zone"),
        (GOOD[:-1] + b',"bus":"ordres"}', "UnknownBus", "'ordres'"),
        (b'{"Source":"a","DetailType":"b"}', "InvalidEvent", "Detail is missing"),
        (b'{"Source":"a","DetailType":"b","Detail":"{},\\"id\\":1"}', "InvalidEvent", "Detail"),
        (b"hello", "MalformedJson", "invalid character"),
        (b'{"source":7,', "MalformedJson", "truncated"),
        (GOOD + b" trailing", "MalformedJson", "trailing"),
        (with_detail(b'{"a":"\xff"}'), "MalformedJson", "UTF-8"),
        (GOOD.replace(b"test", b"\xff"), "MalformedJson", "UTF-8"),
        (with_detail(b'{"a":"\\ud800 and on"}'), "MalformedJson", "surrogate"),
        (with_detail(b'{"a":"\\ud800"}'), "MalformedJson", "surrogate"),
        (with_detail(b'{"a":1e999}'), "MalformedJson", "number"),
        (with_detail(b'{"a":NaN}'), "MalformedJson", "invalid character"),
        (nested(1001), "InvalidEvent", "deeper than 1,000"),
        (nested(9000), "InvalidEvent", "deeper than 1,000"),
        (with_detail(b'{"a":"%s"}' % (b"x" * 65_536)), "EventTooLarge", "65,536 bytes"),
        (b"x" * 3_000_000, "EventTooLarge", "65,536 bytes"),
    ],
    ids=lambda value: repr(value[:40]),
)
def test_a_bad_line_spoils_only_itself(daemon, line, error, words):
    before, refusal, after = daemon.exchange(b"\n".join([GOOD, line, GOOD]))
    assert (list(before), list(after)) == (["id"], ["id"])
    assert refusal["error"] == error
    assert words in refusal["message"]


def test_events_at_the_limits_are_delivered(daemon):
    padding = 65_536 - len(with_detail(b'{"a":""}'))
    largest = with_detail(b'{"a":"%s"}' % (b"x" * padding))
    daemon.wait()
    before = daemon.target("out")["delivered"]
    replies = daemon.exchange(largest + b"\r\n" + nested(1000) + b"\n")
    daemon.wait()
    assert [list(reply) for reply in replies] == [["id"], ["id"]]
    assert daemon.target("out")["delivered"] == before + 2
    (daemon.directory / "out.jsonl").unlink()  # Too deep for the other tests' JSON parser.


def test_a_bom_blank_lines_crlf_and_no_last_newline_are_fine(daemon):
    replies = daemon.exchange(b"\xef\xbb\xbf" + GOOD + b"\r\n\r\n  \n\n " + GOOD + b"\n" + GOOD)
    assert [list(reply) for reply in replies] == [["id"]] * 3


def test_pipelined_events_are_answered_in_order(daemon):
    ids = [f"pipelined-{n}" for n in range(20_000)]
    assert daemon.put(*(event(id=each, bus="orders") for each in ids)) == ids


def test_a_dedup_key_answers_with_the_first_id_until_its_window_ends(start_manual):
    daemon = start_manual(CONFIG)
    first, second = daemon.send(event(dedup_key="k"), event(dedup_key="k"))
    assert second == {"id": first["id"], "duplicate": True}
    daemon.crash_and_restart().advance("4m59s")
    assert daemon.send(event(dedup_key="k")) == [second]
    daemon.advance("1s")
    (third,) = daemon.put(event(dedup_key="k"))
    daemon.wait()
    assert {line["id"] for line in daemon.written()} == {first["id"], third}
    assert daemon.status()["accepted"] == 2


def test_a_repeated_id_is_not_a_duplicate(daemon):
    assert daemon.send(event(id="twice"), event(id="twice")) == [{"id": "twice"}] * 2
    assert len(list(daemon.control.stream("trace", id="twice"))) == 2


def test_a_sender_that_writes_and_leaves_has_every_event_accepted(daemon):
    before = daemon.status()["accepted"]
    with daemon.connect() as connection:
        connection.sendall((GOOD[:-1] + b',"bus":"orders"}\n') * 30_000 + GOOD)
    eventually(lambda: daemon.status()["accepted"] == before + 30_001)


def test_a_sender_that_never_reads_is_not_held_up(start):
    daemon = start()
    with daemon.connect() as connection:
        connection.sendall((GOOD + b"\n") * 120_000)
        eventually(lambda: daemon.status()["accepted"] == 120_000)
    eventually(
        lambda: daemon.log("a sender reads no replies: it gets no more, but its events count")
    )


def test_an_unmatched_event_is_accepted_and_counted(daemon):
    before = daemon.status()["unmatched"]
    (event_id,) = daemon.put(event(bus="orders"))
    assert daemon.status()["unmatched"] == before + 1
    assert daemon.trace(event_id)["deliveries"] == []


def test_sockets_and_data_are_private(daemon):
    paths = (daemon.socket, daemon.control.address.control_socket, daemon.data_dir)
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o660, 0o600, 0o700]


def test_stopping_accepts_and_answers_all_that_was_written(start):
    daemon = start()
    written = 0
    with daemon.connect() as connection, connection.makefile("rb") as replies:

        def write_until_refused():
            nonlocal written
            try:
                while True:
                    connection.sendall(GOOD + b"\n")
                    written += 1
            except BrokenPipeError:
                connection.shutdown(socket.SHUT_WR)

        writer = threading.Thread(target=write_until_refused)
        writer.start()
        replies.readline()
        daemon.process.terminate()
        answered = 1 + sum(1 for _ in replies)
        writer.join()
    assert daemon.process.wait(20) == 0
    assert answered == written == daemon.start().status()["accepted"]
