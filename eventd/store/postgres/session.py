"""One membership of the cluster, and its connections. A fault on any of them ends it all."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar

import asyncpg

from eventd.core.errors import StoreError
from eventd.store.postgres import schema
from eventd.store.postgres.address import Server
from eventd.store.postgres.connecting import Connection, connect, find_primary

T = TypeVar("T")
CALL_S = 10.0
SLOW_CALL_S = 600.0
READERS = 2
# Classes of SQLSTATE: the connection, a read-only server, resources, the operator and the system.
_AWAY_STATES = ("08", "25", "53", "57", "58")


class SessionEnded(Exception):
    """A write that was under way may have committed."""


class Link:
    """A connection that takes one call at a time."""

    def __init__(self, session: "Session", connection: Connection) -> None:
        self.connection = connection
        self._session = session

    async def rows(self, sql: str, *values: Any, timeout_s: float = CALL_S) -> list[Any]:
        return await self.call(self.connection.fetch, sql, *values, timeout_s=timeout_s)

    async def slow_rows(self, sql: str, *values: Any) -> list[Any]:
        """A connection that died while idle must not pass for a slow query: takeovers wait here."""
        await self.rows("SELECT", timeout_s=CALL_S)
        return await self.rows(sql, *values, timeout_s=SLOW_CALL_S)

    async def call(
        self, function: Callable[..., Awaitable[T]], *arguments: Any, timeout_s: float = CALL_S
    ) -> T:
        """Not to be cancelled, or given the driver's timeout: either would cancel the statement."""
        session = self._session
        if session.ended.done():
            raise SessionEnded
        why = f"did not answer in {timeout_s:.0f} seconds"
        deadline = session.loop.call_later(timeout_s, session.end, why)
        try:
            result = await function(*arguments)
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if not session.ended.done() or task is None or task.cancelling():
                raise
            raise SessionEnded from None  # The driver cancels a call whose connection is aborted.
        except (asyncpg.DeadlockDetectedError, StoreError):
            raise
        except Exception as error:
            if not self._is_away(error):
                raise StoreError(f"cannot use the database: {_first_line(error)}") from error
            session.end(f"broke off ({_first_line(error)})")
            raise SessionEnded from None
        finally:
            deadline.cancel()
        if session.ended.done():
            raise SessionEnded
        return result

    async def value(self, sql: str, *values: Any, timeout_s: float = CALL_S) -> Any:
        return (await self.rows(sql, *values, timeout_s=timeout_s))[0][0]

    def _is_away(self, error: Exception) -> bool:
        if self._session.ended.done() or self.connection.is_closed():
            return True
        if isinstance(error, asyncpg.PostgresError):
            return (error.sqlstate or "").startswith(_AWAY_STATES)
        return isinstance(error, OSError | asyncpg.InternalClientError)


class Session:
    server: Server
    writer: Link
    heartbeat: Link
    feed: Link

    def __init__(self, process_name: str) -> None:
        self.id = str(uuid.uuid4())
        self.connection_name = f"{process_name} {self.id[:8]}"
        self.loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[str] = self.loop.create_future()  # With the reason.
        self.on_end: Callable[[Session], None] = lambda _: None
        self._connections: list[Connection] = []
        self._readers: asyncio.Queue[Link] = asyncio.LifoQueue()
        self._slow_readers: asyncio.Queue[Link] = asyncio.Queue()
        self._lines = (asyncio.Lock(), asyncio.Lock())  # Only the head of each waits for a reader.

    async def open(self, servers: Sequence[Server], *, is_first: bool) -> None:
        """Raises StoreError or SessionEnded, after which the caller must `end` it."""
        self.server, first = await find_primary(servers, self.connection_name)
        self.writer = self._link(first)
        prepare = partial(schema.prepare, first, may_create=is_first)
        await self.writer.call(prepare, timeout_s=SLOW_CALL_S if is_first else CALL_S)
        self.heartbeat, self.feed = await self._another(), await self._another()
        for readers in [self._readers] * READERS + [self._slow_readers]:
            readers.put_nowait(await self._another())
        # A commit whose wait for the standby is cancelled reports success, with only a warning.
        first.add_log_listener(lambda _, warning: self.end(f"warned: {_first_line(warning)}"))

    async def listen(self, **callbacks: Callable[[str], None]) -> None:
        """Each is called with the payloads of its channel."""
        for channel, callback in callbacks.items():
            listener = partial(_call_with_last, callback)
            await self.feed.call(self.feed.connection.add_listener, channel, listener)

    async def read(
        self, sql: str, values: Sequence[Any], *, is_slow: bool = False, is_backlog: bool = False
    ) -> list[Any]:
        """Cancelled, it leaves the query to finish.

        Thousands of targets may ask for their backlogs at once, so those reads have a line of
        their own, which takes turns with the line of all others.
        """
        readers = self._slow_readers if is_slow else self._readers
        async with nullcontext() if is_slow else self._lines[is_backlog]:
            link = await readers.get()

        def give_back(reading: asyncio.Future[Any]) -> None:
            readers.put_nowait(link)
            if not reading.cancelled():
                reading.exception()

        reading = self.loop.create_task((link.slow_rows if is_slow else link.rows)(sql, *values))
        reading.add_done_callback(give_back)
        return await asyncio.shield(reading)

    def end(self, why: str) -> None:
        if not self.ended.done():
            self.ended.set_result(why)
            self.on_end(self)
        for connection in self._connections:
            connection.terminate()

    async def _another(self) -> Link:
        return self._link(await connect(self.server, self.connection_name))

    def _link(self, connection: Connection) -> Link:
        self._connections.append(connection)
        connection.add_termination_listener(lambda _: self.end("closed the connection"))
        return Link(self, connection)


def _call_with_last(callback: Callable[[str], None], *arguments: Any) -> None:
    callback(arguments[-1])


def _first_line(error: object) -> str:
    """The lines after it may quote a row."""
    return str(error).partition("\n")[0] or type(error).__name__
