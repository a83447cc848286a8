"""The `[queues.*]` tables."""

import json

import pytest

from eventd.client.control import CommandFailed
from tests.aws.support import refused
from tests.queues.support import NO_QUEUE, bodies, redrive_policy

WORK = """
[queues.work]
visibility = "1m"
delay = "2s"
wait = "0s"
retention = "1h"
max_message_size = "2KiB"
max_receives = 5
dead_letter_queue = "work-dead"
[queues."a.fifo"]
content_dedup = true
dedup_scope = "group"
"""


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ('[queues."a b"]', "'a b' is not a queue's name"),
        ("[queues.a.fifo]", 'needs quotes: [queues."a.fifo"]'),
        ("[queues]\na = 1", "queues.a"),
        ('[queues.a]\nvisiblity = "1s"', "visibility"),
        ("[queues.a]\nvisibility = 30", "queues.a.visibility"),
        ('[queues.a]\nvisibility = "13h"', "visibility must be from 0s to 12h"),
        ('[queues.a]\nretention = "59s"', "retention must be from 1m to 14d"),
        ('[queues.a]\nmax_message_size = "2MiB"', "from 1KiB to 1MiB"),
        ("[queues.a]\nmax_receives = 1", "go together"),
        ('[queues.a]\nmax_receives = 0\ndead_letter_queue = "b"', "queues.a.max_receives"),
        ('[queues.a]\nmax_receives = 1\ndead_letter_queue = "a"', "must be another queue"),
        ('[queues.a]\nmax_receives = 1\ndead_letter_queue = "b.fifo"', "FIFO only if"),
        ("[queues.a]\ncontent_dedup = true", "ends in .fifo"),
        ('[targets.a]\ntype = "queue"', "targets.a.queue: is required"),
        ('[targets.a]\ntype = "queue"\nqueue = "a@b"', "targets.a.queue: 'a@b' is not"),
    ],
)
def test_a_mistake_is_named(cli, tmp_path, config, words):
    (tmp_path / "eventd.toml").write_text(config)
    assert words in cli("check", "eventd.toml", status=1).err


@pytest.mark.both_stores
def test_the_files_queues_are_used_through_the_api_and_changed_by_a_reload(start_queues):
    daemon = start_queues(WORK)
    work, dead, fifo = map(daemon.named, ("work", "work-dead", "a.fifo"))
    assert daemon.sqs.list_queues()["QueueUrls"] == [fifo.url, work.url, dead.url]
    found = work.attributes()
    names = ("VisibilityTimeout", "DelaySeconds", "MessageRetentionPeriod", "MaximumMessageSize")
    assert [found[name] for name in names] == ["60", "2", "3600", "2048"]
    assert json.loads(found["RedrivePolicy"]) == json.loads(redrive_policy(dead.arn, 5))
    assert dead.attributes()["MessageRetentionPeriod"] == "1209600"
    fifo.create(ContentBasedDeduplication="true", DeduplicationScope="messageGroup")
    for edit in (
        work.delete_queue,
        lambda: work.set(DelaySeconds="0"),
        lambda: work.tag_queue(Tags={"a": "a"}),
    ):
        with refused("AccessDenied", "configuration file", 403):
            edit()

    work.send("kept", DelaySeconds=0)
    daemon.reload("")
    with refused(NO_QUEUE):
        work.receive()
    daemon.reload("[queues.work]")
    assert (work.attributes()["VisibilityTimeout"], bodies(work.receive())) == ("30", ["kept"])

    daemon.advance("2m")
    daemon.reload('[queues.work]\nretention = "1m"')
    daemon.wait()
    assert (work.counts(), daemon.status()["queues"]["work"]["expired"]) == ((0, 0, 0), 1)

    daemon.named("theirs").create()
    with pytest.raises(CommandFailed, match="the queue theirs was made through the API"):
        daemon.reload("[queues.theirs]")


def test_a_thousand_queues_are_all_listed(start_queues, cli, use):
    names = [f"q{n:04}" for n in range(1001)]
    daemon = use(start_queues("".join(f"[queues.{name}]\n" for name in names)))
    daemon.named(names[-1]).send("a")
    assert [each["name"] for each in cli("queue", "list", "--json").json] == names
    assert daemon.status()["queues"][names[-1]]["visible"] == 1
    assert len(daemon.sqs.list_queues()["QueueUrls"]) == 1000
    token = daemon.sqs.list_queues(MaxResults=1000)["NextToken"]
    last = daemon.sqs.list_queues(MaxResults=1000, NextToken=token)
    assert last["QueueUrls"] == [daemon.named(names[-1]).url]
