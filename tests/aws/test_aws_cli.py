"""The real AWS CLI, pointed at eventd by its environment alone."""

import json
import os
import subprocess
import sys

from tests.aws.support import ADMIN, ROLE, entry, function


def test_a_session_with_the_cli(keyed):
    environment = os.environ | {
        "AWS_ENDPOINT_URL": keyed.http_url,
        "AWS_DEFAULT_REGION": "eu-west-1",
        "AWS_ACCESS_KEY_ID": ADMIN[0],
        "AWS_SECRET_ACCESS_KEY": ADMIN[1],
    }

    def run(words, *more):
        command = [sys.executable, "-m", "awscli", *words.split(), *more]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    def aws(words, *more):
        done = run(words, *more)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    assert aws("sts get-caller-identity")["Arn"] == "arn:aws:iam::123456789012:user/admin"
    rule = aws("events put-rule --name cli --event-pattern", '{"source": ["cli"]}')
    assert rule == {"RuleArn": "arn:aws:events:eu-west-1:123456789012:rule/cli"}
    aws(f"events put-targets --rule cli --targets Id=1,Arn={function('out')}")
    sent = aws("events put-events --entries", json.dumps([entry("cli")]))
    aws(
        "scheduler create-schedule --name cli --flexible-time-window Mode=OFF "
        "--schedule-expression at(2020-01-01T00:00:00) --target",
        json.dumps(
            {"Arn": function("out"), "RoleArn": ROLE, "Input": '{"source":"cli","id":"job"}'}
        ),
    )
    assert [each["id"] for each in keyed.received("cli")] == [sent["Entries"][0]["EventId"], "job"]

    failed = run("scheduler get-schedule --name nothing")
    assert failed.returncode != 0
    assert "(ResourceNotFoundException)" in failed.stderr
    assert "Schedule nothing does not exist." in failed.stderr
