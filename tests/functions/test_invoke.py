import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.aws.support import function as arn_of
from tests.aws.support import refused
from tests.functions.support import do, function, held
from tests.support.daemon import event, eventually
from tests.support.moto_server import ACCOUNT

INVOKE_ARN = "arn:aws:scheduler:::aws-sdk:lambda:invoke"
ROLE = f"arn:aws:iam::{ACCOUNT}:role/any"


def put(daemon, name, payload):
    response = daemon.lambdas.invoke(FunctionName=name, Payload=payload, InvocationType="Event")
    assert response["StatusCode"] == 202
    return response["ResponseMetadata"]["RequestId"]


@pytest.mark.parametrize(
    "name", ["py", "py:7", arn_of("py"), f"{ACCOUNT}:function:py", "globbed", "legacy-1"]
)
def test_a_function_is_found_by_any_form_of_its_name(daemon, name):
    assert daemon.answer(name, [1]) == [1]


def test_no_payload_is_an_empty_object_and_a_dry_run_runs_nothing(daemon):
    assert json.load(daemon.lambdas.invoke(FunctionName="py")["Payload"]) == {}
    assert daemon.invoke("no-module", InvocationType="DryRun")["StatusCode"] == 204


@pytest.mark.parametrize(
    ("members", "code", "status"),
    [
        ({"FunctionName": "absent"}, "ResourceNotFoundException", 404),
        ({"FunctionName": "absent", "InvocationType": "Event"}, "ResourceNotFoundException", 404),
        ({"FunctionName": "a-file"}, "ResourceNotFoundException", 404),
        ({"FunctionName": "a b"}, "InvalidParameterValueException", 400),
        ({"FunctionName": "py:1", "Qualifier": "2"}, "InvalidParameterValueException", 400),
        ({"InvocationType": "Soon"}, "InvalidParameterValueException", 400),
        ({"Payload": "{"}, "InvalidRequestContentException", 400),
        ({"Payload": b'"\xff"', "InvocationType": "Event"}, "InvalidRequestContentException", 400),
        ({"ClientContext": "W10="}, "InvalidRequestContentException", 400),
        ({"Payload": "1" * 6_291_457}, "RequestTooLargeException", 413),
        ({"Payload": "1" * 1_048_577, "InvocationType": "Event"}, "RequestTooLargeException", 413),
    ],
)
def test_refusals(daemon, members, code, status):
    with refused(code, status=status):
        daemon.lambdas.invoke(**{"FunctionName": "py"} | members)


def test_no_call_can_name_code(daemon):
    with refused("UnsupportedOperationException", "only Invoke"):
        daemon.lambdas.create_function(FunctionName="new", Role="r", Code={"ZipFile": b"code"})
    with refused("UnsupportedOperationException", "only Invoke"):
        daemon.lambdas.list_functions()


@pytest.mark.both_stores
def test_an_event_carries_any_json_and_meets_no_rule(daemon):
    for payload in ({"a": [1]}, "text", None, 7):
        event_id = put(daemon, "py", json.dumps(payload, indent=1))
        assert daemon.output(event_id) == [f"echo {payload!r}"]
    put(daemon, "a-file", '{"to": "a file"}')
    daemon.wait()
    assert daemon.written() == [{"to": "a file"}]


def test_a_schedules_universal_invoke_reaches_a_function_here(daemon):
    calls = {
        "here": {"FunctionName": "py:live", "Payload": '["try <aws.scheduler.attempt-number>"]'},
        "dry": {"FunctionName": "py", "InvocationType": "DryRun"},
        "elsewhere": {"FunctionName": "absent"},
    }
    for name, call in calls.items():
        daemon.scheduler.create_schedule(
            Name=name,
            ScheduleExpression="rate(1 day)",
            FlexibleTimeWindow={"Mode": "OFF"},
            Target={"Arn": INVOKE_ARN, "RoleArn": ROLE, "Input": json.dumps(call)},
        )
    daemon.advance("1m")
    for name in calls:
        daemon.scheduler.delete_schedule(Name=name)
    eventually(lambda: "echo ['try 1']" in [x["line"] for x in daemon.log("function output")])
    assert [each["target"] for each in daemon.dead_letters()].count(INVOKE_ARN) == 2
    warning = "events for this target will be dead-lettered"
    eventually(lambda: [each["target"] for each in daemon.log(warning)].count(INVOKE_ARN) == 2)


@pytest.mark.both_stores
def test_a_full_backlog_throttles_events(daemon):
    assert daemon.control.call("target/pause", name="full")
    put(daemon, "full", "{}")
    with refused("TooManyRequestsException", status=429):
        put(daemon, "full", "{}")


def test_an_accepted_event_outlives_a_crash(start_functions):
    daemon = start_functions(function("py"))
    daemon.control.call("target/pause", name="py")
    event_id = put(daemon, "py", "[1]")
    daemon.crash_and_restart()
    daemon.control.call("target/resume", name="py")
    assert daemon.output(event_id) == ["echo [1]"]


def test_deliveries_invocations_and_tests_share_one_pool(daemon, tmp_path):
    daemon.put(event(do("hold", path=str(tmp_path / "held")), "single"))
    worker, _ = held(tmp_path / "held")
    with ThreadPoolExecutor() as threads:
        callers = [threads.submit(daemon.answer, "single", do("pid")) for _ in range(3)]
        (tmp_path / "held").unlink()
        assert {caller.result() for caller in callers} == {worker}
    assert daemon.control.call("target/test", name="single")["answer"]
    assert daemon.answer("single", do("pid")) == worker
