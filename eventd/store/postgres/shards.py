"""Which of a target's shards each delivery goes to."""

import random
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import count

from eventd.core.batch import SLOT_BITS
from eventd.core.jsonpath import JsonPath
from eventd.store.deliveries import Shard
from eventd.store.storage import Spread

_path = lru_cache(1024)(JsonPath)


class Sharder:
    def __init__(self) -> None:
        self._turns: defaultdict[str, count[int]] = defaultdict(
            lambda: count(random.randrange(256))
        )

    def split(
        self, work: Mapping[str, list[int]], bodies: Sequence[bytes], spreads: Mapping[str, Spread]
    ) -> dict[Shard, list[int]]:
        """Without an order, a batch goes whole to the shard whose turn it is."""
        split: defaultdict[Shard, list[int]] = defaultdict(list)
        for target, items in work.items():
            if (spread := spreads.get(target)) is None or spread.order_by is None:
                split[target, self.shard_of(target, b"", spread)] = items
                continue
            for item in items:
                split[target, self.shard_of(target, bodies[item >> SLOT_BITS], spread)].append(item)
        return split

    def shard_of(self, target: str, event: bytes, spread: Spread | None) -> int:
        if spread is None:
            return 0
        if spread.order_by is None:
            return next(self._turns[target]) % spread.shards
        key = _path(spread.order_by).select_text(event) or ""
        return zlib.crc32(key.encode(errors="replace")) % spread.shards
