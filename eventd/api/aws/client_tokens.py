"""Scheduler's ClientToken: a change that is asked for again gets its first answer.

SDKs add a token unasked, and send it again when they retry a call whose answer was lost.
"""

import hashlib

import orjson

from eventd.api.aws.call import Call, Members, R, amend
from eventd.core.resources import Resource

KEPT_MS = 3_600_000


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
