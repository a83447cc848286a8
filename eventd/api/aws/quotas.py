"""How many of each thing there may be: AWS's figure under `aws_quotas`, or else eventd's own."""

from typing import NamedTuple

from eventd.api.aws.call import Call
from eventd.api.aws.errors import ApiError
from eventd.config.routes import MAX_ROUTES


class Quota(NamedTuple):
    what: str
    on_aws: int | None
    otherwise: int | None
    code: str = "LimitExceededException"

    def check(self, call: Call, wanted: int) -> None:
        like_aws = call.settings.aws_quotas and self.on_aws is not None
        limit = self.on_aws if like_aws else self.otherwise
        if limit is not None and wanted > limit:
            setting = "aws_strict" if call.settings.aws_strict else "aws_quotas"
            why = f", since {setting} is on" if like_aws else ""
            raise ApiError(self.code, f"The limit is {limit:,} {self.what}{why}.")


REGIONS = Quota("regions", None, 100)
BUSES = Quota("event buses", 100, 100_000)
RULES = Quota("rules", None, 1_000_000)
RULES_ON_A_BUS = Quota("rules on one bus", 300, None)
WILDCARD_RULES = Quota("rules with wildcards on one bus", 30, None)
PATTERN_CHARS = Quota("characters in a pattern", 2_048, None, "ValidationException")
TARGETS = Quota("targets on one rule", 5, MAX_ROUTES)
POLICY_CHARS = Quota("characters in a policy", 10_240, 1_048_576, "PolicyLengthExceededException")
TAGS = Quota("tags on one resource", 50, 1_000, "ValidationException")
CONNECTIONS = Quota("connections", 3_000, 100_000)
DESTINATIONS = Quota("API destinations", 3_000, 100_000)
DESTINATION_RATE = Quota("calls a second to one API destination", 300, None)
QUEUES = Quota("queues", None, 100_000)
PIPES = Quota("pipes", 1_000, 10_000)
ARCHIVES = Quota("archives", None, 10_000)
SCHEDULE_GROUPS = Quota("schedule groups", 500, 100_000)
