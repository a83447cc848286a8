import json

import pytest

from tests.aws.support import ROLE, events_arn, function, plain, refused
from tests.pipes.support import batching
from tests.queues.support import STRICT, Queue, queue_arn

INVALID = "ValidationException"


def test_a_pipe_is_described_as_it_was_made_until_it_is_deleted(daemon):
    source, pipes = daemon.queue(), daemon.pipes
    request = {"Name": "a.b", "Source": source.arn, "Target": function("work"), "RoleArn": ROLE}
    request |= {"Description": "first", "Tags": {"team": "shop"}}
    made = pipes.create_pipe(**request)
    assert (made["CurrentState"], made["DesiredState"]) == ("CREATING", "RUNNING")
    assert made["Arn"] == "arn:aws:pipes:us-east-1:123456789012:pipe/a.b"
    defaults = {"SqsQueueParameters": {"BatchSize": 10, "MaximumBatchingWindowInSeconds": 0}}
    expected = plain(made) | request | {"CurrentState": "RUNNING", "SourceParameters": defaults}
    assert plain(pipes.describe_pipe(Name="a.b")) == expected
    with refused("ConflictException", "already exists", 409):
        pipes.create_pipe(**request)

    pipes.tag_resource(resourceArn=made["Arn"], tags={"a": "1", "b": "2"})
    pipes.untag_resource(resourceArn=made["Arn"], tagKeys=["team", "a"])
    assert pipes.list_tags_for_resource(resourceArn=made["Arn"])["tags"] == {"b": "2"}

    gone = pipes.delete_pipe(Name="a.b")
    assert (gone["CurrentState"], gone["DesiredState"]) == ("DELETING", "DELETED")
    with refused("NotFoundException", "a.b does not exist", 404):
        pipes.describe_pipe(Name="a.b")


def test_an_update_keeps_what_it_omits_and_clears_what_it_empties(daemon):
    name = daemon.pipe(
        daemon.queue(),
        daemon.queue(),
        batching(5, 9, {"body": ["a"]}),
        InputTemplate="<$.body>",
        Enrichment=function("double"),
        EnrichmentParameters={"InputTemplate": "{}"},
    )
    assert daemon.pipes.stop_pipe(Name=name)["CurrentState"] == "STOPPING"

    def update(**members):
        daemon.pipes.update_pipe(Name=name, RoleArn=ROLE, **members)
        return daemon.pipes.describe_pipe(Name=name)

    found = update(SourceParameters={"SqsQueueParameters": {"BatchSize": 2}})
    assert found["SourceParameters"] == batching(2, 0, {"body": ["a"]})
    assert (found["CurrentState"], found["Enrichment"]) == ("STOPPED", function("double"))
    found = update(
        SourceParameters={"FilterCriteria": {"Filters": []}},
        TargetParameters={"InputTemplate": ""},
        Enrichment="",
        DesiredState="RUNNING",
    )
    assert found.keys().isdisjoint({"TargetParameters", "Enrichment", "EnrichmentParameters"})
    assert list(found["SourceParameters"]) == ["SqsQueueParameters"]
    assert found["CurrentState"] == "RUNNING"


def test_a_new_target_does_not_inherit_another_services_parameters(daemon):
    waited = {"InvocationType": "REQUEST_RESPONSE"}
    name = daemon.pipe(
        daemon.queue(), function("work"), InputTemplate="{}", LambdaFunctionParameters=waited
    )
    daemon.pipes.update_pipe(Name=name, RoleArn=ROLE, Target=daemon.queue().arn)
    assert daemon.pipes.describe_pipe(Name=name)["TargetParameters"] == {"InputTemplate": "{}"}


def test_listings_are_filtered_and_paged(daemon):
    one, other = daemon.queue(), daemon.queue()
    daemon.pipe(one, other, Name="a1")
    daemon.pipe(one, function("work"), Name="a2", DesiredState="STOPPED")
    daemon.pipe(other, function("work"), Name="b1")

    def names(**members):
        pages = daemon.pipes.get_paginator("list_pipes").paginate(Limit=1, **members)
        return [pipe["Name"] for page in pages for pipe in page["Pipes"]]

    assert names() == ["a1", "a2", "b1"]
    assert names(NamePrefix="a", DesiredState="RUNNING") == ["a1"]
    assert names(CurrentState="STOPPED") == ["a2"]
    assert names(SourcePrefix=other.arn) == ["b1"]
    assert names(TargetPrefix="arn:aws:lambda") == ["a2", "b1"]


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"source": "arn:aws:kinesis:us-east-1:123456789012:stream/a"}, "A Kinesis stream is not"),
        ({"source": "arn:aws:dynamodb:us-east-1:123456789012:table/a/stream/b"}, "A DynamoDB"),
        ({"source": "smk://broker:9092"}, "A self-managed Kafka cluster"),
        ({"source": queue_arn("a", account="1" * 12)}, "eventd's own queues"),
        ({"source_parameters": batching(11)}, "takes at most 10 at a time"),
        (
            {"source_parameters": batching(2), "Enrichment": events_arn("api-destination/a/b")},
            "takes at most 1 at a time",
        ),
        ({"Enrichment": queue_arn("c")}, "it must be a function"),
        ({"target": queue_arn("b.fifo")}, "MessageGroupId is required"),
        ({"target": events_arn("archive/a")}, "cannot send to this kind"),
        ({"target": "out"}, "regular expression"),
        ({"HttpParameters": {"HeaderParameters": {"a": "b"}}}, "not for a resource of sqs"),
        ({"HttpParameters": {"HeaderParameters": {"a": "b " * 200 + "\n"}}}, "regular expression"),
    ],
)
def test_refusals_say_why(daemon, members, words):
    with refused(INVALID, words, 400):
        daemon.pipe(**{"source": queue_arn("a"), "target": queue_arn("b")} | members)


def test_a_bad_filter_is_refused_in_json(daemon):
    with pytest.raises(daemon.pipes.exceptions.ValidationException) as caught:
        daemon.pipe(queue_arn("a"), queue_arn("b"), batching(1, 0, {"a": [1]}, {"body": "a"}))
    (field,) = json.loads(caught.value.response["Error"]["Message"])["ValidationErrorFields"]
    assert field["Name"] == "SourceParameters.FilterCriteria.Filters[1].Pattern"
    assert 'write ["a"]' in field["Message"]


def test_strict_regions_keep_their_pipes_apart_until_they_are_merged(start_pipes):
    daemon = start_pipes(STRICT)
    west, sqs = (daemon.client(service, region="us-west-2") for service in ("pipes", "sqs"))
    source, target = Queue(sqs, "in").create(), Queue(sqs, "out").create()
    request = {"Name": "a", "Source": source.arn, "Target": target.arn, "RoleArn": ROLE}
    with refused(INVALID, "Cross-region"):
        daemon.pipes.create_pipe(**request)
    with refused(INVALID, "only a bus may be outside"):
        west.create_pipe(**request | {"Target": queue_arn("out")})
    assert ":us-west-2:" in west.create_pipe(**request)["Arn"]
    assert daemon.pipes.list_pipes()["Pipes"] == []

    def piped():
        source.send("hello")
        daemon.wait()
        return [json.loads(each["Body"])["awsRegion"] for each in target.receive()]

    assert piped() == ["us-west-2"]
    daemon.reload("")
    assert [pipe["Name"] for pipe in daemon.pipes.list_pipes()["Pipes"]] == ["a"]
    assert piped() == ["us-west-2"]
