"""Loopback servers that never finish an HTTP answer."""

import socket
import socketserver
import struct
import threading
import time
from contextlib import suppress


def _hangs(peer):
    while peer.recv(65_536):
        pass


def _trickles(peer):
    peer.sendall(b"HTTP/1.1 200 OK\r\nX-Slow: ")
    while True:
        peer.sendall(b"x")
        time.sleep(0.02)


def _resets(peer):
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    peer.close()


def _never_ends(peer):
    peer.sendall(b"HTTP/1.1 500 Oops\r\n\r\n")
    while True:
        peer.sendall(b"x" * 65_536)


BEHAVIOURS = {"hangs": _hangs, "trickles": _trickles, "resets": _resets, "endless": _never_ends}


class Misbehaving(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, behaviour):
        super().__init__(("127.0.0.1", 0), None)
        self._behave = BEHAVIOURS[behaviour]
        self.url = f"http://127.0.0.1:{self.server_address[1]}/"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def finish_request(self, request, client_address):
        with suppress(OSError):
            request.recv(65_536)
            self._behave(request)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
