"""The `store` URL. It may hold a password, so no message here quotes it."""

import re
from typing import NamedTuple

from eventd.core.errors import StoreError

_EXAMPLE = "postgresql://USER:PASSWORD@HOST:5432/DATABASE"
_URL = re.compile(r"(postgres(?:ql)?://(?:[^@/?#]*@)?)([^@/?#]*)((?:/[^@/?#]*)?(?:\?[^#]*)?)")
_HOST = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.%-]*)(?::([0-9]{1,5}))?")


class Server(NamedTuple):
    name: str  # Fit to show.
    url: str

    def __repr__(self) -> str:
        return f"Server({self.name!r})"


def servers_in(url: str) -> list[Server]:
    """One for each host. Given them all, the driver lets a frozen one use up its whole timeout."""
    if not url.startswith(("postgresql://", "postgres://")):
        raise StoreError(f"the store is not a PostgreSQL URL; write it as {_EXAMPLE}")
    found = _URL.fullmatch(url)
    hosts = [_HOST.fullmatch(host) for host in found[2].split(",")] if found else [None]
    if found is None or not all(host and int(host[2] or 0) <= 65535 for host in hosts):
        raise StoreError(
            f"the store's URL cannot be read; write it as {_EXAMPLE}, "
            "with any @, /, ? or # in the password as %40, %2F, %3F or %23"
        )
    return [
        Server(host or "the default host", f"{found[1]}{host}{found[3]}")
        for host in found[2].split(",")
    ]
