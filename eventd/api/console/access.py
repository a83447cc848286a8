"""What a browser must show: a session's cookie, and that a change came from our own page."""

import hmac
import re

from aiohttp import web

from eventd.api.aws.access import is_loopback
from eventd.api.console.links import ROOT
from eventd.api.console.visit import Session
from eventd.api.rest.call import Refusal
from eventd.service.logins import SESSION_S
from eventd.service.services import Services

_COOKIE_PATH = ROOT.rstrip("/")
HEADERS = {
    "Server": "eventd",
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Access:
    def __init__(self, services: Services) -> None:
        self._services = services

    def check_is_private(self, request: web.BaseRequest) -> None:
        """As with tokens: a cookie serves anyone who overhears it."""
        if not (self._is_secure(request) or is_loopback(request.remote or "")):
            raise Refusal(
                403,
                "Forbidden",
                "beyond loopback the console needs TLS: set api.tls_cert and api.tls_key, or "
                "api.behind_proxy if a proxy does the TLS, or come through an SSH tunnel",
            )

    def session(self, request: web.BaseRequest) -> Session | None:
        key = request.cookies.get(_cookie_name(request), "")
        grant = self._services.logins.session(key) if key else None
        return grant and Session(key, grant.token)

    async def log_in(
        self, request: web.BaseRequest, answer: web.Response, token: str | None
    ) -> None:
        if earlier := self.session(request):
            await self._services.logins.log_out(earlier.key)
        answer.set_cookie(
            _cookie_name(request),
            await self._services.logins.log_in(token),
            max_age=SESSION_S,
            path=_COOKIE_PATH,
            secure=self._is_secure(request) or None,
            httponly=True,
            samesite="Lax",  # With Strict, a link from a chat would ask for a log-in.
        )

    async def log_out(self, request: web.BaseRequest, answer: web.Response, key: str) -> None:
        await self._services.logins.log_out(key)
        answer.del_cookie(_cookie_name(request), path=_COOKIE_PATH)

    def _is_secure(self, request: web.BaseRequest) -> bool:
        return request.secure or self._services.catalog.config.api.behind_proxy


def check_origin(request: web.BaseRequest) -> None:
    """SameSite is not enough: another port of the same host is the same site."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    if site is None:
        is_ours = origin is None or origin.partition("://")[2] == request.headers.get("Host")
    else:
        is_ours = site in ("same-origin", "none")
    if not is_ours:
        raise Refusal(403, "Forbidden", "that form came from another site, so nothing was done")


def check_csrf(session: Session, given: str) -> None:
    if not hmac.compare_digest(session.csrf.encode(), given.encode()):
        raise Refusal(403, "Forbidden", "that form is from another session; reload and try again")


def _cookie_name(request: web.BaseRequest) -> str:
    """Cookies know no ports, so several daemons on one host would log one another out."""
    port = re.search(r":([0-9]{1,5})\Z", request.headers.get("Host", ""))
    return f"eventd_session_{port[1]}" if port else "eventd_session"
