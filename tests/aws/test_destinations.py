"""Connections and API destinations, with real retries against a real receiver."""

import base64
import json
from urllib.parse import parse_qs

import pytest
from aiohttp import web

from tests.aws.support import BASIC, events_arn, plain, refused
from tests.support.moto_server import unique_name
from tests.support.webhook import Webhook

INVALID = "ValidationException"
HIDDEN = {
    "HeaderParameters": [
        {"Key": "X-Open", "Value": "shown"},
        {"Key": "X-Hidden", "Value": "header-secret-2", "IsValueSecret": True},
    ],
    "QueryStringParameters": [{"Key": "q", "Value": "query-secret-3", "IsValueSecret": True}],
    "BodyParameters": [{"Key": "b", "Value": "body-secret-4", "IsValueSecret": True}],
}
API_KEY = {"ApiKeyAuthParameters": {"ApiKeyName": "X-Key", "ApiKeyValue": "key-secret-5"}}


def name_of(arn):
    return arn.split("/")[1]


def oauth(url):
    client = {"ClientID": "shop", "ClientSecret": "client-secret-6"}
    given = {"ClientParameters": client, "AuthorizationEndpoint": url, "HttpMethod": "POST"}
    return {"OAuthParameters": given | {"OAuthHttpParameters": HIDDEN}}


class Talkative(Webhook):
    """Grants a new token at /token; elsewhere it quotes the whole request in its answer."""

    async def _handle(self, incoming):
        status = (await super()._handle(incoming)).status
        if incoming.path == "/token":
            return web.json_response({"access_token": f"token-secret-{len(self.requests)}"})
        said = f"{incoming.query_string} {self.requests[-1].body[-40:]}"
        values = [incoming.headers.get(name) for name in ("Authorization", "X-Key", "X-Hidden")]
        return web.Response(status=status, text=f"{values} {said}")


def test_a_call_carries_the_connection_and_the_targets_parameters(aws, webhook):
    connection = aws.connection(auth=BASIC | {"InvocationHttpParameters": HIDDEN})
    target = {
        "Arn": aws.destination(webhook.url + "/parcels/*", connection),
        "HttpParameters": {
            "PathParameterValues": ["$.detail.kg"],
            "HeaderParameters": {"X-Parcel": "$.detail.code", "X-Open": "loses"},
        },
        "InputTransformer": {
            "InputPathsMap": {"kg": "$.detail.kg"},
            "InputTemplate": '{"kg":<kg>}',
        },
    }
    aws.publish(aws.rule(target), {"code": "PX-41", "kg": 2})
    aws.wait()

    (request,) = webhook.requests
    assert (request.path, request.json) == ("/parcels/2", {"kg": 2, "b": "body-secret-4"})
    assert (request.headers["X-Parcel"], request.headers["X-Open"]) == ("PX-41", "shown")
    assert base64.b64decode(request.headers["Authorization"][6:]) == b"ann:basic-password-1"


def test_an_oauth_token_is_shared_and_renewed_after_a_401(aws):
    with Talkative() as hook:
        made = aws.events.create_connection(
            Name=unique_name(),
            AuthorizationType="OAUTH_CLIENT_CREDENTIALS",
            AuthParameters=oauth(hook.url + "/token"),
        )
        source = aws.rule({"Arn": aws.destination(hook.url + "/in", made["ConnectionArn"])})
        aws.publish(source)
        aws.wait()
        hook.answer = lambda r: 401 if r.headers.get("Authorization", "").endswith("-1") else 200
        aws.publish(source)
        aws.advance("5s")

    assert made["ConnectionState"] == "AUTHORIZING"
    shown = aws.events.describe_connection(Name=name_of(made["ConnectionArn"]))
    assert shown["ConnectionState"] == "AUTHORIZED"
    calls = [(r.path, r.status) for r in hook.requests]
    assert calls == [("/token", 200), ("/in", 200), ("/in", 401), ("/token", 200), ("/in", 200)]
    assert parse_qs(hook.requests[0].body.decode())["client_secret"] == ["client-secret-6"]


def test_retry_after_is_honoured(aws, webhook):
    webhook.answer = lambda _: 200 if webhook.requests else (429, {"Retry-After": "90"})
    aws.publish(aws.rule({"Arn": aws.destination(webhook.url)}))
    aws.advance("89s")
    assert len(webhook.requests) == 1
    aws.advance("1h")
    assert [request.status for request in webhook.requests] == [429, 200]


@pytest.mark.parametrize(
    ("answer", "policy", "attempts"),
    [
        (400, {}, 1),
        ((503, {"Retry-After": "-1"}), {}, 1),
        (500, {"MaximumRetryAttempts": 0}, 1),
        (500, {"MaximumRetryAttempts": 7}, 8),
    ],
)
def test_an_event_is_dead_lettered_after_exactly_its_attempts(
    aws, webhook, answer, policy, attempts
):
    webhook.answer, arn = answer, aws.destination(webhook.url)
    event_id = aws.publish(aws.rule({"Arn": arn, "RetryPolicy": policy}))
    aws.advance("1h")
    assert len(webhook.requests) == attempts
    assert [(x["id"], x["attempts"]) for x in aws.dead_letters(target=arn)] == [
        (event_id, attempts)
    ]


@pytest.mark.parametrize(
    ("policy", "age_s"),
    [({"MaximumEventAgeInSeconds": 60}, 60), ({"MaximumRetryAttempts": 4}, 86_400)],
)
def test_an_event_is_dead_lettered_at_its_age_which_is_a_day_by_default(
    aws, webhook, policy, age_s
):
    webhook.answer, arn = (503, {"Retry-After": "40000"}), aws.destination(webhook.url)
    aws.publish(aws.rule({"Arn": arn, "RetryPolicy": policy}))
    aws.advance(f"{age_s - 1}s")
    assert aws.dead_letters(target=arn) == []
    aws.advance("1s")
    assert "older than" in aws.dead_letters(target=arn)[0]["reason"]


def test_removing_a_target_dead_letters_what_was_waiting_for_it(aws, webhook):
    webhook.answer, arn = 503, aws.destination(webhook.url)
    source = aws.rule({"Arn": arn})
    event_id = aws.publish(source)
    aws.wait()
    aws.events.remove_targets(Rule=source, Ids=["t1"])
    aws.events.delete_rule(Name=source)
    aws.wait()
    (letter,) = aws.dead_letters(target=arn)
    assert (letter["id"], letter["reason"]) == (event_id, "the target was removed from its rule")


def test_a_deauthorized_connection_dead_letters_until_it_is_updated(aws, webhook):
    connection = aws.connection()
    name, arn = name_of(connection), aws.destination(webhook.url, connection)
    source = aws.rule({"Arn": arn})

    def state():
        return aws.events.describe_api_destination(Name=name_of(arn))["ApiDestinationState"]

    aws.events.deauthorize_connection(Name=name)
    aws.publish(source)
    aws.wait()
    assert (state(), webhook.requests) == ("INACTIVE", [])
    listed = aws.events.list_connections(NamePrefix=name, ConnectionState="DEAUTHORIZED")
    assert len(listed["Connections"]) == 1
    only_password = {"BasicAuthParameters": {"Password": "new"}}
    with refused(INVALID, "Username is required"):
        aws.events.update_connection(Name=name, AuthParameters=only_password)

    aws.events.update_connection(Name=name, AuthParameters=BASIC)
    aws.events.update_connection(Name=name, AuthParameters=only_password)
    assert (state(), aws.redrive(target=arn)) == ("ACTIVE", 1)
    aws.wait()
    aws.events.update_connection(Name=name, AuthorizationType="API_KEY", AuthParameters=API_KEY)
    aws.events.update_api_destination(Name=name_of(arn), InvocationEndpoint=webhook.url + "/new")
    aws.publish(source)
    aws.wait()

    first, second = webhook.requests
    assert base64.b64decode(first.headers["Authorization"][6:]) == b"ann:new"
    assert (second.path, second.headers["X-Key"]) == ("/new", "key-secret-5")
    assert "Authorization" not in second.headers


def test_destinations_and_connections_are_described_listed_and_deleted(aws):
    connection = aws.connection()
    arn = aws.destination("https://127.0.0.1:1/a", connection, Description="mine")
    shown = plain(aws.events.describe_api_destination(Name=name_of(arn)))
    assert shown.pop("Description") == "mine"
    assert shown["InvocationRateLimitPerSecond"] == 300
    assert aws.events.list_api_destinations(ConnectionArn=connection)["ApiDestinations"] == [shown]
    with refused("ResourceAlreadyExistsException"):
        aws.events.create_connection(
            Name=name_of(connection), AuthorizationType="BASIC", AuthParameters=BASIC
        )

    assert aws.events.delete_connection(Name=name_of(connection))["ConnectionState"] == "DELETING"
    aws.events.delete_api_destination(Name=name_of(arn))
    with refused("ResourceNotFoundException"):
        aws.events.describe_connection(Name=name_of(connection))
    with refused("ResourceNotFoundException"):
        aws.events.delete_api_destination(Name=name_of(arn))


def test_what_could_never_be_called_is_refused_at_once(aws):
    for url in ("file:///etc/passwd", "/bin/sh", "http://*.test/", "http://ann:pw@127.0.0.1/"):
        with refused(INVALID, "InvocationEndpoint"):
            aws.destination(url)
    for url in ("file:///etc/passwd", "ann:pw@host", "http://*.test/", "http://ann:pw@127.0.0.1/"):
        with refused(INVALID, "AuthorizationEndpoint"):
            aws.connection("OAUTH_CLIENT_CREDENTIALS", oauth(url))
    with refused("ResourceNotFoundException"):
        aws.destination("http://127.0.0.1:1/", events_arn("connection/nowhere/1"))
    with refused(INVALID, "cannot be used with the type API_KEY"):
        aws.connection("API_KEY", BASIC)
    with refused(INVALID, "is required"):
        aws.connection("BASIC", {})
    with refused(INVALID, "ApiKeyName"):
        aws.connection(
            "API_KEY", {"ApiKeyAuthParameters": {"ApiKeyName": "a b", "ApiKeyValue": "c"}}
        )


def test_a_denied_network_is_never_connected_to(start_aws, webhook):
    aws = start_aws('[api]\ndeny_networks = ["127.0.0.0/8", "::1"]\n')
    for url in (webhook.url, webhook.url.replace("127.0.0.1", "localhost")):
        aws.publish(aws.rule({"Arn": aws.destination(url)}))
    aws.wait()
    assert ["address refused" in letter["reason"] for letter in aws.dead_letters()] == [True] * 2
    assert webhook.requests == []


def test_secrets_stay_out_of_answers_logs_and_traces(start_aws):
    aws = start_aws('[daemon]\nlog_level = "debug"\n')
    with Talkative(lambda request: 200 if request.path == "/token" else 500) as hook:
        auths = {"BASIC": BASIC, "API_KEY": API_KEY}
        auths["OAUTH_CLIENT_CREDENTIALS"] = oauth(hook.url + "/token")
        connections = [
            aws.connection(kind, auth | {"InvocationHttpParameters": HIDDEN})
            for kind, auth in auths.items()
        ]
        policy = {"RetryPolicy": {"MaximumRetryAttempts": 1}}
        source = aws.rule(*({"Arn": aws.destination(hook.url, c)} | policy for c in connections))
        event_id = aws.publish(source)
        aws.advance("1m")
    bad = {"BasicAuthParameters": {"Username": "ann", "Password": "secret-with:colon"}}
    with pytest.raises(aws.events.exceptions.ClientError, match="password") as caught:
        aws.connection("BASIC", bad)

    described = [aws.events.describe_connection(Name=name_of(arn)) for arn in connections]
    letters = aws.dead_letters()
    seen = [described, aws.events.list_connections(), caught.value.response, letters]
    seen += [aws.trace(event_id), aws.status(), aws.control.call("routes")]
    aws.stop()
    text = json.dumps(seen, default=str) + aws.log_path.read_text()

    assert len(letters) == 3
    assert described[0]["AuthParameters"]["BasicAuthParameters"] == {"Username": "ann"}
    assert described[0]["AuthParameters"]["InvocationHttpParameters"]["HeaderParameters"] == [
        {"Key": "X-Open", "Value": "shown", "IsValueSecret": False},
        {"Key": "X-Hidden", "IsValueSecret": True},
    ]
    for secret in ("secret-", "basic-password", base64.b64encode(b"ann:basic-pass-").decode()[:16]):
        assert secret not in text
    assert aws.data_dir.stat().st_mode & 0o777 == 0o700


def test_a_connection_sent_back_as_described_keeps_its_secrets(aws, webhook):
    arn = aws.connection(auth=BASIC | {"InvocationHttpParameters": HIDDEN})
    described = aws.events.describe_connection(Name=name_of(arn))["AuthParameters"]
    aws.events.update_connection(Name=name_of(arn), AuthParameters=described)
    aws.publish(aws.rule({"Arn": aws.destination(webhook.url, arn)}))
    aws.wait()
    (request,) = webhook.requests
    assert (request.headers["X-Hidden"], request.json["b"]) == ("header-secret-2", "body-secret-4")


def test_every_spelling_of_a_destination_shares_one_queue_and_so_one_rate(aws, webhook):
    arn = aws.destination(webhook.url)
    spellings = [arn, arn.replace("us-east-1", "eu-west-1"), arn.rpartition("/")[0]]
    aws.publish(aws.rule(*({"Arn": each} for each in spellings)))
    aws.wait()
    assert aws.target(arn)["delivered"] == 3
