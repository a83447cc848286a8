"""What AWS refuses in a schedule, and eventd refuses only under `aws_strict`."""

import orjson

from eventd.api.aws.errors import ApiError, invalid
from eventd.core.arn import split_arn
from eventd.core.aws_arn import SdkAction, parse_sdk_action
from eventd.targets.aws_models import actions_of, client_name

EARLIEST_START_MS = 5 * 60_000  # Before now.

_TEMPLATED = (
    *("codebuild", "codepipeline", "ecs", "events", "firehose", "inspector"),
    *("kinesis", "lambda", "sagemaker", "sns", "sqs", "states"),
)
_READ_ONLY = (
    *("get", "describe", "list", "poll", "receive", "search", "scan", "query", "select", "read"),
    *("lookup", "discover", "validate", "batchGet", "batchDescribe", "batchRead", "transactGet"),
    *("adminGet", "adminList", "testMigration", "retrieve", "testConnection"),
    *("translateDocument", "isAuthorized", "invokeModel"),
)


def check_target(arn: str, sample_input: str | None) -> None:
    """`sample_input` has its placeholders filled in."""
    if action := parse_sdk_action(arn):
        _check_request(action, "{}" if sample_input is None else sample_input)
    elif (service := split_arn(arn).service) not in _TEMPLATED:
        raise invalid(
            f"{service} is not a supported service for a target. "
            "Use a universal target: arn:aws:scheduler:::aws-sdk:SERVICE:ACTION."
        )


def check_cron_start(start_ms: int, now_ms: int) -> None:
    if start_ms < now_ms - EARLIEST_START_MS:
        raise invalid("The StartDate you specify cannot be earlier than 5 minutes ago.")


def _check_request(target: SdkAction, text: str) -> None:
    service, action = target
    client = client_name(service)
    required = actions_of(client).get(action) if client else None
    if required is None:
        raise _bad_request(f"The api {action} is not valid for the service aws-sdk:{service}")
    if action.startswith(_READ_ONLY):
        raise _bad_request(f"{action} API is not supported, since it only reads")
    try:
        request = orjson.loads(text)
    except orjson.JSONDecodeError:
        request = None
    if not isinstance(request, dict):
        raise _bad_request("Input must be a JSON object")
    # Past the first letter, AWS's casing is not always the model's: DbInstanceIdentifier.
    given = {
        key.lower() for key, value in request.items() if key[:1].isupper() and value is not None
    }
    if missing := [member for member in required if member.lower() not in given]:
        raise _bad_request(
            f"Request payload is missing the following field(s): {', '.join(missing)}"
        )


def _bad_request(reason: str) -> ApiError:
    return invalid(f"Invalid RequestJson provided. Reason {reason}.")
