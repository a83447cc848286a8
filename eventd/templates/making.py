"""What the maker of one resource is given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from eventd.api.aws.call import Members
from eventd.config.daemon import DaemonSettings
from eventd.config.stacks import StackSettings
from eventd.templates.declarations import Declared
from eventd.templates.document import Map
from eventd.templates.errors import Mistake
from eventd.templates.identities import Identity
from eventd.templates.intrinsics import Scope, Shared
from eventd.templates.scratch import Scratch
from eventd.templates.sources import Source
from eventd.templates.values import Warn

_NEEDLESS = ("RoleArn", "KmsMasterKeyId", "KmsKeyArn", "KmsKeyIdentifier", "Tags")


@dataclass(frozen=True)
class Making:
    declared: Declared
    identity: Identity  # The maker corrects it, and adds its attributes.
    source: Source
    stack: StackSettings
    scope: Scope
    shared: Shared
    scratch: Scratch
    warn: Warn

    @property
    def settings(self) -> DaemonSettings:
        return self.scratch.catalog.config.daemon

    def properties(self, *only: str) -> Map:
        """Worked out. Naming those that matter keeps the others from getting it skipped."""
        given = self.declared.properties
        given = self._without_needless(Map(given.line).take(given, *(only or given)))
        if "Target" in given:
            given["Target"] = self._without_needless(given["Target"])
        if isinstance(given.get("Targets"), list):
            given["Targets"] = [self._without_needless(each) for each in given["Targets"]]
        resolved: Map = self.scope.resolve(given)
        return resolved

    def request(self, service: str, operation: str, given: Map) -> Members:
        return self.scratch.request(service, operation, given, self.warn)

    def call(self, service: str, operation: str, request: Members) -> Members:
        try:
            return self.scratch.call(service, operation, request, self.warn)
        except Mistake as mistake:
            raise Mistake(str(mistake), self._line_named_in(str(mistake))) from None

    def _without_needless(self, given: Any) -> Any:
        """No routing needs a role, a key or a tag, so one that only AWS knows costs nothing."""
        if not isinstance(given := self.scope.chosen(given), Map):
            return given
        kept = Map(given.line).take(given, *given)
        for key in _NEEDLESS:
            if key in given and not self.scope.is_known(given[key]):
                if key == "RoleArn":  # Some calls require one.
                    kept[key] = f"arn:aws:iam::{self.settings.account}:role/unknown"
                else:
                    del kept[key]
        return kept

    def _line_named_in(self, message: str) -> int | None:
        given, words = self.declared.properties, message.lower().replace(" ", "")
        named = [key for key in given if key.lower().removesuffix("s") in words]
        return given.line_of(max(named, key=len)) if named else None


Maker = Callable[[Making], None]
