"""Event patterns as the API takes them, and TestEventPattern."""

import orjson

from eventd.api.aws import quotas, strict
from eventd.api.aws.call import Call, Members
from eventd.api.aws.errors import ApiError, bad_parameter
from eventd.core.envelope import MAX_EVENT_BYTES
from eventd.core.patterns import (
    Pattern,
    PatternError,
    SteppedRuleSet,
    parse_pattern,
    pattern_warnings,
)
from eventd.runtime.turns import Slices, finish

_ENVELOPE = ("id", "account", "source", "time", "region", "detail-type")


def read_pattern(call: Call, text: str, **owner: str) -> Pattern:
    """`owner` names, for the log, what it is to be saved with."""
    quotas.PATTERN_CHARS.check(call, len(text))
    try:
        pattern = parse_pattern(text)
        strict.check_wildcards(call, pattern)
    except PatternError as error:
        message = f"Event pattern is not valid. Reason: {error}"
        raise ApiError("InvalidEventPatternException", message) from None
    for warning in pattern_warnings(text) if owner else ():
        call.warn("a pattern repeats a key", **owner, why=warning)
    return pattern


async def try_pattern(call: Call, given: Members) -> Members:
    # The matcher that routes events, so the answer is what a rule would do.
    rules, pause = SteppedRuleSet(), Slices().pause
    await finish(rules.add_in_steps("tried", read_pattern(call, given["EventPattern"])), pause)
    if len(given["Event"]) > MAX_EVENT_BYTES:
        raise bad_parameter("Event", f"it is over the limit of {MAX_EVENT_BYTES:,} characters")
    try:
        event = orjson.loads(given["Event"])
    except orjson.JSONDecodeError as error:
        raise bad_parameter("Event", f"it is not JSON: {error}") from None
    if not isinstance(event, dict):
        raise bad_parameter("Event", "it must be a JSON object")
    if missing := [key for key in _ENVELOPE if key not in event]:
        raise bad_parameter("Event", f"it has no {', '.join(missing)}")
    return {"Result": bool(await finish(rules.match_in_steps(event), pause))}
