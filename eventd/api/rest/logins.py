"""Links that log a browser in to the console."""

import time

from eventd.api.rest.call import Arguments, Call
from eventd.client import answers
from eventd.core.errors import Conflict
from eventd.core.units import format_time
from eventd.service.logins import LINK_S


async def link(call: Call, _: Arguments) -> answers.Link:
    """Make a link that logs one browser in to the console, once, with the caller's rights.

    `url` is as seen from the daemon's machine. From elsewhere, add `path` to the daemon's address.
    """
    logins = call.services.logins
    if logins.url is None:
        raise Conflict(
            'the console needs an HTTP listener; add http = "127.0.0.1:4010" under [daemon] and '
            "restart, or start with eventd run --http 127.0.0.1:4010"
        )
    path = f"/console/login?code={logins.new_link(call.token)}"
    expires = format_time(int(time.time() + LINK_S) * 1000)
    return {"url": logins.url + path, "path": path, "expires": expires}
