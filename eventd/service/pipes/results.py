"""What became of a batch's messages. Any that is not named here has reached its target."""

from collections.abc import Iterable, Sequence

from eventd.core.model import Outcome, Verdict
from eventd.core.pipe_items import Item
from eventd.core.queue_messages import NewMessage

UNTRIED = Outcome(Verdict.POSTPONED)  # It goes back as if it had never been received.


class Results:
    def __init__(self, messages: Sequence[Item]) -> None:
        self.ids = {each.seq: each.id for each in messages if each.seq is not None}
        self.kept: dict[int, Outcome] = {}  # These stay in the queue.
        self.moved: dict[int, NewMessage] = {}  # Each is added as its message is deleted.
        self._stopped_groups: set[str] = set()
        self._has_kept_all = False

    def keep(self, items: Iterable[Item], outcome: Outcome) -> None:
        """An item that stands for no one message keeps them all."""
        for item in items:
            if item.group is not None:
                self._stopped_groups.add(item.group)
            if item.seq is None:
                self.keep_all(outcome)
                return
            self.keep_message(item.seq, outcome)

    def keep_message(self, seq: int, outcome: Outcome) -> None:
        if self.kept.get(seq, UNTRIED) is UNTRIED:
            self.kept[seq] = outcome

    def keep_all(self, outcome: Outcome) -> None:
        self._has_kept_all = True
        for seq in self.ids:
            self.keep_message(seq, outcome)

    def holds_back(self, item: Item) -> bool:
        """Whether sending it would overtake a failure in its group, or be in vain."""
        if item.group in self._stopped_groups and not self._has_kept_all:
            self.keep([item], UNTRIED)
            return True
        return self._has_kept_all


def refused(reason: object) -> Outcome:
    return Outcome(Verdict.REFUSED, str(reason), "INVALID_PARAMETER")
