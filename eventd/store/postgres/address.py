"""The servers that the `store` URL names."""

from typing import NamedTuple

from eventd.config.store_url import urls_by_host
from eventd.core.errors import StoreError


class Server(NamedTuple):
    name: str  # Fit to show.
    url: str  # It may hold a password.

    def __repr__(self) -> str:
        return f"Server({self.name!r})"


def servers_in(url: str) -> list[Server]:
    """One for each host. Given them all, the driver lets a frozen one use up its whole timeout."""
    try:
        urls = urls_by_host(url)
    except ValueError as error:
        raise StoreError(str(error)) from None
    return [Server(host or "the default host", alone) for host, alone in urls.items()]
