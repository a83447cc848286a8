"""Where each operation of the HTTP API is. The daemon and its clients share this table."""

from enum import Enum
from typing import NamedTuple

JSON, JSON_LINES = "application/json", "application/x-ndjson"
MAX_ITEMS = 10_000  # Events or schedules in one request.
MAX_PAGE_ITEMS = 1_000
MAX_MESSAGES = 100  # Sent, received or settled in one request.


class Body(Enum):
    NONE = "the arguments are in the query"
    ARGUMENTS = "a JSON object of the arguments"
    DOCUMENT = "one event or schedule; the arguments are in the query"
    ITEMS = "one event or schedule, an array of them, or JSON Lines"


class Route(NamedTuple):
    method: str
    path: str
    body: Body = Body.NONE


_SCHEDULE = "/api/schedules/{group}/{name}"


def _post(path: str, body: Body = Body.ARGUMENTS) -> Route:
    return Route("POST", path, body)


ROUTES = {
    "openapi": Route("GET", "/api/openapi.json"),
    "publish": _post("/api/events", Body.ITEMS),
    "search": Route("GET", "/api/events"),
    "trace": Route("GET", "/api/events/{id}"),
    "explain": Route("GET", "/api/events/{id}/explanation"),
    "resend": _post("/api/events/{id}/resend"),
    "explain/new": _post("/api/explanation", Body.DOCUMENT),
    "history": Route("GET", "/api/history"),
    "tail": Route("GET", "/api/tail"),
    "status": Route("GET", "/api/status"),
    "routes": Route("GET", "/api/routes"),
    "overview": Route("GET", "/api/overview"),
    "flow": Route("GET", "/api/flow"),
    "source/list": Route("GET", "/api/sources"),
    "pipe/list": Route("GET", "/api/pipes"),
    "rule/show": Route("GET", "/api/rules/{bus}/{name}"),
    "sandbox": _post("/api/sandbox"),
    "console/link": _post("/api/console/links"),
    "target/list": Route("GET", "/api/targets"),
    "target/show": Route("GET", "/api/targets/{name}"),
    "deliveries": Route("GET", "/api/targets/{name}/deliveries"),
    "target/pause": _post("/api/targets/{name}/pause"),
    "target/resume": _post("/api/targets/{name}/resume"),
    "target/test": _post("/api/targets/{name}/test"),
    "endpoint/list": Route("GET", "/api/endpoints"),
    "endpoint/show": Route("GET", "/api/endpoints/{name}"),
    "endpoint/put": Route("PUT", "/api/endpoints/{name}", Body.ARGUMENTS),
    "endpoint/rotate": _post("/api/endpoints/{name}/rotate"),
    "endpoint/delete": Route("DELETE", "/api/endpoints/{name}"),
    "dlq/list": Route("GET", "/api/dead-letters"),
    "dlq/groups": Route("GET", "/api/dead-letters/groups"),
    "dlq/redrive": _post("/api/dead-letters/redrive"),
    "dlq/purge": _post("/api/dead-letters/purge"),
    "queue/list": Route("GET", "/api/queues"),
    "queue/show": Route("GET", "/api/queues/{name}"),
    "queue/peek": Route("GET", "/api/queues/{name}/messages"),
    "queue/send": _post("/api/queues/{name}/messages"),
    "queue/receive": _post("/api/queues/{name}/receive"),
    "queue/ack": _post("/api/queues/{name}/ack"),
    "queue/nack": _post("/api/queues/{name}/nack"),
    "queue/extend": _post("/api/queues/{name}/extend"),
    "queue/purge": _post("/api/queues/{name}/purge"),
    "queue/redrives": Route("GET", "/api/queues/{name}/redrives"),
    "queue/redrive": _post("/api/queues/{name}/redrives"),
    "queue/cancel-redrive": _post("/api/queues/{name}/redrives/cancel"),
    "replay/list": Route("GET", "/api/replays"),
    "replay/start": _post("/api/replays"),
    "replay/show": Route("GET", "/api/replays/{name}"),
    "replay/cancel": _post("/api/replays/{name}/cancel"),
    "schedule/list": Route("GET", "/api/schedules"),
    "schedule/import": _post("/api/schedules", Body.ITEMS),
    "schedule/count": Route("GET", "/api/schedules/count"),
    "schedule/preview": Route("GET", "/api/schedules/preview"),
    "schedule/delete-matching": _post("/api/schedules/delete"),
    "schedule/show": Route("GET", _SCHEDULE),
    "schedule/save": Route("PUT", _SCHEDULE, Body.DOCUMENT),
    "schedule/change": Route("PATCH", _SCHEDULE, Body.DOCUMENT),
    "schedule/delete": Route("DELETE", _SCHEDULE),
    "schedule/run": _post(f"{_SCHEDULE}/run"),
    "wait": _post("/api/wait"),
    "clock/now": Route("GET", "/api/clock"),
    "clock/advance": _post("/api/clock/advance"),
    "reload": _post("/api/reload"),
    "backup": Route("GET", "/api/backup"),
}
