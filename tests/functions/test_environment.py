import json
import os

import pytest
import trustme

from tests.aws.support import ADMIN, KEYS, PUBLISHER, refused
from tests.functions.support import do, function
from tests.support.daemon import event, eventually

BACK = '[targets.out]\ntype = "file"\npath = "out.jsonl"\n[rules.back]\ntargets = ["out"]\n'
BACK += 'pattern = \'{"source": ["back"]}\'\n'


def test_a_worker_has_none_of_the_daemons_secrets_and_no_way_to_an_account(daemon):
    found = daemon.answer("py", do("facts"))["environment"]
    assert not {"DAEMON_SECRET", "AWS_PROFILE", "AWS_LAMBDA_RUNTIME_API"} & found.keys()
    assert found["AWS_ENDPOINT_URL"] == daemon.http_url
    assert found["AWS_ACCESS_KEY_ID"].startswith("EVENTD")
    assert found["AWS_CONFIG_FILE"] == found["AWS_SHARED_CREDENTIALS_FILE"] == os.devnull
    assert found["AWS_EC2_METADATA_DISABLED"] == "true"
    assert (found["_HANDLER"], found["TOKEN"]) == ("app.handler", "hunter2-hunter2")


def test_env_can_replace_the_keys_and_remove_the_endpoint(daemon):
    found = daemon.answer("own-keys", do("facts"))["environment"]
    assert found["AWS_ACCESS_KEY_ID"] == "mine"
    assert not {"AWS_ENDPOINT_URL", "AWS_SESSION_TOKEN"} & found.keys()


@pytest.mark.parametrize("guard", ["keys", "tls"])
def test_botocore_leads_back_to_a_guarded_daemon(start, tmp_path, guard):
    api = "[api]\n"
    if guard == "tls":  # With no keys, and a certificate that no worker could trust.
        pem = tmp_path / "server.pem"
        trustme.CA().issue_cert("eventd.test").private_key_and_cert_chain_pem.write_to_path(pem)
        api += f"behind_proxy = true\ntls_cert = {json.dumps(str(pem))}\n"
        api += f"tls_key = {json.dumps(str(pem))}\n"
    address = "0.0.0.0:0" if guard == "keys" else "127.0.0.1:0"
    config = api + KEYS * (guard == "keys") + function("py", max_retries=0) + BACK
    daemon = start(config, "--http", address)
    daemon.put(event(do("call_back"), "py"))
    assert eventually(lambda: daemon.written() or daemon.dead_letters())[0].get("source") == "back"


def test_invoke_needs_a_key_that_may_and_the_workers_key_its_secret(start_functions):
    daemon = start_functions(KEYS + function("py"))
    key_id = daemon.answer("py", do("facts"))["environment"]["AWS_ACCESS_KEY_ID"]
    for key, code in (
        (PUBLISHER, "AccessDeniedException"),
        (("nobody", ADMIN[1]), "UnrecognizedClientException"),
        ((key_id, ADMIN[1]), "InvalidSignatureException"),
    ):
        with refused(code, status=403):
            daemon.client("lambda", key).invoke(FunctionName="py")
