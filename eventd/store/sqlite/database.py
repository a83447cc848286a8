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
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import anyio.to_thread
import msgspec
import structlog

from eventd.core.errors import StorageFull, StoreError, WriteRefused
from eventd.store.deliveries import Shard
from eventd.store.notices import Notice, RoomFreed
from eventd.store.sqlite import schema, wal
from eventd.store.sqlite.counts import Counts
from eventd.store.sqlite.space import Space

T = TypeVar("T")
LAZY_DELAY_S = 0.02
FULL_RETRY_S = 0.25
STEPS_S = 0.02  # Steps left after this long go in the next transaction, to let the loop breathe.
_UNREADABLE = (ValueError, TypeError, IndexError)  # What decoding a damaged row raises.

log = structlog.get_logger()


class Transaction:
    """What a step works with. A step may raise `WriteRefused`, but only before it has written."""

    def __init__(self, connection: sqlite3.Connection, counts: Counts) -> None:
        self.connection = connection
        self.execute = connection.execute
        self.executemany = connection.executemany
        self.counts = counts
        self.new_pending: list[tuple[Shard, int, list[int]]] = []
        self.notices: list[Notice] = []  # For watchers, once this has committed.


class WhenFull(Enum):
    """What becomes of a write that the disk has no room for."""

    WAIT = "its step is run again until it fits"
    REFUSE = "it raises StorageFull"
    SKIP = "it returns None"


@dataclass(slots=True)
class _Write:
    step: Callable[[Transaction], Any]
    when_full: WhenFull
    answer: asyncio.Future[Any]
    result: Any = None


class Database:
    def __init__(
        self, path: Path, space: Space, after_commit: Callable[[Transaction], None]
    ) -> None:
        self.path = path
        self._log = wal.path_for(path)
        self._space = space
        self._after_commit = after_commit
        try:
            self._writer = self._open()
            self.counts = Counts(self._writer)
            self._reader = schema.open_for_reading(path)
            space.measure(self._writer)
            self._log_file = self._log.open("rb", buffering=0)
        except (sqlite3.Error, OSError, *_UNREADABLE) as error:
            raise self._explain(error) from error
        self._loop = asyncio.get_running_loop()
        self._failure: asyncio.Future[NoReturn] = self._loop.create_future()
        self._waiting: list[_Write] = []
        self._urgent = False
        self._committing = False
        self.is_out_of_space = False
        self._checkpoint_due = self._checkpoint_asked = False
        self._start: asyncio.Handle | None = None
        self._commits: queue.SimpleQueue[Callable[[Exception | None], None] | None]
        self._commits = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._commit_forever, name="commit", daemon=True)
        self._thread.start()

    async def run(self) -> None:
        """Raise the first failure that leaves the store unusable."""
        await asyncio.shield(self._failure)

    def close(self) -> None:
        """Drop what is not yet committed. After a failure, leave the files exactly as they are."""
        self._waiting.clear()
        self._commits.put(None)
        self._log_file.close()
        if not self._failure.done():
            self._failure.cancel()
            self._thread.join()
            self._reader.close()
            self._writer.close()

    def write(
        self,
        step: Callable[[Transaction], T],
        when_full: WhenFull = WhenFull.WAIT,
        *,
        lazy: bool = False,
    ) -> asyncio.Future[T]:
        """Run `step` in the next transaction, in order, and give its result once that is synced.

        A `lazy` step may wait a moment to share a sync, so that it delays no sender.
        """
        answer: asyncio.Future[T] = self._loop.create_future()
        self._waiting.append(_Write(step, when_full, answer))
        if not lazy:
            self._commit_now()
        self._schedule()
        return answer

    def flush(self) -> asyncio.Future[None]:
        """Let reads see every step so far, unless the disk has no room for them."""
        if (self._waiting or self._committing) and not self.is_out_of_space:
            return self.write(lambda _: None, WhenFull.SKIP)
        done: asyncio.Future[None] = self._loop.create_future()
        done.set_result(None)
        return done

    def checkpoint(self) -> asyncio.Future[None]:
        """Bring the database file up to date with its log, which is when it can shrink."""
        self._checkpoint_asked = True
        return self.write(lambda _: None)

    def measure_space(self) -> None:
        """Does nothing during a commit, when the writer's connection is the thread's."""
        if not self._committing:
            try:
                self._space.measure(self._writer)
            except sqlite3.Error as error:
                self.fail(error)

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Commits land from a thread, so without this one may come between two reads."""
        self.read("BEGIN")
        try:
            yield
        finally:
            self._reader.rollback()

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

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """SQLite does not check what rows hold, so one that makes no sense means corruption."""
        try:
            yield
        except _UNREADABLE as error:
            self.fail(error)

    def fail(self, error: Exception) -> NoReturn:
        """Stop writing for good. `run` then ends the daemon."""
        failure = self._explain(error)
        self._record(failure)
        raise failure from error

    def _open(self) -> sqlite3.Connection:
        try:
            return schema.open_for_writing(self.path)
        except sqlite3.OperationalError as error:  # Even opening takes a little room.
            if not wal.is_for_want_of_room(error, self._log) or not self._space.drop_reserve_file():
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

    def _commit_now(self) -> None:
        if not self._urgent and not self.is_out_of_space:
            self._urgent = True
            if self._start is not None:
                self._start.cancel()
                self._start = None

    def _schedule(self) -> None:
        if self._start is None and not self._committing and self._waiting:
            if self._urgent:
                self._start = self._loop.call_soon(self._begin)
            else:
                delay_s = FULL_RETRY_S if self.is_out_of_space else LAZY_DELAY_S
                self._start = self._loop.call_later(delay_s, self._begin)

    def _begin(self) -> None:
        writes, self._waiting = self._waiting, []
        self._start, self._urgent, self._committing = None, False, True
        if self._failure.done():
            return
        transaction = Transaction(self._writer, self.counts)
        try:
            self._writer.execute("BEGIN IMMEDIATE")
            self._run_steps(writes, transaction)
            self.counts.save(self._writer)
            # Never twice running: the file is cut back only by the commit after a checkpoint.
            is_long = not self._checkpoint_due and wal.is_long(self._log_file)
            self._checkpoint_due, self._checkpoint_asked = is_long or self._checkpoint_asked, False
        except Exception as error:
            self._end(writes, transaction, error)
        else:
            self._commits.put(lambda error: self._end(writes, transaction, error))

    def _run_steps(self, writes: list[_Write], transaction: Transaction) -> None:
        ends_s = time.perf_counter() + STEPS_S
        for number, write in enumerate(writes):
            if number and time.perf_counter() > ends_s:
                self._waiting[:0], self._urgent = writes[number:], True
                del writes[number:]
                return
            try:
                write.result = write.step(transaction)
            except WriteRefused as refusal:
                write.result = refusal.with_traceback(None)

    def _commit_forever(self) -> None:
        while ended := self._commits.get():
            outcome = None
            try:
                self._writer.commit()  # Gives up the GIL once; `execute` would do so four times.
                if self._checkpoint_due:
                    wal.checkpoint(self._writer, self._log)
            except Exception as error:
                outcome = error
            with suppress(RuntimeError):  # After a failure the loop closes without waiting for us.
                self._loop.call_soon_threadsafe(ended, outcome)

    def _end(self, writes: list[_Write], transaction: Transaction, error: Exception | None) -> None:
        if self._failure.done():
            return
        try:
            if error is None:
                if self.is_out_of_space:
                    transaction.notices.append(RoomFreed())
                self.is_out_of_space = False
                for write in writes:
                    _answer(write.answer, write.result)
                self._after_commit(transaction)
            elif wal.is_for_want_of_room(error, self._log):
                self._back_off(writes)
            else:
                # After a failed sync nobody knows what is on the disk; only a restart finds out.
                raise error
        except Exception as fatal:
            from_disk = isinstance(fatal, sqlite3.Error | OSError | msgspec.DecodeError)
            self._record(self._explain(fatal) if from_disk else fatal)
            return
        self._committing = False
        self._schedule()

    def _back_off(self, writes: list[_Write]) -> None:
        if not self.is_out_of_space:
            log.error("the disk is full: refusing events until there is room")
        self.is_out_of_space, self._urgent = True, False
        self._writer.rollback()
        self.counts = Counts(self._writer)
        self._space.drop_reserve_file()
        wal.checkpoint(self._writer, self._log)  # So the log is written over, and does not grow.
        self._space.measure(self._writer)
        writes += self._waiting  # Later writes would fail too, and senders are told at once.
        self._waiting = [write for write in writes if write.when_full is WhenFull.WAIT]
        for write in writes:
            if write.when_full is WhenFull.REFUSE:
                _answer(write.answer, StorageFull("the disk is full"))
            elif write.when_full is WhenFull.SKIP:
                _answer(write.answer, None)


def _answer(answer: asyncio.Future[Any], result: object) -> None:
    if answer.cancelled():
        return
    if isinstance(result, WriteRefused):
        answer.set_exception(result)
        answer.exception()  # Nobody has to wait for a write, so asyncio must not log this as lost.
    else:
        answer.set_result(result)
