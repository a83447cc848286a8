import json

from tests.aws.support import function, refused

OVER = "LimitExceededException"


def test_aws_quotas_bind_only_when_asked_for(start_aws):
    aws = start_aws("[daemon]\naws_quotas = true\n")
    events = aws.events
    for number in range(99):
        events.create_event_bus(Name=f"b{number}")
    for number in range(300):
        pattern = {"source": [{"wildcard": "a*"} if number < 30 else "a"]}
        events.put_rule(Name=f"r{number}", EventPattern=json.dumps(pattern))
    wildcard = '{"source": [{"wildcard": "b*"}]}'
    events.put_rule(Name="r0", EventPattern=wildcard)  # Replacing one takes no more room.
    events.put_rule(Name="elsewhere", EventBusName="b0", EventPattern=wildcard)
    targets = [{"Id": f"t{number}", "Arn": function("out")} for number in range(6)]
    events.put_targets(Rule="r0", Targets=targets[:5])
    tags = [{"Key": f"k{number}", "Value": ""} for number in range(51)]
    arn = events.describe_event_bus()["Arn"]
    events.tag_resource(ResourceARN=arn, Tags=tags[:50])
    long_pattern = '{"a": ["' + "x" * 2038 + '"]}'
    policy = json.dumps({"Statement": [{"Sid": "x" * 10_240}]})

    excesses = [
        (OVER, "100 event buses", lambda: events.create_event_bus(Name="more")),
        (OVER, "300 rules", aws.rule),
        (OVER, "30 rules with", lambda: events.put_rule(Name="r40", EventPattern=wildcard)),
        (OVER, "5 targets", lambda: events.put_targets(Rule="r0", Targets=targets[5:])),
        (
            OVER,
            "300 calls",
            lambda: aws.destination("http://127.0.0.1:1/", InvocationRateLimitPerSecond=301),
        ),
        ("ValidationException", "50 tags", lambda: events.tag_resource(ResourceARN=arn, Tags=tags)),
        (
            "ValidationException",
            "2,048 characters",
            lambda: events.put_rule(Name="r1", EventPattern=long_pattern),
        ),
        ("PolicyLengthExceededException", "10,240", lambda: events.put_permission(Policy=policy)),
    ]
    for code, words, excess in excesses:
        with refused(code, words):
            excess()
    aws.reload("")
    for _, _, excess in excesses:
        excess()
