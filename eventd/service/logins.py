"""Who is logged in to the console, and the links that log a browser in.

Only digests are kept. Sessions are also in a file, so that a restart logs nobody out.
"""

import asyncio
import hashlib
import hmac
import secrets
import time
from pathlib import Path
from typing import NamedTuple

import anyio.to_thread
import msgspec
import structlog

from eventd.config.catalog import Catalog
from eventd.runtime import files

LINK_S = 5 * 60
SESSION_S = 12 * 3600
MAX_FOR_ONE_TOKEN = 50  # Of links, and of sessions. One more ends that token's oldest.
FILE_NAME = "console-sessions.json"

log = structlog.get_logger()


class Grant(NamedTuple):
    token: str | None  # None has every right, as the control socket does.
    proof: str  # Of the token's secret, so that a new secret ends what the old one began.
    ends_s: float


Grants = dict[str, Grant]  # By the digest of a link's code or a session's key, oldest first.


class LoginService:
    def __init__(self, catalog: Catalog, directory: Path) -> None:
        self.url: str | None = None  # The listener's, once there is one.
        self._catalog = catalog
        self._path = directory / FILE_NAME
        self._links: Grants = {}
        self._loaded: Grants | None = None
        self._saving = asyncio.Lock()

    def new_link(self, token: str | None) -> str:
        """Returns its code."""
        return self._add(self._links, token, LINK_S)

    def use_link(self, code: str) -> Grant | None:
        grant = self._find(self._links, code)
        self._links.pop(_digest(code), None)
        return grant

    async def log_in(self, token: str | None) -> str:
        """Returns the session's key."""
        key = self._add(self._sessions, token, SESSION_S)
        await self._save()
        log.info("console log-in", token=token)
        return key

    def session(self, key: str) -> Grant | None:
        return self._find(self._sessions, key)

    async def log_out(self, key: str) -> None:
        if self._sessions.pop(_digest(key), None):
            await self._save()

    @property
    def _sessions(self) -> Grants:
        if self._loaded is None:
            try:
                self._loaded = msgspec.json.decode(self._path.read_bytes(), type=Grants)
            except (OSError, ValueError):  # The worst that follows is another log-in.
                self._loaded = {}
        return self._loaded

    def _add(self, grants: Grants, token: str | None, life_s: float) -> str:
        now_s, key = time.time(), secrets.token_urlsafe(32)
        own = [digest for digest, grant in grants.items() if grant.token == token]
        ended = [digest for digest, grant in grants.items() if grant.ends_s < now_s]
        for digest in {*own[: 1 - MAX_FOR_ONE_TOKEN], *ended}:
            del grants[digest]
        grants[_digest(key)] = Grant(token, self._proof(key, token) or "", now_s + life_s)
        return key

    def _find(self, grants: Grants, key: str) -> Grant | None:
        grant = grants.get(_digest(key))
        if grant and (grant.ends_s < time.time() or grant.proof != self._proof(key, grant.token)):
            del grants[_digest(key)]
            return None
        return grant

    def _proof(self, key: str, token: str | None) -> str | None:
        """It is keyed, so the file gives no way to guess at a secret. None if there is no token."""
        if token is None:
            return ""
        if (settings := self._catalog.config.api.tokens.get(token)) is None:
            return None
        return hmac.new(key.encode(), settings.secret.value.strip().encode(), "sha256").hexdigest()

    async def _save(self) -> None:
        async with self._saving:
            try:
                await anyio.to_thread.run_sync(self._write, msgspec.json.encode(self._sessions))
            except OSError as error:  # A full disk is just when the console is wanted.
                log.warning("console sessions not saved", error=str(error))

    def _write(self, text: bytes) -> None:
        draft = self._path.with_suffix(".new")
        try:
            draft.touch(mode=0o600)
            draft.write_bytes(text)
            files.sync_path(draft)
            draft.replace(self._path)
        except OSError:
            self._path.unlink(missing_ok=True)  # Or a restart would undo a log-out.
            raise
        files.sync_path(self._path.parent)


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
