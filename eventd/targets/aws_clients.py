"""botocore clients, shared between targets, that try once and read a bounded answer."""

import copy
import io
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import botocore.session
import urllib3
from botocore.config import Config

from eventd.config.aws import AwsSettings
from eventd.targets.failures import require_descriptors

MAX_ANSWER_BYTES = 1024 * 1024
KEPT_CONNECTIONS = 64  # Beyond these, a call opens a connection of its own instead of waiting.
MAX_CLIENTS = 64
MAX_MODELS = 32  # A session keeps the model of every service it has met, and some take 30 MB.


class AnswerTooLong(Exception):
    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status


@dataclass(frozen=True, slots=True, repr=False)
class Keys:
    access_key_id: str
    secret_access_key: str
    session_token: str | None


class Connections:
    """One target's own, so that it can close them and keep the client, which is slow to make."""

    def __init__(self, answer_bytes: int = MAX_ANSWER_BYTES) -> None:
        self.answer_bytes = answer_bytes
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


class Clients:
    """Each signs with fixed keys, so that no call can fail in fetching them."""

    def __init__(self, settings: AwsSettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()  # A session is not thread-safe, though its clients are.
        self._session: botocore.session.Session | None = None
        self._services: set[str] = set()
        self._kept = lru_cache(MAX_CLIENTS)(self._make)

    def get(self, service: str, region: str, timeout_ms: int, keys: Keys) -> Any:
        with self._lock:
            return self._kept(service, region, timeout_ms, keys)

    def _make(self, service: str, region: str, timeout_ms: int, keys: Keys) -> Any:
        if self._session is None or len(self._services | {service}) > MAX_MODELS:
            self._session, self._services = open_session(self._settings), set()
            self._kept.cache_clear()
        self._services.add(service)
        timeout_s, endpoint_url = timeout_ms / 1000, self._settings.endpoint_url
        config = Config(
            retries={"mode": "standard", "total_max_attempts": 1},
            connect_timeout=timeout_s,
            read_timeout=timeout_s,
            max_pool_connections=KEPT_CONNECTIONS,
            inject_host_prefix=endpoint_url is None,
        )
        client: Any = self._session.create_client(
            service,
            region_name=region,
            endpoint_url=endpoint_url,
            aws_access_key_id=keys.access_key_id,
            aws_secret_access_key=keys.secret_access_key,
            aws_session_token=keys.session_token,
            config=config,
        )
        # botocore has no limit on an answer's size or duration, and no public way to its transport.
        send = partial(_send_bounded, client._endpoint.http_session, timeout_s)
        client.meta.events.register_last("before-send", send)
        return client


def open_session(settings: AwsSettings) -> botocore.session.Session:
    session = botocore.session.Session(profile=settings.profile)
    require_descriptors()  # botocore takes a file that it cannot open for an empty one.
    try:
        session.get_scoped_config()
    finally:
        require_descriptors()
    return session


def _send_bounded(shared_session: Any, timeout_s: float, request: Any, **_: object) -> Any:
    deadline_s = time.monotonic() + timeout_s
    request.stream_output = True
    connections = _connections.get()
    response = connections.http_session(shared_session).send(request)
    body = bytearray()
    try:
        while chunk := response.raw.read1(MAX_ANSWER_BYTES, decode_content=False):
            body += chunk
            if len(body) > connections.answer_bytes:
                raise AnswerTooLong(response.status_code)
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
