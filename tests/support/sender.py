"""One connection to the events socket, kept open between events."""

import json


class Sender:
    def __init__(self, daemon):
        self._connection = daemon.connect()
        self._replies = self._connection.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._replies.close()
        self._connection.close()

    def send(self, event):
        """The daemon's reply."""
        self._connection.sendall(json.dumps(event).encode() + b"\n")
        return json.loads(self._replies.readline())
