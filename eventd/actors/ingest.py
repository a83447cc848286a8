"""The ingest actor: the one way in. It checks envelopes, and its inbox holds senders back."""

import asyncio

from eventd.actors.context import Context
from eventd.actors.messages import Match

LINES_PER_TURN = 256


class IngestActor:
    def __init__(self, context: Context) -> None:
        self._inbox = context.ingest.inbox
        self._matcher = context.matcher
        self._envelopes = context.envelopes

    async def run(self) -> None:
        while True:
            lines = 0
            for submit in await self._inbox.receive():
                if lines >= LINES_PER_TURN:  # Let the matcher and the disk begin on those.
                    lines = 0
                    await asyncio.sleep(0)
                lines += len(submit.lines)
                entries = self._envelopes.read_all(submit.lines) if submit.lines else submit.entries
                submit.lines = ()  # Or each event would be held twice until it is answered.
                await self._matcher.send(Match(submit, entries))
