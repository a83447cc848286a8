"""Opening a connection to the primary, and saying in one line why that failed."""

import asyncio
import os
import socket
import ssl
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import asyncpg
from asyncpg.connect_utils import SessionAttribute

from eventd.config.store_url import ESCAPES
from eventd.core.errors import StoreError
from eventd.store.postgres import escaping, schema
from eventd.store.postgres.address import Server

OLDEST_POSTGRES = 15
CONNECT_S = 5.0

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

_SETTINGS = {
    "synchronous_commit": "on",
    "default_transaction_isolation": "read committed",
    "client_min_messages": "warning",
    # A timeout would cancel a commit's wait for the standby, which then reports success.
    "statement_timeout": "0",
    "lock_timeout": "0",
    "idle_session_timeout": "0",
    "tcp_keepalives_idle": "30",  # Or a firewall may forget a connection that is seldom used.
    # A plan is kept, though it may be made while a table is empty. These leave only index scans.
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_sort": "off",
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
}


class Unreachable(StoreError):
    """It ends a node that is starting. One that has been running tries again."""


async def find_primary(servers: Sequence[Server], name: str) -> tuple[Server, Connection]:
    """All are asked at once, so that a frozen one delays nothing."""
    asking = {asyncio.ensure_future(connect(server, name)): server for server in servers}
    primary, waiting = None, set(asking)
    try:
        while waiting and primary is None:
            answered, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
            primary = next((each for each in answered if not each.exception()), None)
    finally:
        for each in asking:
            if not each.cancel() and each is not primary and not each.exception():
                each.result().terminate()
    if primary is None:
        raise Unreachable("; and ".join(str(each.exception()) for each in asking))
    return asking[primary], primary.result()


async def connect(server: Server, name: str) -> Connection:
    """JSON goes in and comes out as bytes."""
    settings = _SETTINGS | {"application_name": name, "search_path": schema.search_path()}
    connection = None
    try:
        async with asyncio.timeout(CONNECT_S):
            connection = await asyncpg.connect(
                server.url,
                server_settings=settings,
                target_session_attrs=SessionAttribute.read_write,
                max_cached_statement_lifetime=0,
            )
            _check_server(server, connection)
            for kind, encoder, decoder in (
                ("text", escaping.encode_text, escaping.decode_text),
                ("jsonb", escaping.encode_json, escaping.decode_json),
            ):
                await connection.set_type_codec(
                    kind, schema="pg_catalog", encoder=encoder, decoder=decoder, format="binary"
                )
    except BaseException as error:
        if connection is not None:
            connection.terminate()
        if isinstance(error, Exception) and not isinstance(error, Unreachable):
            raise Unreachable(f"PostgreSQL at {server.name} {_explain(error)}") from None
        raise
    return connection


def _check_server(server: Server, connection: Connection) -> None:
    if (major := connection.get_server_version().major) < OLDEST_POSTGRES:
        raise Unreachable(
            f"PostgreSQL at {server.name} is version {major}; "
            f"eventd needs {OLDEST_POSTGRES} or later, so upgrade it"
        )
    if (encoding := connection.get_settings().server_encoding) != "UTF8":
        raise Unreachable(
            f"the database at {server.name} is in {encoding}; "
            "make one with: createdb --encoding UTF8 --template template0 eventd"
        )


def _explain(error: Exception) -> str:
    match error:
        case asyncpg.InvalidPasswordError():
            return f"refused the user or password; correct them in the store's URL, {ESCAPES}"
        case asyncpg.InvalidAuthorizationSpecificationError():
            return f"refused the user ({error}); correct the store's URL, or pg_hba.conf"
        case asyncpg.InvalidCatalogNameError():
            return f"says that {error}; make it with createdb, or correct the store's URL"
        case asyncpg.TooManyConnectionsError():
            return "has no connection to spare; raise its max_connections"
        case asyncpg.InsufficientPrivilegeError():
            return f"says: {error.message}; connect as the user that owns the database"
        case asyncpg.UndefinedObjectError() if any(f'"{x}"' in str(error) for x in _SETTINGS):
            # The server refuses a setting before it has said what its version is.
            return f"is too old; eventd needs {OLDEST_POSTGRES} or later, so upgrade it"
        case asyncpg.UndefinedObjectError():
            return f"says: {error.message}; remove that from the store's URL"
        case asyncpg.PostgresError():
            return f"says: {error.message}"
        case asyncpg.exceptions.TargetServerAttributeNotMatched():
            return "is a standby or read-only; name the primary in the store's URL too"
        case TimeoutError():
            return f"did not answer in {CONNECT_S:g} seconds; check its host, port and firewall"
        case socket.gaierror() | UnicodeError():
            return "has a name that does not resolve; correct the host in the store's URL"
        case ssl.SSLError():
            return f"failed the TLS handshake ({error}); check sslmode and sslrootcert"
        case FileNotFoundError():
            return "needs a file that is missing; check sslrootcert and sslcert, or its socket"
        case OSError():
            why = os.strerror(error.errno) if error.errno else str(error)
            return f"cannot be reached ({why}); check that it is running, and its host and port"
        case asyncpg.ClientConfigurationError():
            return f"cannot be used: {error.args[0]}"  # Without the driver's lines of hints.
        case ValueError():  # Its text may quote the URL.
            return f"cannot be used; write the options after ? as KEY=VALUE, {ESCAPES}"
    return f"did not complete the connection ({type(error).__name__}); check its port and password"
