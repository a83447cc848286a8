"""`Client` and `AsyncClient` against the real daemon."""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

import eventd
from eventd import AsyncClient, Client, DaemonUnavailable, EventRefused
from tests.support.daemon import Daemon, event, routed_to


@pytest.fixture(scope="module")
def daemon():
    with Daemon(routed_to(out={"type": "file", "path": "out.jsonl"})) as running:
        yield running


class Blocking:
    """An AsyncClient behind Client's methods, so that one test serves both."""

    def __init__(self, *arguments, **options):
        self._runner, self._client = asyncio.Runner(), AsyncClient(*arguments, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._runner.run(self._client.aclose())
        self._runner.close()

    def __getattr__(self, name):
        return lambda given: self._runner.run(getattr(self._client, name)(given))


@pytest.fixture(params=[Client, Blocking], ids=["sync", "async"])
def connect(request):
    return request.param


def named(prefix, count):
    return [event(id=f"{prefix}{number}") for number in range(count)]


def test_numbers_arrive_as_they_were_given(daemon, connect):
    text = '{"source": "test", "detail-type": "T",\r\n "detail": {"a": 1.10,\n"b": 1E3}}\n'
    with connect(daemon.socket) as client:
        client.put(event({"big": 10**30, "price": Decimal("1.10"), "word": "日本\n"}))
        client.put(text)
    daemon.wait()
    first, second = (daemon.directory / "out.jsonl").read_text().splitlines()[-2:]
    assert first.endswith(f'"detail":{{"big":{10**30},"price":1.10,"word":"日本\\n"}}}}')
    assert second.endswith('"detail":{"a": 1.10,"b": 1E3}}')


def test_a_refusal_names_its_cause_and_the_client_carries_on(daemon, connect):
    with connect(str(daemon.socket)) as client:
        with pytest.raises(EventRefused) as caught:
            client.put({"source": "shop"})
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
        assert str(caught.value) == "InvalidEvent: detail-type is missing"
        with pytest.raises(EventRefused, match="MalformedJson"):
            client.put('{"source": "a\nb", "detail-type": "T", "detail": {}}')
        with pytest.raises(EventRefused, match="EventTooLarge"):
            client.put(event({"text": "x" * 3_000_000}))
        with pytest.raises(ValueError, match="blank"):
            client.put("\ufeff \n")
        assert client.put(event(id="after")) == "after"


def test_many_events_are_answered_in_order_and_one_refusal_stops_no_other(daemon, connect):
    events = named("e", 5500)
    with connect(daemon.socket) as client:
        assert client.put_many(iter(events)) == [each["id"] for each in events]
        assert client.put_many([]) == []
        events[1200]["bus"] = "nowhere"
        with pytest.raises(EventRefused, match="index 1200; 5,499 of 5,500") as caught:
            client.put_many(events)
    results = caught.value.results
    assert (results[1199], results[1200].code, results[-1]) == ("e1199", "UnknownBus", "e5499")


def test_nothing_is_sent_if_an_event_cannot_be_encoded(daemon, connect):
    before = daemon.status()["accepted"]
    with connect(daemon.socket) as client:
        with pytest.raises(TypeError):
            client.put_many([*named("e", 1500), event({"bad": object()})])
        with pytest.raises(TypeError, match="for one, use put"):
            client.put_many(event())
    assert daemon.status()["accepted"] == before


def test_a_client_outlives_a_restart_and_says_when_the_daemon_is_down(start, connect):
    daemon = start()
    with connect(daemon.socket) as client:
        client.put(event())
        daemon.crash_and_restart()
        client.put(event())
        assert daemon.status()["accepted"] == 2
        daemon.stop()
        with pytest.raises(DaemonUnavailable, match="eventd is not running at"):
            client.put(event())


def test_a_late_answer_is_never_given_to_the_next_call(daemon, connect):
    with connect(daemon.socket, timeout=4) as client:
        daemon.process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(DaemonUnavailable, match="did not answer within 4s"):
                client.put(event(id="late"))
        finally:
            daemon.process.send_signal(signal.SIGCONT)
        daemon.wait()
        assert client.put(event(id="next")) == "next"


def test_a_crash_part_way_reports_the_events_known_to_be_stored(start, connect):
    daemon = start()

    def kill_once_busy():
        while daemon.status()["accepted"] < 5000:
            pass
        daemon.kill()

    with connect(daemon.socket) as client, ThreadPoolExecutor() as pool:
        pool.submit(kill_once_busy)
        with pytest.raises(DaemonUnavailable) as caught:
            client.put_many([b'{"source":"a","detail-type":"b","detail":{}}'] * 500_000)
    stored = caught.value.results
    assert 3000 <= len(stored) <= daemon.start().status()["accepted"]
    assert daemon.trace(stored[-1])


def test_threads_and_forked_children_each_get_their_own_answers(daemon):
    def all_match(prefix):
        return all(client.put(each) == each["id"] for each in named(prefix, 50))

    with Client(daemon.socket, timeout=20) as client:
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(all_match, "abcd"))
        if not (child := os.fork()):
            try:
                os._exit(0 if all_match("child") else 1)
            finally:
                os._exit(2)
        assert all_match("parent")
        assert os.waitpid(child, 0)[1] == 0


async def test_tasks_share_a_connection_and_cancelling_one_harms_no_other(daemon):
    async with AsyncClient(daemon.socket) as client:
        await client.put(event())
        tasks = [asyncio.create_task(client.put(each)) for each in named("t", 300)]
        await asyncio.sleep(0)
        for task in tasks[::3]:
            task.cancel()
        results = await asyncio.gather(*tasks, return_exceptions=True)
    assert [x for x in results if isinstance(x, str)] == [f"t{n}" for n in range(300) if n % 3]


def test_importing_eventd_loads_nothing_until_a_name_is_used():
    code = "import sys; old = set(sys.modules); import eventd; print(*set(sys.modules) - old)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "eventd\n"
    assert [getattr(eventd, name).__name__ for name in eventd.__all__] == eventd.__all__
    assert not hasattr(eventd, "Missing")
