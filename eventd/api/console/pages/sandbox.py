"""The pages that answer as one types. A mistake is shown beside the form, which stays."""

import orjson

from eventd.api.console.visit import Context, Visit
from eventd.core.errors import ControlError

_TEXTS = ("pattern", "input", "input_path", "input_template", "event", "bus")


async def trial(visit: Visit) -> Context:
    arguments: dict[str, object] = {**visit.pick(*_TEXTS)}
    try:
        if paths := visit.get("input_paths"):
            arguments["input_paths"] = orjson.loads(paths)
        return {"tried": await visit.call("sandbox", **arguments), "mistake": None}
    except orjson.JSONDecodeError:
        mistake = 'input_paths: write a JSON object, such as {"order": "$.detail.order"}'
    except ControlError as error:
        mistake = str(error)
    return {"tried": None, "mistake": mistake}


async def preview(visit: Visit) -> Context:
    if not visit.get("expression"):
        return {"preview": None, "mistake": None}
    try:
        found = await visit.call("schedule/preview", **visit.pick("expression", "timezone"))
    except ControlError as error:
        return {"preview": None, "mistake": str(error)}
    return {"preview": found, "mistake": None}
