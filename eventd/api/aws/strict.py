"""What AWS refuses, and eventd takes unless `aws_strict` is on."""

from eventd.api.aws.access import is_loopback
from eventd.api.aws.call import Call, Members
from eventd.api.aws.errors import bad_parameter, invalid
from eventd.config.http import parse_url
from eventd.core.arn import split_arn
from eventd.core.patterns import Pattern, PatternError
from eventd.core.regions import MARK
from eventd.core.wildcard_complexity import too_complex

# The services that a rule can call. Those of the first kind can admit it by a policy of their own.
_WITHOUT_A_ROLE = ("lambda", "sns", "sqs", "logs", "execute-api", "automation")
_ONLY_AS_A_ROLE = (
    *("appsync", "batch", "codebuild", "codepipeline", "ecs", "events", "firehose", "glue"),
    *("imagebuilder", "inspector", "kinesis", "redshift", "redshift-serverless", "sagemaker"),
    *("ssm", "ssm-incidents", "states"),
)


def check_target(call: Call, target: Members, own_bus_arn: str) -> None:
    """A rule's target."""
    if not call.settings.aws_strict:
        return
    text, has_role = target["Arn"], "RoleArn" in target
    arn = split_arn(text)
    if arn.service not in _WITHOUT_A_ROLE + _ONLY_AS_A_ROLE:
        raise invalid(f"{arn.service} is not a supported service for a target.")
    if arn.service == "sns" and arn.resource.endswith(".fifo"):
        raise invalid("SNS FIFO is not a supported service for a target.")
    if arn.service == "events" and MARK in arn.resource:
        raise bad_parameter(text, "Provided Arn is not in correct format")
    if text == own_bus_arn:
        raise invalid("Source EventBus and Target EventBus must not be the same.")
    if arn.region not in ("", call.region) and not arn.is_a("events", "event-bus"):
        raise bad_parameter(text, f"only a bus may be outside the rule's region, {call.region}")
    is_foreign = arn.account not in ("", call.settings.account)
    if not has_role and (arn.service in _ONLY_AS_A_ROLE or is_foreign):
        raise invalid(f"RoleArn is required for target {text}.")
    if has_role and arn.service == "logs":
        raise invalid(f"RoleArn is not supported for target {text}.")
    queue = target.get("DeadLetterConfig", {}).get("Arn")
    if queue and split_arn(queue).region != call.region:
        raise bad_parameter(
            "DeadLetterConfig.Arn", f"it must be in the rule's region, {call.region}"
        )


def check_steps(call: Call, expression: str) -> None:
    """AWS refuses a step of a whole hour or day after `*`, though it takes `0/60`."""
    if not call.settings.aws_strict or not expression.startswith("cron("):
        return
    fields = expression.removeprefix("cron(").split()
    for field, name, size in zip(fields, ("minute", "hour"), (60, 24), strict=False):
        for term in field.split(","):
            start, _, step = term.partition("/")
            if start in ("*", "") and step.lstrip("0") == str(size):
                reason = f"{name}: the step in {term!r} is not 1 to {size - 1}; write 0"
                raise bad_parameter("ScheduleExpression", reason)


def check_wildcards(call: Call, pattern: Pattern) -> None:
    if call.settings.aws_strict and (condition := too_complex(pattern)):
        raise PatternError(
            f"Rule is too complex at {'.'.join(condition.path)}: use fewer wildcards there, "
            "or fewer repeats of the text that follows one"
        )


def check_https(call: Call, parameter: str, endpoint: str) -> None:
    """Loopback is let through: it can only be a test's stand-in for the real endpoint."""
    if not call.settings.aws_strict:
        return
    url = parse_url(endpoint)
    is_local = url.host == "localhost" or is_loopback(url.host or "")
    if url.scheme != "https" and not is_local:
        raise bad_parameter(parameter, "it must start with https://")
