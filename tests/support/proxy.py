"""A TCP proxy on loopback that puts network faults between PostgreSQL and a client or standby."""

import socket
import threading
import time
from contextlib import suppress

COMMIT = b"CALL commit_steps"
# Requests for TLS and for GSS encryption, which the server answers with one bare byte.
ENCRYPTION_REQUESTS = {(80877103).to_bytes(4), (80877104).to_bytes(4)}


class Proxy:
    """Listens on `port` from the moment it is made. Clients must not use TLS."""

    def __init__(self, upstream_port):
        self.upstream_port = upstream_port
        self.delay_s = 0  # Added to each stretch of bytes, both ways.
        self.drop_notifications = False
        self.dropped_notifications = 0
        self.is_cut = False
        self.cut_before = None  # Bytes. It cuts itself, once, ahead of a request that has them.
        self._changed = threading.Condition()
        self._drops = []
        self._links = set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._acceptor = _in_thread(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def cut(self):
        """Holds all bytes and hang-ups, both ways, until `heal`. New connections hang."""
        with self._changed:
            self.is_cut = True

    def heal(self):
        """Delivers what was held, as TCP would. To lose it instead, `reset` first."""
        with self._changed:
            self.is_cut = False
            self._changed.notify_all()

    def reset(self):
        """Closes every connection."""
        with self._changed:
            for link in self._links:
                link.end()

    def retarget(self, port):
        """Sends new connections to `port`. Those that are open stay where they are."""
        self.upstream_port = port

    def drop_next_answer(self, hang=False, statement=COMMIT):
        """Lets the next execution of a prepared statement that starts so run, unanswered.

        The connection then closes or, with `hang`, stays silent for good. Returns a
        `threading.Event` that is set when the server has finished its answer.
        """
        swallowed = threading.Event()
        with self._changed:
            self._drops.append((statement, hang, swallowed))
        return swallowed

    def close(self):
        _shut(self._listener)
        self._acceptor.join()
        self._listener.close()
        self.reset()

    def _accept(self):
        with suppress(OSError):
            while True:
                link = _Link(self, self._listener.accept()[0])
                with self._changed:
                    self._links.add(link)
                _in_thread(link.run)

    def _take_drop(self, text):
        with self._changed:
            for drop in self._drops:
                if text.startswith(drop[0]):
                    self._drops.remove(drop)
                    return drop[1:]
        return None


class _Link:
    """One client's connection and its twin to the server, with a thread for each direction."""

    def __init__(self, proxy, client):
        self.proxy, self.client, self.server = proxy, client, socket.socket()
        self.ended = False
        self.statements, self.portals = {}, {}
        self.hang, self.swallowed = False, None

    def run(self):
        with self.client, self.server, suppress(OSError):
            for each in (self.client, self.server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                self.wait_until_healed()
                self.server.connect(("127.0.0.1", self.proxy.upstream_port))
                self.start_up()
                answers = _in_thread(self.carry_answers)
                self.carry(self.client, self.server, self.pass_request)
                self.end()
                answers.join()
            finally:
                with self.proxy._changed:
                    self.proxy._links.discard(self)

    def end(self):
        with self.proxy._changed:
            self.ended = True
            _shut(self.client)
            _shut(self.server)
            self.proxy._changed.notify_all()

    def wait_until_healed(self):
        with self.proxy._changed:
            self.proxy._changed.wait_for(lambda: self.ended or not self.proxy.is_cut)
        if self.ended:
            raise ConnectionAbortedError

    def send(self, destination, data):
        if self.proxy.delay_s:
            time.sleep(self.proxy.delay_s)
        self.wait_until_healed()
        destination.sendall(data)

    def start_up(self):
        """Carries the first messages, which have a length but no kind."""
        while True:
            header = _exactly(self.client, 4)
            body = _exactly(self.client, int.from_bytes(header) - 4)
            self.send(self.server, header + body)
            if body not in ENCRYPTION_REQUESTS:
                return
            self.send(self.client, _exactly(self.server, 1))

    def carry_answers(self):
        self.carry(self.server, self.client, self.pass_answer)
        if not self.hang:
            self.end()

    def carry(self, source, destination, passes):
        """Forwards the whole messages that `passes` lets by, until either side hangs up."""
        unread = bytearray()
        with suppress(OSError):
            while data := source.recv(1 << 18):
                unread += data
                self.send(destination, b"".join(filter(passes, _take_messages(unread))))
        with suppress(OSError):
            self.wait_until_healed()

    def pass_request(self, message):
        kind = message[:1]
        if (wanted := self.proxy.cut_before) and wanted in message:
            self.proxy.cut_before = None
            self.proxy.cut()
        if kind in (b"P", b"B", b"E"):
            name, second = message[5:].split(b"\0", 2)[:2]
            if kind == b"P":  # Parse: a statement's name and its text.
                self.statements[name] = second.lstrip()
            elif kind == b"B":  # Bind: a portal's name and its statement's.
                self.portals[name] = self.statements.get(second, b"")
            elif drop := self.proxy._take_drop(self.portals.get(name, b"")):  # Execute a portal.
                self.hang, self.swallowed = drop
        return True

    def pass_answer(self, message):
        kind = message[:1]
        if self.swallowed:
            if kind == b"Z":  # ReadyForQuery ends an answer.
                self.swallowed.set()
                if not self.hang:
                    raise ConnectionAbortedError
            return False
        if kind == b"A" and self.proxy.drop_notifications:  # NotificationResponse.
            with self.proxy._changed:
                self.proxy.dropped_notifications += 1
            return False
        return True


def _take_messages(unread):
    """Removes whole messages: a byte for the kind, then a length that counts itself."""
    while len(unread) >= 5 and len(unread) >= (size := 1 + int.from_bytes(unread[1:5])):
        yield bytes(unread[:size])
        del unread[:size]


def _exactly(source, size):
    data = source.recv(size, socket.MSG_WAITALL)
    if len(data) < size:
        raise ConnectionAbortedError
    return data


def _shut(connection):
    """Unlike closing, this wakes a thread that is blocked on the socket."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _in_thread(function):
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    return thread
