"""Operations on replays."""

import re
import secrets
from typing import Any

from eventd.api.rest.call import Arguments, Call, Moment, Name, Pattern, Rate, pattern_text
from eventd.api.rest.paging import Paged, page_in_order
from eventd.client import answers
from eventd.core.errors import ControlError
from eventd.core.resources import Replay
from eventd.core.units import format_time, time_or_none


class NewReplay(Arguments, frozen=True, kw_only=True):
    since: Moment
    until: Moment | None = None
    name: str | None = None
    pattern: Pattern | dict[str, Any] | None = None
    bus: Name | None = None
    target: Name | None = None
    rate: Rate | None = None


class ByName(Arguments, frozen=True):
    name: Name


async def start(call: Call, given: NewReplay) -> answers.Replay:
    """Start sending history through today's rules again."""
    now = format_time(call.services.clock.now_ms())
    name = given.name or f"{re.sub('[-:Z]', '', now)}-{secrets.token_hex(2)}"
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,64}", name):
        raise ControlError("a replay's name is 1 to 64 letters, digits, '.', '-' or '_'")
    since_ms, until_ms = call.range_ms(given.since, given.until or "now")
    replay = Replay(
        name=name,
        since_ms=since_ms,
        until_ms=until_ms,
        pattern=pattern_text(given.pattern),
        bus=given.bus,
        target=await call.known_target(given.target),
        rate=given.rate,
    )
    return _describe(await call.services.replays.start(replay))


async def show(call: Call, given: ByName) -> answers.Replay:
    """Show how far a replay has got."""
    return _describe(await call.services.replays.get(given.name))


async def list_replays(call: Call, given: Paged) -> answers.Page[answers.Replay]:
    """List running and past replays, oldest first."""
    replays = await call.services.replays.by_name()
    found = map(_describe, replays.values())
    return await page_in_order(found, lambda x: (replays[x["name"]].started_ms, x["name"]), given)


async def cancel(call: Call, given: ByName) -> answers.Replay:
    """Stop a replay. What it has sent is still delivered."""
    return _describe(await call.services.replays.cancel(given.name))


def _describe(replay: Replay) -> answers.Replay:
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
