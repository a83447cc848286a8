"""The events socket for asyncio: calls from many tasks are pipelined on one connection."""

import asyncio
from collections import deque
from pathlib import Path
from typing import Any

from eventd.client.events import on_the_wire, unreachable


class AsyncEvents:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: _Connection | None = None
        self._connecting = asyncio.Lock()

    async def send(self, events: list[bytes]) -> list[bytes]:
        """The replies, which are too few if the connection is lost."""
        async with self._connecting:
            if self._connection is None or not self._connection.is_open():
                loop = asyncio.get_running_loop()
                try:
                    _, self._connection = await loop.create_unix_connection(
                        _Connection, str(self._path)
                    )
                except OSError as error:
                    raise unreachable(self._path, error) from None
            replies = self._connection.send(events)
        return await replies

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.transport.abort()
            await connection.lost.wait()


class _Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.lost = asyncio.Event()
        self._waiting: deque[tuple[int, asyncio.Future[list[bytes]]]] = deque()
        self._lines: deque[bytes] = deque()
        self._partial = b""

    def is_open(self) -> bool:
        if not (self._waiting or self.transport.is_closing()):
            self.transport.write(b"\n")  # The daemon ignores it, unless it has hung up.
        return not self.transport.is_closing()

    def send(self, events: list[bytes]) -> asyncio.Future[list[bytes]]:
        replies: asyncio.Future[list[bytes]] = asyncio.get_running_loop().create_future()
        self._waiting.append((len(events), replies))
        self.transport.write(on_the_wire(events))
        return replies

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        *lines, self._partial = (self._partial + data).split(b"\n")
        self._lines += lines
        while self._waiting and self._waiting[0][0] <= len(self._lines):
            self._answer_next()

    def connection_lost(self, _: Exception | None) -> None:
        while self._waiting:
            self._answer_next()
        self.lost.set()

    def _answer_next(self) -> None:
        count, replies = self._waiting.popleft()
        lines = [self._lines.popleft() for _ in range(min(count, len(self._lines)))]
        if not replies.cancelled():
            replies.set_result(lines)
