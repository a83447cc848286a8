"""Pipes and queue triggers."""

from eventd.actors.context import Context
from eventd.actors.delivery.actor import OpenSink
from eventd.service.queues import QueueService


class PipeService:
    def __init__(self, context: Context, queues: QueueService, open_sink: OpenSink) -> None:
        self._context = context
        self._queues = queues
        self._open_sink = open_sink

    async def run(self) -> None:
        pass

    async def drain(self) -> None:
        pass
