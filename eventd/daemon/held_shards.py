"""Starting with a file that spreads an ordered target whose backlog is all on one shard.

A migration leaves such a backlog. Spreading it would let events overtake each other, and refusing
to start would leave no way to drain it, so the target stays on one shard for now.
"""

from dataclasses import replace

import msgspec
import structlog

from eventd.config import shared_file
from eventd.config.load import Config
from eventd.core.resources import SharedFile
from eventd.store.interface import Store

log = structlog.get_logger()


async def with_shards_held(config: Config, current: SharedFile | None, store: Store) -> Config:
    spread = {name for name, x in current.targets.items() if x.shards > 1} if current else set()
    names = [
        name
        for name, target in config.targets.items()
        if target.order_path and target.shards > 1 and name not in spread
    ]
    if not names or shared_file.is_replaced(shared_file.shared_part(config), current):
        return config
    held = {}
    for name, status in (await store.targets(names)).items():
        if status.counts.backlog:
            held[name] = msgspec.structs.replace(config.targets[name], shards=1)
            warning = (
                f"targets.{name} stays on one shard, to keep its backlog in order; "
                "once that has drained, run eventd reload"
            )
            log.warning("configuration", warning=warning)
    return replace(config, targets=config.targets | held)
