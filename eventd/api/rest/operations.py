"""Each operation's function and the right that it needs, and finding one by its path."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_type_hints
from urllib.parse import unquote

from eventd.api.rest import (
    daemon,
    dead_letters,
    endpoints,
    events,
    logins,
    overview,
    publish,
    queues,
    replays,
    sandbox,
    schedules,
    search,
    tail,
    targets,
)
from eventd.api.rest.call import Arguments, Call, Refusal
from eventd.client.routes import ROUTES, Route
from eventd.config.daemon import Right
from eventd.config.schedules import ScheduleSettings
from eventd.core.envelope import Envelope
from eventd.core.units import shorten

Needs = Right | Literal["nothing", "any token", "the control socket"]


@dataclass(frozen=True)
class Operation:
    """The function's annotations check requests and describe them, as does its docstring."""

    name: str
    function: Callable[[Call, Any], Any]
    needs: Needs
    document: type | None = None  # What checks the event or schedule in its body.
    status: int = 200

    @cached_property
    def route(self) -> Route:
        return ROUTES[self.name]

    @cached_property
    def arguments(self) -> type[Arguments]:
        _, kind, _ = get_type_hints(self.function).values()
        return kind  # type: ignore[no-any-return]

    @property
    def answer(self) -> Any:
        return get_type_hints(self.function)["return"]


async def describe(_call: Call, _: Arguments) -> dict[str, Any]:
    """Describe every route, in OpenAPI 3.1."""
    from eventd.api.rest.openapi import document  # openapi.py imports this module's table.

    return document()


OPERATIONS = (
    Operation("openapi", describe, "nothing"),
    Operation("publish", publish.publish, "publish", Envelope),
    Operation("search", search.search, "read"),
    Operation("trace", events.trace, "read"),
    Operation("explain", events.explain_stored, "read"),
    Operation("resend", events.resend, "manage", status=202),
    Operation("explain/new", events.explain_new, "read", Envelope),
    Operation("history", search.count, "read"),
    Operation("tail", tail.tail, "read"),
    Operation("status", daemon.status, "read"),
    Operation("routes", daemon.routes, "read"),
    Operation("overview", overview.overview, "read"),
    Operation("flow", overview.flow, "read"),
    Operation("source/list", overview.sources, "read"),
    Operation("pipe/list", overview.pipes, "read"),
    Operation("rule/show", overview.rule, "read"),
    Operation("sandbox", sandbox.try_out, "read"),
    Operation("console/link", logins.link, "read", status=201),
    Operation("target/list", targets.list_targets, "read"),
    Operation("target/show", targets.show, "read"),
    Operation("deliveries", search.deliveries, "read"),
    Operation("target/pause", targets.pause, "manage"),
    Operation("target/resume", targets.resume, "manage"),
    Operation("target/test", targets.test, "manage"),
    Operation("endpoint/list", endpoints.list_endpoints, "read"),
    Operation("endpoint/show", endpoints.show, "read"),
    Operation("endpoint/put", endpoints.put, "manage"),
    Operation("endpoint/rotate", endpoints.rotate, "manage"),
    Operation("endpoint/delete", endpoints.delete, "manage"),
    Operation("dlq/list", dead_letters.list_letters, "read"),
    Operation("dlq/groups", dead_letters.groups, "read"),
    Operation("dlq/redrive", dead_letters.redrive, "manage"),
    Operation("dlq/purge", dead_letters.purge, "manage"),
    Operation("queue/list", queues.list_queues, "read"),
    Operation("queue/show", queues.show, "read"),
    Operation("queue/peek", queues.peek, "read"),
    Operation("queue/send", queues.send, "publish"),
    Operation("queue/receive", queues.receive, "consume"),
    Operation("queue/ack", queues.ack, "consume"),
    Operation("queue/nack", queues.nack, "consume"),
    Operation("queue/extend", queues.extend, "consume"),
    Operation("queue/purge", queues.purge, "manage"),
    Operation("queue/redrives", queues.list_redrives, "read"),
    Operation("queue/redrive", queues.redrive, "manage", status=202),
    Operation("queue/cancel-redrive", queues.cancel_redrive, "manage"),
    Operation("replay/list", replays.list_replays, "read"),
    Operation("replay/start", replays.start, "manage", status=201),
    Operation("replay/show", replays.show, "read"),
    Operation("replay/cancel", replays.cancel, "manage"),
    Operation("schedule/list", schedules.list_schedules, "read"),
    Operation("schedule/import", schedules.import_many, "manage", ScheduleSettings),
    Operation("schedule/count", schedules.count, "read"),
    Operation("schedule/preview", sandbox.preview, "read"),
    Operation("schedule/delete-matching", schedules.delete_matching, "manage"),
    Operation("schedule/show", schedules.show, "read"),
    Operation("schedule/save", schedules.save, "manage", ScheduleSettings),
    Operation("schedule/change", schedules.change, "manage", ScheduleSettings),
    Operation("schedule/delete", schedules.delete, "manage"),
    Operation("schedule/run", schedules.run, "manage"),
    Operation("wait", daemon.wait, "read"),
    Operation("clock/now", daemon.now, "any token"),
    Operation("clock/advance", daemon.advance, "manage"),
    Operation("reload", daemon.reload, "manage"),
    Operation("backup", daemon.backup, "the control socket"),
)


def _by_resource() -> dict[str, list[tuple[Operation, re.Pattern[str]]]]:
    found = defaultdict(list)
    for operation in OPERATIONS:
        path = operation.route.path
        pattern = re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", path.replace(".", r"\."))
        found[path.split("/")[2]].append((operation, re.compile(pattern)))
    return dict(found)


_BY_RESOURCE = _by_resource()


def find(method: str, raw_path: str) -> tuple[Operation, dict[str, str]]:
    """With the arguments in its path. Raises Refusal or UnicodeError."""
    resource, others = raw_path.removeprefix("/api/").partition("/")[0], []
    for operation, pattern in _BY_RESOURCE.get(resource, ()):
        if found := pattern.fullmatch(raw_path):
            if operation.route.method == method:
                named = found.groupdict().items()
                return operation, {key: unquote(part, errors="strict") for key, part in named}
            others.append(operation.route.method)
    if others:
        refusal = Refusal(405, "MethodNotAllowed", f"this path takes {' or '.join(others)}")
        refusal.headers["Allow"] = ", ".join(others)
        raise refusal
    raise Refusal(
        404, "NotFound", f"there is no route {shorten(raw_path)!a}; see /api/openapi.json"
    )
