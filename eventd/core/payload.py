"""What a route sends to its target for one event."""

import hashlib
import re
from functools import lru_cache

from eventd.core.envelope import decode_envelope
from eventd.core.model import Route
from eventd.core.transform import Context, Transform, compile_transform

_SCHEDULER_PLACEHOLDER = re.compile(r"<aws\.scheduler\.[a-z-]+>")


def render_payload(route: Route, event: bytes, accepted_ms: int, attempt: int = 1) -> bytes:
    """Raises RenderError."""
    if route.from_scheduler and route.input is not None:
        return _fill_scheduler_input(route.input, route.rule_arn, event, attempt).encode()
    paths = None if route.input_paths is None else tuple(route.input_paths.items())
    transform = _compiled(route.input, route.input_path, paths, route.input_template)
    if transform is None:
        return event
    return transform.render(event, Context(route.rule, route.rule_arn, accepted_ms))


def sample_scheduler_input(text: str) -> str:
    """A schedule's `Input` with a digit for each placeholder, to check it before it fires."""
    return _SCHEDULER_PLACEHOLDER.sub("1", text)


def execution_id(event_id: str, attempt: int) -> str:
    return hashlib.blake2s(f"{event_id}/{attempt}".encode(), digest_size=8).hexdigest()


@lru_cache(maxsize=4096)
def _compiled(
    constant: str | None,
    path: str | None,
    paths: tuple[tuple[str, str], ...] | None,
    template: str | None,
) -> Transform | None:
    return compile_transform(
        input=constant,
        input_path=path,
        input_paths=None if paths is None else dict(paths),
        input_template=template,
    )


def _fill_scheduler_input(text: str, schedule_arn: str, event: bytes, attempt: int) -> str:
    if "<aws.scheduler." not in text:
        return text
    envelope = decode_envelope(event)
    for name, value in (
        ("schedule-arn", schedule_arn),
        ("scheduled-time", envelope.time or ""),
        ("execution-id", execution_id(envelope.id or "", attempt)),
        ("attempt-number", str(attempt)),
    ):
        text = text.replace(f"<aws.scheduler.{name}>", value)
    return text
