"""Operations on replays."""

import re
import secrets
from typing import Any

from eventd.api.control.operation import (
    Arguments,
    Lines,
    Milliseconds,
    Rate,
)
from eventd.core.errors import ControlError
from eventd.core.resources import Replay
from eventd.core.units import format_time, time_or_none
from eventd.service.services import Services


class Request(Arguments, frozen=True, kw_only=True):
    since_ms: Milliseconds
    until_ms: Milliseconds | None = None
    name: str | None = None
    pattern: str | None = None
    bus: str | None = None
    target: str | None = None
    rate: Rate | None = None


class ByName(Arguments, frozen=True):
    name: str


async def start(services: Services, given: Request) -> Lines:
    now_ms = services.clock.now_ms()
    name = given.name or f"{re.sub('[-:Z]', '', format_time(now_ms))}-{secrets.token_hex(2)}"
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,64}", name):
        raise ControlError("a replay's name is 1 to 64 letters, digits, '.', '-' or '_'")
    replay = Replay(
        name=name,
        since_ms=given.since_ms,
        until_ms=now_ms if given.until_ms is None else given.until_ms,
        pattern=given.pattern,
        bus=given.bus,
        target=None if given.target is None else await services.targets.known(given.target),
        rate=given.rate,
    )
    yield _describe(await services.replays.start(replay))


async def show(services: Services, given: ByName) -> Lines:
    yield _describe(await services.replays.get(given.name))


async def list_replays(services: Services, _: Arguments) -> Lines:
    replays = sorted(
        (await services.replays.by_name()).values(), key=lambda replay: replay.started_ms
    )
    yield [_describe(replay) for replay in replays]


async def cancel(services: Services, given: ByName) -> Lines:
    yield _describe(await services.replays.cancel(given.name))


def _describe(replay: Replay) -> dict[str, Any]:
    return {
        "name": replay.name,
        "state": replay.state,
        "since": time_or_none(replay.since_ms),
        "until": time_or_none(replay.until_ms),
        "target": replay.target,
        "total": replay.total,
        "scanned": replay.scanned,
        "sent": replay.sent,
        "note": replay.reason or None,
    }
