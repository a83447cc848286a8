"""Which daemon a client is for."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from eventd.config import paths

URL_VARIABLE, TOKEN_VARIABLE = "EVENTD_URL", "EVENTD_TOKEN"


@dataclass(frozen=True)
class Local:
    events_socket: Path

    @property
    def control_socket(self) -> Path:
        return paths.control_socket(self.events_socket)


@dataclass(frozen=True)
class Remote:
    url: str  # With no slash at its end.
    token: str | None = field(repr=False)


def find_address(
    socket_path: str | os.PathLike[str] | None, url: str | None = None, token: str | None = None
) -> Local | Remote:
    """What is given beats the environment, where a URL beats a socket. Raises ValueError."""
    if socket_path and url is not None:
        raise ValueError("give a socket or a URL, not both")
    if url is None and not socket_path:
        url = os.environ.get(URL_VARIABLE) or None
    if url is None:
        return Local(Path(socket_path or paths.find_socket()))
    token = (os.environ.get(TOKEN_VARIABLE, "") if token is None else token).strip()
    if not (token.isascii() and token.isprintable()):
        raise ValueError("the token has a character that cannot go in a header")
    return Remote(_checked(url.strip()), token or None)


def _checked(url: str) -> str:
    """No error quotes it, in case it holds a secret."""
    try:
        parts = urlsplit(url)
        is_plain = url.isascii() and url.isprintable() and set(url).isdisjoint(" ?#")
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            if "@" not in parts.netloc:
                return url.rstrip("/").removesuffix("/api") if parts.path else url
    except ValueError:
        pass
    raise ValueError(
        f"write the URL as https://events.example.com:4010, with the token in {TOKEN_VARIABLE}"
    )
