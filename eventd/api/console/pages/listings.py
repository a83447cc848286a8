"""The pages that show what the daemon has, and how each thing is doing."""

import re
from contextlib import suppress

import orjson

from eventd.api.console.drawing import draw
from eventd.api.console.links import url
from eventd.api.console.visit import PAGE_ROWS, Context, Visit
from eventd.core.errors import NotFound

_FEW_ROWS = 20


async def overview(visit: Visit) -> Context:
    return {"now": await visit.call("overview", max_age=visit.max_age)}


async def flow(visit: Visit) -> Context:
    found = await visit.call("flow", max_age=visit.max_age, **visit.pick("text", "problems"))
    kinds = [node["kind"] for node in found["nodes"]]
    hidden = {kind: size - kinds.count(kind) for kind, size in found["sizes"].items()}
    return {"drawing": draw(found), "hidden": {kind: n for kind, n in hidden.items() if n}}


async def rule(visit: Visit, bus: str, name: str) -> Context:
    found = await visit.call("rule/show", bus=bus, name=name)
    for entry in found["targets"]:
        entry["inputs"] = {key: x for key, x in entry.items() if key != "name"}
        texts = {
            k: x if isinstance(x, str) else orjson.dumps(x) for k, x in entry["inputs"].items()
        }
        entry["sandbox"] = url("sandbox", pattern=found["pattern"], bus=bus, **texts)
    return {"rule": found}


async def targets(visit: Visit) -> Context:
    text = visit.get("text")
    glob = text if "*" in text else "*" + re.sub(r"[\[?]", r"[\g<0>]", text) + "*"
    page = await visit.call(
        "target/list",
        target=glob if text else None,
        order=visit.get("order") or "trouble",
        limit=PAGE_ROWS,
        max_age=visit.max_age,
        **visit.pick("problems", "cursor"),
    )
    return {"page": page}


async def target(visit: Visit, name: str) -> Context:
    found = await visit.call("target/show", name=name)
    if visit.is_update:
        return {"target": found}
    filters = visit.pick("state", "cursor")
    page = await visit.call("deliveries", name=name, limit=_FEW_ROWS, **filters)
    endpoint = None
    with suppress(NotFound):
        endpoint = await visit.call("endpoint/show", name=name)
    return {"target": found, "page": page, "endpoint": endpoint}


async def endpoints(visit: Visit) -> Context:
    filters = visit.pick("prefix", "state", "cursor")
    return {"page": await visit.call("endpoint/list", limit=PAGE_ROWS, **filters)}


async def sources(visit: Visit) -> Context:
    filters = visit.pick("text", "cursor")
    page = await visit.call("source/list", limit=PAGE_ROWS, max_age=visit.max_age, **filters)
    for source in page["items"]:
        pattern = orjson.dumps({"source": [source["name"]]}).decode()
        source["events"] = url("events", pattern=pattern)
    return {"page": page}


async def schedules(visit: Visit) -> Context:
    filters = visit.pick("prefix", "group", "due_before", "cursor")
    return {"page": await visit.call("schedule/list", limit=PAGE_ROWS, **filters)}


async def schedule(visit: Visit, group: str, name: str) -> Context:
    found = await visit.call("schedule/show", group=group, name=name)
    event = orjson.loads(bytes(found["event"]))
    alike = {key: [event[key]] for key in ("source", "detail-type")}
    alike |= {"resources": event["resources"][:1]} if event.get("resources") else {}
    times = []
    if found["state"] == "enabled" and found["expression"].startswith("cron("):
        timing = {key: found[key] for key in ("expression", "timezone")}
        times = (await visit.call("schedule/preview", count=5, **timing))["times"]
    events = url("events", pattern=orjson.dumps(alike).decode())
    return {"schedule": found, "times": times, "events": events}


async def queues(visit: Visit) -> Context:
    page = await visit.call("queue/list", limit=PAGE_ROWS, **visit.pick("cursor"))
    cursor = visit.get("pipes") or None
    pipes = await visit.call("pipe/list", limit=PAGE_ROWS, max_age=visit.max_age, cursor=cursor)
    return {"page": page, "pipes": pipes}


async def queue(visit: Visit, name: str) -> Context:
    found = {
        "queue": await visit.call("queue/show", name=name),
        "moves": (await visit.call("queue/redrives", name=name))["items"],
    }
    if visit.is_update:
        return found
    page = await visit.call("queue/peek", name=name, limit=_FEW_ROWS, **visit.pick("cursor"))
    return found | {"page": page}
