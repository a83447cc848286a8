"""An answer of 200 written in one piece, at a fraction of the cost of aiohttp's general one."""

import time
from email.utils import formatdate
from functools import lru_cache

from aiohttp import HttpVersion11, web

_FORM = b"HTTP/1.1 200 OK\r\nDate: %b\r\nContent-Length: %d\r\n%b\r\n\r\n%b"
_TYPE = b"Content-Type: application/json"


def json_answer(request: web.BaseRequest, body: bytes) -> web.StreamResponse:
    if request.keep_alive and request.version == HttpVersion11:
        return _KeptAlive(body)
    return web.Response(body=body, content_type="application/json")


class _KeptAlive(web.StreamResponse):
    """With no access log, aiohttp uses only `prepare`, `write_eof` and `keep_alive`."""

    keep_alive = True

    def __init__(self, body: bytes) -> None:
        self._whole = _FORM % (_date(int(time.time())), len(body), _TYPE, body)

    async def prepare(self, request: web.BaseRequest) -> None:
        await request.writer.write_eof(self._whole)

    async def write_eof(self, data: bytes = b"") -> None:
        """`prepare` wrote it all."""


@lru_cache(1)
def _date(second: int) -> bytes:
    return formatdate(second, usegmt=True).encode()
