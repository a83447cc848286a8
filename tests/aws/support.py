"""boto3 clients and plain HTTP for a real daemon, all on loopback and with made-up keys."""

import http.client
import json
import time
from contextlib import closing, contextmanager
from functools import cache
from types import SimpleNamespace

import boto3
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

from tests.support.daemon import Daemon
from tests.support.moto_server import ACCOUNT, REGION, unique_name

ROLE = f"arn:aws:iam::{ACCOUNT}:role/events"
ADMIN = ("admin", "admin-secret-0123456789")
PUBLISHER = ("shop", "shop-secret-0123456789")
KEYS = f"""
[api.keys.admin]
secret = "{ADMIN[1]}"
[api.keys.shop]
secret = "{PUBLISHER[1]}"
publish_only = true
"""
OFF = {"Mode": "OFF"}
BASIC = {"BasicAuthParameters": {"Username": "ann", "Password": "basic-password-1"}}

_session = cache(boto3.Session)


def function(name):
    return f"arn:aws:lambda:{REGION}:{ACCOUNT}:function:{name}"


def events_arn(resource, region=REGION):
    return f"arn:aws:events:{region}:{ACCOUNT}:{resource}"


def file_target(name="out"):
    """Configuration that writes what `function(name)` is sent to NAME.jsonl."""
    return f'[targets.{name}]\ntype = "file"\npath = "{name}.jsonl"\narn = "{function(name)}"\n'


def entry(source="shop", detail=None, **members):
    return {"Source": source, "DetailType": "Test", "Detail": json.dumps(detail or {})} | members


def plain(answer):
    return {name: value for name, value in answer.items() if name != "ResponseMetadata"}


@contextmanager
def refused(code, words="", status=None):
    with pytest.raises(ClientError) as caught:
        yield
    answer = caught.value.response
    assert answer["Error"]["Code"] == code, answer["Error"]
    assert words in answer["Error"]["Message"]
    assert status in (None, answer["ResponseMetadata"]["HTTPStatusCode"])


class Aws(Daemon):
    def __init__(self, config="", *flags, **options):
        super().__init__(config, "--http", "127.0.0.1:0", *flags, **options)

    def start(self, timeout_s=60):
        super().start(timeout_s)
        self.port = int(self.ready["http"].rpartition(":")[2])
        self.events, self.scheduler = self.client("events"), self.client("scheduler")
        return self

    def client(self, service, key=ADMIN, region=REGION, url=None, **options):
        # The daemon is what is being tested, so boto3 neither checks requests nor repeats them.
        config = Config(parameter_validation=False, retries={"total_max_attempts": 1}, proxies={})
        return _session().client(
            service,
            region,
            endpoint_url=url or self.http_url,
            aws_access_key_id=key[0],
            aws_secret_access_key=key[1],
            config=config,
            **options,
        )

    def bus(self):
        """The name of a new bus."""
        name = unique_name()
        self.events.create_event_bus(Name=name)
        return name

    def rule(self, *targets, bus="default"):
        """A new rule for events whose source is its name, which is returned."""
        name = unique_name()
        pattern = json.dumps({"source": [name]})
        self.events.put_rule(Name=name, EventPattern=pattern, EventBusName=bus)
        if targets:
            numbered = [{"Id": f"t{n}"} | target for n, target in enumerate(targets, 1)]
            self.events.put_targets(Rule=name, EventBusName=bus, Targets=numbered)
        return name

    def publish(self, source, detail=None, **members):
        answer = self.events.put_events(Entries=[entry(source, detail, **members)])
        return answer["Entries"][0]["EventId"]

    def connection(self, kind="BASIC", auth=BASIC):
        answer = self.events.create_connection(
            Name=unique_name(), AuthorizationType=kind, AuthParameters=auth
        )
        return answer["ConnectionArn"]

    def destination(self, url, connection=None, **members):
        answer = self.events.create_api_destination(
            Name=unique_name(),
            ConnectionArn=connection or self.connection(),
            InvocationEndpoint=url,
            **{"HttpMethod": "POST"} | members,
        )
        return answer["ApiDestinationArn"]

    def schedule(self, expression="rate(1 day)", target=None, **members):
        """Create one, and return its name."""
        request = schedule_request(expression, target, **members)
        self.scheduler.create_schedule(**request)
        return request["Name"]

    def received(self, source=None, name="out"):
        """What a `file_target` has been sent, once everything due has been delivered."""
        self.wait()
        lines = self.written(f"{name}.jsonl")
        return [
            x for x in lines if source is None or (type(x) is dict and x.get("source") == source)
        ]

    def http(self, method="POST", path="/", headers=None, body=b""):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body, headers or {})
            answer = connection.getresponse()
            code = answer.headers.get("x-amzn-ErrorType")
            return SimpleNamespace(
                status=answer.status, code=code, headers=answer.headers, body=answer.read()
            )

    def post(self, operation, body=b"{}", **headers):
        """An unsigned call to the events API. Keyword names use _ for a header's -."""
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.http(headers={"X-Amz-Target": f"AWSEvents.{operation}"} | named, body=body)

    def signed(self, method="POST", path="/", headers=None, body=b"", service="events", key=ADMIN):
        """The headers of a request, as botocore signs them."""
        request = AWSRequest(method, self.http_url + path, headers, body)
        SigV4Auth(Credentials(*key), service, REGION).add_auth(request)
        return dict(request.headers)


def schedule_request(expression="rate(1 day)", target=None, **members):
    return {
        "Name": unique_name(),
        "ScheduleExpression": expression,
        "FlexibleTimeWindow": OFF,
        "Target": {"Arn": function("out"), "RoleArn": ROLE} | (target or {}),
    } | members


def at(seconds):
    """A one-time expression for that many seconds after 1970."""
    return time.strftime("at(%Y-%m-%dT%H:%M:%S)", time.gmtime(seconds))
