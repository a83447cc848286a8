"""The commands' side of the HTTP API, on the control socket or at a URL."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import orjson

from eventd.client import wire
from eventd.client.address import Local, Remote
from eventd.client.events import DaemonUnavailable
from eventd.client.routes import MAX_PAGE_ITEMS
from eventd.client.transport import Transport

_LISTINGS = (
    "search",
    "trace",
    "deliveries",
    "target/list",
    "endpoint/list",
    "dlq/list",
    "queue/list",
    "queue/peek",
    "queue/redrives",
    "replay/list",
    "schedule/list",
)


class CommandFailed(Exception):
    """The daemon refused, or could not be reached. The message is fit to show as it is."""


class Page(msgspec.Struct):
    items: list[msgspec.Raw]
    next: str | None
    scanned: int = 0


_decode_page = msgspec.json.Decoder(Page).decode


class ControlClient:
    """Operations go by their names in `routes`. Arguments that are None are left out."""

    def __init__(self, address: Local | Remote | Path, timeout_s: float | None = None) -> None:
        """A path is the events socket's. Past `timeout_s` with no word, TimeoutError is raised."""
        self.address = Local(address) if isinstance(address, Path) else address
        self._transport = Transport(self.address, timeout_s)

    def pages(
        self, operation: str, /, limit: int | None = None, **arguments: object
    ) -> Iterator[Page]:
        """`limit` is for all of them together."""
        return self._pages(operation, _decode_page, limit, **arguments)

    def lines(self, operation: str, /, **arguments: Any) -> Iterator[bytes]:
        """A listing's items, or the one answer, with numbers spelt as their senders spelt them."""
        if operation == "tail":
            yield from self._follow(operation, arguments)
        elif operation in _LISTINGS:
            for page in self.pages(operation, **arguments):
                yield from [bytes(item) + b"\n" for item in page.items]
        else:
            yield self._send(operation, arguments)

    def stream(self, operation: str, /, **arguments: Any) -> Iterator[Any]:
        if operation not in _LISTINGS:
            yield from map(_parsed, self.lines(operation, **arguments))
            return
        # orjson reads an event of any depth, whatever the caller's limit on recursion.
        for page in self._pages(operation, _parsed_page, **arguments):
            yield from page.items

    def call(self, operation: str, /, **arguments: object) -> Any:
        """For an operation with one answer, or a listing of one item."""
        (answer,) = self.stream(operation, **arguments)
        return answer

    def steps(self, operation: str, /, **arguments: object) -> Iterator[Any]:
        """For a change to many things: each request's answer, until there is no `next`."""
        answer = {"next": None}
        while True:
            yield (answer := self.call(operation, cursor=answer["next"], **arguments))
            if answer["next"] is None:
                return

    def download(self, operation: str, file: BinaryIO) -> int:
        with _failing(), self._transport.open(wire.request_for(operation, {})) as response:
            if response.status != 200:
                wire.check(response.status, b"".join(response))
            return sum(map(file.write, response))

    def close(self) -> None:
        self._transport.close()

    def _pages(
        self,
        operation: str,
        decode: Callable[[bytes], Page],
        /,
        limit: int | None = None,
        **arguments: object,
    ) -> Iterator[Page]:
        cursor = None
        while limit != 0:
            more = {"cursor": cursor, "limit": min(MAX_PAGE_ITEMS, limit or MAX_PAGE_ITEMS)}
            with _failing():
                page = decode(self._send(operation, arguments | more))
            yield page
            if (cursor := page.next) is None:
                return
            limit = limit and limit - len(page.items)

    def _send(self, operation: str, arguments: dict[str, Any]) -> bytes:
        """The events or schedules for its body are the argument `documents`."""
        documents: Sequence[bytes | str] = arguments.pop("documents", ())
        with _failing():
            texts = [each.encode() if isinstance(each, str) else each for each in documents]
            return wire.check(*self._transport.send(wire.request_for(operation, arguments, texts)))

    def _follow(self, operation: str, arguments: dict[str, object]) -> Iterator[bytes]:
        with _failing(), self._transport.open(wire.request_for(operation, arguments)) as response:
            if response.status != 200:
                wire.check(response.status, b"".join(response))
            partial = b""
            for data in response:
                *whole, partial = (partial + data).split(b"\n")
                for line in filter(None, whole):
                    if line.startswith(b'{"error":'):
                        wire.check(400, line)
                    yield line + b"\n"
            raise wire.NoAnswer


def _parsed_page(text: bytes) -> Page:
    page = _parsed(text)
    return Page(page["items"], page["next"])


def _parsed(line: bytes) -> Any:
    with _failing():
        return orjson.loads(line)


@contextmanager
def _failing() -> Iterator[None]:
    try:
        yield
    except wire.ApiError as error:
        raise CommandFailed(wire.in_words(error)) from None
    except DaemonUnavailable as error:
        if isinstance(error, wire.NoAnswer) and error.timeout_s is not None:
            raise TimeoutError(str(error)) from None
        raise CommandFailed(str(error)) from None
    except (msgspec.DecodeError, orjson.JSONDecodeError):
        raise CommandFailed("the answer is not one of eventd's API") from None
    except ValueError as error:
        raise CommandFailed(f"an argument cannot be sent: {error}") from None
