"""Dead letters: their groups, the letters of one, and acting on a selection in steps."""

import time
from typing import Any

from eventd.api.console.visit import PAGE_ROWS, Context, Visit
from eventd.core.errors import ControlError

STEP_S = 0.5
STEP_LETTERS = 256
_FILTERS = ("target", "pattern", "since", "until")
_EXACT_FILTERS = ("group", "id")
_OPERATIONS = {"redrive": "dlq/redrive", "purge": "dlq/purge"}


async def groups(visit: Visit) -> Context:
    filters = visit.pick("target", "cursor")
    return {"page": await visit.call("dlq/groups", max_age=visit.max_age, **filters)}


async def listing(visit: Visit) -> Context:
    filters = _filters(visit)
    page = await visit.call(
        "dlq/list", limit=PAGE_ROWS, with_payload=True, **filters, **visit.pick("cursor")
    )
    return {"page": page, "filters": filters}


async def confirmation(visit: Visit) -> Context:
    """Counts the selection, in as many requests as it takes."""
    operation, selection = _operation(visit), _selection(visit)
    if visit.get("ticked") and "numbers" not in selection:
        raise ControlError("no letter was ticked; go back, and tick those that you mean")
    is_whole = selection.keys() <= {"target"}
    selection.setdefault("until", (await visit.call("clock/now"))["time"])  # Later ones are spared.
    if is_whole:
        await visit.call(operation, **selection, dry_run=True, limit=1)  # For its refusals.
        count, cursor = await _known_count(visit), None
    else:
        count, cursor = await _step(visit, operation, selection | {"dry_run": True}, None)
        count += visit.number("done")
    return {"act": visit.get("act"), "selection": selection, "done": count, "cursor": cursor}


async def progress(visit: Visit) -> Context:
    """One step of a redrive or a purge. It never takes more than the count that was confirmed."""
    operation, selection = _operation(visit), _selection(visit)
    total, done, rate = visit.number("total"), visit.number("done"), rate_in(visit)
    paced = selection if rate is None else selection | {"rate": rate}
    count, cursor = await _step(visit, operation, paced, total - done)
    done += count
    return {
        "act": visit.get("act"),
        "selection": selection,
        "rate": rate,
        "total": total,
        "done": done,
        "cursor": cursor if done < total else None,
    }


def rate_in(visit: Visit) -> float | None:
    try:
        return float(visit.get("rate")) if visit.get("rate") else None
    except ValueError:
        raise ControlError("rate: it must be a number") from None


async def _step(
    visit: Visit, operation: str, arguments: dict[str, Any], most: int | None
) -> tuple[int, str | None]:
    count, cursor, ends_s = 0, visit.get("cursor") or None, time.monotonic() + STEP_S
    size = max(1, min(STEP_LETTERS, arguments.get("rate", STEP_LETTERS * 2) * STEP_S))
    while most is None or count < most:
        limit = int(size if most is None else min(size, most - count))
        answer = await visit.call(operation, **arguments, cursor=cursor, limit=limit)
        count, cursor = count + answer["count"], answer["next"]
        if cursor is None or time.monotonic() > ends_s:
            break
    return count, cursor


async def _known_count(visit: Visit) -> int:
    if not (target := visit.get("target")):
        return int((await visit.call("overview"))["dead"])
    return sum([x["count"] for x in (await visit.call("dlq/groups", target=target))["items"]])


def _operation(visit: Visit) -> str:
    if (operation := _OPERATIONS.get(visit.get("act"))) is None:
        raise ControlError("act: it must be redrive or purge")
    return operation


def _filters(visit: Visit) -> dict[str, str]:
    """A group or an id is taken as it is, even if blank: dropping it would widen a purge."""
    exact = {key: visit.given[key] for key in _EXACT_FILTERS if key in visit.given}
    return visit.pick(*_FILTERS) | exact


def _selection(visit: Visit) -> dict[str, Any]:
    try:
        numbers = list(map(int, visit.given.getall("numbers", ())))
    except ValueError:
        raise ControlError("numbers: each must be a letter's number") from None
    return {**_filters(visit), **({"numbers": numbers} if numbers else {})}
