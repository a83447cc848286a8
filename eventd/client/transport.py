"""Blocking HTTP to a daemon, on connections that are kept. No request is ever sent twice."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import urllib3
from urllib3 import exceptions
from urllib3.connection import HTTPConnection

from eventd.client import wire
from eventd.client.endpoint import Local, Remote

KEPT_CONNECTIONS = 16


class Transport:
    """Threads may share one. Its errors are all DaemonUnavailable."""

    def __init__(self, endpoint: Local | Remote, timeout_s: float | None) -> None:
        self._endpoint = endpoint
        self._timeout_s = timeout_s
        self._pools: dict[int, urllib3.HTTPConnectionPool] = {}  # A forked child needs its own.

    def send(self, request: wire.Request) -> tuple[int, bytes]:
        with self.open(request) as response:
            return response.status, response.read()

    @contextmanager
    def open(self, request: wire.Request) -> Iterator[urllib3.BaseHTTPResponse]:
        endpoint, prefix, token = self._endpoint, "", None
        if isinstance(endpoint, Remote):
            prefix, token = urlsplit(endpoint.url).path, endpoint.token
        timeout_s = self._timeout_s and self._timeout_s + request.wait_s
        try:
            response = self._pool().urlopen(
                request.method,
                prefix + request.target,
                request.body,
                request.headers(token),
                timeout=timeout_s,
                retries=False,
                redirect=False,
                preload_content=False,
            )
            try:
                yield response
            finally:
                if not response.closed:  # The rest is unread, so the connection cannot be kept.
                    response.close()
                response.release_conn()
        except (exceptions.ConnectTimeoutError, exceptions.SSLError) as error:
            place = endpoint.url if isinstance(endpoint, Remote) else endpoint.control_socket
            raise wire.unreachable(place, error.__cause__ or error.args[0]) from None
        except exceptions.ReadTimeoutError:
            raise wire.NoAnswer(timeout_s) from None
        except exceptions.HTTPError:
            raise wire.NoAnswer from None

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.close()

    def _pool(self) -> urllib3.HTTPConnectionPool:
        if (pool := self._pools.get(os.getpid())) is None:
            options: dict[str, Any] = {"maxsize": KEPT_CONNECTIONS}
            if isinstance(self._endpoint, Remote):
                pool = urllib3.connection_from_url(self._endpoint.url, **options)
            else:
                pool = _UnixPool("eventd", path=self._endpoint.control_socket, **options)
            pool = self._pools.setdefault(os.getpid(), pool)
        return pool


class _UnixConnection(HTTPConnection):
    def __init__(self, *, path: Path, **options: Any) -> None:
        super().__init__(**options)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        try:
            self.sock.connect(str(self._path))
        except OSError as error:
            raise exceptions.NewConnectionError(self, "cannot connect") from error
        self.sock.settimeout(self.timeout)


class _UnixPool(urllib3.HTTPConnectionPool):
    ConnectionCls = _UnixConnection
