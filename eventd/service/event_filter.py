"""Testing events against what a reader asked for, without holding up the senders."""

import orjson

from eventd.core.errors import ControlError
from eventd.core.patterns import PatternError, SteppedRuleSet
from eventd.core.words import Words
from eventd.runtime.turns import Background, finish


class EventFilter:
    def __init__(
        self,
        pattern: str | None = None,
        text: str | None = None,
        background: Background | None = None,
    ) -> None:
        """Raises ControlError."""
        self._background = background or Background()
        self._words = Words(text) if text else None
        self._rules = None
        if pattern is not None:
            self._rules = SteppedRuleSet()
            try:
                self._rules.add("wanted", pattern)
            except PatternError as error:
                raise ControlError(f"pattern: {error}") from None

    async def holds(self, body: bytes) -> bool:
        if self._background.is_over():
            await self._background.give_way()
        if self._words is not None and not self._words.are_in(body):
            return False
        if self._rules is None:
            return True
        steps = self._rules.start_match(orjson.loads(body))
        if isinstance(steps, list):
            return bool(steps)
        return bool(await finish(steps, self._background.give_way))
