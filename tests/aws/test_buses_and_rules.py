import json

import pytest

from tests.aws.support import ROLE, events_arn, function, plain, refused
from tests.support.daemon import eventually
from tests.support.moto_server import unique_name

PATTERN = '{ "source": ["shop"] }'
OUT = {"Arn": function("out")}
MISSING = "ResourceNotFoundException"
INVALID = "ValidationException"


def test_a_bus_is_created_updated_and_deleted(aws):
    name, queue = unique_name(), {"Arn": "arn:aws:sqs:us-east-1:123456789012:dead"}
    made = aws.events.create_event_bus(Name=name, Description="one", DeadLetterConfig=queue)
    assert made["EventBusArn"] == events_arn(f"event-bus/{name}")
    with refused("ResourceAlreadyExistsException", name, 400):
        aws.events.create_event_bus(Name=name)

    aws.events.update_event_bus(Name=name, Description="")
    shown = plain(aws.events.describe_event_bus(Name=made["EventBusArn"]))
    assert shown.keys() == {"Name", "Arn", "DeadLetterConfig", "CreationTime", "LastModifiedTime"}
    assert (shown["Name"], shown["DeadLetterConfig"]) == (name, queue)

    rule = aws.rule(bus=name)
    with refused(INVALID, rule):
        aws.events.delete_event_bus(Name=name)
    aws.events.delete_rule(Name=rule, EventBusName=name)
    aws.events.delete_event_bus(Name=name)
    aws.events.delete_event_bus(Name=name)
    with refused(MISSING, name, 400):
        aws.events.describe_event_bus(Name=name)


def test_the_default_bus_always_exists_and_some_names_are_taken(aws):
    assert aws.events.describe_event_bus()["Name"] == "default"
    with refused("ResourceAlreadyExistsException"):
        aws.events.create_event_bus(Name="default")
    with refused(INVALID):
        aws.events.delete_event_bus(Name="default")
    for name in ("a/b", "aws.mine"):
        with refused(INVALID):
            aws.events.create_event_bus(Name=name)


def test_every_region_shows_the_one_namespace_under_its_own_name(aws):
    bus, tokyo = aws.bus(), aws.client("events", region="ap-northeast-1")
    rule = tokyo.describe_rule(Name=aws.rule(bus=bus), EventBusName=bus)
    assert rule["Arn"] == events_arn(f"rule/{bus}/{rule['Name']}", "ap-northeast-1")


def test_put_rule_replaces_the_fields_but_keeps_targets_and_tags(aws):
    name, tags = unique_name(), [{"Key": "team", "Value": "shop"}]
    arn = aws.events.put_rule(
        Name=name, ScheduleExpression="rate(1 day)", State="DISABLED", Description="old", Tags=tags
    )["RuleArn"]
    aws.events.put_targets(Rule=name, Targets=[{"Id": "t"} | OUT])
    aws.events.put_rule(Name=name, EventPattern=PATTERN, Tags=[{"Key": "new", "Value": ""}])

    listed = {"Name": name, "Arn": arn, "EventPattern": PATTERN, "State": "ENABLED"}
    listed["EventBusName"] = "default"
    assert arn == events_arn(f"rule/{name}")
    assert aws.events.list_rules(NamePrefix=name)["Rules"] == [listed]
    assert plain(aws.events.describe_rule(Name=name)) == listed | {"CreatedBy": "123456789012"}
    assert aws.events.list_tags_for_resource(ResourceARN=arn)["Tags"] == tags
    with refused(INVALID, "Rule can't be deleted since it has targets"):
        aws.events.delete_rule(Name=name)

    aws.events.remove_targets(Rule=name, Ids=["t", "never-there"])
    aws.events.delete_rule(Name=name)
    aws.events.put_rule(Name=name, EventPattern=PATTERN)
    assert aws.events.list_tags_for_resource(ResourceARN=arn)["Tags"] == []


def test_only_an_enabled_rule_matches(aws):
    name = aws.rule(OUT)
    aws.events.disable_rule(Name=name)
    aws.publish(name)
    assert aws.events.describe_rule(Name=name)["State"] == "DISABLED"
    aws.events.enable_rule(Name=name)
    ids = [aws.publish(name)]
    state = "ENABLED_WITH_ALL_CLOUDTRAIL_MANAGEMENT_EVENTS"
    aws.events.put_rule(Name=name, EventPattern=json.dumps({"source": [name]}), State=state)
    ids.append(aws.publish(name))

    assert [event["id"] for event in aws.received(name)] == ids
    assert aws.events.describe_rule(Name=name)["State"] == state


def test_what_put_rule_refuses(aws):
    with refused(INVALID, "EventPattern or ScheduleExpression must be specified"):
        aws.events.put_rule(Name="r")
    with refused("InvalidEventPatternException", 'write ["shop"]'):
        aws.events.put_rule(Name="r", EventPattern='{"source": "shop"}')
    with refused(MISSING, "Event bus nowhere"):
        aws.events.put_rule(Name="r", EventBusName="nowhere", ScheduleExpression="nonsense")
    with refused(INVALID, "only on the default event bus"):
        aws.events.put_rule(Name="r", EventBusName=aws.bus(), ScheduleExpression="rate(1 day)")
    with refused(INVALID, "write rate(1 day)"):
        aws.events.put_rule(Name="r", ScheduleExpression="rate(1 days)")
    with refused(MISSING, "Rule r does not exist"):
        aws.events.describe_rule(Name="r")


def test_targets_are_replaced_whole_by_id_and_echoed_as_given(aws):
    full = {
        "Id": "b",
        "Arn": "arn:aws:ecs:us-east-1:123456789012:cluster/jobs",
        "RoleArn": ROLE,
        "EcsParameters": {"TaskDefinitionArn": "arn:aws:ecs:::task-definition/x", "TaskCount": 2},
        "InputTransformer": {"InputPathsMap": {"z": "$.id", "a": "$.time"}, "InputTemplate": "<z>"},
        "RetryPolicy": {"MaximumRetryAttempts": 185},
    }
    name = aws.rule()
    aws.events.put_targets(Rule=name, Targets=[full, {"Id": "a", "Input": "1"} | OUT])
    answer = aws.events.put_targets(Rule=name, Targets=[{"Id": "a"} | OUT])

    assert plain(answer) == {"FailedEntryCount": 0, "FailedEntries": []}
    assert aws.events.list_targets_by_rule(Rule=name)["Targets"] == [{"Id": "a"} | OUT, full]
    assert aws.events.list_rule_names_by_target(TargetArn=full["Arn"])["RuleNames"] == [name]


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ({"Arn": "out"}, "not in correct format"),  # The name of a configured target.
        ({"Arn": "bus:default"}, "not in correct format"),
        ({"Arn": function("a\nb")}, "not in correct format"),
        ({"Arn": events_arn("archive/a")}, "an archive cannot be a target"),
        ({"Arn": events_arn("event-bus/b")}, "RoleArn is required"),
        ({"Arn": "arn:aws:states:us-east-1:123456789012:stateMachine:m"}, "RoleArn is required"),
        ({"Arn": events_arn("event-bus/b"), "RoleArn": ROLE, "Input": "{}"}, "Modifying the input"),
        ({"Arn": "arn:aws:sqs:us-east-1:123456789012:q.fifo"}, "MessageGroupId"),
        ({"DeadLetterConfig": {"Arn": "out"}}, "not in correct format"),
        ({"DeadLetterConfig": OUT}, "standard SQS queue"),
        ({"Input": "text"}, "not JSON"),
        ({"InputPath": "detail"}, "input_path"),
        ({"Input": "{}", "InputPath": "$"}, "Only one of"),
        ({"InputTransformer": {"InputTemplate": '"<x>"'}}, "invalid placeholder x."),
        ({"InputTransformer": {"InputTemplate": "1" * 8193}}, "less than or equal to 8192"),
        (
            {"RetryPolicy": {"MaximumRetryAttempts": 4, "MaximumEventAgeInSeconds": 0}},
            "'targets.2.member.retryPolicy.maximumEventAgeInSeconds'",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_bad_target_fails_the_whole_call(aws, target, words):
    name = aws.rule()
    with refused(INVALID, words):
        aws.events.put_targets(Rule=name, Targets=[{"Id": "a"} | OUT, {"Id": "b"} | OUT | target])
    assert aws.events.list_targets_by_rule(Rule=name)["Targets"] == []


def test_listings_come_in_name_order_and_survive_changes_between_pages(aws):
    bus = aws.bus()
    for name in "ecadb":
        aws.events.put_rule(Name=name, EventBusName=bus, EventPattern=PATTERN)

    first = aws.events.list_rules(EventBusName=bus, Limit=2)
    aws.events.delete_rule(Name="b", EventBusName=bus)
    rest = aws.events.list_rules(EventBusName=bus, Limit=3, NextToken=first["NextToken"])

    assert [rule["Name"] for rule in first["Rules"] + rest["Rules"]] == list("abcde")
    assert "NextToken" not in rest
    for token in (first["NextToken"], "é", "AAAA"):
        with refused(INVALID, "NextToken"):
            aws.events.list_event_buses(NextToken=token)


def test_a_paginator_sees_more_targets_than_one_page_holds(aws):
    name, ids = aws.rule(), [f"t{number:03}" for number in range(130)]
    for part in (ids[:100], ids[100:]):
        aws.events.put_targets(Rule=name, Targets=[{"Id": each} | OUT for each in part])
    pages = list(aws.events.get_paginator("list_targets_by_rule").paginate(Rule=name))
    assert [[target["Id"] for target in page["Targets"]] for page in pages] == [
        ids[:100],
        ids[100:],
    ]


def test_tags(aws):
    bus = aws.bus()
    arns = ("event-bus/default", f"event-bus/{bus}", f"rule/{bus}/{aws.rule(bus=bus)}")
    for arn in map(events_arn, arns):
        tags = [{"Key": key, "Value": value} for key, value in ("a1", "b2", "a3")]
        aws.events.tag_resource(ResourceARN=arn, Tags=tags)
        aws.events.untag_resource(ResourceARN=arn, TagKeys=["b", "never-there"])
        assert aws.events.list_tags_for_resource(ResourceARN=arn)["Tags"] == tags[2:]
    with refused(MISSING):
        aws.events.list_tags_for_resource(ResourceARN=events_arn("rule/nowhere"))
    with refused(INVALID, "only buses and rules"):
        aws.events.list_tags_for_resource(ResourceARN=events_arn("archive/a"))


def test_permissions_are_stored_and_echoed(aws):
    bus = aws.bus()
    on_bus = {"EventBusName": bus}
    allow = on_bus | {"Action": "events:PutEvents"}

    def policy():
        return json.loads(aws.events.describe_event_bus(Name=bus).get("Policy", "null"))

    condition = {"Type": "StringEquals", "Key": "aws:PrincipalOrgID", "Value": "o-1"}
    aws.events.put_permission(**allow, StatementId="one", Principal="111111111111")
    aws.events.put_permission(**allow, StatementId="org", Principal="*", Condition=condition)
    aws.events.put_permission(**allow, StatementId="one", Principal="222222222222")
    common = {"Effect": "Allow", "Action": "events:PutEvents"}
    common["Resource"] = events_arn(f"event-bus/{bus}")
    one = common | {"Sid": "one", "Principal": {"AWS": "arn:aws:iam::222222222222:root"}}
    org = common | {"Sid": "org", "Principal": "*"}
    org["Condition"] = {"StringEquals": {"aws:PrincipalOrgID": "o-1"}}
    assert policy() == {"Version": "2012-10-17", "Statement": [one, org]}

    aws.events.put_permission(**on_bus, Policy=json.dumps({"Statement": org}))
    assert policy() == {"Statement": [org]}
    with refused(MISSING):
        aws.events.remove_permission(**on_bus, StatementId="one")
    aws.events.remove_permission(**on_bus, StatementId="org")
    assert policy() is None
    aws.events.remove_permission(**on_bus, RemoveAllPermissions=True)

    deep = '{"Statement": [{"a": ' + "[" * 500 + "]" * 500 + "}]}"
    for members in (allow, allow | {"Policy": "{}"}, *({"Policy": p} for p in ("{", "[]", deep))):
        with refused(INVALID):
            aws.events.put_permission(**on_bus | members)


FROM_FILE = """
[buses.orders]
[rules.audit]
bus = "orders"
pattern = '{"source": ["shop"]}'
targets = ["out", { name = "out", input_path = "$.detail" }]
[schedules.nightly]
group = "billing"
expression = "cron(0 3 * * ? *)"
event = { source = "billing", detail-type = "Close", detail = {}, bus = "orders" }
"""


@pytest.mark.both_stores
def test_what_the_file_defines_is_listed_but_read_only(start_aws):
    aws = start_aws(FROM_FILE)
    events, scheduler, orders = aws.events, aws.scheduler, {"EventBusName": "orders"}
    out = "arn:aws:eventd:us-east-1:123456789012:target/out"
    nightly = {"Name": "nightly", "GroupName": "billing"}

    assert [b["Name"] for b in events.list_event_buses()["EventBuses"]] == ["default", "orders"]
    assert events.list_rules(**orders)["Rules"][0]["ManagedBy"] == "eventd.config"
    assert events.list_targets_by_rule(Rule="audit", **orders)["Targets"] == [
        {"Id": "out#1-of-2", "Arn": out},
        {"Id": "out#2-of-2", "Arn": out, "InputPath": "$.detail"},
    ]
    assert scheduler.get_schedule(**nightly)["Target"]["Arn"] == events_arn("event-bus/orders")
    groups = scheduler.list_schedule_groups()["ScheduleGroups"]
    assert [group["Name"] for group in groups] == ["billing", "default"]

    for change, members in (
        (events.put_rule, {"Name": "audit", "EventPattern": PATTERN}),
        (events.disable_rule, {"Name": "audit"}),
        (events.delete_rule, {"Name": "audit", "Force": True}),
        (events.put_targets, {"Rule": "audit", "Targets": [{"Id": "t"} | OUT]}),
        (events.remove_targets, {"Rule": "audit", "Ids": ["out"], "Force": True}),
    ):
        with refused("ManagedRuleException", "configuration file"):
            change(**members, **orders)
    update = {"ScheduleExpression": "rate(1 day)", "FlexibleTimeWindow": {"Mode": "OFF"}}
    for change, members in (
        (events.delete_event_bus, {"Name": "orders"}),
        (events.update_event_bus, {"Name": "orders", "Description": "mine"}),
        (events.untag_resource, {"ResourceARN": events_arn("rule/orders/audit"), "TagKeys": []}),
        (scheduler.delete_schedule, nightly),
        (scheduler.update_schedule, nightly | update | {"Target": OUT | {"RoleArn": ROLE}}),
        (scheduler.delete_schedule_group, {"Name": "billing"}),
    ):
        with refused("AccessDeniedException", "configuration file"):
            change(**members)

    mine = aws.rule(OUT, bus="orders")
    aws.reload(aws.config_path.read_text().replace('["shop"]', '["other"]'))
    aws.publish(mine, **orders)
    assert len(aws.received(mine)) == 1


def test_a_repeated_pattern_key_is_logged(aws):
    name = unique_name()
    aws.events.put_rule(Name=name, EventPattern='{"detail": {"tags": ["a"], "tags": ["b"]}}')
    logged = eventually(lambda: aws.log("a pattern repeats a key"))
    assert [(line["rule"], "detail.tags" in line["why"]) for line in logged] == [(name, True)]


def test_a_cron_whose_meaning_on_aws_is_unconfirmed_is_logged(aws):
    crons = ["cron(15 ? * * * *)", "cron(16 ? * * * *)"]
    aws.events.put_rule(Name=unique_name(), ScheduleExpression=crons[0], State="DISABLED")
    aws.schedule(crons[1], State="DISABLED")

    def logged():
        return {line["expression"] for line in aws.log("a schedule may not fire as meant")}

    assert eventually(lambda: logged() >= set(crons))
