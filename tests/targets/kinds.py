"""Settings for each kind of target, for tests that hold them all to one promise."""

from eventd.config.aws import AwsSettings
from eventd.config.targets import AwsTarget, DestinationTarget, ExecTarget, FileTarget, HttpTarget
from eventd.config.values import Converter, Duration
from eventd.core.resources import Connection, Destination
from tests.targets.support import answer

# One answer that does for a webhook, a token endpoint and Step Functions.
WELCOME = answer(200, {"access_token": "token-1", "executionArn": "arn"})
KEYS = {"access_key_id": "testing", "secret_access_key": "testing"}


def http(url, timeout_ms=30_000, **table):
    return Converter().convert({"url": url, "timeout": f"{timeout_ms}ms"} | table, HttpTarget, "t")


def named_http(url, timeout_ms=30_000):
    return http(url.replace("127.0.0.1", "localhost"), timeout_ms)


def destination(url, timeout_ms=30_000, kind="BASIC", auth=None):
    return DestinationTarget(
        destination=Destination(name="d", arn="d", connection_arn="c", endpoint=url, method="POST"),
        connection=Connection(name="c", arn="c", auth_type=kind, auth=auth or {}),
        timeout_ms=Duration(timeout_ms),
    )


def oauth(url, timeout_ms=30_000, secret="secret"):
    client = {"ClientID": "app", "ClientSecret": secret}
    given = {"AuthorizationEndpoint": url + "/token", "ClientParameters": client}
    return destination(url, timeout_ms, "OAUTH_CLIENT_CREDENTIALS", {"OAuthParameters": given})


def aws(url, timeout_ms=30_000, keys=KEYS, service="states", resource="stateMachine:m"):
    return AwsTarget(
        resource_arn=f"arn:aws:{service}:us-east-1:123456789012:{resource}",
        aws=Converter().convert({"endpoint_url": url} | keys, AwsSettings, "aws"),
        timeout_ms=Duration(timeout_ms),
    )


def command(*words, timeout_ms=30_000):
    return ExecTarget(command=list(words), timeout_ms=Duration(timeout_ms))


def file(path, timeout_ms=30_000):
    return FileTarget(path=path, timeout_ms=Duration(timeout_ms))


OVER_HTTP = [http, named_http, destination, oauth, aws]
