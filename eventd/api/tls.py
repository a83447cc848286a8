"""The listener's certificate, read again at each reload so that renewing it needs no restart."""

import ssl

import structlog

from eventd.config.daemon import ApiSettings

log = structlog.get_logger()


def open_context(settings: ApiSettings) -> ssl.SSLContext | None:
    """Raises ValueError."""
    if settings.tls_cert is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _load(context, settings)
    return context


def renew(context: ssl.SSLContext | None, settings: ApiSettings) -> None:
    if (context is None) != (settings.tls_cert is None):
        log.warning("configuration", warning="TLS goes on or off only at a restart")
    elif context is not None:
        try:
            open_context(settings)  # A trial, since a failure can leave a context half changed.
            _load(context, settings)
        except ValueError as error:
            log.error("the old certificate stays in use", error=str(error))


def _load(context: ssl.SSLContext, settings: ApiSettings) -> None:
    assert settings.tls_cert is not None
    try:
        # With no password at all, OpenSSL would stop to ask for one.
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise ValueError(
            f"api.tls_cert and api.tls_key must be a certificate and its unencrypted key, in PEM "
            f"form ({settings.tls_cert}, {settings.tls_key}): {error.strerror}"
        ) from None
