"""One request to the console, from its cookie to its page."""

import asyncio
from contextlib import suppress
from functools import partial

import orjson
from aiohttp import web
from multidict import MultiDict

from eventd.api.bodies import Bodies
from eventd.api.console import pages
from eventd.api.console.access import HEADERS, Access, check_csrf, check_origin
from eventd.api.console.actions import ACTIONS, Notice
from eventd.api.console.links import ROOT, fields_in, fits, inside, url
from eventd.api.console.live import Sampler, Stream
from eventd.api.console.pages import Page, letters
from eventd.api.console.rendering import Renderer
from eventd.api.console.visit import Context, Gateway, Session, Visit
from eventd.api.rest.call import Refusal
from eventd.api.rest.front import refusal_for
from eventd.api.rest.tokens import Tokens
from eventd.core.errors import ControlError, NotFound

MAX_FORM_BYTES = 4 * 1024**2
MAX_LOGIN_BYTES = 32 * 1024
MAX_NOTICES = 16
HEARTBEAT_S = 2.0
MANY = 500  # Targets and queues. With more, a page may open on counts that were read for another.
_LOGIN = url("login")
_FOR_GOOD = {"Cache-Control": "public, max-age=31536000, immutable"}
_PROGRESS = Page("do/letters", "letters_progress", "dead-letters", letters.progress)
_ANSWER_TYPING = (url("sandbox"), url("schedules/preview"))  # What is typed may outgrow a URL.


class Console:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._services = gateway.services
        self._access = Access(gateway.services)
        self._renderer = Renderer()
        self._sampler = Sampler()
        self._tokens = Tokens()
        self._bodies = Bodies(8 * MAX_FORM_BYTES)
        self._notices: dict[str, Notice] = {}  # By session, for its next page.

    def close(self) -> None:
        self._sampler.close()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path, _, query = request.raw_path.partition("?")
        if found := self._renderer.static.get(path):
            return web.Response(body=found[0], content_type=found[1], headers=HEADERS | _FOR_GOOD)
        session = None
        try:
            self._access.check_is_private(request)
            if request.method not in ("GET", "HEAD", "POST"):
                raise Refusal(405, "MethodNotAllowed", "the console takes only GET and POST")
            if not request.raw_path.isascii():
                raise ControlError("the path and the query must be percent-encoded")
            if path == _LOGIN:
                return await self._log_in(request, fields_in(query))
            if (session := self._access.session(request)) is None:
                raise Refusal(401, "Unauthorized", "log in first")
            if request.method == "POST":
                return await self._post(request, session, path)
            if path == url("live") and request.method == "GET":
                return await self._stream(request, session, query)
            if path + "/" == ROOT:
                return _redirect(ROOT)
            return await self._show(self._visit(session, path, fields_in(query)), *pages.find(path))
        except Exception as error:
            return self._refuse(request, session, refusal_for(error))

    async def _log_in(self, request: web.BaseRequest, query: MultiDict[str]) -> web.Response:
        token, then = None, inside(query.get("next"))
        try:
            if request.method == "POST":
                form = await self._form(request, MAX_LOGIN_BYTES)
                settings, then = self._services.catalog.config.api, inside(form.get("next"))
                if not (secret := form.get("token", "").strip()):
                    raise Refusal(401, "Unauthorized", "give a token's secret")
                token = self._tokens.admit(settings, f"Bearer {secret}", "read")
            elif request.method == "HEAD" or "code" not in query:
                return self._login_page(then, None)
            elif grant := self._services.logins.use_link(query["code"]):
                token = grant.token
            elif self._access.session(request):
                return _redirect(then)
            else:
                words = "that link has been used, or is over five minutes old; make another"
                raise Refusal(401, "Unauthorized", words)
        except Refusal as refusal:
            self._gateway.api.note_refusal(request, refusal)
            return self._login_page(then, refusal)
        answer = _redirect(then)
        await self._access.log_in(request, answer, token)
        return answer

    def _login_page(self, then: str, refusal: Refusal | None) -> web.Response:
        context = {"next": then, "mistake": refusal and refusal.body["message"]}
        return _html(self._renderer.page("login", context), refusal.status if refusal else 200)

    async def _post(self, request: web.BaseRequest, session: Session, path: str) -> web.Response:
        form = await self._form(request, MAX_FORM_BYTES)
        check_csrf(session, form.pop("csrf", ""))
        visit = self._visit(session, path, form)
        if path == url("logout"):
            answer = _redirect(_LOGIN)
            await self._access.log_out(request, answer, session.key)
            return answer
        if path in _ANSWER_TYPING:
            return await self._show(visit, *pages.find(path))
        if path == url(_PROGRESS.path):
            return await self._show(visit, _PROGRESS, [])
        if (action := ACTIONS.get(path.removeprefix(url("do/")))) is None:
            raise NotFound("the console has no such button")
        try:
            notice = await action(visit)
        except Exception as error:
            if (refusal := refusal_for(error)).status in (401, 403):
                raise
            notice = Notice(f"Not done: {refusal.body['message']}", "bad", draft=visit.get("event"))
        self._notices[session.key] = notice
        if len(self._notices) > MAX_NOTICES:
            del self._notices[next(iter(self._notices))]
        return _redirect(notice.go_to or inside(form.get("back")))

    async def _form(self, request: web.BaseRequest, limit_bytes: int) -> MultiDict[str]:
        check_origin(request)
        body = await self._bodies.read(request, limit_bytes)
        try:
            return fields_in(body.decode())
        finally:
            self._bodies.release(body)

    def _visit(self, session: Session, path: str, given: MultiDict[str]) -> Visit:
        max_age = None
        if self._services.overview.size > MANY:
            max_age = f"{min(60, max(10, 2 * self._sampler.interval_s)):.0f}s"
        return Visit(self._gateway, session, path, given, max_age)

    async def _show(self, visit: Visit, page: Page, names: list[str]) -> web.Response:
        context = await self._gather(visit, page, names)
        context["notice"] = self._notices.pop(visit.session.key, None)
        context.setdefault("is_live", self._renderer.has_live_part(page.template))
        return _html(self._renderer.page(page.template, context))

    async def _gather(self, visit: Visit, page: Page, names: list[str]) -> Context:
        context = await page.gather(visit, *names)
        shared = {"visit": visit, "section": page.section, "sampler": self._sampler}
        return context | shared | {"now_ms": self._services.clock.now_ms()}

    async def _stream(
        self, request: web.BaseRequest, session: Session, target: str
    ) -> web.StreamResponse:
        """Server-sent events: the page's live part when it changes, and a heartbeat.

        The query is the page's URL as it is: encoded again, a long one would pass the limit.
        """
        path, _, query = target.partition("?")
        page, names = pages.find(path)
        if not self._renderer.has_live_part(page.template):
            raise NotFound("that page has no live part")
        visit = self._visit(session, path, fields_in(query))
        visit.is_update = True
        stream = Stream(visit, partial(self._live_part, visit, page, names))
        answer = web.StreamResponse(headers=HEADERS | {"X-Accel-Buffering": "no"})
        answer.content_type = "text/event-stream"
        answer.force_close()
        with self._sampler.serving(stream), suppress(ConnectionError):
            await answer.prepare(request)
            while visit.can("overview"):
                news = {"html": stream.take(), "problem": stream.problem}
                news["every"] = f"{self._sampler.interval_s:.0f}"
                await answer.write(b"data: %b\n\n" % orjson.dumps(news))
                with suppress(TimeoutError):
                    async with asyncio.timeout(HEARTBEAT_S):
                        await stream.has_news.wait()
            await answer.write(b'data: {"ended": true}\n\n')
        return answer

    async def _live_part(self, visit: Visit, page: Page, names: list[str]) -> str:
        html = self._renderer.live_part(page.template, await self._gather(visit, page, names))
        return html.encode(errors="replace").decode()

    def _refuse(
        self, request: web.BaseRequest, session: Session | None, refusal: Refusal
    ) -> web.Response:
        is_stream = request.raw_path.startswith(url("live"))
        if refusal.status == 401 and request.method != "POST" and not is_stream:
            target = url("login", next=None if request.raw_path == ROOT else request.raw_path)
            return _redirect(target if fits(target) else _LOGIN)
        self._gateway.api.note_refusal(request, refusal)
        if is_stream:
            return web.json_response(refusal.body, status=refusal.status, headers=HEADERS)
        if refusal.status == 401:
            return self._login_page(ROOT, refusal)
        context = {"status": refusal.status, "message": refusal.body["message"], "section": None}
        visit = session and self._visit(session, ROOT, MultiDict())
        context |= {"visit": visit, "notice": None, "is_live": False}
        return _html(self._renderer.page("error", context), refusal.status)


def _html(text: str, status: int = 200) -> web.Response:
    body = text.encode(errors="replace")
    return web.Response(
        status=status, body=body, content_type="text/html", charset="utf-8", headers=HEADERS
    )


def _redirect(location: str) -> web.Response:
    return web.Response(status=303, headers=HEADERS | {"Location": location})
