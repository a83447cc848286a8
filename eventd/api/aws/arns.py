"""Reading the ARNs that callers give."""

from eventd.api.aws.call import Call
from eventd.api.aws.errors import bad_parameter
from eventd.core.arn import Arn, is_arn, split_arn


def read_arn(text: str, parameter: str) -> Arn:
    if not is_arn(text):
        raise bad_parameter(parameter, "Provided Arn is not in correct format")
    return split_arn(text)


def path_in(call: Call, text: str, kind: str, parameter: str) -> str:
    """What follows `kind/` in an ARN of the events service."""
    arn = read_arn(text, parameter)
    if not arn.is_a("events", kind):
        raise bad_parameter(parameter, f"it must be like arn:aws:events:REGION:ACCOUNT:{kind}/NAME")
    call.check_reach(arn)
    return arn.path
