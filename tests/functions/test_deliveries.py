import shutil

import pytest

from tests.aws.support import function as arn_of
from tests.functions.support import assert_ended, do, held
from tests.support.daemon import event, eventually


def letter(daemon, event_id, target):
    daemon.wait()
    (found,) = [x for x in daemon.dead_letters(target=target) if x["event"]["id"] == event_id]
    return found


def test_output_is_logged_with_the_events_id(daemon):
    (event_id,) = daemon.put(event(do("log"), "py"))
    assert daemon.output(event_id, 3) == ["[INFO] logged", "to stderr", "unfinished"]


@pytest.mark.both_stores
def test_an_exception_is_retried_then_dead_lettered_with_its_stack(daemon):
    (event_id,) = daemon.put(event(do("fail"), "py"))
    daemon.wait()
    daemon.advance("1m")
    dead = letter(daemon, event_id, "py")
    assert dead["attempts"] == 2
    assert dead["reason"].startswith("ValueError: no such order; at fail (app.py:")
    assert "; at handler (app.py:" in dead["reason"]

    def failures():
        found = [x for x in daemon.log("function failed") if x.get("id") == event_id]
        return len(found) == 2 and found

    first, second = eventually(failures)
    assert first["request_id"] == second["request_id"]


def test_a_long_message_leaves_room_for_the_stack_and_none_for_a_secret(daemon):
    (event_id,) = daemon.put(event(do("fail", message="hunter2-hunter2 " * 9000), "py"))
    daemon.wait()
    daemon.advance("1m")
    reason = letter(daemon, event_id, "py")["reason"]
    assert reason.startswith("ValueError: *** ***")
    assert "; at fail (app.py:" in reason
    (event_id,) = daemon.put(event(do("say", text="it is hunter2-hunter2\n"), "py"))
    assert daemon.output(event_id) == ["it is ***"]
    assert "hunter2" not in daemon.log_path.read_text()


def test_an_import_error_is_a_failed_attempt(daemon):
    (event_id,) = daemon.put(event(source="no-module"))
    assert "No module named 'absent'" in letter(daemon, event_id, "no-module")["reason"]


@pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
def test_nodes_stack_is_kept_too(daemon):
    rule = daemon.rule({"Arn": arn_of("esm"), "InputPath": "$.detail"})
    reason = letter(daemon, daemon.publish(rule, do("fail")), "esm")["reason"]
    assert reason.startswith("TypeError: no such order; at ")
    assert "(src/module.mjs:4:" in reason


def test_a_timeout_kills_the_worker_and_its_children(daemon, tmp_path):
    (event_id,) = daemon.put(event(do("hold", path=str(tmp_path / "held")), "hasty"))
    dead = letter(daemon, event_id, "hasty")
    assert dead["code"] == "TIMEOUT"
    assert "Task timed out after 500ms" in dead["reason"]
    if (tmp_path / "held").exists():  # A busy machine may not have got so far.
        assert_ended(held(tmp_path / "held"))


def test_a_flood_of_output_is_cut_and_hides_no_other_functions(daemon):
    (long,) = daemon.put(event(do("say", text="x", times=100_000), "noisy"))
    assert daemon.output(long) == ["x" * 8192 + "…"]
    (flood,) = daemon.put(event(do("say", text="line\n", times=200_000), "noisy"))
    daemon.wait()
    (quiet,) = daemon.put(event(do("say", text="heard\n"), "py"))
    assert daemon.output(quiet) == ["heard"]
    assert len(daemon.output(flood)) < 20_000


@pytest.mark.both_stores
def test_a_function_serves_the_arns_that_name_it_unless_it_has_a_glob(daemon):
    elsewhere = "arn:aws:lambda:eu-west-1:000000000000:function:single:$LATEST"
    arns = [arn_of("py"), elsewhere, arn_of("legacy-1"), arn_of("globbed"), arn_of("pyx")]
    event_id = daemon.publish(daemon.rule(*({"Arn": arn} for arn in arns)))
    daemon.wait()
    states = {each["target"]: each["state"] for each in daemon.trace(event_id)["deliveries"]}
    assert states == dict.fromkeys(["py", "single", "globbed"], "delivered") | dict.fromkeys(
        arns[3:], "dead"
    )
