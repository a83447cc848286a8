"""What is known of targets, and the changes to them that need no lease."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from eventd.runtime.turns import Slices
from eventd.store import deliveries
from eventd.store.deliveries import TargetChange, TargetCounts, TargetRecord, TargetStatus
from eventd.store.postgres.commit import Commit, Document, Step, result_of
from eventd.store.postgres.database import Database
from eventd.store.postgres.writer import Writer

CHUNK_ROWS = 1_000
_BEFORE_ALL_ROWS = (False, -(2**62), 0, 0)


class _Described(Struct):
    tallies: list[tuple[str, int, TargetCounts, int | None]] = []  # The last is the oldest age.
    targets: dict[str, dict[str, Any]] = {}
    shards: list[tuple[str, dict[str, Any], bool]] = []  # The last is whether it was leased.
    queues: set[str] = set()


class Lookups:
    """Those who ask about targets while one query is under way share the next.

    A query adds up the journal however few it names, and in an outage every target asks.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._turn = asyncio.Lock()
        self._readings: set[asyncio.Task[dict[str, TargetStatus]]] = set()
        self._next: tuple[set[str], asyncio.Task[dict[str, TargetStatus]]] | None = None

    async def describe(self, names: Sequence[str]) -> dict[str, TargetStatus]:
        if self._next is None:
            gathered: set[str] = set()
            self._readings.add(reading := asyncio.create_task(self._read(gathered)))
            reading.add_done_callback(self._readings.remove)
            self._next = gathered, reading
        gathered, reading = self._next
        gathered.update(names)
        found = await asyncio.shield(reading)
        return {name: found[name] for name in names if name in found}

    def close(self) -> None:
        for reading in self._readings:
            reading.cancel()

    async def _read(self, names: set[str]) -> dict[str, TargetStatus]:
        async with self._turn:
            self._next = None
            return await describe(self._database, list(names), with_ages=False)


async def describe(
    database: Database, names: Sequence[str] | None, with_ages: bool
) -> dict[str, TargetStatus]:
    wanted = "NULL" if names is None else "texts($2)"
    values = [] if names is None else [msgspec.json.encode(names)]
    text = await database.value(
        f"SELECT describe_targets({wanted}, $1)", with_ages, *values, is_slow=names is None
    )
    found, slices = msgspec.json.decode(text, type=_Described), Slices()
    tallies, records, leased = defaultdict(list), defaultdict(list), set()
    for name, *tally in found.tallies:
        tallies[name].append(tally)
    for name, record, was_leased in found.shards:
        if record:
            records[name].append(record)
        if was_leased:
            leased.add(name)
    statuses = {}
    for name in {*tallies, *records, *leased, *found.targets, *found.queues}:
        shards: list[Any] = tallies.get(name, [])
        worst = max(records.get(name, [{}]), key=_trouble)
        statuses[name] = TargetStatus(
            TargetCounts(
                *map(sum, zip(*[astuple(counts) for _, counts, _ in shards], strict=True))
            ),
            msgspec.convert(worst | found.targets.get(name, {}), TargetRecord),
            name in leased,
            min([oldest_ms for _, _, oldest_ms in shards if oldest_ms is not None], default=None),
            name in found.queues,
            [shard for shard, counts, _ in shards if counts.backlog] or (0,),
        )
        await slices.pause()
    return statuses


async def weigh(database: Database, name: str) -> deliveries.Weight:
    mean = "(SELECT bytes / kept FROM batch WHERE batch.pos = t.pos)"
    sums = [
        f"(SELECT coalesce(sum({count} * {mean}), 0)::bigint FROM {table} t WHERE target = $1)"
        for count, table in (("cardinality(items)::bigint", "pending"), (1, "retry"), (1, "dead"))
    ]
    ((fresh, rows, dead),) = await database.read(f"SELECT {', '.join(sums)}", name, is_backlog=True)
    return deliveries.Weight(fresh + rows, dead)


def update(writer: Writer, name: str, change: TargetChange) -> asyncio.Future[None]:
    document: Document = {"target": name, "most": CHUNK_ROWS} | msgspec.structs.asdict(change)
    if isinstance(change, deliveries.Rekey):

        def rekey(after: object) -> asyncio.Future[Any]:
            return writer.write_step(document | {"do": "rekey", "after": after})

        return _in_chunks(rekey(_BEFORE_ALL_ROWS), rekey)

    document |= {"do": "update_target", "change": type(change).__name__}
    document.setdefault("everything", False)

    async def resume(commit: Commit) -> Step[Any]:
        assert isinstance(change, deliveries.Resume)
        rows = await commit.read("SELECT record FROM target WHERE name = $1", name)
        before = rows[0][0] if rows else b"{}"
        after = change.applied_to(msgspec.json.decode(before, type=TargetRecord))
        commit.change_shared_rows()
        return Step(document | {"before": msgspec.Raw(before), "after": after}, result_of)

    is_resume = isinstance(change, deliveries.Resume)
    first = writer.write(resume) if is_resume else writer.write_step(document)
    return _in_chunks(first, lambda _: writer.write_step(document | {"change": "RetryNow"}))


def _trouble(record: dict[str, Any]) -> tuple[bool, bool]:
    return "down_since_ms" in record, "failing_since_ms" in record


def _in_chunks(
    first: asyncio.Future[Any], following: Callable[[Any], asyncio.Future[Any]]
) -> asyncio.Future[None]:
    """Each write's result is the next one's cursor, until it is empty."""
    finished: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def go_on(written: asyncio.Future[Any]) -> None:
        if cursor := written.result():
            following(cursor).add_done_callback(go_on)
        elif not finished.cancelled():
            finished.set_result(None)

    first.add_done_callback(go_on)
    return finished
