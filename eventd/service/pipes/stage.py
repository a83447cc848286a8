"""An item as one stage of a pipe is given it: its payload, and the parameters that it fills in."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson
from msgspec.structs import replace

from eventd.config.pipe_wiring import End
from eventd.config.triggers import TriggerPipe
from eventd.core.arn import split_arn
from eventd.core.model import Delivery, Route
from eventd.core.pipe_batches import takes_an_array
from eventd.core.pipe_items import Item, with_body_parsed
from eventd.core.pipe_templates import PipeTemplate
from eventd.core.rawjson import is_json
from eventd.core.regions import plain
from eventd.core.resources import Pipe, Stage
from eventd.targets.failures import Unsendable
from eventd.targets.parameters import resolve


class Rendered(NamedTuple):
    item: Item
    payload: bytes
    parsed: bytes  # What paths look into. Empty where there can be none.


class Shaper:
    def __init__(self, pipe: Pipe, stage: Stage, end: End) -> None:
        self.end = end
        self.parameters = stage.parameters
        self._is_trigger = isinstance(pipe, TriggerPipe)
        self.takes_array = self._is_trigger or takes_an_array(stage.arn)
        self._arn = split_arn(stage.arn)
        constants = {
            "aws.pipes.pipe-arn": pipe.arn,
            "aws.pipes.pipe-name": plain(pipe.name),
            "aws.pipes.source-arn": pipe.source,
            "aws.pipes.enrichment-arn": pipe.enrichment.arn if pipe.enrichment else "",
            "aws.pipes.target-arn": pipe.target.arn,
        }
        self._template = PipeTemplate(stage.template, constants) if stage.template else None
        self._route = Route(
            target=end.name,
            rule=plain(pipe.name),
            rule_arn=pipe.arn,
            arn="" if self._is_trigger else stage.arn,
            parameters=self._as_a_rule_has_them(),
        )

    @property
    def is_fire_and_forget(self) -> bool:
        blocks = ("LambdaFunctionParameters", "StepFunctionStateMachineParameters")
        types = [self.parameters.get(name, {}).get("InvocationType") for name in blocks]
        return "FIRE_AND_FORGET" in types

    def render(self, item: Item, now_ms: int, *, in_array: bool) -> Rendered:
        """Raises RenderError."""
        if self._template is None:
            return Rendered(item, item.json, b"" if in_array else with_body_parsed(item.json))
        parsed = with_body_parsed(item.json)
        payload = self._template.render(item.json, parsed, now_ms)
        if in_array and not is_json(payload):
            payload = orjson.dumps(payload.decode(errors="replace"))
        return Rendered(item, payload, b"" if in_array else parsed)

    def parameter(self, block: str, name: str, rendered: Rendered) -> str | None:
        """None if it is not set. Raises Unsendable if it is a path that finds nothing."""
        given = self.parameters.get(block, {}).get(name)
        return found(name, given, rendered) if given else None

    def delivery(self, rendered: Rendered, now_ms: int) -> Delivery:
        """Raises Unsendable."""
        item, route = rendered.item, self._route
        if self._arn.service in ("sqs", "sns"):
            is_fifo = self._arn.resource.endswith(".fifo")
            group = self.parameter("SqsQueueParameters", "MessageGroupId", rendered)
            dedup_id = self.parameter("SqsQueueParameters", "MessageDeduplicationId", rendered)
            members = {
                "MessageGroupId": group or ((item.group or "default") if is_fifo else None),
                "MessageDeduplicationId": dedup_id or item.id,
            }
            route = replace(route, parameters=route.parameters | {"SqsParameters": members})
        event = _with_id(item.id, rendered.parsed)
        return Delivery(0, 0, event, route, now_ms, now_ms, payload=rendered.payload)

    def array_delivery(self, batch: Sequence[Rendered], now_ms: int) -> Delivery:
        form = b'{"Records":[%b]}' if self._is_trigger else b"[%b]"
        payload = form % b",".join([each.payload for each in batch])
        event = _with_id(_batch_id(batch), b"")
        return Delivery(0, 0, event, self._route, now_ms, now_ms, payload=payload)

    def _as_a_rule_has_them(self) -> dict[str, Any]:
        given = self.parameters
        kept: dict[str, Any] = {
            name: given[name] for name in ("RoleArn", "HttpParameters") if name in given
        }
        if key := given.get("KinesisStreamParameters", {}).get("PartitionKey"):
            kept["KinesisParameters"] = {"PartitionKeyPath": key}
        if self._arn.service == "logs":
            kept["CloudWatchLogsParameters"] = given.get("CloudWatchLogsParameters", {})
        return kept


def found(name: str, given: str, rendered: Rendered) -> str:
    if text := resolve(given, rendered.parsed):
        return text
    raise Unsendable(f"{name}: the item has nothing at {given}")


def _batch_id(batch: Sequence[Rendered]) -> str:
    """The same only for the same items, so a receiver that drops repeats loses nothing."""
    ids = [each.item.id for each in batch]
    return ids[0] if len(ids) == 1 else hashlib.sha256(repr(ids).encode()).hexdigest()[:32]


def _with_id(item_id: str, parsed: bytes) -> bytes:
    """Sinks read an id from the start of an event, and paths take the last of a repeated key."""
    rest = parsed[1:].lstrip() if parsed.startswith(b"{") else b"}"
    comma = b"" if rest.startswith(b"}") else b","
    return b'{"version":"0","id":%b%b%b' % (orjson.dumps(item_id), comma, rest)
