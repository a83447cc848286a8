"""Small habits of AWS and of its SDKs."""

from urllib.parse import quote

import pytest
from botocore.auth import SigV4Auth

from tests.aws.support import events_arn, refused, schedule_request
from tests.support.moto_server import unique_name

INVALID = "ValidationException"


def test_the_default_bus_has_a_creation_time_that_stays(start_aws):
    aws = start_aws()
    created = aws.events.describe_event_bus()["CreationTime"]
    aws.advance("1h")
    aws.crash_and_restart()
    assert aws.events.list_event_buses()["EventBuses"][0]["CreationTime"] == created


def test_an_oauth_connection_whose_endpoint_is_no_url_is_taken_but_unusable(aws):
    client = {"ClientID": "id", "ClientSecret": "secret"}
    oauth = {"AuthorizationEndpoint": "replace_me", "HttpMethod": "put", "ClientParameters": client}
    connection = aws.connection("OAUTH_CLIENT_CREDENTIALS", {"OAuthParameters": oauth})
    name, destination = connection.split("/")[1], aws.destination("http://127.0.0.1:1/", connection)

    def state():
        return aws.events.describe_api_destination(Name=destination.split("/")[1])[
            "ApiDestinationState"
        ]

    assert state() == "INACTIVE"
    assert "not a URL" in aws.events.describe_connection(Name=name)["StateReason"]
    mended = {"OAuthParameters": {"AuthorizationEndpoint": "http://127.0.0.1:1/token"}}
    aws.events.update_connection(Name=name, AuthParameters=mended)
    assert state() == "ACTIVE"
    assert "StateReason" not in aws.events.describe_connection(Name=name)


def test_a_request_is_checked_before_what_it_names(aws):
    with refused(INVALID, "At least one of"):
        aws.events.update_archive(ArchiveName="absent")
    name, source = unique_name(), events_arn(f"event-bus/{aws.bus()}")
    archive = aws.events.create_archive(ArchiveName=name, EventSourceArn=source)["ArchiveArn"]
    with refused(INVALID, "Parameter EventEndTime"):
        aws.events.start_replay(
            ReplayName=name,
            EventSourceArn=archive,
            Destination={"Arn": events_arn("event-bus/default")},
            EventStartTime=2,
            EventEndTime=1,
        )


def test_a_query_may_be_sorted_before_or_after_it_is_escaped(keyed, monkeypatch):
    arn = keyed.scheduler.create_schedule_group(Name=unique_name())["ScheduleGroupArn"]
    keyed.scheduler.untag_resource(ResourceArn=arn, TagKeys=["team1", "team:a"])
    as_go_signs = "TagKeys=team1&TagKeys=team%3Aa"
    monkeypatch.setattr(SigV4Auth, "canonical_query_string", lambda *_: as_go_signs)
    path = f"/tags/{quote(arn, safe='')}?"
    headers = keyed.signed("DELETE", path + as_go_signs, service="scheduler")
    assert keyed.http("DELETE", path + as_go_signs, headers).status == 200
    assert keyed.http("DELETE", path + "TagKeys=team1", headers).code == "InvalidSignatureException"


@pytest.mark.parametrize("name", [".", ".."])
def test_a_name_of_dots_is_refused_for_what_it_is(keyed, name):
    with refused(INVALID, "cannot be a name"):
        keyed.scheduler.create_schedule(**schedule_request(Name=name))
    with refused(INVALID, "cannot be a name"):
        keyed.scheduler.create_schedule_group(Name=name)
    with refused("ResourceNotFoundException"):
        keyed.scheduler.get_schedule(Name=name)


def test_a_client_that_speaks_cbor_can_read_its_refusal(aws, keyed):
    with refused("UnknownOperationException", "ListEventBuses is not supported"):
        aws.client("eventbridgev2").list_event_buses()
    with refused("UnrecognizedClientException", status=403):
        keyed.client("eventbridgev2", key=("nobody", "nothing")).list_event_buses()
