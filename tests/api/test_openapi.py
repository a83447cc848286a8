"""schemathesis against the generated document. EVENTD_TEST_EXAMPLES makes it longer."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from eventd.client.routes import ROUTES
from tests.api.support import FILE, HTTP, SECRETS, TOKENS, ask
from tests.support.daemon import event, routed_to

CHECKS = (
    "not_a_server_error,status_code_conformance,"
    "content_type_conformance,response_schema_conformance"
)
# So that many requests get past "not found".
SETTINGS = """
[dictionaries]
names.values = ["out", "hook", "known"]
[parameters]
"path.name" = { dictionary = "names", probability = 0.7 }
"path.id" = { dictionary = "names", probability = 0.7 }
"path.group" = { dictionary = "names", probability = 0.7 }
"""
QUEUES = "[queues.known]\n[queues.out]\n"


@pytest.mark.timeout(1800 if "EVENTD_TEST_EXAMPLES" in os.environ else 120)
def test_no_request_gets_a_500_or_an_answer_that_the_document_does_not_describe(
    start, webhook, tmp_path
):
    webhook.answer = 400
    daemon = start(routed_to(out=FILE, hook=webhook.target()) + QUEUES + TOKENS, *HTTP)
    daemon.put(event(id="known"))
    ask(
        daemon, "PUT /api/schedules/known/known", {"expression": "rate(9 days)", "targets": ["out"]}
    )
    ask(daemon, "POST /api/replays", {"since": "1h", "name": "known"})
    ask(daemon, "POST /api/queues/known/messages", {"messages": [{"body": "text"}]})
    paths = ask(daemon, "GET /api/openapi.json", token=None).json["paths"]
    described = {(method.upper(), path) for path in paths for method in paths[path]}
    assert described == {route[:2] for route in ROUTES.values()}

    (tmp_path / "schemathesis.toml").write_text(SETTINGS)
    examples = os.environ.get("EVENTD_TEST_EXAMPLES")
    done = subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run"),
            *(f"{daemon.http_url}/api/openapi.json", "--checks", CHECKS, "--seed", "1"),
            *("--header", f"Authorization: Bearer {SECRETS['admin']}", "--request-timeout", "60"),
            *("--phases", "examples,coverage,fuzzing" if examples else "examples,fuzzing"),
            *("--max-examples", examples or "6", "--suppress-health-check", "all"),
            # These may rightly take long, or never end; and no random URL may become an endpoint.
            *("--exclude-operation-id-regex", "^(tail|wait|queue_receive|endpoint_put)$"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    report = "\n".join(line[:300] for line in done.stdout.splitlines())
    assert done.returncode == 0, report[-12_000:] + done.stderr[-2000:]
    assert daemon.log("unexpected error in the API") == []
