"""SAM's functions and their events, as the CloudFormation resources that they are short for.

What is added has the id that SAM gives it, since the template may refer to that.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from eventd.templates.declarations import Declared
from eventd.templates.document import Map
from eventd.templates.errors import Mistake, Skipped
from eventd.templates.identities import shortened
from eventd.templates.intrinsics import Scope, function_in
from eventd.templates.values import Warn, as_flag, check_keys, text_in

_FUNCTION = "AWS::Serverless::Function"
_KEPT = (
    *("FunctionName", "Handler", "Runtime", "Timeout", "MemorySize", "Environment", "Layers"),
    *("ReservedConcurrentExecutions", "PackageType", "Role"),
)
_OF_TARGET = ("Input", "InputPath", "InputTransformer", "RetryPolicy")
_OF_RULE = ("EventBusName", "State", "Name", "Description")
_OF_SCHEDULE = (
    *("Name", "Description", "GroupName", "State", "StartDate", "EndDate", "KmsKeyArn"),
    *("ScheduleExpression", "ScheduleExpressionTimezone", "FlexibleTimeWindow"),
)
_READ_APART = ("DeadLetterConfig", "Enabled")


def expand(declared: Declared, globals_: Map, scope: Scope, warn: Warn) -> Iterator[Declared]:
    if declared.kind == "AWS::Serverless::LayerVersion":
        content = Map(declared.line).take(declared.properties, Content="ContentUri")
        yield replace(declared, kind="AWS::Lambda::LayerVersion", properties=content)
    elif declared.kind == _FUNCTION:
        yield from _Function(declared, globals_.section("Function"), scope, warn).expand()
    else:
        yield declared


def may_add(name: str, declared: dict[str, Declared]) -> bool:
    """Whether SAM would add a resource of this id, for something that eventd skips."""
    if name.startswith(("ServerlessRestApi", "ServerlessHttpApi", "ServerlessDeployment")):
        return True
    for length in range(1, len(name)):
        kind = parent.written_kind if (parent := declared.get(name[:length])) else ""
        if kind == _FUNCTION:
            if name[length:].startswith(("Url", "Version", "Deployment")) or "Permission" in name:
                return True
        elif kind.startswith("AWS::Serverless::"):
            return True
    return False


def _size(value: Any) -> int:
    members = value.values() if isinstance(value, Map) else value if isinstance(value, list) else ()
    return 1 + sum(map(_size, members))


def _merged(general: Any, own: Any) -> Any:
    """As `Globals` has it: maps merge, lists join, and anything else is replaced."""
    if isinstance(general, list) and isinstance(own, list):
        return general + own
    if not all(isinstance(each, Map) and not function_in(each) for each in (general, own)):
        return own
    result = Map(own.line).take(general, *general).take(own, *own)
    result.update({key: _merged(general[key], own[key]) for key in own if key in general})
    return result


class _Function:
    def __init__(self, declared: Declared, general: Map, scope: Scope, warn: Warn) -> None:
        self._declared, self._scope, self._warn = declared, scope, warn
        scope.charge(0, _size(general))  # Each function has its own copy.
        self._given: Map = _merged(general, declared.properties)
        self._arn = _arn_of(declared.id, declared.line)
        self._added: list[Declared] = []

    def expand(self) -> list[Declared]:
        declared, given = self._declared, self._given
        name, line = declared.id, declared.line
        function = Map(line).take(given, *_KEPT, Code="CodeUri")
        read_here = ("CodeUri", "InlineCode", "DeadLetterQueue", "Events", "EventInvokeConfig")
        check_keys(given, (*_KEPT, *read_here), lambda _: None)  # The rest mean nothing off AWS.
        if "InlineCode" in given:
            function["Code"] = Map(line).take(given, ZipFile="InlineCode")
        if function.setdefault("Code", ".") is None:
            raise Mistake("CodeUri is empty; give the code's directory", given.line_of("CodeUri"))
        if dead_letters := given.section("DeadLetterQueue"):
            function["DeadLetterConfig"] = Map(line).take(dead_letters, "TargetArn")
            if function_in(dead_letters):
                function["DeadLetterConfig"] = dead_letters
        if "Role" not in given:
            self._add(f"{name}Role", "AWS::IAM::Role", Map(line))
        self._add_alias()
        if invoking := self._section(given, "EventInvokeConfig"):
            self._add_invoke_config(invoking)
        events = self._section(given, "Events")
        for key in events:
            before = len(self._added)
            try:
                self._add_event(events, key)
            except Skipped as why:
                del self._added[before:]
                self._add(f"{name}{key}", f"{_FUNCTION}.Event", Map(events.line_of(key)), str(why))
            for each in self._added[before:]:
                each.subject, each.line = f"{name}.Events.{key}", events.line_of(key)
        return [replace(declared, kind="AWS::Lambda::Function", properties=function), *self._added]

    def _add(self, name: str, kind: str, properties: Map, why_skipped: str | None = None) -> Map:
        """Returns what gives its ARN."""
        parent = self._declared
        added = Declared(name, kind, properties.line, properties, "", parent.condition)
        self._added.append(replace(added, why_skipped=why_skipped, subject=parent.id))
        return _arn_of(name, properties.line)

    def _section(self, given: Map, key: str) -> Map:
        """The branch that is taken, since LanguageExtensions works out Fn::If before SAM runs."""
        chosen = Map(given.line).take(given, key)
        chosen[key] = self._scope.chosen(given.get(key))
        return Map(given.line) if chosen[key] == {"Ref": "AWS::NoValue"} else chosen.section(key)

    def _add_alias(self) -> None:
        with suppress(Skipped):  # Then the template cannot know its id either.
            if isinstance(alias := self._scope.resolve(self._given.get("AutoPublishAlias")), str):
                name = f"{self._declared.id}Alias{alias.replace('-', 'D').replace('_', 'U')}"
                function = Map(self._declared.line, FunctionName=self._arn)
                self._add(name, "AWS::Lambda::Alias", function)

    def _add_invoke_config(self, given: Map) -> None:
        name, line = f"{self._declared.id}EventInvokeConfig", given.line
        config = Map(line, FunctionName=self._arn).take(given, *given)
        config["DestinationConfig"] = ends = Map(line)
        for key in given.section("DestinationConfig"):
            end = given.section("DestinationConfig").section(key)
            ends[key] = Map(end.line).take(end, "Destination")
            if "Destination" not in end:
                is_queue = end.get("Type") == "SQS"
                noun, kind = (
                    ("Queue", "AWS::SQS::Queue") if is_queue else ("Topic", "AWS::SNS::Topic")
                )
                ends[key]["Destination"] = self._add(f"{name}{key}{noun}", kind, Map(end.line))
        self._add(name, "AWS::Lambda::EventInvokeConfig", config)

    def _add_event(self, events: Map, key: str) -> None:
        name, line = f"{self._declared.id}{key}", events.line_of(key)
        if key.startswith("Fn::"):
            raise Skipped(f"eventd does not work out {'::'.join(key.split('::')[:2])}")
        if not (event := self._section(events, key)) and function_in(events[key]):
            return
        kind, given = text_in(event, "Type"), event.section("Properties")
        if kind in ("EventBridgeRule", "CloudWatchEvent", "Schedule"):
            self._add_rule(name, given)
        elif kind == "ScheduleV2":
            self._add_schedule(name, given)
        elif kind == "SQS":
            if "Queue" not in given:
                raise Mistake("an SQS event needs a Queue", line)
            mapping = Map(line, FunctionName=self._arn).take(given, EventSourceArn="Queue")
            mapping.take(given, *(key for key in given if key != "Queue"))
            self._add(name, "AWS::Lambda::EventSourceMapping", mapping)
        else:
            why = f"eventd has no {kind} events; the function can still be invoked"
            self._add(name, f"{_FUNCTION}.{kind}", Map(line), why)

    def _add_rule(self, name: str, given: Map) -> None:
        renamed = {"EventPattern": "Pattern", "ScheduleExpression": "Schedule", "Name": "RuleName"}
        known = (*_OF_RULE, *_OF_TARGET, *_READ_APART, *renamed.values(), "Target")
        check_keys(given, known, self._warn)
        rule = Map(given.line).take(given, *_OF_RULE, **renamed)
        target = self._target(name, given)
        target["Id"] = given.section("Target").get("Id") or shortened(f"{name}LambdaTarget", 64)
        rule["Targets"] = [target]
        self._add(name, "AWS::Events::Rule", self._with_state(rule, given))

    def _add_schedule(self, name: str, given: Map) -> None:
        own = ("RoleArn", "OmitName", "PermissionsBoundary")
        check_keys(given, (*_OF_SCHEDULE, *_OF_TARGET, *_READ_APART, *own), self._warn)
        line, target = given.line, self._target(name, given).take(given, "RoleArn")
        if "RoleArn" not in target:
            target["RoleArn"] = self._add(f"{name}Role", "AWS::IAM::Role", Map(line))
        schedule = Map(line, Target=target, FlexibleTimeWindow=Map(line, Mode="OFF"))
        if not self._flag(given, "OmitName"):
            schedule["Name"] = shortened(name, 64)
        schedule.take(given, *_OF_SCHEDULE)
        self._add(name, "AWS::Scheduler::Schedule", self._with_state(schedule, given))

    def _target(self, name: str, given: Map) -> Map:
        target = Map(given.line, Arn=self._arn).take(given, *_OF_TARGET, "DeadLetterConfig")
        if "Type" in (dead := self._section(given, "DeadLetterConfig")):
            queue = text_in(dead, "QueueLogicalId", f"{name}Queue")
            arn = dead.get("Arn") or self._add(queue, "AWS::SQS::Queue", Map(dead.line))
            target["DeadLetterConfig"] = Map(dead.line, Arn=arn)
        return target

    def _with_state(self, made: Map, given: Map) -> Map:
        if self._flag(given, "Enabled") is False:
            made["State"] = "DISABLED"
        return made

    def _flag(self, given: Map, key: str) -> bool | None:
        value = self._scope.resolve(given.get(key))
        return None if value is None else as_flag(value, key, given.line_of(key))


def _arn_of(name: str, line: int) -> Map:
    return Map(line, **{"Fn::GetAtt": [name, "Arn"]})
