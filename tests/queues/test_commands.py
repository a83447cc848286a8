"""`eventd queue`."""

import pytest

from tests.queues.support import MIB, bodies, redrive_policy


@pytest.fixture(autouse=True)
def _pointed_at_the_daemon(daemon, use):
    use(daemon)


def test_send_list_peek_receive_and_purge(daemon, cli):
    queue = daemon.queue()
    ids = cli("queue", "send", queue.name, "plain é", '{"a":\n1}', "last").lines
    cli("queue", "send", queue.name, "later", "--delay", "1m")
    daemon.advance("5s")
    assert [queue.name, "3", "0", "1", "5s"] in [x.split() for x in cli("queue", "list").lines]
    assert [x["id"] for x in cli("queue", "peek", queue.name, "--limit", 3, "--json").json] == ids
    assert "plain é" in cli("queue", "peek", queue.name).lines[1]
    assert cli("queue", "receive", queue.name, "--ack", "--wait", "20s").lines == ["plain é"]
    (message,) = cli("queue", "receive", queue.name, "--visibility", 5, "--json").json
    assert (message["body"], queue.counts()) == ('{"a":\n1}', (1, 1, 1))
    assert cli("queue", "purge", queue.name, "--yes").lines == ["Purged 3 messages."]
    assert cli("queue", "receive", queue.name)[1:] == ("", "No messages.\n")


def test_each_body_is_printed_on_one_line_and_json_stays_json(daemon, cli):
    queue = daemon.queue()
    cli("queue", "send", queue.name, "two\nlines", '{\r\n  "a": [1.50, "é \x9b"]\n}', "last")
    printed = cli("queue", "receive", queue.name, "--limit", 9).lines
    assert printed == ["two\\nlines", '{"a":[1.50,"é \\u009b"]}', "last"]


def test_a_bad_line_is_named_and_the_rest_are_sent(daemon, cli, tmp_path):
    queue = daemon.queue()
    large = b'{"a": "%b"}' % (b"a" * MIB)
    lines = [b'\xef\xbb\xbf{"n": 1.50}', b"{broken}", b'{"a": "\xff"}', large, b"", b'{"n": 2}']
    (tmp_path / "in.jsonl").write_bytes(b"\r\n".join(lines))
    result = cli("queue", "send", queue.name, "--file", "in.jsonl", "--json", status=1)
    assert ["id" in each for each in result.json] == [True, False, False, False, True]
    assert [x.partition(":")[0] for x in result.err.splitlines()] == [
        f"in.jsonl, line {n}" for n in (2, 3, 4)
    ]
    assert bodies(queue.receive()) == ['{"n": 1.50}', '{"n": 2}']


def test_a_file_sent_again_with_the_same_dedup_id_adds_nothing(daemon, cli):
    queue, lines = daemon.fifo(ContentBasedDeduplication="false"), "{}\n" * 150
    assert "needs a group" in cli("queue", "send", queue.name, "a", status=1).err
    command = ("queue", "send", queue.name, "--group", "g", "--dedup-id", "monday")
    assert cli(*command, stdin=lines).lines == cli(*command, stdin=lines).lines
    assert queue.counts() == (150, 0, 0)


def test_redrive(daemon, cli):
    dead, other = daemon.queue(), daemon.queue()
    source = daemon.queue(RedrivePolicy=redrive_policy(dead.arn), VisibilityTimeout="0")
    source.send("a"), source.receive(), source.receive()
    assert cli("queue", "redrive", dead.name).lines == ["Moved 1 message."]
    assert "give a destination" in cli("queue", "redrive", source.name, status=1).err
    assert cli("queue", "redrive", source.name, "--to", other.name, "--json").json[0]["moved"] == 1
    assert bodies(other.receive()) == ["a"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (("send", "a", "--file", "a"), 2, "not both"),
        (("send", "a", "--delay", "16m"), 2, "--delay: at most 15m"),
        (("send", "\udcff"), 1, "body 1: InvalidMessageContents"),
        (("send", "--file", "nothing"), 1, "nothing"),
        (("receive", "--wait", "21s"), 2, "--wait: at most 20s"),
        (("receive", "--visibility", "13h"), 2, "--visibility: at most 12h"),
        (("receive", "--wait", "soon"), 2, "--wait"),
        (("redrive", "--to", "nothing"), 1, "there is no queue 'nothing'"),
    ],
)
def test_a_mistake_is_named(daemon, cli, arguments, status, words):
    command, *rest = arguments
    assert words in cli("queue", command, daemon.queue().name, *rest, status=status).err
