"""Finding events, following them as they come, and one event's whole story."""

from eventd.api.console.visit import PAGE_ROWS, Context, Visit
from eventd.core.errors import NotFound
from eventd.core.units import format_time

_FILTERS = ("text", "pattern", "bus", "target", "state", "since", "until")
_OVERLAP_MS = 2_000  # An event is given its time a little before it can be read.
_FIRST = {"dead": 0, "dropped": 1, "retrying": 2, "pending": 3}
EXAMPLE = """{
  "source": "console",
  "detail-type": "Test Event",
  "detail": {"hello": "world"}
}"""


async def listing(visit: Visit) -> Context:
    filters = visit.pick(*_FILTERS)
    if visit.get("live"):
        return await _tail(visit, filters)
    page = await visit.call("search", limit=PAGE_ROWS, **filters, **visit.pick("cursor"))
    scanned = visit.number("scanned") + page["scanned"]
    return {"page": page, "filters": filters, "scanned": scanned, "is_live": False}


async def _tail(visit: Visit, filters: dict[str, str]) -> Context:
    """Each update searches only what is new. Unlike the API's tail, it need not see every event."""
    now_ms, memory = (await visit.call("clock/now"))["time_ms"], visit.memory
    since = memory.get("since")
    page = await visit.call(
        "search", limit=PAGE_ROWS, **filters | ({"since": since} if since else {})
    )
    is_behind = bool(since and page["next"] and len(page["items"]) < PAGE_ROWS)
    older = [found for found in memory.get("items", ()) if found["accepted"] < since]
    memory["items"] = page["items"] = (page["items"] + older)[:PAGE_ROWS]
    memory["since"] = format_time(max(0, now_ms - _OVERLAP_MS), milliseconds=True)
    return {"page": page, "filters": filters, "is_behind": is_behind, "is_live": True}


async def story(visit: Visit, event_id: str) -> Context:
    page = await visit.call(
        "trace", id=event_id, with_payload=True, limit=1, **visit.pick("cursor")
    )
    if not page["items"]:
        raise NotFound("that copy of the event is no longer in history")
    (trace,) = page["items"]
    deliveries = sorted(trace["deliveries"], key=lambda x: _FIRST.get(x["state"], len(_FIRST)))
    found = {"id": event_id, "trace": trace, "next_copy": page["next"]}
    found["deliveries"] = _part(visit, "from", deliveries)
    if visit.is_update:
        return found
    part = {"text": visit.get("rule") or None, "cursor": visit.get("rules") or None}
    explanation = await visit.call("explain", id=event_id, limit=PAGE_ROWS, **part)
    since = {each["rule"] for each in explanation["matched"]} - set(trace["rules"])
    return found | {"explanation": explanation, "matching_now": sorted(since)}


async def publishing(visit: Visit) -> Context:
    return {"example": EXAMPLE}


def _part(visit: Visit, key: str, everything: list[object]) -> Context:
    """A page of what the API gives whole."""
    start = visit.number(key)
    following = start + PAGE_ROWS if everything[start + PAGE_ROWS :] else None
    items = everything[start : start + PAGE_ROWS]
    return {"items": items, "next": following, "total": len(everything)}
