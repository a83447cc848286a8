"""Target parameters as the AWS API gives them: text, or a JSON path into the original event."""

from collections.abc import Mapping
from functools import lru_cache

from eventd.core.jsonpath import JsonPath, is_path
from eventd.core.model import Delivery

_path = lru_cache(maxsize=4096)(JsonPath)


def resolve(value: str, event: bytes) -> str | None:
    """None for a path that finds nothing."""
    return _path(value).select_text(event) if is_path(value) else value


def resolve_all(values: Mapping[str, str] | None, event: bytes) -> dict[str, str]:
    """Leaves out those whose path finds nothing."""
    resolved = ((key, resolve(value, event)) for key, value in (values or {}).items())
    return {key: text for key, text in resolved if text is not None}


def message_group(delivery: Delivery) -> str | None:
    """Its group on a FIFO queue or topic. Only a rule's can be a path."""
    given: str = (delivery.route.parameters.get("SqsParameters") or {}).get("MessageGroupId", "")
    return given if delivery.route.from_scheduler else resolve(given, delivery.event)
