"""botocore clients, shared between targets, that try once and read a bounded answer."""

import copy
import io
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any

import botocore.session
import urllib3
from botocore.config import Config
from botocore.exceptions import NoCredentialsError

from eventd.config.targets import AwsSettings
from eventd.targets.failures import require_descriptors

MAX_ANSWER_BYTES = 1024 * 1024
KEPT_CONNECTIONS = 64  # Beyond these, a call opens a connection of its own instead of waiting.
_making = threading.Lock()  # A session is not thread-safe, though its clients are.


class AnswerTooLong(Exception):
    pass


class Connections:
    """One target's own, so that it can close them and keep the client, which is slow to make."""

    def __init__(self) -> None:
        self._http_session: Any = None
        self._lock = threading.Lock()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Within this, the thread's calls on any shared client go over these connections."""
        previous = _connections.set(self)
        try:
            yield
        finally:
            _connections.reset(previous)

    def http_session(self, shared: Any) -> Any:
        """A client's own, with its proxies, CAs and TLS context, but with empty pools."""
        with self._lock:
            if self._http_session is None:
                own = copy.copy(shared)
                own._manager = urllib3.PoolManager(**shared._manager.connection_pool_kw)
                own._manager.pool_classes_by_scheme = shared._manager.pool_classes_by_scheme
                own._proxy_managers = {}
                self._http_session = own
            return self._http_session

    def close(self) -> None:
        """A connection that is in use closes when its call ends."""
        with self._lock:
            own, self._http_session = self._http_session, None
        if own is None:
            return
        # The session's own `close` only forgets its pools, and leaves them to the collector.
        for manager in (own._manager, *own._proxy_managers.values()):
            for key in manager.pools.keys():  # noqa: SIM118 - it refuses plain iteration
                manager.pools[key].close()


_connections: ContextVar[Connections] = ContextVar("connections")


def shared_client(settings: AwsSettings, service: str, region: str, timeout_ms: int) -> Any:
    with _making:
        return _client(settings, service, region, timeout_ms)


@lru_cache(maxsize=2)
def _session(settings: AwsSettings) -> botocore.session.Session:
    session = botocore.session.Session(profile=settings.profile)
    if settings.access_key_id and settings.secret_access_key:
        token = settings.session_token.value if settings.session_token else None
        session.set_credentials(
            settings.access_key_id.value, settings.secret_access_key.value, token
        )
    # botocore takes a file that it cannot open for an empty one, and would go on to other keys.
    require_descriptors()
    try:
        credentials = session.get_credentials()
        session.get_scoped_config()
    finally:
        require_descriptors()
    if credentials is None:
        raise NoCredentialsError  # Not cached, so the next attempt looks again.
    return session


@lru_cache(maxsize=64)
def _client(settings: AwsSettings, service: str, region: str, timeout_ms: int) -> Any:
    timeout_s = timeout_ms / 1000
    config = Config(
        retries={"mode": "standard", "total_max_attempts": 1},
        connect_timeout=timeout_s,
        read_timeout=timeout_s,
        max_pool_connections=KEPT_CONNECTIONS,
    )
    client: Any = _session(settings).create_client(
        service, region_name=region, endpoint_url=settings.endpoint_url, config=config
    )
    # botocore has no limit of its own on an answer's size or duration.
    send = partial(_send_bounded, client._endpoint.http_session, timeout_s)
    client.meta.events.register_last("before-send", send)
    return client


def _send_bounded(shared_session: Any, timeout_s: float, request: Any, **_: object) -> Any:
    deadline_s = time.monotonic() + timeout_s
    request.stream_output = True
    response = _connections.get().http_session(shared_session).send(request)
    body = bytearray()
    try:
        while chunk := response.raw.read1(MAX_ANSWER_BYTES, decode_content=False):
            body += chunk
            if len(body) > MAX_ANSWER_BYTES:
                raise AnswerTooLong
            if time.monotonic() > deadline_s:
                raise TimeoutError
    except Exception:
        response.raw.close()
        raise
    finally:
        response.raw.release_conn()
    response.raw = _Body(body)
    return response


class _Body(io.BytesIO):
    def stream(self) -> Iterator[bytes]:
        yield self.getvalue()
