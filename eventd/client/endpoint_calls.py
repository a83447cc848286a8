"""`client.endpoints`, in the form that `calls` describes."""

from collections.abc import Awaitable, Mapping
from datetime import timedelta
from typing import Any, cast

from eventd.client import answers, running
from eventd.client.calls import Call, Item, Json, Listing, as_text
from eventd.client.routes import MAX_PAGE_ITEMS
from eventd.client.wire import ApiError, Request, request_for


def put(
    name: str,
    url: str,
    pattern: Json,
    *,
    secret: str | None = None,
    bus: str | None = None,
    **settings: Any,
) -> Call[answers.SavedEndpoint]:
    """Make an endpoint, or replace its definition. Only a new one's answer has its `secret`.

    `settings` are delivery keys, such as `timeout`. One that is left out goes back to its default.
    """
    given = {key: as_text(x) if isinstance(x, timedelta) else x for key, x in settings.items()}
    given |= {"name": name, "url": url, "secret": secret, "bus": bus}
    given["pattern"] = dict(pattern) if isinstance(pattern, Mapping) else pattern
    return cast(answers.SavedEndpoint, (yield request_for("endpoint/put", given)))


def get(name: str) -> Call[answers.Endpoint]:
    """An endpoint and its state, without its secrets."""
    return cast(answers.Endpoint, (yield request_for("endpoint/show", {"name": name})))


def each(
    *, prefix: str | None = None, state: answers.TargetState | None = None
) -> Listing[answers.Endpoint]:
    """Endpoints by name, fetched as they are iterated."""
    given: dict[str, Any] = {"prefix": prefix, "state": state, "limit": MAX_PAGE_ITEMS}
    while True:
        page = yield request_for("endpoint/list", given)
        for endpoint in page["items"]:
            yield Item(endpoint)
        if page["next"] is None:
            return
        given["cursor"] = page["next"]


def rotate(
    name: str, overlap: str | timedelta = "24h", *, secret: str | None = None
) -> Call[answers.Rotated]:
    """Sign with a new secret. Until the overlap ends, the earlier ones sign too."""
    given = {"name": name, "overlap": as_text(overlap), "secret": secret}
    return cast(answers.Rotated, (yield request_for("endpoint/rotate", given)))


def delete(name: str) -> Call[bool]:
    """Delete an endpoint with its waiting events and dead letters. Says whether there was one."""
    try:
        yield request_for("endpoint/delete", {"name": name})
    except ApiError as error:
        if error.code != "NotFound":
            raise
        return False
    return True


def pause(name: str) -> Call[answers.Steered]:
    """Hold its events, without ageing them."""
    return cast(answers.Steered, (yield request_for("target/pause", {"name": name})))


def resume(name: str, *, rate: float | None = None) -> Call[answers.Steered]:
    """Deliver again, after a pause or a disabling. A rate holds until the backlog has cleared."""
    return cast(answers.Steered, (yield request_for("target/resume", {"name": name, "rate": rate})))


def test(name: str) -> Call[answers.Tested]:
    """Send a signed test event now, once, and return the answer."""
    return cast(answers.Tested, (yield request_for("target/test", {"name": name})))


class Endpoints:
    def __init__(self, client: running.Sender) -> None:
        self._client = client

    put = running.blocking(put)
    get = running.blocking(get)
    list = running.blocking_listing(each)
    rotate = running.blocking(rotate)
    delete = running.blocking(delete)
    pause = running.blocking(pause)
    resume = running.blocking(resume)
    test = running.blocking(test)

    def _send(self, request: Request) -> running.Answer:
        return self._client._send(request)


class AsyncEndpoints:
    def __init__(self, client: running.AsyncSender) -> None:
        self._client = client

    put = running.awaited(put)
    get = running.awaited(get)
    list = running.awaited_listing(each)
    rotate = running.awaited(rotate)
    delete = running.awaited(delete)
    pause = running.awaited(pause)
    resume = running.awaited(resume)
    test = running.awaited(test)

    def _send(self, request: Request) -> Awaitable[running.Answer]:
        return self._client._send(request)
