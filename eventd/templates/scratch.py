"""The AWS API's operations, run on a catalog that is only in memory.

What they make must come out the same at every load and on every node. So ids come from names, and
the clock stands at 1970, where no date in a template has passed.
"""

import uuid
from collections.abc import Mapping, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, cast

from msgspec.structs import replace

from eventd.api.aws import events, pipes, scheduler, sqs
from eventd.api.aws.call import Call, Members, Operation
from eventd.api.aws.errors import ApiError
from eventd.api.aws.shapes import Model
from eventd.config.catalog import Catalog
from eventd.config.load import Config
from eventd.core.errors import ControlError, NotFound
from eventd.core.resources import FILE_QUEUE, Queue, Resource, Schedule
from eventd.core.timetable import StoredSchedule, Timing
from eventd.service.resource_checks import check_change
from eventd.service.services import Services
from eventd.templates.document import Map
from eventd.templates.errors import Mistake, Skipped
from eventd.templates.values import Warn, to_shape

_OPERATIONS: dict[str, Mapping[str, Operation]] = {
    "events": events.OPERATIONS,
    "scheduler": scheduler.OPERATIONS,
    "sqs": sqs.OPERATIONS,
    "pipes": pipes.OPERATIONS,
}
_NAMESPACE = uuid.UUID("6f1d3c52-8a0b-4c57-9d1e-2b7a5e0c4f93")


@cache
def _model(service: str) -> Model:
    return Model(service, ("QueueAttributeName",))


class Scratch:
    def __init__(self, config: Config) -> None:
        self.catalog = Catalog()
        self.catalog.configure(config)
        self.catalog.apply(config.resources(), ())
        self._made: dict[tuple[type, str], Resource] = {}
        self._schedules = {each.key: each for each in config.schedules.values()}

    def made(self) -> list[Resource]:
        """As the file's, which no API may change."""
        return [replace(resource, owner="file") for resource in self._made.values()]

    def take_back_last(self) -> None:
        """For one that takes several calls, and is skipped part-way."""
        self.catalog.apply((), [self._made.popitem()[1]])

    def hand_over_bus(self, name: str) -> None:
        """The file must declare a bus to put rules on it, though a template is what makes it."""
        if (bus := self.catalog.buses.get(name)) and bus.owner == "file":
            self.catalog.apply((), [bus])

    def request(self, service: str, operation: str, given: Map, warn: Warn) -> Members:
        model = _model(service)
        return to_shape(model.shapes, model.operations[operation]["input"]["shape"], given, warn)

    def call(self, service: str, operation: str, request: Members, warn: Warn) -> Members:
        """Raises Mistake, or Skipped for what eventd lacks or the template does not define."""
        stand_ins = SimpleNamespace(
            catalog=self.catalog, clock=self, resources=self, schedules=self
        )
        call = _Call(cast(Services, stand_ins), self.catalog.config.daemon.region, warn)
        try:
            checked = _model(service).check(operation, request)
            # Nothing here waits, so the operation ends at its first step, with no event loop.
            next(_OPERATIONS[service][operation](call, checked).__await__())
        except StopIteration as stop:
            return cast(Members, stop.value)
        except NotFound as error:
            raise Skipped(str(error)) from None
        except ControlError as error:
            raise Mistake(str(error)) from None
        except ApiError as error:
            message = error.message.removesuffix(".")
            if error.code == "ResourceNotFoundException":
                raise Skipped(f"{message} in a template or the configuration file") from None
            raise (Skipped if "not supported by eventd" in message else Mistake)(message) from None
        raise AssertionError(f"{operation} waited for something")

    # What the operations ask of the clock, the resources and the schedules.

    def now_ms(self) -> int:
        return 0

    async def change(self, save: Sequence[Resource]) -> None:
        check_change(self.catalog, save, ())
        for resource in save:
            if isinstance(resource, Queue):
                resource = replace(resource, id=FILE_QUEUE + resource.name)
            self.catalog.apply([resource], ())
            self._made[type(resource), resource.key] = resource

    def warn_if_unserved(self, arn: str) -> None:
        """That is known only once every stack has loaded."""

    async def find(self, group: str, name: str) -> StoredSchedule | None:
        found = self._schedules.get(f"{group}/{name}")
        return StoredSchedule(0, found, Timing(), 0) if found else None

    async def in_group(self, group: str, *_: object) -> list[Schedule]:
        return [each for each in self._schedules.values() if each.group == group]

    async def save(self, schedules: Sequence[Schedule], *, must_exist: bool) -> None:
        for each in schedules:
            self._made[Schedule, each.key] = self._schedules[each.key] = each


class _Call(Call):
    def __init__(self, services: Services, region: str, warn: Warn) -> None:
        super().__init__(services, region, key_id="")
        self._warn = warn

    def new_id(self, name: str) -> uuid.UUID:
        return uuid.uuid5(_NAMESPACE, name)

    def warn(self, what: str, *, why: str, **fields: Any) -> None:
        self._warn(f"{what}: {why}")
