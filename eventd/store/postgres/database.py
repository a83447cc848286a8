"""The way to the database: a session while one can be had, and waiting for the next."""

import asyncio
import random
import secrets
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import anyio
import structlog

from eventd.core.errors import StoreError, Unavailable
from eventd.store.postgres.address import Server
from eventd.store.postgres.connecting import Unreachable
from eventd.store.postgres.session import Session, SessionEnded

PATIENCE_S = 2.0  # A shorter break only delays senders.
FIRST_PAUSE_S = 0.05
LONGEST_PAUSE_S = 1.0

log = structlog.get_logger()


class Database:
    def __init__(self, servers: Sequence[Server]) -> None:
        self.process_name = f"eventd {secrets.token_hex(6)}"
        self.session: Session | None = None
        self.why_away: str | None = "the node is starting"
        self.is_given_up = False
        self.on_end: list[Callable[[], None]] = []  # Called at once when a session ends.
        self.on_give_up: list[Callable[[], None]] = []
        self._servers = servers
        self._loop = asyncio.get_running_loop()
        self._failure: asyncio.Future[NoReturn] = self._loop.create_future()
        self._is_joined = asyncio.Event()
        self._patience: asyncio.TimerHandle | None = None
        self._scopes: set[anyio.CancelScope] = set()

    async def keep_joined(
        self,
        join: Callable[[Session], Awaitable[None]],
        serve: Callable[[Session], Awaitable[None]],
    ) -> None:
        """`serve` runs from each join until that session ends. Only the first join must succeed."""
        is_first, pause_s = True, FIRST_PAUSE_S
        while True:
            session = Session(self.process_name)
            try:
                await session.open(self._servers, is_first=is_first)
                await join(session)
                if session.ended.done():
                    raise SessionEnded
                self._begin(session, is_first)
                is_first, pause_s = False, FIRST_PAUSE_S
                await serve(session)
            except (Unreachable, SessionEnded) as error:
                why = str(error) or _why_ended(session)
                if is_first:
                    raise StoreError(why) from None
                self.why_away = why
            finally:
                session.on_end = lambda _: None
                session.end("was left")
            await asyncio.sleep(pause_s * random.uniform(0.5, 1))
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)

    async def joined(self) -> Session:
        while self.session is None:
            await self._is_joined.wait()
        return self.session

    async def read(
        self, sql: str, *values: Any, is_slow: bool = False, is_backlog: bool = False
    ) -> list[Any]:
        """It waits for as long as the database is away."""
        while True:
            try:
                session = await self.joined()
                return await session.read(sql, values, is_slow=is_slow, is_backlog=is_backlog)
            except SessionEnded:
                continue
            except StoreError as error:
                self.fail(error)

    async def value(self, sql: str, *values: Any, is_slow: bool = False) -> Any:
        return (await self.read(sql, *values, is_slow=is_slow))[0][0]

    def unavailable(self) -> Unavailable:
        return Unavailable(f"the database is away, so try again: {self.why_away}")

    @contextmanager
    def unless_given_up(self) -> Iterator[None]:
        if self.is_given_up:
            raise self.unavailable()
        with anyio.CancelScope() as scope:
            self._scopes.add(scope)
            try:
                yield
            finally:
                self._scopes.remove(scope)
        if scope.cancelled_caught:
            raise self.unavailable()

    async def failed(self) -> None:
        await asyncio.shield(self._failure)

    def fail(self, error: Exception) -> NoReturn:
        """End the node, as `failed` raises this too."""
        if not isinstance(error, StoreError):
            error = StoreError(f"the database is corrupt ({error}); restore a backup")
        if not self._failure.done():
            self._failure.set_exception(error)
        raise error

    def close(self) -> None:
        self._failure.cancel()
        if self._patience is not None:
            self._patience.cancel()

    def _begin(self, session: Session, is_first: bool) -> None:
        self.session, self.why_away, self.is_given_up = session, None, False
        session.on_end = self._end
        self._is_joined.set()
        if self._patience is not None:
            self._patience.cancel()
        message = "joined the cluster" if is_first else "the database is back"
        log.info(message, server=session.server.name, node=session.id)

    def _end(self, session: Session) -> None:
        self.session, self.why_away = None, _why_ended(session)
        self._is_joined.clear()
        self._patience = self._loop.call_later(PATIENCE_S, self._give_up)
        log.warning("lost the database", reason=self.why_away)
        for callback in self.on_end:
            callback()

    def _give_up(self) -> None:
        log.error("the database is away: refusing events until it is back", reason=self.why_away)
        self.is_given_up = True
        for scope in self._scopes:
            scope.cancel()
        for callback in self.on_give_up:
            callback()


def _why_ended(session: Session) -> str:
    return f"PostgreSQL at {session.server.name} {session.ended.result()}"
