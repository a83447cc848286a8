"""Making a client's methods out of `calls`: blocking ones, and ones for asyncio."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterator
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

from eventd.client import wire
from eventd.client.calls import Call, Item, Listing

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Answer = tuple[int, bytes]


class Sender(Protocol):
    def _send(self, request: wire.Request) -> Answer: ...


class AsyncSender(Protocol):
    def _send(self, request: wire.Request) -> Awaitable[Answer]: ...


def blocking(call: Callable[P, Call[T]]) -> Callable[Concatenate[Sender, P], T]:
    def method(self: Sender, /, *arguments: P.args, **options: P.kwargs) -> T:
        run = _Run(call(*arguments, **options))
        while isinstance(run.wanted, wire.Request):
            run.resume(self._send(run.wanted))
        return run.result

    return _named(method, call)


def blocking_listing(
    call: Callable[P, Listing[T]],
) -> Callable[Concatenate[Sender, P], Iterator[T]]:
    def method(self: Sender, /, *arguments: P.args, **options: P.kwargs) -> Iterator[T]:
        run = _Run(call(*arguments, **options))
        while (wanted := run.wanted) is not None:
            if isinstance(wanted, Item):
                yield wanted.value
            run.resume(None if isinstance(wanted, Item) else self._send(wanted))

    return _named(method, call)


def awaited(
    call: Callable[P, Call[T]],
) -> Callable[Concatenate[AsyncSender, P], Coroutine[Any, Any, T]]:
    async def method(self: AsyncSender, /, *arguments: P.args, **options: P.kwargs) -> T:
        run = _Run(call(*arguments, **options))
        while isinstance(run.wanted, wire.Request):
            run.resume(await self._send(run.wanted))
        return run.result

    return _named(method, call)


def awaited_listing(
    call: Callable[P, Listing[T]],
) -> Callable[Concatenate[AsyncSender, P], AsyncIterator[T]]:
    async def method(
        self: AsyncSender, /, *arguments: P.args, **options: P.kwargs
    ) -> AsyncIterator[T]:
        run = _Run(call(*arguments, **options))
        while (wanted := run.wanted) is not None:
            if isinstance(wanted, Item):
                yield wanted.value
            run.resume(None if isinstance(wanted, Item) else await self._send(wanted))

    return _named(method, call)


class _Run(Generic[T]):
    result: T

    def __init__(self, steps: Generator[Any, Any, T]) -> None:
        self.wanted: wire.Request | Item[Any] | None = None  # None once it has ended.
        self._steps = steps
        self.resume(None)

    def resume(self, answer: Answer | None) -> None:
        try:
            try:
                decoded = answer and wire.decode(wire.check(*answer))
            except wire.ApiError as refusal:
                self.wanted = self._steps.throw(refusal)
            else:
                self.wanted = self._steps.send(decoded)
        except StopIteration as ended:
            self.wanted, self.result = None, ended.value


def _named(method: F, call: Callable[..., Any]) -> F:
    """So that `help` shows the call's name, words and arguments."""
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    signature = inspect.Signature([own, *inspect.signature(call).parameters.values()])
    wraps(call, ("__name__", "__doc__"))(method).__dict__["__signature__"] = signature
    return method
