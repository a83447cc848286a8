"""Ref, conditions and the Fn:: functions."""

import base64
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from eventd.config.daemon import DaemonSettings
from eventd.config.values import Secret, suggestion
from eventd.core.units import shorten
from eventd.templates.document import Bare, Map, to_json
from eventd.templates.errors import Mistake, Skipped
from eventd.templates.identities import Identity
from eventd.templates.parameters import read_parameters, value_of
from eventd.templates.values import as_flag, as_list, as_map, as_number, as_text, text_in

MAX_WORK = 2_000_000  # For one template: values worked out, where 32 characters count as one.
HIDDEN = "****"
SHORTEST_HIDDEN = 4
IMPORT, RESOLVE = "import:", "resolve:"  # Start the parameters that stand in for AWS's look-ups.

_NO_VALUE = object()
_VARIABLE = re.compile(r"\$\{([^${}]*)\}")
_DYNAMIC = re.compile(r"\{\{(resolve:[^{}]*)\}\}")
_IMPORTS = ("Fn::ImportValue", "Fn::GetStackOutput")
_NEEDS_AWS = ("Fn::Transform", "Fn::Cidr", "Fn::ForEach")


@dataclass
class Shared:
    """What one stack can learn from the others."""

    # Each output is also here as STACK.OUTPUT, which no export can be called.
    exports: dict[str, str | Skipped] = field(default_factory=dict)
    secrets: set[str] = field(default_factory=set)

    def hide(self, text: str) -> str:
        """For messages, which may quote any value."""
        for secret in self.found_in(text):
            text = text.replace(secret, HIDDEN)
        return text

    def found_in(self, text: str) -> list[str]:
        """Longest first, and in the same order on every node."""
        found = [x for x in self.secrets if len(x) >= SHORTEST_HIDDEN and x in text]
        return sorted(found, key=lambda secret: (-len(secret), secret))


def function_in(value: Any) -> str | None:
    """The name of the intrinsic that this is a call of."""
    if isinstance(value, Map) and len(value) == 1:
        (key,) = value
        if key == "Ref" or key.startswith("Fn::"):
            return key
    return None


class Scope:
    """One stack's parameters, conditions and the resources made so far."""

    def __init__(
        self,
        stack: str,
        root: Map,
        given: Mapping[str, Secret],
        settings: DaemonSettings,
        shared: Shared,
    ) -> None:
        self.identities: dict[str, Identity] = {}
        self.absent: dict[str, str] = {}  # The false condition of each resource that has one.
        self.made_up: list[str] = []  # Each use of an attribute that only AWS could know.
        self._given, self._shared, self._region = given, shared, settings.region
        self._mappings, self._conditions = root.section("Mappings"), root.section("Conditions")
        self._truths: dict[str, bool | None] = {}
        self._work = self._secrets_used = 0
        parameters = read_parameters(root.section("Parameters"), given)
        shared.secrets.update(parameters.secrets.values())
        self._secret_names = parameters.secrets.keys()
        place = f"{settings.region}:{settings.account}"
        self.values = parameters.values | {
            "AWS::AccountId": settings.account,
            "AWS::Region": settings.region,
            "AWS::Partition": "aws",
            "AWS::URLSuffix": "amazonaws.com",
            "AWS::StackName": stack,
            "AWS::StackId": f"arn:aws:cloudformation:{place}:stack/{stack}/"
            "00000000-0000-0000-0000-000000000000",
            "AWS::NotificationARNs": [],
            "AWS::NoValue": _NO_VALUE,
        }
        self._functions: dict[str, Callable[[Any, int], Any]] = {
            "Ref": self._ref,
            "Fn::GetAtt": self._get_att,
            "Fn::Sub": self._sub,
            "Fn::Join": self._join,
            "Fn::Split": self._split,
            "Fn::Select": self._select,
            "Fn::If": lambda given, line: self._evaluate(self._branch(given, line)),
            "Fn::FindInMap": self._find_in_map,
            **{name: partial(self._import, name) for name in _IMPORTS},
            "Fn::Base64": self._base64,
            "Fn::GetAZs": lambda *_: [self._region + zone for zone in "abc"],
            "Fn::Length": lambda given, line: Bare(len(self._list(given, "Fn::Length", line))),
            "Fn::ToJsonString": lambda given, _: self._counted(to_json(self._plain(given))),
        }

    def resolve(self, value: Any) -> Any:
        """With every intrinsic worked out. Raises Mistake or Skipped."""
        return self._looked_up(self._plain(value))

    def resolve_marking(self, value: Any) -> tuple[Any, bool]:
        """And whether a secret went into it."""
        before = self._secrets_used
        return self.resolve(value), self._secrets_used > before

    def is_known(self, value: Any) -> bool:
        """Whether it can be worked out with nothing from AWS."""
        before = len(self.made_up)
        try:
            self.resolve(value)
            return len(self.made_up) == before
        except Skipped:
            return False
        finally:
            del self.made_up[before:]

    def chosen(self, value: Any) -> Any:
        """The branch that an Fn::If takes, with nothing in it worked out yet."""
        while function_in(value) == "Fn::If":
            value = self._branch(value["Fn::If"], value.line)
        return value

    def holds(self, name: Any, line: int) -> bool:
        name = as_text(name, "a condition's name", line)
        if name not in self._conditions:
            hint = suggestion(name, self._conditions)
            raise Mistake(f"there is no condition {shorten(name)}{hint}", line)
        if name not in self._truths:
            self._truths[name] = None
            try:
                self._truths[name] = self._truth(self._conditions[name], line)
            except Skipped as why:
                raise Mistake(f"the condition {name} cannot be decided: {why}", line) from None
        if (truth := self._truths[name]) is None:
            raise Mistake(f"the condition {name} depends on itself", line)
        return truth

    def references(self, value: Any) -> Iterator[tuple[str, int]]:
        """The resources and the imports that it names, but not in a branch that is not taken."""
        function = function_in(value)
        if function is None:
            members = value.values() if isinstance(value, Map) else value
            for each in members if isinstance(value, Map | list) else ():
                self.charge(0)
                if not isinstance(each, str):
                    yield from self.references(each)
            return
        given, line = value[function], value.line
        names = []
        if function == "Fn::If":
            given = self._branch(given, line)
        elif function == "Ref" and isinstance(given, str):
            names = [given]
        elif function in ("Fn::GetAtt", "Fn::Sub") and given:
            first, *rest = given if isinstance(given, list) else [given]
            if isinstance(first, str) and function == "Fn::GetAtt":
                names = [first]
            elif isinstance(first, str):
                own = rest[0] if rest and isinstance(rest[0], Map) else ()
                found = map(str.strip, _VARIABLE.findall(first))
                names = [name for name in found if name not in own and not name.startswith("!")]
        elif function in _IMPORTS and not any(self.references(given)):
            try:
                yield IMPORT + self._import_name(function, given, line), line
            except Skipped:
                return
        yield from ((name.partition(".")[0], line) for name in names if name not in self.values)
        yield from self.references(given)

    def _plain(self, value: Any) -> Any:
        result = self._evaluate(value)
        return None if result is _NO_VALUE else result

    def _evaluate(self, value: Any) -> Any:
        self.charge(len(value) if isinstance(value, str) else 0)
        if isinstance(value, list):
            return [each for each in map(self._evaluate, value) if each is not _NO_VALUE]
        if not isinstance(value, Map):
            return value
        for key in value:
            if key.startswith(_NEEDS_AWS):
                raise Skipped(f"eventd does not work out {shorten(key)}")
        if function := function_in(value):
            if function not in self._functions:
                hint = suggestion(function, self._functions)
                raise Mistake(f"there is no function {shorten(function)}{hint}", value.line)
            return self._functions[function](value[function], value.line)
        result = Map(value.line)
        result.lines = value.lines
        for key, member in value.items():
            if (member := self._evaluate(member)) is not _NO_VALUE:
                result[key] = member
        return result

    def _looked_up(self, value: Any) -> Any:
        """Dynamic references come last, since Fn::Join may be what spells them."""
        if isinstance(value, Map):
            value.update({key: self._looked_up(each) for key, each in value.items()})
        elif isinstance(value, list):
            return [self._looked_up(each) for each in value]
        elif isinstance(value, str) and "{{resolve:" in value:
            return _DYNAMIC.sub(lambda found: self._dynamic(found[1]), value)
        return value

    def _dynamic(self, reference: str) -> str:
        reference = reference.rstrip(":")
        given = next((v for k, v in self._given.items() if k.rstrip(":") == reference), None)
        if given is None:
            raise Skipped(f"it reads a value from AWS; give --parameter {reference}=VALUE")
        if not (given.in_place and reference.startswith(f"{RESOLVE}ssm:")):
            self._shared.secrets.add(given.value)
            self._secrets_used += 1
        return self._counted(value_of(given))

    def charge(self, chars: int, values: int = 1) -> None:
        """Count work against the limit."""
        self._work += values + chars // 32
        if self._work > MAX_WORK:
            raise Mistake(
                f"the template's functions make more than the limit of {MAX_WORK:,} values, "
                f"or {MAX_WORK * 32:,} characters"
            )

    def _counted(self, text: str) -> str:
        self.charge(len(text))
        return text

    def _text(self, value: Any, name: str, line: int) -> str:
        return as_text(self._plain(value), f"an argument of {name}", line)

    def _list(self, value: Any, name: str, line: int) -> list[Any]:
        return as_list(self._plain(value), f"the last argument of {name}", line)

    def _ref(self, given: Any, line: int) -> Any:
        name = self._text(given, "Ref", line)
        if name not in self.values:
            # With a dot, it is SAM's way to name a function's alias or an API's stage.
            identity = self._identity(name.partition(".")[0], line)
            return identity.arn if "." in name else identity.ref
        if isinstance(value := self.values[name], Skipped):
            raise Skipped(str(value))
        self._secrets_used += name in self._secret_names
        return self._evaluate(value)

    def _identity(self, name: str, line: int) -> Identity:
        if name in self.absent:
            raise Mistake(
                f"{name} is not made, as its condition {self.absent[name]} is false", line
            )
        if name not in self.identities:
            hint = suggestion(name, [*self.identities, *self.values])
            raise Mistake(f"there is no parameter or resource {shorten(name)} here{hint}", line)
        return self.identities[name]

    def _get_att(self, given: Any, line: int) -> str:
        parts = given if isinstance(given, list) else [given]
        path = ".".join(self._text(part, "Fn::GetAtt", line) for part in parts)
        name, _, attribute = path.partition(".")
        if not attribute:
            raise Mistake("Fn::GetAtt takes a resource and an attribute, as in Queue.Arn", line)
        identity = self._identity(name, line)
        if not identity.is_made and IMPORT + path in self._given:
            return self._given_for(path)
        known = {"Arn": identity.arn} | identity.attributes
        if attribute in known and not identity.is_opaque:
            return known[attribute]
        if identity.is_made:
            raise Mistake(
                f"{name} has no attribute {shorten(attribute)}; it has {', '.join(known)}", line
            )
        text = identity.stand_in(attribute)
        if identity.is_opaque or not (text == identity.name or text.startswith(identity.arn)):
            self.made_up.append(path)
        return text

    def _given_for(self, name: str) -> str:
        given = self._given[IMPORT + name]
        self._secrets_used += not given.in_place
        return self._counted(value_of(given))

    def _sub(self, given: Any, line: int) -> str:
        if isinstance(given, list) and len(given) == 1:
            (given,) = given
        text, variables = (
            _arguments(given, 2, "Fn::Sub", line) if isinstance(given, list) else (given, Map(line))
        )
        variables = as_map(variables, "the second argument of Fn::Sub", line)
        own = {name: self._plain(value) for name, value in variables.items()}

        def fill(found: re.Match[str]) -> str:
            if found[1].startswith("!"):
                return f"${{{found[1][1:]}}}"
            name = found[1].strip()
            is_ref = "." not in name or name.endswith((".Alias", ".Version"))
            value = (
                own[name] if name in own else (self._ref if is_ref else self._get_att)(name, line)
            )
            value = "" if value is _NO_VALUE or value is None else value
            return self._counted(as_text(value, f"${{{shorten(name)}}} in Fn::Sub", line))

        return _VARIABLE.sub(fill, self._text(text, "Fn::Sub", line))

    def _join(self, given: Any, line: int) -> str:
        glue, items = _arguments(given, 2, "Fn::Join", line)
        glue, items = self._text(glue, "Fn::Join", line), self._list(items, "Fn::Join", line)
        parts = [as_text(item, "each item of Fn::Join", line) for item in items]
        self.charge(len(glue) * len(parts) + sum(map(len, parts)))
        return glue.join(parts)

    def _split(self, given: Any, line: int) -> list[str]:
        mark, text = (
            self._text(x, "Fn::Split", line) for x in _arguments(given, 2, "Fn::Split", line)
        )
        if not mark:
            raise Mistake("Fn::Split needs a delimiter", line)
        self.charge(len(text), text.count(mark))
        return text.split(mark)

    def _select(self, given: Any, line: int) -> Any:
        index, items = _arguments(given, 2, "Fn::Select", line)
        index = as_number(self._plain(index), "the index of Fn::Select", line)
        if not 0 <= index < len(items := self._list(items, "Fn::Select", line)):
            raise Mistake(f"Fn::Select has no item {index} in a list of {len(items)}", line)
        return items[index]

    def _branch(self, given: Any, line: int) -> Any:
        name, if_true, if_false = _arguments(given, 3, "Fn::If", line)
        return if_true if self.holds(name, line) else if_false

    def _find_in_map(self, given: Any, line: int) -> Any:
        fallback = Map(line)
        if isinstance(given, list) and len(given) == 4:
            *given, last = given
            fallback = as_map(last, "the fourth argument of Fn::FindInMap", line)
        keys = [
            self._text(x, "Fn::FindInMap", line)
            for x in _arguments(given, 3, "Fn::FindInMap", line)
        ]
        found: Any = self._mappings
        for key in keys:
            if not (isinstance(found, Map) and key in found):
                if "DefaultValue" in fallback:
                    return self._evaluate(fallback["DefaultValue"])
                raise Mistake(f"Mappings has no {shorten('.'.join(keys), 300)}", line)
            found = found[key]
        return self._evaluate(found)

    def _import_name(self, function: str, given: Any, line: int) -> str:
        if function == "Fn::ImportValue":
            return self._text(given, function, line)
        names = as_map(self._plain(given), f"the argument of {function}", line)
        return f"{text_in(names, 'StackName')}.{text_in(names, 'OutputName')}"

    def _import(self, function: str, given: Any, line: int) -> str:
        name = self._import_name(function, given, line)
        if IMPORT + name in self._given:
            return self._given_for(name)
        if name not in self._shared.exports:
            raise Skipped(
                f"no stack exports {name}; load that stack too, "
                f"or give --parameter {IMPORT}{name}=VALUE"
            )
        if isinstance(value := self._shared.exports[name], Skipped):
            raise Skipped(str(value))
        self._secrets_used += value in self._shared.secrets
        return self._counted(value)

    def _base64(self, given: Any, line: int) -> str:
        text = self._text(given, "Fn::Base64", line)
        encoded = self._counted(base64.b64encode(text.encode()).decode())
        if self._shared.hide(text) != text:
            self._shared.secrets.add(encoded)
        return encoded

    def _truth(self, value: Any, line: int) -> bool:
        if isinstance(value, Map) and len(value) == 1:
            ((function, given),), line = value.items(), value.line
            match function:
                case "Condition":
                    return self.holds(given, line)
                case "Fn::Not":
                    return not self._truth(_arguments(given, 1, function, line)[0], line)
                case "Fn::And" | "Fn::Or":
                    truths = [self._truth(each, line) for each in as_list(given, function, line)]
                    return all(truths) if function == "Fn::And" else any(truths)
                case "Fn::Equals":
                    one, other = map(self._plain, _arguments(given, 2, function, line))
                    return bool((one or "") == (other or ""))
        return as_flag(self._plain(value), "a condition", line)


def _arguments(given: Any, count: int, function: str, line: int) -> list[Any]:
    if not isinstance(given, list) or len(given) != count:
        raise Mistake(f"{function} takes a list of {count}", line)
    return given
