"""The step that stores a publication."""

import hashlib
import secrets
from collections.abc import Callable

import msgspec

from eventd.store import batches, events, schedule_rows, screening
from eventd.store.catalog import CatalogChanged
from eventd.store.cluster import ReplayChanged
from eventd.store.deliveries import Results, Shard
from eventd.store.events import Admission, Publication, Published, ScheduleChanged
from eventd.store.postgres import bodies, schedules, settle
from eventd.store.postgres.commit import Commit, Document, NotInThisCommit, Outcome, Step
from eventd.store.postgres.journal import BatchNews, News, RowNews, ScheduleNews
from eventd.store.postgres.shards import Sharder
from eventd.store.storage import RESERVED_BYTES, Limits, is_new


def key_digest(key: str) -> str:
    return hashlib.blake2b(key.encode(), digest_size=16).hexdigest()


async def build(
    commit: Commit,
    publication: Publication,
    limits: Limits,
    admit: Callable[[Commit], None],
    sharder: Sharder,
) -> Step[Published]:
    version, admission = publication.catalog_version, publication.admission
    if version in commit.findings.newer_versions:
        raise CatalogChanged(commit.findings.newer_versions[version])
    shared = {"catalog_version": version, "dedup_window_ms": limits.dedup_window_ms}
    if any(commit.header.get(key, value) != value for key, value in shared.items()):
        raise NotInThisCommit
    admit(commit)
    if limits.max_backlogs and admission is Admission.SENDER:
        await _read_backlogs(commit, publication, limits)

    commit.header |= shared
    news: list[News] = []
    totals = {"added": int(is_new(admission))}
    document: Document = {"do": "publish", "totals": totals}
    published = Published({}, [])
    if admission is Admission.SENDER:
        published = _screen(commit, publication, limits, document)
        totals["accepted"] = len(publication.events) - len(published.replies)
    match publication.progress:
        case events.SchedulesFired(fired):
            totals["fired"] = len(publication.events)
            if fired:
                commit.change_shared_rows()
                document["fired"] = schedules.firings(fired)
                totals["skipped"] = sum([each.skipped for each in fired])
                news.append(ScheduleNews(schedule_rows.due_after(fired)))
        case events.Forwarded(lease, deliveries):
            results = Results(now_ms=publication.batch.at_ms, delivered=list(deliveries))
            document["forwarded"] = settle.document_for(commit, lease, results, None)
        case events.ReplayAdvanced(replay, _, previous):
            commit.change_shared_rows()
            document["replayed"] = {"replay": replay}
            if previous is not None:
                document["replayed"]["scanned"] = previous.scanned

    routed, batch, totals["unmatched"] = screening.routed(publication, published)
    if routed:
        body, size_bytes = bodies.body_of(batch)
        totals["batch_bytes"] = totals["history_bytes"] = size_bytes
        commit.added_bytes += size_bytes
        offset = commit.take_numbers(len(routed))
        news.append(BatchNews(offset))
        document["batch"] = {
            "offset": offset,
            "count": len(routed),
            "at_ms": batch.at_ms,
            "bytes": size_bytes,
            "id_hashes": commit.attach(batches.id_hashes(routed)),
            "body": commit.attach(body),
        }
        fresh, own_policy = [sharder.split(x, batch.bodies, limits.spreads) for x in batch.work()]
        commit.batches[len(commit.steps)] = batch, fresh
        _add_work(commit, document, "fresh", fresh)
        _add_work(commit, document, "own_policy", own_policy)
        if own_policy:
            news.append(RowNews(list(own_policy), were_redriven=False))
    if news:
        document["notices"] = news

    def answer(outcome: Outcome) -> Published:
        if outcome.is_refused:
            raise ScheduleChanged if "fired" in document else ReplayChanged
        return published

    return Step(document, answer)


async def _read_backlogs(commit: Commit, publication: Publication, limits: Limits) -> None:
    limited = {route.target for route in publication.batch.routes} & limits.max_backlogs.keys()
    if names := limited - commit.backlogs.keys():
        sql = "SELECT target, sum(backlog)::bigint FROM tallies(texts($1)) GROUP BY 1"
        rows = await commit.read(sql, msgspec.json.encode(names), is_shared=False)
        commit.backlogs |= dict.fromkeys(names, 0) | dict(map(tuple, rows))
    # A repeat is no refusal, but the commit would not try the key of an event that it leaves out.
    if limited and (keys := {key_digest(e.dedup_key) for e in publication.events if e.dedup_key}):
        rows = await commit.read(
            "SELECT digest, event_id FROM unnest(texts($1)) AS digest, LATERAL (SELECT event_id "
            "FROM dedup WHERE key = digest::uuid AND at_ms + 0 > $2 LIMIT 1) AS found",
            *(msgspec.json.encode(keys), publication.batch.at_ms - limits.dedup_window_ms),
            is_shared=False,
        )
        commit.findings.first_ids |= dict(map(tuple, rows))


def _screen(
    commit: Commit, publication: Publication, limits: Limits, document: Document
) -> Published:
    """A key is taken to be new until the database has said otherwise."""
    now_ms = publication.batch.at_ms
    digests: dict[str, str] = {}

    def first_id(key: str) -> str | None:
        digest = digests[key] = key_digest(key)
        if digest in commit.keys:
            return commit.keys[digest][0]
        return commit.findings.first_ids.get(digest)

    backlog = commit.backlogs.__getitem__
    published, keys = screening.screen(publication, first_id, backlog, limits.max_backlogs)
    for key, event in keys.items():  # One that must last longer is stored as if it came later.
        commit.keys[digests[key]] = event.id, now_ms + event.key_kept_ms, now_ms
    if published.delayed:
        later = [publication.events[offset] for offset in published.delayed]
        new = schedule_rows.delayed(later, secrets.randbits(80))
        document["delayed"] = {"new": schedules.new_rows(commit, new)}
    return published


def _add_work(commit: Commit, document: Document, kind: str, work: dict[Shard, list[int]]) -> None:
    if work:
        document[kind] = [(*shard, settle.as_array(items)) for shard, items in work.items()]
    for (target, _), items in work.items():
        commit.added_bytes += RESERVED_BYTES * len(items)
        if target in commit.backlogs:
            commit.backlogs[target] += len(items)
