"""Which of a publication's events are routed now: not duplicates, refusals or delayed ones."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from eventd.core.batch import Batch
from eventd.core.errors import StorageFull
from eventd.core.model import Accepted, Event, Origin, Refused
from eventd.store.events import Publication, Published

_COUNTED = (Origin.PUBLISHED, Origin.DELAYED)  # As unmatched, if they meet no rule.


def screen(
    publication: Publication,
    first_id: Callable[[str], str | None],
    backlog: Callable[[str], int],
    limits: Mapping[str, int],
) -> tuple[Published, dict[str, Event]]:
    """For senders' events. Also returns the new dedup keys, each with its first event.

    Raises StorageFull if it would have to refuse part of a whole.
    """
    is_whole = publication.is_whole
    first_id = cache(first_id) if is_whole else first_id
    now_ms, published = publication.batch.at_ms, Published({}, [])
    limited = _limited_targets(publication, limits) if limits else {}
    added: Counter[str] | None = Counter() if limited else None
    keys: dict[str, Event] = {}
    for offset, event in enumerate(publication.events):
        key = event.dedup_key
        if key is None and event.deliver_at_ms is None and offset not in limited:
            continue
        if key is not None:
            earlier_id = keys[key].id if key in keys and not is_whole else first_id(key)
            if earlier_id is not None:
                published.replies[offset] = Accepted(earlier_id, duplicate=True)
                continue
        if event.deliver_at_ms is not None and event.deliver_at_ms > now_ms:
            published.delayed.append(offset)
        elif added is not None and offset in limited:
            if refusal := _past_backlog(limited[offset], backlog, added, limits):
                if is_whole:
                    raise StorageFull(f"with some of these events, {refusal.message}")
                published.replies[offset] = refusal
                continue
            added.update(limited[offset])
        if key is not None:
            keys.setdefault(key, event)
    return published, keys


def routed(publication: Publication, published: Published) -> tuple[Sequence[Event], Batch, int]:
    """The events that are left, their batch, and how many of them count as unmatched."""
    events, batch, unmatched = publication.events, publication.batch, publication.unmatched
    if left_out := published.left_out():
        unmatched = [offset for offset in unmatched if offset not in left_out]
    count = sum([batch.origins[offset] in _COUNTED for offset in unmatched]) if unmatched else 0
    if left_out:
        kept = [offset for offset in range(len(events)) if offset not in left_out]
        events, batch = [events[offset] for offset in kept], batch.only(kept)
    return events, batch, count


def _limited_targets(publication: Publication, limits: Mapping[str, int]) -> dict[int, list[str]]:
    """By offset."""
    limited: defaultdict[int, list[str]] = defaultdict(list)
    for route, offsets in zip(publication.batch.routes, publication.batch.offsets, strict=True):
        if route.target in limits:
            for offset in offsets:
                limited[offset].append(route.target)
    return limited


def _past_backlog(
    targets: list[str],
    backlog: Callable[[str], int],
    added: Counter[str],
    limits: Mapping[str, int],
) -> Refused | None:
    for target in targets:
        waiting = backlog(target) + added[target]
        if waiting >= limits[target]:
            message = f"target {target} has {waiting:,} events waiting, which is its max_backlog"
            return Refused("StorageFull", message)
    return None
