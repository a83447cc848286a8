"""The steps that change one shard's deliveries, as `routines/4_settle.sql` takes them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from eventd.core.batch import SLOT_BITS, id_hash
from eventd.core.envelope import event_time_ms
from eventd.core.model import Delivery, Failure, Retry
from eventd.store.deliveries import Lease, Results
from eventd.store.postgres.commit import Commit, Document
from eventd.store.postgres.journal import LetterNews

_encode = msgspec.json.Encoder().encode


def as_array(items: Sequence[int]) -> str:
    """PostgreSQL reads this several times faster than a JSON array."""
    return f"{{{_encode(items)[1:-1].decode()}}}"


def document_for(
    commit: Commit, lease: Lease, results: Results, error_length: int | None
) -> Document:
    now_ms, delivered, dropped = results.now_ms, results.delivered, results.dropped
    document = _about(lease, "settle", now_ms)
    if results.archive is not None:
        document["archive"] = results.archive
        document["archived"] = [_archived(commit, delivery) for delivery in delivered]
    if delivered:
        document["delivered"] = _groups(
            delivered, [_delivered(d) for d in delivered if d.has_own_row]
        )
    if dropped:
        how = {"state": "dropped", "error": results.dropped_reason}
        document["dropped"] = _groups(
            dropped, [_ended(d, attempts=d.attempts, **how) for d in dropped]
        )
    retried = [retry.delivery for retry in results.retries]
    if retried:
        rows = [_retry_row(retry, now_ms, error_length) for retry in results.retries]
        document["retries"] = _groups(retried, rows)
    if results.keyed:
        document["keyed"] = _groups(results.keyed, [_keyed_row(d, now_ms) for d in results.keyed])
    if keys := _keys([*delivered, *dropped, *retried, *results.keyed]):
        document["keys"] = keys
    if results.health is not None:
        commit.change_shared_rows()
        document["health"] = {key: value or None for key, value in results.health._asdict().items()}
    return document


def dead_document(
    commit: Commit, lease: Lease, failures: Sequence[Failure], now_ms: int, error_length: int | None
) -> Document:
    ended = [failure.delivery for failure in failures]
    document = _about(lease, "add_dead", now_ms)
    document["ended"] = _groups(ended, [_ended(d) for d in ended if d.has_own_row])
    document["keys"] = _keys(ended)
    document["letters"] = [
        {
            "number": number,
            "pos": d.batch,
            "item": d.item,
            "id_hash": id_hash(d.id),
            "attempts": attempts,
            "code": code,
            "reason": reason[:error_length],
            "exhausted": exhausted,
            "forward_arn": d.route.dead_letter_arn or None,
        }
        for number, (d, attempts, code, reason, exhausted) in enumerate(
            failures, start=commit.take_numbers(len(failures))
        )
    ]
    if queues := {d.route.dead_letter_arn for d in ended} - {""}:
        document["notices"] = list(map(LetterNews, queues))
    return document


def _about(lease: Lease, action: str, now_ms: int) -> Document:
    return {"do": action, "target": lease.target, "shard": lease.shard, "now_ms": now_ms}


def _groups(deliveries: Iterable[Delivery], details: Iterable[Document]) -> list[Document]:
    fresh: defaultdict[int, set[int]] = defaultdict(set)
    for delivery in deliveries:
        if not delivery.has_own_row:
            fresh[delivery.batch].add(delivery.item)
    groups: defaultdict[int, Document] = defaultdict(dict)
    for seq, items in fresh.items():
        groups[seq]["fresh"] = as_array(sorted(items))
    for each in details:
        groups[each.pop("pos")].setdefault("each", []).append(each)
    return [group | {"pos": seq} for seq, group in groups.items()]


def _keys(deliveries: Iterable[Delivery]) -> list[str]:
    return list({delivery.order_key.hex() for delivery in deliveries if delivery.order_key})


def _ended(d: Delivery, **outcome: Any) -> Document:
    return {"pos": d.batch, "item": d.item, "is_row": d.has_own_row, **outcome}


def _delivered(d: Delivery) -> Document:
    """Only one that has failed before leaves a record."""
    return _ended(d, state="delivered", attempts=d.attempts + 1) if d.last_error else _ended(d)


def _row(d: Delivery, **columns: Any) -> Document:
    own_policy, born_ms = d.route.has_own_policy, d.age_start_ms
    return {"pos": d.batch, "item": d.item, "own_policy": own_policy, "born_ms": born_ms, **columns}


def _retry_row(retry: Retry, now_ms: int, error_length: int | None) -> Document:
    return _row(
        retry.delivery,
        attempts=retry.attempts,
        due_ms=retry.due_ms,
        hold_ms=retry.hold_ms,
        error=retry.error[:error_length],
        tried_ms=now_ms if retry.was_attempted else None,
    )


def _keyed_row(d: Delivery, now_ms: int) -> Document:
    place = {"due_ms": now_ms} if d.order_key is None else {"order_key": d.order_key.hex()}
    return _row(d, attempts=0, hold_ms=0, error="", **place)


def _archived(commit: Commit, d: Delivery) -> Document:
    commit.added_bytes += len(d.event)
    return {
        "time_ms": event_time_ms(d.event, d.accepted_ms),
        "seq": d.batch + (d.item >> SLOT_BITS),
        "at_ms": d.accepted_ms,
        "event": commit.attach(d.event),
    }
