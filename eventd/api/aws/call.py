"""What every operation is given, and the small habits they share."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from msgspec.structs import replace

from eventd.config.catalog import Catalog
from eventd.config.daemon import DaemonSettings
from eventd.core.arn import split_arn
from eventd.core.resources import Resource
from eventd.service.services import Services

R = TypeVar("R", bound=Resource)
Members = dict[str, Any]  # A request or an answer, as AWS spells it.


@dataclass(slots=True)
class Call:
    services: Services
    region: str  # The one the request was signed for.
    key_id: str  # Empty where no keys are configured.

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

    def own(self, arn: str) -> str:
        """A stored ARN as this caller sees it: every region shows the one namespace."""
        stored = split_arn(arn)
        return self.arn(stored.resource, stored.service)

    async def save(self, *resources: Resource) -> None:
        await self.services.resources.change(save=resources)

    async def delete(self, *resources: Resource) -> None:
        await self.services.resources.change(delete=resources)


Operation = Callable[[Call, Members], Awaitable[Members]]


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
