"""Group commit: the one place that writes.

A step's statements run on the event loop, where they touch only SQLite's page cache. Only COMMIT,
which waits for the disk, goes to the writer thread. Run in that thread, every statement would have
to win the GIL back from a busy loop. Steps that arrive during a commit make up the next one.

Reads use a second connection, which sees only what is synced.
"""

import asyncio
import queue
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NoReturn, TypeVar

import anyio.to_thread
import msgspec
import structlog

from eventd.runtime.idle import Activity
from eventd.store.sqlite import schema, wal
from eventd.store.sqlite.backup import remove_unfinished_copies
from eventd.store.sqlite.schema import StoreError
from eventd.store.sqlite.space import Space
from eventd.store.sqlite.tally import Tally

T = TypeVar("T")
LAZY_DELAY_S = 0.02
FULL_RETRY_S = 0.25
_UNREADABLE = (ValueError, TypeError, IndexError)  # What decoding a damaged row raises.

log = structlog.get_logger()


class StorageFull(Exception):
    """Nothing was written. The same call can succeed once there is room."""


class Transaction:
    """What a step works with. A step must not fail for any reason but the database's own."""

    def __init__(self, connection: sqlite3.Connection, tally: Tally) -> None:
        self.execute = connection.execute
        self.executemany = connection.executemany
        self.tally = tally


@dataclass(slots=True)
class _Job(Generic[T]):
    step: Callable[[Transaction], T]
    committed: Callable[[T], None]
    refused: Callable[[], None] | None


class Database:
    def __init__(self, directory: Path, max_bytes: int, activity: Activity) -> None:
        self.path = directory / schema.DATABASE_NAME
        self._log = wal.path_for(self.path)
        self.space = Space(self.path, max_bytes)
        try:
            self._writer = self._open()
            remove_unfinished_copies(directory)
            self.tally = Tally(self._writer)
            self._reader = schema.open_for_reading(self.path)
            self.space.measure(self._reader)
        except (sqlite3.Error, OSError, *_UNREADABLE) as error:
            raise self._explain(error) from error
        self.after_commit: Callable[[], None] = lambda: None
        self._activity = activity
        self._loop = asyncio.get_running_loop()
        self._failure: asyncio.Future[NoReturn] = self._loop.create_future()
        self._waiting: list[_Job[Any]] = []
        self._urgent = False
        self._committing = False
        self._out_of_space = False
        self._checkpoint_due = self._checkpoint_asked = False
        self._start: asyncio.Handle | None = None
        self._commits: queue.SimpleQueue[Callable[[Exception | None], None] | None]
        self._commits = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._commit_forever, name="commit", daemon=True)
        self._thread.start()

    async def watch(self) -> None:
        """Raise the first failure that leaves the store unusable."""
        await asyncio.shield(self._failure)

    def close(self) -> None:
        """Drop what is not yet committed. After a failure, leave the files exactly as they are."""
        self._waiting.clear()
        self._commits.put(None)
        if not self._failure.done():
            self._failure.cancel()
            self._thread.join()
            self._reader.close()
            self._writer.close()

    def submit(
        self,
        step: Callable[[Transaction], T],
        committed: Callable[[T], None] = lambda _: None,
        refused: Callable[[], None] | None = None,
        *,
        lazy: bool = False,
    ) -> None:
        """Run `step` in the next transaction, in order, and call `committed` once that is synced.

        On a full disk, `refused` is called instead; without one, the step is run again until it
        fits. A `lazy` step may wait a moment to share a sync, so that it delays no sender.
        """
        self._waiting.append(_Job(step, committed, refused))
        self._activity.begin(self)
        if not lazy:
            self.hurry()
        self._schedule()

    def hurry(self) -> None:
        """Commit lazy steps without waiting any longer."""
        if self._waiting and not self._urgent and not self._out_of_space:
            self._urgent = True
            if self._start is not None:
                self._start.cancel()
                self._start = None
            self._schedule()

    async def write(
        self,
        step: Callable[[Transaction], T],
        *,
        refusable: bool = False,
        then: Callable[[], None] = lambda: None,
    ) -> T:
        """Cancelling the wait cancels neither the write nor the call to `then` that follows it."""
        result: asyncio.Future[T] = self._loop.create_future()

        def committed(value: T) -> None:
            then()
            if not result.done():
                result.set_result(value)

        def refused() -> None:
            if not result.done():
                result.set_exception(StorageFull("the disk is full"))

        self.submit(step, committed, refused if refusable else None)
        return await result

    async def flush(self) -> None:
        """Let reads see every step submitted so far, unless the disk has no room for them."""
        if (self._waiting or self._committing) and not self._out_of_space:
            try:
                await self.write(lambda _: None, refusable=True)
            except StorageFull:
                return

    async def checkpoint(self) -> None:
        """Bring the database file up to date with its log, which is when it can shrink."""
        self._checkpoint_asked = True
        await self.write(lambda _: None)

    def read(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        """For queries that take a few milliseconds at most: it runs on the event loop."""
        try:
            return self._reader.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            self.fail(error)

    async def read_slowly(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        """For scans that return few rows: it runs in a thread, on a connection of its own."""

        def query() -> list[Any]:
            with closing(schema.open_for_reading(self.path)) as connection:
                return connection.execute(sql, parameters).fetchall()

        try:
            return await anyio.to_thread.run_sync(query, abandon_on_cancel=True)
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_CANTOPEN:  # No descriptors.
                raise OSError(f"cannot open {self.path} for reading") from error
            self.fail(error)

    def measure_space(self) -> None:
        try:
            self.space.measure(self._reader)
        except sqlite3.Error as error:
            self.fail(error)

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """SQLite does not check what rows hold, so one that makes no sense means corruption."""
        try:
            yield
        except _UNREADABLE as error:
            self.fail(error)

    def fail(self, error: Exception) -> NoReturn:
        """Stop writing for good. `watch` then ends the daemon."""
        failure = self._explain(error)
        self._record(failure)
        raise failure from error

    def _open(self) -> sqlite3.Connection:
        try:
            return schema.open_for_writing(self.path)
        except sqlite3.OperationalError as error:  # Even opening takes a little room.
            if error.sqlite_errorcode not in wal.OUT_OF_SPACE or not self.space.drop_ballast():
                raise
        return schema.open_for_writing(self.path)

    def _record(self, failure: Exception) -> None:
        if not self._failure.done():
            self._failure.set_exception(failure)

    def _explain(self, error: Exception) -> Exception:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        damaged = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        bad_text = not code and isinstance(error, sqlite3.OperationalError)  # Not UTF-8.
        if damaged or bad_text or isinstance(error, _UNREADABLE):
            return StoreError(
                f"{self.path} is corrupt ({error}), and was left as it is; "
                "move the data directory aside and restore a backup"
            )
        if isinstance(error, sqlite3.OperationalError | OSError):
            name = getattr(error, "sqlite_errorname", type(error).__name__)
            return StoreError(f"cannot use {self.path}: {error} ({name})")
        return error

    def _schedule(self) -> None:
        if self._start is None and not self._committing and self._waiting:
            if self._urgent:
                self._start = self._loop.call_soon(self._begin)
            else:
                delay_s = FULL_RETRY_S if self._out_of_space else LAZY_DELAY_S
                self._start = self._loop.call_later(delay_s, self._begin)

    def _begin(self) -> None:
        jobs, self._waiting = self._waiting, []
        self._start, self._urgent, self._committing = None, False, True
        if self._failure.done():
            return
        try:
            self._writer.execute("BEGIN IMMEDIATE")
            transaction = Transaction(self._writer, self.tally)
            results = [job.step(transaction) for job in jobs]
            self.tally.save(self._writer)
            # Never twice running: the file is cut back only by the commit after a checkpoint.
            is_long = not self._checkpoint_due and wal.is_long(self._log)
            self._checkpoint_due, self._checkpoint_asked = is_long or self._checkpoint_asked, False
        except Exception as error:
            self._end(jobs, [], error)
        else:
            self._commits.put(lambda error: self._end(jobs, results, error))

    def _commit_forever(self) -> None:
        while ended := self._commits.get():
            outcome = None
            try:
                self._writer.commit()  # Gives up the GIL once; `execute` would do so four times.
                if self._checkpoint_due:
                    wal.checkpoint(self._writer)
            except Exception as error:
                outcome = error
            with suppress(RuntimeError):  # After a failure the loop closes without waiting for us.
                self._loop.call_soon_threadsafe(ended, outcome)

    def _end(self, jobs: list[_Job[Any]], results: list[Any], error: Exception | None) -> None:
        if self._failure.done():
            return
        try:
            if error is None:
                self._out_of_space = False
                for job, result in zip(jobs, results, strict=True):
                    job.committed(result)
                self.after_commit()
            elif getattr(error, "sqlite_errorcode", None) in wal.OUT_OF_SPACE:
                self._back_off(jobs)
            else:
                # After a failed sync nobody knows what is on the disk; only a restart finds out.
                raise error
        except Exception as fatal:
            from_disk = isinstance(fatal, sqlite3.Error | OSError | msgspec.DecodeError)
            self._record(self._explain(fatal) if from_disk else fatal)
            return
        self._committing = False
        self._schedule()
        if not self._waiting:
            self._activity.end(self)

    def _back_off(self, jobs: list[_Job[Any]]) -> None:
        if not self._out_of_space:
            log.error("the disk is full: refusing events until there is room")
        self._out_of_space, self._urgent = True, False
        self._writer.rollback()
        self.tally = Tally(self._writer)
        self.space.drop_ballast()
        wal.checkpoint(self._writer)  # So that the log is written over instead of growing.
        self.space.measure(self._reader)
        # Later steps go too: one may lean on an earlier one, as a duplicate does on the original.
        jobs += self._waiting
        self._waiting = [job for job in jobs if job.refused is None]
        for job in jobs:
            if job.refused is not None:
                job.refused()
