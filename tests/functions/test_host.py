"""The host alone, with real workers, where its limits can be made small."""

import asyncio
import json
import shutil
from contextlib import aclosing

import pytest

from eventd.config.catalog import Catalog
from eventd.config.targets import FunctionTarget, InlineFunctionTarget
from eventd.config.values import Duration
from eventd.core.model import Verdict
from eventd.runtime.budgets import Budget
from eventd.targets.functions import pool, worker
from eventd.targets.functions.host import FunctionHost
from eventd.targets.functions.invocation import Invocation
from tests.functions.support import CODE, assert_ended, do, held

APP = FunctionTarget(handler="app.handler", directory=CODE)


@pytest.fixture
def descriptors():
    return Budget(48)  # Enough for four workers.


@pytest.fixture
async def host(descriptors):
    async with aclosing(FunctionHost(Catalog(), descriptors, awaits_endpoint=False)) as opened:
        yield opened
    assert descriptors.used == 0


async def call(host, name, payload, target=APP, patience_s=None):
    invocation = Invocation(json.dumps(payload).encode(), host.new_request_id())
    return json.loads((await host.invoke(name, target, invocation, patience_s))[1])


async def holding(host, name, path, target=APP):
    task = asyncio.create_task(call(host, name, do("hold", path=str(path)), target))
    return task, await asyncio.to_thread(held, path)


async def test_with_no_listener_the_endpoint_is_a_dead_one_on_loopback(host):
    facts = await call(host, "py", do("facts"))
    assert facts["environment"]["AWS_ENDPOINT_URL"] == "http://127.0.0.1:1"


@pytest.mark.parametrize(
    ("runtime", "source"),
    [
        ("python", "def handler(event, context):\n    return f'{__name__} é'"),
        ("node", "exports.handler = async () => require('path').parse(__filename).name + ' é';"),
    ],
)
async def test_inline_source_is_the_module_index(host, tmp_path, runtime, source):
    if runtime == "node" and not shutil.which("node"):
        pytest.skip("node is not installed")
    target = InlineFunctionTarget(
        handler="index.handler", directory=tmp_path, runtime=runtime, source=source
    )
    assert await call(host, "inline", {}, target) == "index é"
    assert (target.summary, target.warning()) == ({"type": "function"}, None)


async def test_an_idle_worker_is_retired(host, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_S", 0.05)
    first = await call(host, "py", do("pid"))
    await asyncio.to_thread(assert_ended, [first])
    assert await call(host, "py", do("pid")) != first


async def test_more_functions_than_workers_take_turns(host, descriptors):
    async def take_turn(number):
        answer = await call(host, f"py{number}", do("pid"))
        assert descriptors.used <= 12
        return answer

    assert len(set(await asyncio.gather(*map(take_turn, range(8))))) == 8


async def test_functions_that_hang_leave_room_for_one_that_works(host, tmp_path):
    await call(host, "good", do("pid"))
    tasks = [(await holding(host, f"hung{n}", tmp_path / str(n)))[0] for n in range(3)]
    with pytest.raises(pool.Busy):
        await call(host, "untried", {}, patience_s=0.05)
    assert await call(host, "good", [1]) == [1]
    for task in tasks:
        task.cancel()
    assert await call(host, "untried", [2]) == [2]


async def test_a_cancelled_invocation_leaves_no_process_and_frees_its_place(host, tmp_path):
    single = FunctionTarget(handler="app.handler", directory=CODE, concurrency=1)
    task, pids = await holding(host, "py", tmp_path / "held", single)
    with pytest.raises(pool.Busy):
        await call(host, "py", {}, single, patience_s=0.01)
    task.cancel()
    await asyncio.to_thread(assert_ended, pids)
    assert await call(host, "py", [1], single) == [1]


async def test_an_import_that_hangs_times_out(host, monkeypatch):
    monkeypatch.setattr(worker, "INIT_MS", 100)
    target = InlineFunctionTarget(
        handler="index.handler", source="import time; time.sleep(600)", timeout_ms=Duration(1)
    )
    outcome, _ = await host.invoke("slow", target, Invocation(b"{}", "1"))
    assert outcome.verdict is Verdict.RETRY
    assert outcome.error == "Sandbox.Timedout: Init timed out after 100ms"
