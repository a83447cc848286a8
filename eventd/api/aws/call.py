"""What every operation is given, and the small habits they share."""

import uuid
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import structlog
from msgspec.structs import replace

from eventd.api.aws.errors import denied, invalid, not_found
from eventd.api.aws.memory import Memory
from eventd.config.catalog import Catalog
from eventd.config.daemon import DaemonSettings
from eventd.core.arn import Arn, split_arn
from eventd.core.expression import Expression, Rate
from eventd.core.model import DEFAULT_BUS
from eventd.core.regions import MARK, plain, region_of
from eventd.core.resources import Resource, Schedule
from eventd.service.services import Services

R = TypeVar("R", bound=Resource)
Members = dict[str, Any]  # A request or an answer, as AWS spells it.

log = structlog.get_logger()


@dataclass(slots=True)
class Call:
    services: Services
    region: str  # The one the request was signed for.
    key_id: str  # Empty where no keys are configured.
    origin: str = ""  # The scheme and the host that the caller used.
    memory: Memory = field(default_factory=Memory)

    @property
    def catalog(self) -> Catalog:
        return self.services.catalog

    @property
    def settings(self) -> DaemonSettings:
        return self.services.catalog.config.daemon

    @property
    def now_s(self) -> float:
        return self.services.clock.now_ms() / 1000

    def arn(self, resource: str, service: str = "events") -> str:
        return f"arn:aws:{service}:{self.region}:{self.settings.account}:{resource}"

    def new_id(self, name: str) -> uuid.UUID:
        """For the ARN of a new resource. A template's calls make it from the name."""
        return uuid.uuid4()

    def warn(self, what: str, *, why: str, **fields: Any) -> None:
        log.warning(what, **fields, why=why)

    def own(self, arn: str) -> str:
        """A stored ARN as this caller sees it: unless strict, all regions show it."""
        stored = split_arn(arn)
        return self.arn(plain(stored.resource), stored.service)

    def echoed(self, arn: str) -> str:
        """An ARN that a caller gave, whose resource `aws_strict` may have moved to this region."""
        return self.own(arn) if self.settings.aws_strict else arn

    def key(self, name: str) -> str:
        """What the catalog calls the resource that this caller knows by `name`."""
        if MARK in name:  # From an ARN, and it would reach into another region.
            raise not_found(name)
        return self.settings.name_in(self.region, name)

    def placed(self, schedule: Schedule) -> Schedule:
        """The schedule as it is stored for this caller's region, which its routes' bus tells."""
        routes = tuple(replace(route, bus=self.key(DEFAULT_BUS)) for route in schedule.routes)
        return replace(schedule, group=self.key(schedule.group), routes=routes)

    def sees(self, key: str) -> bool:
        """Whether what has that key is in this caller's region."""
        settings = self.settings
        return not settings.aws_strict or (region_of(key) or settings.region) == self.region

    def visible(self, table: Mapping[str, R]) -> Mapping[str, R]:
        """The part of one of the catalog's tables that this caller sees, by the caller's names."""
        if not self.settings.aws_strict:
            return table
        return {plain(key): resource for key, resource in table.items() if self.sees(key)}

    def check_reach(self, arn: Arn) -> None:
        """For the ARN of what a call is about."""
        if not self.settings.aws_strict:
            return
        if arn.region != self.region:
            raise invalid(
                f"Cross-region api call is not allowed: {arn} is not in {self.region}, "
                "which the request was signed for."
            )
        if arn.account != self.settings.account:
            raise denied(f"{arn} is not in the account {self.settings.account}.")

    async def save(self, *resources: Resource) -> None:
        replaced = [old for new in resources if (old := self.catalog.namesake(new))]
        stamped = [
            r if _last_region(r) == self.region else amend(r, Region=self.region) for r in resources
        ]
        await self.services.resources.change(save=stamped)
        self.warn_if_shared(*replaced)

    async def delete(self, *resources: Resource) -> None:
        await self.services.resources.change(delete=resources)
        self.warn_if_shared(*resources)

    def warn_if_shared(self, *changed: Resource) -> None:
        """On AWS, the call would have left another region's resource alone."""
        for old in () if self.settings.aws_strict else changed:
            if (region := _last_region(old)) not in ("", self.region):
                log.warning(
                    "changed another region's resource; set aws_strict to keep regions apart",
                    kind=type(old).__name__,
                    name=old.name,
                    its_region=region,
                    caller_region=self.region,
                )


def _last_region(resource: Resource) -> str:
    """The region that last wrote it, if that is known."""
    arn = getattr(resource, "arn", "")
    if isinstance(resource, Schedule) and resource.routes:
        arn = resource.routes[0].rule_arn
    return str(resource.aws.get("Region") or split_arn(arn).region)


Operation = Callable[[Call, Members], Awaitable[Members]]


def warn_if_doubtful(call: Call, expression: Expression, text: str) -> None:
    if not isinstance(expression, Rate) and expression.warning:
        call.warn("a schedule may not fire as meant", expression=text, why=expression.warning)


def present(members: Mapping[str, Any]) -> Members:
    return {name: value for name, value in members.items() if value is not None}


def pick(members: Mapping[str, Any], *names: str) -> Members:
    return {name: members[name] for name in names if name in members}


def amend(resource: R, **members: Any) -> R:
    """The resource with some of its echoed members set, or removed by None."""
    return replace(resource, aws=present(resource.aws | members))


def cleared_if_empty(members: Members) -> Members:
    """In an update, an empty string or structure asks for the member to go."""
    return {name: value or None for name, value in members.items()}
