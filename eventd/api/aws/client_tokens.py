"""Scheduler's ClientToken: a change that is asked for again gets its first answer.

SDKs add a token unasked, and send it again when they retry a call whose answer was lost.
"""

import hashlib
from collections import OrderedDict

import orjson

from eventd.api.aws.call import Call, Members, R, amend
from eventd.core.resources import Resource

MAX_TOKENS = 50_000
KEPT_S = 3600


def fingerprint(call: Call, given: Members) -> str | None:
    """The same token with anything else changed is a new request. None if there is no token."""
    if "ClientToken" not in given:
        return None
    text = orjson.dumps([call.key_id, call.region, given], option=orjson.OPT_SORT_KEYS)
    return hashlib.blake2s(text, digest_size=12).hexdigest()


def marked(call: Call, resource: R, given: Members) -> R:
    """A new resource keeps the request that made it, since a restart is what loses most answers."""
    return amend(resource, Request=fingerprint(call, given))


def was_made_by(call: Call, resource: Resource, given: Members) -> bool:
    return "Request" in resource.aws and resource.aws["Request"] == fingerprint(call, given)


class Answers:
    """Those of the latest changes that succeeded. The oldest is forgotten first."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, tuple[float, Members]] = OrderedDict()

    def recall(self, request: str, now_s: float) -> Members | None:
        while self._kept and next(iter(self._kept.values()))[0] <= now_s - KEPT_S:
            self._kept.popitem(last=False)
        return self._kept[request][1] if request in self._kept else None

    def keep(self, request: str, answer: Members, now_s: float) -> None:
        self._kept[request] = now_s, answer
        if len(self._kept) > MAX_TOKENS:
            self._kept.popitem(last=False)
