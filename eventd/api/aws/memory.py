"""What AWS remembers of a call for a few minutes. It is one node's, and lost at a restart."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

MAX_ENTRIES = 50_000


class Memory:
    """When it is full, the oldest is forgotten first."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[int, Any]] = OrderedDict()

    def recall(self, key: Hashable, now_ms: int) -> Any:
        until_ms, value = self._entries.get(key, (now_ms, None))
        return value if now_ms < until_ms else None

    def keep(self, key: Hashable, value: object, now_ms: int, kept_ms: int) -> None:
        self._entries[key] = (now_ms + kept_ms, value)
        self._entries.move_to_end(key)
        while len(self._entries) > MAX_ENTRIES or next(iter(self._entries.values()))[0] <= now_ms:
            self._entries.popitem(last=False)
