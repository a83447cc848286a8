"""A daemon with functions, and ways to call them and to watch their processes."""

import json
import sys
from pathlib import Path

from tests.aws.support import Aws
from tests.support.daemon import eventually
from tests.support.processes import is_running

CODE = Path(__file__).with_name("code")


def function(name, handler="app.handler", directory=CODE, env=None, **keys):
    """Configuration: the function, and a rule that sends it the events whose source is its name."""
    keys = {"type": "function", "handler": handler, "directory": str(directory)} | keys
    lines = [f"[targets.{name}]", *(f"{key} = {json.dumps(v)}" for key, v in keys.items())]
    lines += [f"env.{key} = {json.dumps(value)}" for key, value in (env or {}).items()]
    lines += [f"[rules.{name}]", f'pattern = \'{{"source": ["{name}"]}}\'']
    return "\n".join([*lines, f'targets = ["{name}"]\n'])


def do(action, **arguments):
    return {"do": action, "with": arguments}


def held(path):
    """The ids of the worker that holds `path`, and of its child."""
    eventually(path.exists)
    return list(map(int, path.read_text().split()))


def assert_ended(pids):
    eventually(lambda: not any(map(is_running, pids)))


class Functions(Aws):
    def __init__(self, config, *flags, **options):
        super().__init__(config, "--clock", "manual", *flags, **options)

    def start(self, timeout_s=60):
        super().start(timeout_s)
        self.lambdas = self.client("lambda")
        return self

    def invoke(self, name, payload=None, **members):
        text = json.dumps({} if payload is None else payload)
        return self.lambdas.invoke(FunctionName=name, Payload=text, **members)

    def answer(self, name, payload=None, **members):
        response = self.invoke(name, payload, **members)
        body = json.load(response["Payload"])
        assert "FunctionError" not in response, body
        return body

    def error(self, name, payload=None):
        response = self.invoke(name, payload)
        assert (response["StatusCode"], response.get("FunctionError")) == (200, "Unhandled")
        return json.load(response["Payload"])

    def output(self, event_id, count=1):
        """What was printed for an event or a request, once there are `count` lines."""

        def lines():
            log = self.log("function output")
            found = [x["line"] for x in log if event_id in (x.get("id"), x["request_id"])]
            return found if len(found) >= count else None

        return eventually(lines)


def shared_config(scratch):
    return "".join(
        [
            function("py", max_retries=1, memory_mb=256, env={"TOKEN": "hunter2-hunter2"}),
            function("single", concurrency=1),
            function("noisy"),
            function("hasty", timeout="500ms", max_retries=0),
            function("dotted", "pkg.mod.handler"),
            function("slashed", "pkg/mod.handler", interpreter=sys.executable),
            function("globbed", arn="arn:aws:lambda:*:*:function:legacy-*"),
            function("no-module", "absent.handler", max_retries=0),
            function("no-handler", "app.absent"),
            function("no-program", interpreter="./absent"),
            function("esm", "src/module.handler", runtime="node", max_retries=0),
            function("packaged", "esm/index.handler", runtime="node"),
            function("cjs", "src/common.handler", runtime="node"),
            function("node-no-module", "absent.handler", runtime="node"),
            function("node-no-handler", "src/common.absent", runtime="node"),
            function("ric", runtime="provided", env={"PYTHON": sys.executable}),
            function("shell", "", CODE / "shell", {"TMPDIR": str(scratch)}, runtime="provided"),
            function("own-keys", env={"AWS_ACCESS_KEY_ID": "mine", "AWS_ENDPOINT_URL": ""}),
            function("full", max_backlog=1),
            '[targets.lambdas]\ntype = "file"\npath = "out.jsonl"\narn = "*:function:*-file"\n',
            '[rules.spy]\npattern = \'{"source": ["aws.lambda"]}\'\ntargets = ["lambdas"]\n',
        ]
    )
