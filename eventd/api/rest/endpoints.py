"""Operations on endpoints."""

from collections.abc import AsyncGenerator
from typing import Annotated, Any, cast

from msgspec import Meta, Raw

from eventd.api.rest.call import Arguments, Call, Duration, Name, duration_ms, pattern_text
from eventd.api.rest.paging import Paged, page_of, place_of
from eventd.client import answers
from eventd.config.endpoints import DEFAULTS, DeliveryKeys, shown_url, unlike_defaults
from eventd.core.errors import ControlError
from eventd.core.model import DEFAULT_BUS
from eventd.core.resources import Endpoint
from eventd.core.units import format_time, time_or_none
from eventd.service.endpoints import Wanted

MAX_OVERLAP_MS = 30 * 86_400_000
STEP_ENDPOINTS = 250

Url = Annotated[str, Meta(max_length=2048, description="It starts with https:// or http://.")]
Secret = Annotated[str, Meta(min_length=1, max_length=128, description="By default one is made.")]


class ByName(Arguments, frozen=True):
    name: Name


class Definition(DeliveryKeys, frozen=True, kw_only=True):
    name: Name
    url: Url
    pattern: dict[str, Any] | str
    bus: Name = DEFAULT_BUS
    secret: Secret | None = None


class Rotation(ByName, frozen=True):
    overlap: Duration = "24h"
    secret: Secret | None = None


class Listing(Paged, frozen=True, kw_only=True):
    prefix: Annotated[str, Meta(max_length=256)] = ""
    state: answers.TargetState | None = None


async def put(call: Call, given: Definition) -> answers.SavedEndpoint:
    """Make an endpoint, or replace its definition. Only a new one's answer has its secret."""
    pattern = pattern_text(given.pattern) or ""
    wanted = Wanted(given.name, given.url, pattern, given.bus, given.secret, unlike_defaults(given))
    endpoint, is_new = await call.services.endpoints.put(wanted)
    (described,) = await _describe(call, [endpoint])
    saved = cast(answers.SavedEndpoint, described)
    saved["warnings"] = call.services.endpoints.warnings(endpoint)
    if is_new:
        saved["secret"] = endpoint.secret
    return saved


async def show(call: Call, given: ByName) -> answers.Endpoint:
    """Show an endpoint and how it is doing, without its secrets."""
    (described,) = await _describe(call, [call.services.endpoints.get(given.name)])
    return described


async def list_endpoints(call: Call, given: Listing) -> answers.Page[answers.Endpoint]:
    """List endpoints by name, without their secrets."""
    table, after = call.services.catalog.endpoints, place_of(given.cursor, str) or ""
    names = sorted([name for name in table if name > after and name.startswith(given.prefix)])
    step = STEP_ENDPOINTS if given.state else min(given.limit, STEP_ENDPOINTS)

    async def walk() -> AsyncGenerator[tuple[object, answers.Endpoint | None]]:
        for start in range(0, len(names), step):
            found = [table.get(name) for name in names[start : start + step]]
            for each in await _describe(call, [x for x in found if x and x.enabled]):
                if given.state in (None, each["state"]):
                    yield None if each["name"] == names[-1] else each["name"], each
            if start + step < len(names):
                yield names[start + step - 1], None

    return await page_of(walk(), given.limit, in_steps=True)


async def rotate(call: Call, given: Rotation) -> answers.Rotated:
    """Sign with a new secret. Until the overlap ends, the earlier ones sign too."""
    if (overlap_ms := duration_ms("overlap", given.overlap)) > MAX_OVERLAP_MS:
        raise ControlError("overlap: must be at most 30d")
    endpoint = await call.services.endpoints.rotate(given.name, given.secret, overlap_ms)
    return {"secret": endpoint.secret, "overlap_until": _overlap_until(call, endpoint)}


async def delete(call: Call, given: ByName) -> answers.DeletedEndpoint:
    """Delete an endpoint, and drop its waiting events and dead letters."""
    counts = await call.services.endpoints.delete(given.name)
    return {"name": given.name, "backlog": counts.backlog, "dead": counts.dead}


async def _describe(call: Call, endpoints: list[Endpoint]) -> list[answers.Endpoint]:
    facts = await call.services.status.of_targets([endpoint.name for endpoint in endpoints])
    return [cast(answers.Endpoint, _defined(call, each) | facts[each.name]) for each in endpoints]


def _defined(call: Call, endpoint: Endpoint) -> dict[str, Any]:
    settings = DEFAULTS | endpoint.settings
    return {
        "name": endpoint.name,
        "url": shown_url(endpoint.url),
        "pattern": Raw(endpoint.pattern or ""),
        "bus": endpoint.bus,
        "created": format_time(endpoint.created_ms),
        "overlap_until": _overlap_until(call, endpoint),
        "header_names": list(settings.pop("headers")),
        "settings": settings,
    }


def _overlap_until(call: Call, endpoint: Endpoint) -> str | None:
    ends_ms = [ms for _, ms in endpoint.old_secrets if ms > call.now_ms()]
    return time_or_none(max(ends_ms, default=None))
