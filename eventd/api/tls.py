"""A listener's certificate, read again at each reload so that renewing it needs no restart."""

import ssl
from pathlib import Path
from typing import NamedTuple

import structlog

from eventd.config.daemon import ApiSettings

log = structlog.get_logger()


class Certificate(NamedTuple):
    tls_cert: Path | None
    tls_key: Path | None


_Files = ApiSettings | Certificate


def open_context(settings: _Files, keys: str = "api.tls") -> ssl.SSLContext | None:
    """Raises ValueError. `keys` is how the names of the two settings start."""
    if settings.tls_cert is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _load(context, settings, keys)
    return context


def renew(context: ssl.SSLContext | None, settings: _Files, keys: str = "api.tls") -> None:
    if (context is None) != (settings.tls_cert is None):
        log.warning("configuration", warning="TLS goes on or off only at a restart")
    elif context is not None:
        try:
            open_context(settings, keys)  # A trial: a failure can leave a context half changed.
            _load(context, settings, keys)
        except ValueError as error:
            log.error("the old certificate stays in use", error=str(error))


def _load(context: ssl.SSLContext, settings: _Files, keys: str) -> None:
    assert settings.tls_cert is not None
    try:
        # With no password at all, OpenSSL would stop to ask for one.
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise ValueError(
            f"{keys}_cert and {keys}_key must be a certificate and its unencrypted key, in PEM "
            f"form ({settings.tls_cert}, {settings.tls_key}): {error.strerror}"
        ) from None
