"""The parts of an Amazon Resource Name."""

import re
from typing import NamedTuple

_ARN = re.compile(r"arn:([\w-]+):([\w-]+):([\w-]*):([\w-]*):([!-~][ -~]*)", re.ASCII)


class Arn(NamedTuple):
    partition: str
    service: str
    region: str
    account: str
    resource: str

    def __str__(self) -> str:
        return ":".join(("arn", *self))

    def is_a(self, service: str, kind: str) -> bool:
        return self.service == service and self.resource.startswith(f"{kind}/")

    @property
    def path(self) -> str:
        """What follows the resource's kind."""
        return self.resource.partition("/")[2]


def is_arn(text: str) -> bool:
    return _ARN.fullmatch(text) is not None


def split_arn(text: str) -> Arn:
    """Every part is empty if it is not an ARN."""
    parts = text.split(":", 5)
    return Arn(*parts[1:]) if len(parts) == 6 and parts[0] == "arn" else Arn("", "", "", "", "")
