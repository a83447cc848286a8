"""The `store` URL. It may hold a password, so no message here quotes it."""

import re
from urllib.parse import quote

ESCAPES = "with any @ / ? # % or & in the password as %40 %2F %3F %23 %25 or %26"
_EXAMPLE = "postgresql://USER:PASSWORD@HOST:5432/DATABASE"
# A bare @ after the host means that part of a password would be taken for the host, and shown.
_URL = re.compile(r"(postgres(?:ql)?://)([^@/?#]*@)?([^@/?#]*)(/[^@/?#]*)?(\?[^@#]*)?")
_HOST = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.%-]*)(?::([0-9]{1,5}))?")


def urls_by_host(url: str) -> dict[str, str]:
    """The URL for each of its hosts alone. Raises ValueError."""
    if not url.startswith(("postgresql://", "postgres://")):
        raise ValueError(f"the store is not a PostgreSQL URL; write it as {_EXAMPLE}")
    found = _URL.fullmatch(url) if url.isprintable() else None
    hosts = [_HOST.fullmatch(host) for host in found[3].split(",")] if found else [None]
    if found is None or not all(host and int(host[2] or 0) <= 65535 for host in hosts):
        raise ValueError(f"the store's URL cannot be read; write it as {_EXAMPLE}, {ESCAPES}")
    scheme, login, names, path, query = found.groups("")
    # Unlike libpq, the driver takes a [ in the login for an address, and a + for a space.
    login, query = quote(login, safe="%:@"), query.replace("+", "%2B")
    return {host: f"{scheme}{login}{host}{path}{query}" for host in names.split(",")}
