import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.functions.support import assert_ended, do, function, held
from tests.support.daemon import event, eventually
from tests.support.processes import is_running


def test_no_worker_or_child_outlives_a_killed_daemon(start, tmp_path):
    daemon, pids = start(function("py")), []
    for name, leave_group in (("stays", False), ("leaves", True)):
        daemon.put(event(do("hold", path=str(tmp_path / name), leave_group=leave_group), "py"))
        pids += held(tmp_path / name)
    assert all(map(is_running, pids))
    daemon.kill()
    assert_ended(pids)


def test_a_worker_that_dies_idle_takes_its_children_and_fails_nothing(daemon, tmp_path):
    daemon.put(event(do("hold", path=str(tmp_path / "held")), "single"))
    worker, child = held(tmp_path / "held")
    (tmp_path / "held").unlink()
    daemon.wait()
    os.kill(worker, signal.SIGKILL)
    assert_ended([worker, child])
    assert daemon.answer("single", do("pid")) != worker


@pytest.mark.both_stores
def test_a_reload_picks_up_new_code_and_spares_what_is_in_flight(start_functions, tmp_path):
    code = tmp_path / "version.py"
    code.write_text("handler = lambda *_: 1")
    config = function("py") + function("edited", "version.handler", tmp_path)
    daemon = start_functions(config)
    assert daemon.answer("edited") == 1
    with ThreadPoolExecutor() as threads:
        caller = threads.submit(daemon.answer, "py", do("hold", path=str(tmp_path / "held")))
        pids = held(tmp_path / "held")
        code.write_text("handler = lambda *_: 2")
        daemon.reload(config)
        assert daemon.answer("edited") == 2
        (tmp_path / "held").unlink()
        assert caller.result() == pids[0]
    assert_ended(pids)

    worker = daemon.answer("py", do("pid"))
    daemon.reload("")
    assert_ended([worker])


def test_a_reload_tries_a_function_that_is_down_at_once(start_manual, tmp_path):
    code, config = tmp_path / "app.py", function("py", directory=tmp_path, concurrency=1)
    code.write_text("handler = lambda *_: 1 / 0")
    daemon = start_manual(config)
    daemon.put(*[event(source="py")] * 8)
    daemon.wait()
    assert daemon.target("py")["state"] == "down"
    code.write_text("handler = lambda *_: 1")
    daemon.reload(config)
    eventually(lambda: daemon.target("py")["state"] != "down")


def test_a_stop_lets_an_invocation_finish(start_functions, tmp_path):
    daemon = start_functions(function("py"))
    with ThreadPoolExecutor() as threads:
        caller = threads.submit(daemon.answer, "py", do("hold", path=str(tmp_path / "held")))
        pids = held(tmp_path / "held")
        daemon.process.terminate()
        eventually(lambda: daemon.log("stopping"))
        (tmp_path / "held").unlink()
        assert caller.result() == pids[0]
    assert daemon.process.wait(60) == 0
    assert_ended(pids)
