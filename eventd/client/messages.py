"""A message that a Python client has received."""

import json
from collections.abc import Iterable
from typing import Any, Generic, Protocol, TypeVar

from eventd.client import answers

Done = TypeVar("Done", covariant=True)  # None, or for asyncio what is awaited.


class Consumer(Protocol[Done]):
    def ack(self, messages: Iterable["Message[Any]"], /) -> Done: ...

    def nack(self, messages: Iterable["Message[Any]"], /, *, delay: float = 0) -> Done: ...

    def extend(self, messages: Iterable["Message[Any]"], /, seconds: float) -> Done: ...


class Message(Generic[Done]):
    """It comes back, to this consumer or another, unless it is acknowledged in time."""

    __slots__ = ("_client", "attributes", "body", "group", "id", "queue", "receipt", "receives")

    def __init__(self, client: Consumer[Done], queue: str, given: answers.Message) -> None:
        self._client = client
        self.queue = queue
        self.id = given["id"]
        self.body = given["body"]
        self.group = given["group"]
        self.attributes = given["attributes"]
        self.receives = given["receives"]
        self.receipt = given["receipt"]

    def json(self) -> Any:
        return json.loads(self.body)  # orjson would round an integer of over 64 bits.

    def ack(self) -> Done:
        """Delete it."""
        return self._client.ack([self])

    def nack(self, delay: float = 0) -> Done:
        """Give it back, to be received again after so many seconds."""
        return self._client.nack([self], delay=delay)

    def extend(self, seconds: float) -> Done:
        """Keep it hidden for so many seconds from now."""
        return self._client.extend([self], seconds)

    def __repr__(self) -> str:
        return f"Message(queue={self.queue!r}, id={self.id!r})"
