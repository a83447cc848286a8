"""Which parts of a configuration file are a whole cluster's, and which stay on their node."""

import hashlib
from dataclasses import replace

import msgspec

from eventd.config.load import Config
from eventd.config.targets import HttpTarget, Target
from eventd.core.resources import Connection, SharedFile, SharedTarget

KEPT_DIGESTS = 1_000
_SHARED_SETTINGS = (
    *("account", "region", "aws_strict"),
    *("dedup_window_ms", "history_ms", "history_bytes", "max_storage_bytes"),
)


def shared_part(config: Config) -> SharedFile:
    daemon = {name: getattr(config.daemon, name) for name in _SHARED_SETTINGS}
    daemon = {name: int(x) if name.endswith(("_ms", "_bytes")) else x for name, x in daemon.items()}
    targets = {name: shared_target(target) for name, target in config.targets.items()}
    globs = [target.arn for target in targets.values() if target.arn]  # Their order counts.
    has_aws = config.aws is not None
    resources: list[object] = [config.buses, config.queues, config.rules, config.schedules]
    resources += [
        msgspec.structs.replace(each, auth={}) if isinstance(each, Connection) else each
        for each in config.others
    ]
    digest = _digest(daemon, targets, globs, has_aws, *resources)
    return SharedFile(owner="file", digest=digest, daemon=daemon, targets=targets, has_aws=has_aws)


def shared_target(target: Target) -> SharedTarget:
    return SharedTarget(
        arn=target.arn,
        max_backlog=target.max_backlog if target.when_full == "refuse" else None,
        shards=1 if target.order_path == "" else target.shards,  # One key cannot be spread.
        order_path=target.order_path,
        is_function=target.is_function,
    )


def file_digest(config: Config, shared: SharedFile) -> str:
    """For telling nodes' files apart. It leaves out paths, and secrets but a URL in place."""
    urls = {
        name: target.url.value
        for name, target in config.targets.items()
        if isinstance(target, HttpTarget) and target.url.in_place
    }
    api, sources = config.api, {name: x.settings for name, x in config.sources.items()}
    # The rest of [api] describes the node's own listener.
    access = api.keys, api.tokens, api.allow_networks, api.deny_networks, api.endpoint_networks
    return _digest(shared.digest, config.targets, urls, config.aws, sources, access)


def is_replaced(own: SharedFile, current: SharedFile | None) -> bool:
    return (
        current is not None
        and own.digest != current.digest
        and own.digest in current.earlier_digests
    )


def succeeding(old: SharedFile | None, new: SharedFile) -> SharedFile:
    if old is None or old.digest == new.digest:
        return old or new
    earlier = (*old.earlier_digests, old.digest)[-KEPT_DIGESTS:]
    return msgspec.structs.replace(new, earlier_digests=earlier)


def resharded(old: SharedFile | None, new: SharedFile) -> list[str]:
    """Ordered targets whose waiting events would be on the wrong shards."""
    names = []
    for name, target in new.targets.items():
        before = (old.targets if old else {}).get(name, SharedTarget(order_path=target.order_path))
        if target.order_path is not None and max(before.shards, target.shards) > 1:
            if (before.shards, before.order_path) != (target.shards, target.order_path):
                names.append(name)
    return names


def in_force(config: Config, shared: SharedFile | None) -> Config:
    """A node's file with the cluster's settings, and its targets as each of their shards is."""
    divided = {}
    for name, target in config.targets.items():
        shards = shared.targets[name].shards if shared and name in shared.targets else 1
        if max(shards, target.shards) > 1:
            divided[name] = target.divided(shards)
    if shared is None and not divided:
        return config
    daemon = msgspec.structs.replace(config.daemon, **shared.daemon) if shared else config.daemon
    return replace(config, daemon=daemon, targets=config.targets | divided)


def _digest(*values: object) -> str:
    text = msgspec.json.encode(values, enc_hook=_if_number, order="deterministic")
    return hashlib.blake2s(text, digest_size=6).hexdigest()


def _if_number(value: object) -> int | None:
    return int(value) if isinstance(value, int) else None
