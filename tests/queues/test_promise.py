"""What queues promise through crashes, retention, a full store, long polls and a cluster."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from eventd import ApiError, Client
from eventd.service.queues import SPENT_PAGES
from eventd.store.queues import REMOVED_ROWS
from tests.support.cluster import Nodes
from tests.support.daemon import event, eventually, routed_to

pytestmark = pytest.mark.both_stores

WORK = '[queues.work]\nvisibility = "30s"\n'
TO_WORK = routed_to(out={"type": "queue", "queue": "work"})


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda daemon: stack.enter_context(Client(daemon.socket))


def bodies(messages):
    return [message.body for message in messages]


def depth(daemon, name="work"):
    counts = daemon.status()["queues"][name]
    return counts["visible"], counts["in_flight"], counts["delayed"]


def poll(daemon, wait=20):
    """A connection that has asked for a message, and is waiting."""
    body = json.dumps({"wait": wait})
    connection = daemon.connect(daemon.control.address.control_socket)
    connection.sendall(
        "POST /api/queues/work/receive HTTP/1.1\r\nHost: eventd\r\nConnection: close\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    return connection


def answer(connection):
    with connection, connection.makefile("rb") as reply:
        messages = json.loads(reply.read().partition(b"\r\n\r\n")[2])["messages"]
    return [message["body"] for message in messages]


def test_after_a_kill_a_delete_holds_and_a_message_in_flight_returns_on_time(start_manual, connect):
    daemon = start_manual(WORK)
    client = connect(daemon)
    client.send_many("work", ["deleted", "in flight", "waiting"])
    client.receive("work", 2)[0].ack()
    client = connect(daemon.crash_and_restart())
    daemon.advance("29s")
    assert bodies(client.receive("work", 10)) == ["waiting"]
    daemon.advance("1s")
    assert [(x.body, x.receives) for x in client.receive("work", 10)] == [("in flight", 2)]


def test_a_nack_and_an_extension_hold_through_a_kill(start_manual, connect):
    daemon = start_manual(WORK)
    client = connect(daemon)
    client.send_many("work", ["at once", "delayed", "extended"])
    at_once, delayed, extended = client.receive("work", 3)
    at_once.nack()
    delayed.nack(delay=10)
    extended.extend(60)
    client = connect(daemon.crash_and_restart())
    back = []
    for step in ("0s", "9s", "1s", "49s", "1s"):
        daemon.advance(step)
        back.append(bodies(client.receive("work", 10, visibility=3600)))
    assert back == [["at once"], [], ["delayed"], [], ["extended"]]


def test_a_redrive_that_is_killed_moves_each_message_once(start, connect):
    def move():
        return next(iter(daemon.control.stream("queue/redrives", name="work")))

    daemon = start(WORK + "[queues.other]\n")
    sent = connect(daemon).send_many("work", map(str, range(300)))
    daemon.control.call("queue/redrive", name="work", to="other", rate=200)
    eventually(lambda: move()["moved"])
    daemon.crash_and_restart()
    eventually(lambda: move()["state"] == "completed")
    assert (move()["moved"], depth(daemon)) == (300, (0, 0, 0))
    moved = [each["body"] for each in daemon.control.stream("queue/peek", name="other")]
    assert sorted(map(int, moved)) == list(range(len(sent)))


def test_a_message_that_outlives_its_retention_is_counted_and_logged(start_manual, connect):
    daemon = start_manual(WORK + 'retention = "1h"\n')
    client = connect(daemon)
    old = client.send("work", "old")
    daemon.advance("30m")
    client.send("work", "young")
    daemon.crash_and_restart().advance("29m")
    assert depth(daemon) == (2, 0, 0)
    daemon.advance("1m")
    counts = daemon.status()["queues"]["work"]
    assert (counts["visible"], counts["expired"], counts["oldest_age_s"]) == (1, 1, 1800)
    (line,) = eventually(lambda: daemon.log("message expired"))
    assert (line["queue"], line["message"]) == ("work", old)
    daemon.reload(WORK + 'retention = "1m"\n')
    daemon.wait()
    assert depth(daemon) == (0, 0, 0)


def test_an_expiry_that_is_killed_ends_after_the_restart_and_counts_each_once(
    start_manual, connect
):
    def counts():
        found = daemon.status()["queues"]["work"]
        return found["visible"], found["in_flight"], found["expired"]

    daemon = start_manual(WORK + 'retention = "1h"\n')
    client, old = connect(daemon), 3 * REMOVED_ROWS
    client.send_many("work", ["old"] * old)
    client.receive("work", 10, visibility=7200)
    daemon.advance("30m")
    client.send("work", "young")
    daemon.reload(WORK + 'retention = "30m"\n')  # It answers as the expiry begins.
    daemon.crash_and_restart().wait()
    assert counts() == (1, 0, old)
    daemon.advance("29m")
    assert bodies(connect(daemon).receive("work", 10)) == ["young"]


def test_a_queue_that_leaves_the_file_has_its_messages_when_it_returns(start_manual, connect):
    daemon = start_manual(WORK)
    connect(daemon).send("work", "kept")
    daemon.reload("")
    daemon.advance("3d")
    daemon.reload(WORK)
    assert bodies(connect(daemon).receive("work")) == ["kept"]


def test_a_full_store_refuses_sends_holds_deliveries_and_can_be_drained(start, connect):
    daemon = start('[daemon]\nmax_storage = "2MiB"\n' + WORK + TO_WORK)
    client, sent = connect(daemon), []
    daemon.control.call("target/pause", name="out")
    (event_id,) = daemon.put(event())

    def fill():
        for _ in range(100):
            sent.append(client.send("work", "x" * 100_000))

    with pytest.raises(ApiError, match="used up by queued messages") as refused:
        fill()
    assert refused.value.code == "StorageFull"
    daemon.control.call("target/resume", name="out")
    drained = []
    while len(drained) <= len(sent):
        client.ack(messages := client.receive("work", 10, wait=20))
        assert messages
        drained += messages
    assert [each.id for each in drained[:-1]] == sent
    assert drained[-1].json()["id"] == event_id
    eventually(lambda: daemon.status()["storage"]["state"] != "full")
    client.send("work", "x" * 100_000)


def test_a_long_poll_is_woken_by_each_way_that_a_message_becomes_visible(start_manual, connect):
    daemon = start_manual(WORK + TO_WORK)
    client = connect(daemon)
    client.send("work", "held")
    (held,) = client.receive("work")
    client.send("work", "delayed", delay=10)
    for cause, body in (
        (lambda: client.send("work", "sent"), "sent"),
        (lambda: daemon.advance("10s"), "delayed"),
        (held.nack, "held"),
    ):
        waiting = poll(daemon)
        daemon.wait()  # A poll that waits is no work in hand.
        cause()
        assert answer(waiting) == [body]
    waiting = poll(daemon)
    (event_id,) = daemon.put(event())
    assert json.loads(*answer(waiting))["id"] == event_id
    waiting = poll(daemon)
    daemon.advance("20s")
    assert answer(waiting) == ["sent"]
    assert answer(poll(daemon, 0.05)) == []  # By the real clock.


def test_consumers_that_hang_up_take_nothing_and_the_others_get_one_each(start_manual, connect):
    daemon = start_manual(WORK)
    polls = [poll(daemon) for _ in range(60)]
    daemon.status()
    for connection in polls[::2]:
        connection.close()
    connect(daemon).send_many("work", sent := [f"{n:02}" for n in range(30)])
    assert sorted(body for each in polls[1::2] for body in answer(each)) == sent
    assert {x["receives"] for x in daemon.control.stream("queue/peek", name="work")} == {1}


def test_in_a_ring_of_dead_letter_queues_a_message_is_not_passed_round_for_ever(
    start_manual, connect
):
    ring = '[queues.{}]\nvisibility = "0s"\nmax_receives = {}\ndead_letter_queue = "{}"\n'
    client = connect(start_manual(ring.format("a", 1, "b") + ring.format("b", 2, "a")))
    client.send("a", "poison")
    counts = [[each.receives for each in client.receive(name)] for name in "aabbab"]
    assert counts == [[1], [], [2], [3], [], [4]]


@pytest.mark.sqlite_only("the store plays no part")
def test_a_receive_moves_only_so_many_to_the_dead_letter_queue(start_manual, connect):
    daemon = start_manual(WORK + 'max_receives = 1\ndead_letter_queue = "dead"\n')
    client = connect(daemon)
    client.send_many("work", map(str, range(SPENT_PAGES + 2)))
    client.receive("work", SPENT_PAGES + 1, visibility=0)
    assert client.receive("work") == []
    assert (depth(daemon), depth(daemon, "dead")) == ((2, 0, 0), (SPENT_PAGES, 0, 0))
    assert bodies(client.receive("work")) == [str(SPENT_PAGES + 1)]


@pytest.mark.sqlite_only("the store plays no part")
def test_a_waiting_consumer_follows_a_change_of_max_receives(start_manual, connect):
    daemon = start_manual(WORK + 'max_receives = 1\ndead_letter_queue = "dead"\n')
    client = connect(daemon)
    client.send("work", "again")
    (held,) = client.receive("work")
    waiting = poll(daemon)
    daemon.wait()
    daemon.reload(WORK + 'max_receives = 2\ndead_letter_queue = "dead"\n')
    held.nack()
    assert answer(waiting) == ["again"]


@pytest.mark.sqlite_only("the store plays no part")
def test_a_move_goes_on_when_its_queue_returns_to_the_file(start_manual, connect):
    def moves():
        return list(daemon.control.stream("queue/redrives", name="work"))

    daemon = start_manual(both := WORK + "[queues.other]\n")
    connect(daemon).send_many("work", ["a", "b"])
    daemon.control.call("queue/redrive", name="work", to="other", rate=0.001)
    eventually(lambda: moves()[0]["moved"])
    daemon.reload("[queues.other]\n")
    daemon.crash_and_restart().wait()
    daemon.reload(both)
    eventually(lambda: moves()[0]["state"] == "completed")
    assert bodies(connect(daemon).receive("other", 10)) == ["a", "b"]


def test_any_node_serves_any_queue(connect):
    with Nodes() as nodes:
        a, b = nodes.start(WORK, WORK)
        waiting = poll(b)
        connect(a).send("work", "across")
        assert answer(waiting) == ["across"]
        sent = connect(a).send_many("work", map(str, range(300)))

        def consume(node):
            client, taken = connect(node), []
            while messages := client.receive("work", 7):
                client.ack(messages)
                taken += messages
            return [each.id for each in taken]

        with ThreadPoolExecutor(4) as pool:
            taken = [each for ids in pool.map(consume, [a, b, a, b]) for each in ids]
        assert sorted(taken) == sorted(sent)
        assert depth(a) == depth(b) == (0, 1, 0)
