"""The events socket: a line in, and a line out once that event is on disk.

It drives the sockets itself, for the sake of a sender that writes and leaves, whose unread events
must still be read. An asyncio transport closes at the first failed write, and uvloop stops watching
a descriptor once it reports an error; so connections sit in a selector, which the loop watches.
"""

import asyncio
import errno
import selectors
import socket
from collections import deque
from contextlib import suppress
from selectors import EVENT_READ, EVENT_WRITE

import anyio
import msgspec
import structlog

from eventd.core.framing import LineFramer
from eventd.core.model import Refused, Reply
from eventd.runtime.budgets import Descriptors
from eventd.service import publish
from eventd.service.services import Services

READ_BYTES = 256 * 1024
SUBMISSION_LINES = 1024
MAX_UNREAD_REPLY_BYTES = 4 * 1024**2  # For one connection.
MAX_HELD_BYTES = 64 * 1024**2  # Unfinished lines and unread replies, over all connections.
SMALL_BYTES = 16 * 1024  # A connection may hold this much even past that limit.
ACCEPT_PAUSE_S = 0.1

_encode_replies = msgspec.json.Encoder().encode_lines
_CROWDED = Refused(
    "EventTooLarge", "too many large events are arriving at once; send this one again shortly"
)

log = structlog.get_logger()


class EventsSocket:
    def __init__(
        self,
        listener: socket.socket,
        services: Services,
        max_connections: int,
        descriptors: Descriptors,
    ) -> None:
        self.descriptors = descriptors
        self.services = services
        self.connections: set[_Connection] = set()
        self.held_bytes = 0
        self.selector = selectors.DefaultSelector()
        self._listener = listener
        self._max_connections = min(max_connections, descriptors.max_senders)
        self._loop = asyncio.get_running_loop()
        self._stalled: deque[_Connection] = deque()
        self._has_stalled = asyncio.Event()
        self._accepting = True
        self._short_of_room = False

    async def run(self) -> None:
        """Accept connections, and let those that were held back read again in turn."""
        self._listener.setblocking(False)
        self._listen()
        self._loop.add_reader(self.selector.fileno(), self._serve_ready)
        try:
            while True:
                await self._has_stalled.wait()
                self._has_stalled.clear()
                while self._stalled:
                    if self.services.publisher.has_room:
                        self._stalled.popleft().resume()
                    else:
                        await self.services.publisher.answered()
        finally:
            self._stop_accepting()
            for connection in list(self.connections):
                connection.close()
            self._loop.remove_reader(self.selector.fileno())
            self.selector.close()

    async def drain(self) -> None:
        """Take in what senders have already written, answer it, and hang up."""
        self._stop_accepting()
        for connection in list(self.connections):
            connection.refuse_more()
        while self.connections:  # noqa: ASYNC110 - brief, and only at shutdown
            await anyio.sleep(0.01)

    def stall(self, connection: "_Connection") -> None:
        self._stalled.append(connection)
        self._has_stalled.set()

    def _serve_ready(self) -> None:
        for key, events in self.selector.select(0):
            key.data.serve(events)

    def _listen(self) -> None:
        if self._accepting:
            self._loop.add_reader(self._listener.fileno(), self._accept)

    def _stop_accepting(self) -> None:
        self._accepting = False
        self._loop.remove_reader(self._listener.fileno())

    def _accept(self) -> None:
        """Past a limit, senders wait in the kernel's queue: hanging up would lose their events."""
        try:
            if len(self.connections) >= self._max_connections:
                raise OSError(errno.EMFILE, f"max_connections ({self._max_connections}) are open")
            peer = self._accept_within_budget()
        except (BlockingIOError, ConnectionAbortedError):
            return
        except OSError as error:
            if not self._short_of_room:
                log.warning("new connections must wait", reason=error.strerror)
            self._short_of_room = True
            self._loop.remove_reader(self._listener.fileno())
            self._loop.call_later(ACCEPT_PAUSE_S, self._listen)
            return
        if len(self.connections) < self._max_connections // 2:
            self._short_of_room = False
        connection = _Connection(peer, self)
        self.connections.add(connection)
        connection.resume()

    def _accept_within_budget(self) -> socket.socket:
        if not self.descriptors.take_for_sender():
            raise OSError(errno.EMFILE, "senders and targets hold all the file descriptors")
        try:
            return self._listener.accept()[0]
        except OSError:
            self.descriptors.give_back_from_sender()
            raise


class _Connection:
    def __init__(self, peer: socket.socket, server: EventsSocket) -> None:
        peer.setblocking(False)
        self._peer = peer
        self._server = server
        self._publisher = server.services.publisher
        self._catalog = server.services.catalog
        self._framer = LineFramer(self._catalog.config.daemon.max_event_bytes)
        self._lines: list[bytes | Refused] = []  # Read, and waiting for room.
        self._unsent = bytearray()
        self._unanswered = self._held_bytes = self._watched = 0
        self._ended = self._muted = self._closed = False

    def resume(self) -> None:
        if not self._closed:
            self._submit() if self._lines else self._read()

    def serve(self, events: int) -> None:
        if events & self._watched & EVENT_WRITE:
            self._write()
            self._settle()
        if events & self._watched & EVENT_READ:
            self._read()

    def refuse_more(self) -> None:
        """The sender's next write fails, and what it already wrote can still be read."""
        with suppress(OSError):
            self._peer.shutdown(socket.SHUT_RD)

    def close(self) -> None:
        self._watch(EVENT_READ, False)
        self._mute()
        self._closed = True
        self._server.held_bytes -= self._held_bytes
        self._server.connections.discard(self)
        self._peer.close()
        self._server.descriptors.give_back_from_sender()

    def _read(self) -> None:
        is_full = not self._publisher.has_room
        if is_full and (self._unanswered or not self._publisher.has_small_room):
            self._stall()
            return
        try:
            data = self._peer.recv(publish.SMALL_BYTES if is_full else READ_BYTES)
        except BlockingIOError:
            self._watch(EVENT_READ, True)
            return
        except OSError:  # A reset is reported only after all that was sent has been read.
            data = b""
        self._ended = not data
        self._framer.max_bytes = (
            self._catalog.config.daemon.max_event_bytes
        )  # A reload may move it.
        self._lines = self._framer.feed(data) if data else self._framer.finish()
        if self._is_crowding(self._framer.partial_bytes):
            self._framer.abandon(_CROWDED)
        self._submit()

    def _submit(self) -> None:
        while self._lines:
            lines = self._lines[:SUBMISSION_LINES]
            if not (self._publisher.has_room or self._may_pass_flood(lines)):
                self._stall()
                return
            del self._lines[:SUBMISSION_LINES]
            self._unanswered += 1
            self._publisher.submit_lines(self, lines, self._answer)
        self._watch(EVENT_READ, not self._ended)
        self._settle()

    def _may_pass_flood(self, lines: list[bytes | Refused]) -> bool:
        if self._unanswered or not self._publisher.has_small_room:
            return False
        return sum([len(line) for line in lines if type(line) is bytes]) <= publish.SMALL_BYTES

    def _stall(self) -> None:
        self._watch(EVENT_READ, False)
        self._server.stall(self)

    def _answer(self, replies: list[Reply]) -> None:
        self._unanswered -= 1
        if not self._muted:
            self._unsent += _encode_replies(replies)
            if not self._watched & EVENT_WRITE:
                self._write()
            if len(self._unsent) > MAX_UNREAD_REPLY_BYTES or self._is_crowding(len(self._unsent)):
                log.warning("a sender reads no replies: it gets no more, but its events count")
                self._mute()
        self._settle()

    def _write(self) -> None:
        try:
            del self._unsent[: self._peer.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._mute()
        self._watch(EVENT_WRITE, bool(self._unsent))

    def _mute(self) -> None:
        self._muted = True
        self._unsent.clear()
        self._watch(EVENT_WRITE, False)
        with suppress(OSError):  # So that a sender that does come to read is not left waiting.
            self._peer.shutdown(socket.SHUT_WR)

    def _is_crowding(self, size_bytes: int) -> bool:
        return size_bytes > SMALL_BYTES and self._server.held_bytes > MAX_HELD_BYTES

    def _settle(self) -> None:
        """Account for what is held, and close once there is nothing left to do."""
        if self._closed:
            return
        held_bytes = self._framer.partial_bytes + len(self._unsent)
        self._server.held_bytes += held_bytes - self._held_bytes
        self._held_bytes = held_bytes
        if self._ended and not (self._lines or self._unanswered or self._unsent):
            self.close()

    def _watch(self, event: int, wanted: bool) -> None:
        before = self._watched
        self._watched = before | event if wanted else before & ~event
        if self._watched == before:
            return
        if not before:
            self._server.selector.register(self._peer, self._watched, self)
        elif self._watched:
            self._server.selector.modify(self._peer, self._watched, self)
        else:
            self._server.selector.unregister(self._peer)
