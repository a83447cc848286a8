"""How callers of Lambda's Invoke name a function: over the API, and in a schedule's `Input`."""

import re

import orjson
from msgspec.structs import replace

from eventd.core.arn import split_arn
from eventd.core.model import Route
from eventd.core.units import shorten

INVOKE_ARN = "arn:aws:scheduler:::aws-sdk:lambda:invoke"

_FUNCTION = re.compile(
    r"(?:(?:(?:arn:aws[a-z-]*:lambda:(?P<region>[a-z0-9-]{1,32}):)?(?P<account>[0-9]{12}):)?"
    r"function:)?(?P<name>[\w.-]{1,256})(?::(?P<qualifier>[^:]+))?"
)
_QUALIFIER = re.compile(r"[A-Za-z0-9$_.-]{1,128}")
_MEMBERS = {"functionname", "qualifier", "invocationtype", "payload", "logtype", "clientcontext"}


def function_arn(text: str, qualifier: str | None, region: str, account: str) -> str:
    """The whole ARN, from a name or a part of one. Raises ValueError."""
    found = _FUNCTION.fullmatch(text)
    if found is None:
        raise ValueError(f"{shorten(text)!r} is not a function's name or ARN.")
    if qualifier and found["qualifier"] not in (None, qualifier):
        raise ValueError("The qualifier in the function's name is not the Qualifier.")
    qualifier = qualifier or found["qualifier"]
    if qualifier and not _QUALIFIER.fullmatch(qualifier):
        raise ValueError(f"{shorten(qualifier)!r} is not a version or an alias.")
    place = f"{found['region'] or region}:{found['account'] or account}"
    return f"arn:aws:lambda:{place}:function:{found['name']}{f':{qualifier}' if qualifier else ''}"


def straight_to_function(route: Route) -> Route | None:
    """A schedule's `lambda:invoke`, as if the function were its target. None if it runs none."""
    if route.arn != INVOKE_ARN or not route.from_scheduler:
        return None
    try:
        given = orjson.loads(route.input or "{}")
        if not isinstance(given, dict):
            return None
        call = {key.lower(): value for key, value in given.items() if value is not None}
        if call.keys() - _MEMBERS or not all(isinstance(x, str) for x in call.values()):
            return None
        if call.get("invocationtype", "Event") not in ("Event", "RequestResponse"):
            return None
        own = split_arn(route.rule_arn)
        name, qualifier = call.get("functionname", ""), call.get("qualifier")
        arn = function_arn(name, qualifier, own.region, own.account)
    except ValueError:
        return None
    return replace(route, target=arn, arn=arn, input=call.get("payload") or "{}")
