"""Single events that come in one turn of the loop, published as one submission."""

import asyncio

from eventd.core.model import Event, Reply
from eventd.service.publish import SMALL_BYTES, Publisher


class Gatherer:
    """The first caller publishes for the rest, so there is no task to look after."""

    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._events: list[Event] = []
        self._answers: list[asyncio.Future[Reply]] = []
        self._room_bytes = 0

    async def put(self, event: Event) -> Reply:
        """Each is accepted or refused by itself. Cancelling the first cancels its company."""
        if (size_bytes := len(event.body)) <= self._room_bytes:
            self._room_bytes -= size_bytes
            self._events.append(event)
            own: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
            self._answers.append(own)
            return await own
        answers: list[asyncio.Future[Reply]] = []
        events = self._events = [event]
        # A submission this small passes a flood on the socket, as each event would have.
        self._answers, self._room_bytes = answers, SMALL_BYTES - size_bytes
        try:
            try:
                await asyncio.sleep(0)
            finally:
                if self._events is events:
                    self._events, self._answers, self._room_bytes = [], [], 0
            first, *others = await self._publisher.put(events)
        except BaseException:
            for answer in answers:
                answer.cancel()
            raise
        for answer, reply in zip(answers, others, strict=True):
            if not answer.done():
                answer.set_result(reply)
        return first
