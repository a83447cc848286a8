"""Who may call over TCP: the holder of a token with the right."""

import hashlib
import hmac

from eventd.api.rest.call import Refusal
from eventd.api.rest.operations import Needs
from eventd.config.daemon import ApiSettings


class Tokens:
    def __init__(self) -> None:
        self._settings: ApiSettings | None = None
        self._digests: list[tuple[bytes, str]] = []

    def admit(self, settings: ApiSettings, authorization: str, needs: Needs) -> str | None:
        """The token's name. Raises Refusal."""
        if needs == "nothing":
            return None
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() != "bearer" or not secret.strip():
            raise _unauthorized("send a token, as in the header Authorization: Bearer SECRET")
        if (name := self._name_of(settings, secret)) is None:
            raise _unauthorized("the token is not one of [api.tokens]")
        check_right(settings, name, needs)
        return name

    def _name_of(self, settings: ApiSettings, secret: str) -> str | None:
        """Every token is compared, and as a digest, so the time taken says nothing of any."""
        if settings is not self._settings:
            self._settings = settings
            self._digests = [(_digest(x.secret.value), name) for name, x in settings.tokens.items()]
        given = _digest(secret)
        names = [name for digest, name in self._digests if hmac.compare_digest(digest, given)]
        return names[0] if names else None


def check_right(settings: ApiSettings, name: str, needs: Needs) -> None:
    """Raises Refusal."""
    if needs == "the control socket":
        raise Refusal(403, "Forbidden", "this is served only on the daemon's control socket")
    if needs not in ("nothing", "any token", *settings.tokens[name].can):
        raise Refusal(403, "Forbidden", f'the token {name} lacks the right "{needs}"')


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.strip().encode(errors="surrogateescape")).digest()


def _unauthorized(message: str) -> Refusal:
    refusal = Refusal(401, "Unauthorized", message)
    refusal.headers["WWW-Authenticate"] = 'Bearer realm="eventd"'
    return refusal
