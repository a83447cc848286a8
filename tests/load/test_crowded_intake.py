"""eventd's own events get through floods, changes of rules and a nearly full store."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from eventd.actors.intake import MAX_BYTES, Intake
from eventd.core.units import format_time
from eventd.runtime.idle import IdleTracker
from eventd.runtime.stats import Stats
from scripts.bench.daemon import rule, toml
from tests.store import support as values
from tests.support.daemon import event, eventually, routed_to

TESTS = {"source": ["test"]}
FILE = {"type": "file", "path": "out.jsonl"}


def test_delayed_events_leave_room_for_the_forwards_that_they_lead_to(start_manual):
    config = "[buses.far]\n" + toml(
        daemon={"max_storage": "2MB"},
        targets={"hop": {"type": "bus", "bus": "far"}, "out": FILE},
        rules={f"r{n}": rule(TESTS, "hop") for n in range(3)}
        | {"far": rule(TESTS, "out") | {"bus": "far"}},
    )
    daemon = start_manual(config)
    daemon.control.call("target/pause", name="hop")
    daemon.put(*[event(deliver_at=format_time(daemon.now_ms() + 60_000))] * 3000)
    daemon.advance("30d")
    assert 0 < daemon.status()["schedules"]["fired"] < 3000
    daemon.control.call("target/resume", name="hop")
    eventually(lambda: daemon.target("out")["delivered"] == 9000)


def test_a_stream_of_new_rules_does_not_keep_delayed_events_from_firing(start_with_api):
    def costly(number):
        return {"detail": {"items": {"sku": [f"s{number}"], "count": [{"numeric": [">", 9]}]}}}

    rules = {f"r{n}": rule(costly(n), "out") for n in range(30)}
    aws = start_with_api(routed_to(out=FILE) + toml(rules=rules).removeprefix("[daemon]\n"))
    detail = {"items": [{"sku": f"s{n}", "count": 1} for n in range(60)]}
    aws.put(*[event(detail, deliver_at=format_time(aws.now_ms() + 60_000))] * 300)
    with ThreadPoolExecutor(1) as pool:
        advance = pool.submit(aws.advance, "2m")
        for number in range(2000):
            if advance.done():
                break
            aws.events.put_rule(Name="new", EventPattern=json.dumps({"source": [f"s{number}"]}))
        else:
            pytest.fail("they fired only once the rules had stopped changing")
    assert len(aws.written()) == 300


async def test_a_large_call_gets_in_while_the_socket_keeps_the_intake_full():
    intake = Intake(IdleTracker(), Stats())
    intake.submit_lines("flood", [b"x" * MAX_BYTES], lambda _: None)
    large = [values.event("large", size=MAX_BYTES // 2)]
    calls = [asyncio.create_task(intake.put(large)) for _ in range(3)]
    await asyncio.sleep(0)
    _, first = await intake.inbox.receive()
    first.answer([])
    await calls[0]
    assert (intake.has_room, len(await intake.inbox.receive())) == (False, 1)
    for call in calls:
        call.cancel()
