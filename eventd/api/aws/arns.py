"""Reading the ARNs that callers give."""

import re
from typing import NamedTuple

from eventd.api.aws.errors import bad_parameter

_ARN = re.compile(r"arn:[\w-]+:([\w-]+):[\w-]*:[\w-]*:([!-~][ -~]*)", re.ASCII)


class Arn(NamedTuple):
    """Without its region and account, which never tell two of eventd's resources apart."""

    service: str
    resource: str

    def is_a(self, service: str, kind: str) -> bool:
        return self.service == service and self.resource.startswith(f"{kind}/")

    @property
    def path(self) -> str:
        return self.resource.partition("/")[2]


def read_arn(text: str, parameter: str) -> Arn:
    found = _ARN.fullmatch(text)
    if found is None:
        raise bad_parameter(parameter, "Provided Arn is not in correct format")
    return Arn(found[1], found[2])


def path_in(text: str, kind: str, parameter: str) -> str:
    """What follows `kind/` in an ARN of the events service."""
    arn = read_arn(text, parameter)
    if not arn.is_a("events", kind):
        raise bad_parameter(parameter, f"it must be like arn:aws:events:REGION:ACCOUNT:{kind}/NAME")
    return arn.path
