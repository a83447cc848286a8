import base64
import json
import shutil

import pytest

from tests.aws.support import function as arn_of
from tests.functions.support import CODE, do

needs_node = pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")


def tail(response):
    return base64.b64decode(response["LogResult"]).decode()


def test_a_python_handler_gets_lambdas_context(daemon):
    given = base64.b64encode(json.dumps({"custom": {"by": "é"}}).encode()).decode()
    response = daemon.invoke("py", do("facts"), ClientContext=given, Qualifier="live")
    facts = json.load(response["Payload"])
    assert 0 < facts.pop("left_ms") <= 30_000
    del facts["environment"]
    assert facts == {
        "aws_request_id": response["ResponseMetadata"]["RequestId"],
        "invoked_function_arn": arn_of("py:live"),
        "function_name": "py",
        "function_version": "$LATEST",
        "memory_limit_in_mb": "256",
        "log_group_name": "/aws/lambda/py",
        "custom": {"by": "é"},
        "directory": str(CODE),
        "number": 1.5,
    }


def test_a_worker_stays_warm_through_an_exception(daemon):
    before = daemon.answer("single", do("pid"))
    error = daemon.error("single", do("fail"))
    assert (error["errorType"], error["errorMessage"]) == ("ValueError", "no such order")
    assert "in fail" in error["stackTrace"][-1]
    assert daemon.answer("single", do("pid")) == before


@pytest.mark.parametrize("name", ["dotted", "slashed"])
def test_a_handler_may_be_in_a_package(daemon, name):
    assert daemon.answer(name) == "pkg.mod"


@pytest.mark.parametrize(
    ("name", "payload", "kind", "words"),
    [
        ("no-module", {}, "Runtime.ImportModuleError", "No module named 'absent'"),
        ("no-handler", {}, "Runtime.HandlerNotFound", "'absent' missing on module 'app'"),
        ("no-program", {}, "Runtime.InvalidEntrypoint", "cannot start: no such file"),
        ("py", do("unserializable"), "Runtime.MarshalError", "set is not JSON serializable"),
        ("py", do("crash"), "Runtime.ExitError", "signal 9 (Killed)): going down"),
        ("py", do("large", size=6_291_555), "Function.ResponseSizeTooLarge", "6291556 bytes"),
    ],
)
def test_python_faults_have_lambdas_names(daemon, name, payload, kind, words):
    error = daemon.error(name, payload)
    assert error["errorType"] == kind
    assert words in error["errorMessage"]


def test_the_largest_answer_comes_back_whole(daemon):
    assert len(daemon.answer("py", do("large", size=6_291_554))) == 6_291_554


@needs_node
def test_an_async_handler_in_a_module(daemon):
    payload = {"text": "é" * 300_000}
    response = daemon.invoke("esm", payload, LogType="Tail")
    answer = json.load(response["Payload"])
    assert 0 < answer.pop("left") <= 30_000
    request_id = response["ResponseMetadata"]["RequestId"]
    assert answer == {"event": payload, "loaded": True, "name": "esm", "id": request_id}
    assert tail(response) == "from node\n"
    assert daemon.answer("packaged") == "a module by its package"


@needs_node
def test_callback_handlers(daemon):
    assert daemon.answer("cjs", do("callback")) == "called back"
    assert daemon.answer("cjs", do("impatient")) == "at once"
    assert daemon.answer("cjs", do("nothing")) is None
    assert tail(daemon.invoke("cjs", do("patient"), LogType="Tail")) == "late work\n"


@needs_node
@pytest.mark.parametrize(
    ("name", "action", "kind"),
    [
        ("esm", "fail", "TypeError"),
        ("cjs", "refuse", "RangeError"),
        ("cjs", "stray", "SyntaxError"),
        ("cjs", "never", "Runtime.NodeJsExit"),
        ("node-no-module", "", "Runtime.ImportModuleError"),
        ("node-no-handler", "", "Runtime.HandlerNotFound"),
    ],
)
def test_node_faults_have_lambdas_names(daemon, name, action, kind):
    assert daemon.error(name, do(action))["errorType"] == kind


def test_awss_own_client_runs_as_a_bootstrap(daemon):
    pytest.importorskip("awslambdaric")
    assert daemon.answer("ric", [1, "é"]) == [1, "é"]
    assert daemon.error("ric", do("fail"))["errorMessage"] == "no such order"
    assert daemon.answer("ric", do("facts"))["invoked_function_arn"] == arn_of("ric")


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_a_bootstrap_may_answer_in_chunks_and_its_port_refuses_what_it_should(daemon):
    for payload in ({"n": 1}, {"n": 2}):
        response = daemon.invoke("shell", payload, LogType="Tail")
        assert json.load(response["Payload"]) == payload
        assert [line[-3:] for line in tail(response).splitlines()] == ["400", "403"]
