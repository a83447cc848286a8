"""Slowing a message that goes round and round, so that the daemon still comes to rest.

The id of each message or event that a pipe makes ends with a mark and the count of pipes it has
been through. So the count needs no storage, and passes through rules and between nodes.
"""

import re

HOPS_BETWEEN_RESTS = 16
LONGEST_REST_MS = 900_000

_MARK = "e7d91b"
_COUNTED = re.compile(rf'(?:\{{"version":"0","id":")?[0-9a-f-]{{28}}{_MARK}([0-9a-f]{{2}})')


def hops_of(message_id: str, body: str) -> int:
    """A rule's delivery to a queue has the event, and so its id, as the body."""
    found = _COUNTED.match(message_id) or _COUNTED.match(body)
    return int(found[1], 16) if found else 0


def next_hop(random_id: str, hops: int) -> tuple[str, int]:
    """The id for what a pipe makes of a message with so many hops, and how long to delay it."""
    hops = hops + 1 if hops < 0xFF else 0x100 - HOPS_BETWEEN_RESTS
    rounds, rest = divmod(hops, HOPS_BETWEEN_RESTS)
    rest_ms = 0 if rest else min(500 << rounds, LONGEST_REST_MS)
    return f"{random_id[:28]}{_MARK}{hops:02x}", rest_ms
